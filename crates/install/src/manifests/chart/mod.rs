//! Generates the chart's `hub.yaml` and `agent.yaml`, and checks that the committed ones are current.
//!
//! The builders run on sample values, with many combinations of them set. A [`Template`] merges the
//! results, and puts a Helm expression in the place of each sample. To give the chart a new option,
//! add it here, to `values.yaml` and to `values.schema.json`.

mod template;

use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;
use serde_json::{Map, Value, json};
use towline_api::{Group, Namespace};

use self::template::{Placeholder, Template};
use super::hub::{DEFAULT_VOLUME_SIZE, Database, database_secret};
use super::{OPTIONS_LABEL, agent, hub};
use crate::options::AgentOptions;
use crate::part::Part;

const TEMPLATES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../deploy/chart/templates");
const REGENERATE: &str = "cargo xtask generate";
const MAP_ENTRY: &str = "{{ quote $key }}: {{ quote $value }}";
const ENV_ENTRY: &str =
    "- name: {{ quote $key }}\n  value: {{ replace \"$\" \"$$\" $value | quote }}";

/// Returns a text that is valid for most options, and occurs nowhere else in the objects.
fn sample(name: &str) -> String {
    format!("sample-{}-value", name.to_lowercase())
}

/// A value that changes which lines the objects have.
struct Switch {
    name: String,
    sample: Value,
    condition: String,
}

/// Describes how a part's Helm values become its options.
#[derive(Default)]
struct Values {
    /// The lines that define the template's variables.
    variables: Vec<String>,
    /// The samples of the values that have a default, and so are always set.
    always: Map<String, Value>,
    switches: Vec<Switch>,
    placeholders: Vec<Placeholder>,
}

impl Values {
    fn replace(&mut self, sample: impl Into<String>, expression: impl Into<String>) {
        let placeholder =
            Placeholder::Text { sample: sample.into(), expression: expression.into() };
        self.placeholders.push(placeholder);
    }

    fn replace_whole(&mut self, sample: Value, expression: &str) {
        self.placeholders.push(Placeholder::Whole { sample, expression: expression.to_owned() });
    }

    fn switch(&mut self, name: &str, sample: Value, condition: impl Into<String>) {
        self.switches.push(Switch { name: name.to_owned(), sample, condition: condition.into() });
    }

    fn optional(&mut self, name: &str, sample: Value) {
        self.switch(name, sample, format!(".Values.{name}"));
    }

    fn text(&mut self, name: &str) {
        self.optional(name, sample(name).into());
        self.replace(sample(name), format!(".Values.{name}"));
    }

    fn url(&mut self, name: &str) {
        let url = format!("https://{}", sample(name));
        self.optional(name, url.as_str().into());
        self.replace(url, format!("trimSuffix \"/\" .Values.{name}"));
    }

    /// Adds a value that goes into a Secret.
    fn secret(&mut self, name: &str) {
        self.optional(name, sample(name).into());
        self.replace(BASE64.encode(sample(name)), format!("trim .Values.{name} | b64enc"));
    }

    fn map(&mut self, name: &str, entry: &'static str) {
        let key = sample(name).replace('-', "_");
        self.optional(name, json!({&key: "any"}));
        let map = format!(".Values.{name}");
        self.placeholders.push(Placeholder::Entries { sample: key, map, entry });
    }

    fn of_every_part() -> Self {
        let mut values = Self::default();
        values.variables.push(
            "$image := .Values.image | default (print \"towline:\" .Chart.AppVersion)".into(),
        );
        values.always.insert("image".to_owned(), sample("image").into());
        values.replace(sample("image"), "$image");
        values.replace(sample("namespace"), ".Release.Namespace");
        values.switch("replicas", 2.into(), "gt (int .Values.replicas) 1");
        values.replace_whole(sample("replicas").into(), ".Values.replicas");
        for name in ["imagePullSecret", "clusterDomain", "outerCa", "envSecret", "restartedAt"] {
            values.text(name);
        }
        values.map("env", ENV_ENTRY);
        values.map("nodeSelector", MAP_ENTRY);
        values.replace(
            sample("checksum"),
            "list .Values.outerCa .Values.database .Values.joinToken | toJson | sha256sum | trunc 12",
        );
        values.switch(
            "openShift",
            true.into(),
            ".Capabilities.APIVersions.Has \"security.openshift.io/v1\"",
        );
        values
    }

    fn of_hub() -> Self {
        let mut values = Self::of_every_part();
        values.url("url");
        for name in ["tlsSecret", "ingressHost", "ingressClass", "storageClass"] {
            values.text(name);
        }
        values.map("ingressAnnotations", MAP_ENTRY);
        values.map("serviceAnnotations", MAP_ENTRY);
        values.optional("disableLoadBalancer", true.into());
        values.optional("nodePort", 32123.into());
        values.replace_whole(32123.into(), ".Values.nodePort");
        values.always.insert("dbVolumeSize".to_owned(), "123Gi".into());
        values
            .replace("123Gi", format!(".Values.dbVolumeSize | default \"{DEFAULT_VOLUME_SIZE}\""));
        values.secret("database");
        values.variables.push(format!(
            "$databaseSecret := ternary .Values.databaseSecret \"{}\" (empty .Values.database)",
            database_secret()
        ));
        values.switch("databaseSecret", sample("databaseSecret").into(), "$databaseSecret");
        values.replace(sample("databaseSecret"), "$databaseSecret");
        values
    }

    fn of_agent() -> Self {
        let mut values = Self::of_every_part();
        values.url("hub");
        values.secret("joinToken");
        values.optional("noAdminBinding", true.into());
        let name = Part::Agent.name();
        values.variables.extend([
            format!(
                "$clusterScopedName := ternary \"{name}\" (print \"{name}.\" .Release.Namespace) (eq .Release.Namespace \"{}\")",
                Part::Agent.default_namespace()
            ),
            "$groups := list".to_owned(),
            "range .Values.allowGroups }}{{ $groups = append $groups (print \"towline:\" (trimPrefix \"towline:\" .)) }}{{ end".to_owned(),
        ]);
        values.replace(format!("{name}.{}", sample("namespace")), "$clusterScopedName");
        // The cluster-scoped name contains the namespace's sample, so its placeholder must be tried first.
        values.placeholders.rotate_right(1);
        let group = format!("towline:{}", sample("allowGroups"));
        values.switch("allowGroups", json!([group]), "$groups");
        values.replace_whole(json!([group]), "toJson $groups");
        values.replace(group, "join \",\" $groups");
        for group in [Group::admins(), Group::addons()] {
            values.switch(group.as_str(), true.into(), format!("has \"{group}\" $groups"));
        }
        values
    }
}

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
    for combination in template.combinations() {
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
