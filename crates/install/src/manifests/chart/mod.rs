//! Generates the chart's template for each part, and checks that the committed ones are current.
//!
//! The builders run on sample values, with many combinations of them set. A [`Template`] merges the
//! results, and puts a Helm expression in the place of each sample. To give the chart a new option,
//! add it to [`Values`], to `values.yaml` and to `values.schema.json`.

mod template;
mod values;

use serde_json::Value;
use towline_api::{Group, Namespace};

use self::template::Template;
use self::values::{Values, sample};
use super::hub::Database;
use super::{OPTIONS_LABEL, agent, balancer, edge, hub};
use crate::options::{AgentOptions, EdgeOptions, RuleFiles};
use crate::part::Part;

const TEMPLATES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../deploy/chart/templates");
const REGENERATE: &str = "cargo xtask generate";

fn hub_objects(namespace: &Namespace, values: &Value) -> Vec<Value> {
    let url = values["database"].as_str();
    let database = url.map(|url| Database { url: url.to_owned(), secret: None });
    hub::build(namespace, &serde_json::from_value(values.clone()).unwrap(), database.as_ref())
}

fn agent_objects(namespace: &Namespace, values: &Value) -> Vec<Value> {
    let mut options: AgentOptions = serde_json::from_value(values.clone()).unwrap();
    let token = values["joinToken"].as_str();
    let mut objects = agent::build(namespace, &options, token);
    // The built-in groups decide which bindings there are, and must not show in the sample list.
    let built_in = [Group::admins(), Group::addons()];
    if let Some(groups) = &mut options.allow_groups {
        groups.extend(built_in.into_iter().filter(|group| values[group.as_str()] == true));
    }
    let is_binding = |object: &Value| object["kind"] == "ClusterRoleBinding";
    let first = objects.iter().position(is_binding).unwrap();
    objects.retain(|object| !is_binding(object));
    objects.splice(
        first..first,
        agent::build(namespace, &options, token).into_iter().filter(is_binding),
    );
    objects
}

fn edge_objects(namespace: &Namespace, values: &Value) -> Vec<Value> {
    let mut values = values.clone();
    // The stored options hold the rules packed, and the chart takes them as they are.
    let rules = values.as_object_mut().unwrap().remove("rules");
    let mut options: EdgeOptions = serde_json::from_value(values).unwrap();
    options.rules = rules.map(|files| RuleFiles(serde_json::from_value(files).unwrap()));
    options.pod.replicas.get_or_insert(1);
    edge::build(namespace, &options)
}

fn balancer_objects(namespace: &Namespace, values: &Value) -> Vec<Value> {
    balancer::build(namespace, &serde_json::from_value(values.clone()).unwrap())
}

/// Makes the changes in which a Helm release differs from `towline install`.
fn adapt_to_helm(objects: &mut Vec<Value>, is_openshift: bool) {
    // Helm keeps the values itself.
    objects.retain(|object| object["metadata"]["labels"][OPTIONS_LABEL].is_null());
    for deployment in objects.iter_mut().filter(|object| object["kind"] == "Deployment") {
        deployment["spec"]["replicas"] = sample("replicas").into();
        let pod = &mut deployment["spec"]["template"];
        // Helm restarts pods only when their template changes.
        pod["metadata"]["annotations"]["checksum/values"] = sample("checksum").into();
        let context = pod["spec"]["securityContext"].as_object_mut().unwrap();
        if is_openshift {
            context.retain(|field, _| !["runAsUser", "runAsGroup", "fsGroup"].contains(&&**field));
        }
    }
}

fn generate(part: Part, values: &Values, build: fn(&Namespace, &Value) -> Vec<Value>) -> String {
    let conditions = values.switches.iter().map(|switch| switch.condition.as_str());
    let mut template = Template::new(conditions.collect(), &values.placeholders);
    let namespace = sample("namespace").parse().unwrap();
    for combination in template.combinations(values.first_independent) {
        let mut given = values.always.clone();
        for (index, switch) in values.switches.iter().enumerate() {
            if combination & (1 << index) != 0 {
                given.insert(switch.name.clone(), switch.sample.clone());
            }
        }
        let is_openshift = given.contains_key("openShift");
        let mut objects = build(&namespace, &given.into());
        adapt_to_helm(&mut objects, is_openshift);
        template.add(combination, objects);
    }
    let mut lines = vec![
        "{{- /* Generated from crates/install/src/manifests. Change those, and then run:"
            .to_owned(),
        format!("       {REGENERATE} */}}}}"),
        format!("{{{{- if eq .Values.part \"{part}\" }}}}"),
    ];
    lines.extend(values.variables.iter().map(|action| format!("{{{{- {action} }}}}")));
    lines.extend(template.lines());
    lines.join("\n") + "\n{{- end }}\n"
}

fn assert_current(part: Part, values: &Values, build: fn(&Namespace, &Value) -> Vec<Value>) {
    let path = format!("{TEMPLATES}/{part}.yaml");
    let generated = generate(part, values, build);
    assert!(!generated.contains("sample"), "a sample has no placeholder:\n{generated}");
    if std::env::var_os("TOWLINE_GENERATE").is_some() {
        std::fs::write(&path, &generated).unwrap();
    }
    let committed = std::fs::read_to_string(&path).unwrap();
    assert!(committed == generated, "{path} is stale; regenerate it with: {REGENERATE}");
}

#[test]
fn the_hubs_template_is_the_generated_one() {
    assert_current(Part::Hub, &Values::of_hub(), hub_objects);
}

#[test]
fn the_agents_template_is_the_generated_one() {
    assert_current(Part::Agent, &Values::of_agent(), agent_objects);
}

#[test]
fn the_edges_template_is_the_generated_one() {
    assert_current(Part::Edge, &Values::of_edge(), edge_objects);
}

#[test]
fn the_balancers_template_is_the_generated_one() {
    assert_current(Part::Balancer, &Values::of_balancer(), balancer_objects);
}
