//! Builds the agent's objects.

use k8s_openapi::api::core::v1::Container;
use k8s_openapi::api::rbac::v1::{PolicyRule, Subject};
use serde_json::Value;
use towline_api::{ExtraKey, Group, Namespace};

use super::builder::{Builder, RBAC_GROUP, named, rule, secret, strings};
use super::pod::{Env, PodSettings, container_port, probe, requests, surge_first};
use crate::options::AgentOptions;
use crate::part::Part;

const PART: Part = Part::Agent;
const AUTHENTICATION_GROUP: &str = "authentication.k8s.io";
pub(crate) const JOIN_KEY: &str = "token";

pub(crate) fn join_secret() -> String {
    PART.object_name("join")
}

/// RBAC cannot match a prefix, so the agent limits itself to users whose names start with `towline:`.
fn cluster_rules(allowed_groups: Option<&[Group]>) -> Vec<PolicyRule> {
    let impersonate = |group, resources: &[&str]| rule(group, resources, &["impersonate"]);
    let extras = [ExtraKey::Caller, ExtraKey::Project, ExtraKey::Ref, ExtraKey::Job]
        .map(|key| format!("userextras/{}", key.as_str()));
    let mut rules = vec![
        impersonate("", &["users"]),
        PolicyRule { resource_names: allowed_groups.map(strings), ..impersonate("", &["groups"]) },
        impersonate(AUTHENTICATION_GROUP, &extras.each_ref().map(String::as_str)),
    ];
    // Only `kubectl --as` needs these two.
    if allowed_groups.is_none() {
        rules.push(impersonate("", &["serviceaccounts"]));
        rules.push(impersonate(AUTHENTICATION_GROUP, &["uids"]));
    }
    // This namespace's UID tells the hub which cluster the agent is in.
    rules.push(named(["kube-system"], rule("", &["namespaces"], &["get"])));
    rules
}

fn pod(options: &AgentOptions) -> PodSettings {
    let mut env = Env::default();
    env.set_from_secret("TOWLINE_JOIN", &join_secret(), JOIN_KEY, true);
    env.set("TOWLINE_HEALTH_LISTEN", ":8081");
    // Any binding to `cluster-admin` is among these objects, so the agent makes none.
    env.set("TOWLINE_NO_ADMIN_BINDING", true);
    let groups = options.allow_groups.as_ref().map(|groups| strings(groups).join(","));
    env.set_if_some("TOWLINE_ALLOW_GROUPS", groups);
    env.set_if_some("TOWLINE_HUB", options.hub.as_ref());
    let container = Container {
        ports: Some(vec![container_port("health", 8081)]),
        readiness_probe: Some(probe("/readyz", "health", 2, 5)),
        liveness_probe: Some(probe("/livez", "health", 20, 6)),
        resources: Some(requests("10m", "48Mi")),
        ..Default::default()
    };
    PodSettings { container, env, ..Default::default() }
}

pub(crate) fn build(
    namespace: &Namespace,
    options: &AgentOptions,
    join_token: Option<&str>,
) -> Vec<Value> {
    let builder = Builder { part: PART, namespace, pod: &options.pod };
    let mut objects = vec![
        builder.service_account(),
        // The agent fills this Secret with its identity.
        secret(builder.metadata(PART.name()), &[]),
        builder.options_config_map(options, Default::default()),
    ];
    if join_token.is_some() {
        objects.push(secret(builder.metadata(&join_secret()), &[(JOIN_KEY, join_token)]));
    }
    let own_secret = named([PART.name()], rule("", &["secrets"], &["get", "patch"]));
    objects.extend(builder.role(vec![own_secret]));
    objects.extend(builder.cluster_role(cluster_rules(options.allow_groups.as_deref())));
    for group in options.bound_groups() {
        let name = group.as_str().replace("towline", &builder.cluster_scoped_name());
        let subject = Subject {
            api_group: Some(RBAC_GROUP.to_owned()),
            kind: "Group".to_owned(),
            name: group.to_string(),
            namespace: None,
        };
        objects.push(builder.cluster_role_binding(&name, "cluster-admin", subject));
    }
    objects.extend(builder.deployment(surge_first(), pod(options)));
    objects
}
