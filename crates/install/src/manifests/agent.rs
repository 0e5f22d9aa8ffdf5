//! The agent's objects.

use serde_json::{Value, json};
use towline_api::{ExtraKey, Group, Namespace};

use super::{Maker, RBAC, Workload, from_secret, one_more_first, probe, variable};
use crate::Part;
use crate::options::AgentOptions;

const PART: Part = Part::Agent;
pub(crate) const JOIN_KEY: &str = "token";

pub(crate) fn join_secret() -> String {
    PART.own("join")
}

/// RBAC cannot match a prefix, so it is the agent that keeps to users whose names start with `towline:`.
fn cluster_rules(allowed: Option<&[Group]>) -> Value {
    let rule = |group: &str, resources: Value, names: Value| json!({"apiGroups": [group], "resources": resources, "resourceNames": names, "verbs": ["impersonate"]});
    let extras = [ExtraKey::Caller, ExtraKey::Project, ExtraKey::Ref, ExtraKey::Job];
    let extras = extras.map(|key| format!("userextras/{}", key.as_str()));
    // Only `kubectl --as` needs these.
    let others =
        |group, resource| allowed.is_none().then(|| rule(group, json!([resource]), Value::Null));
    json!([
        rule("", json!(["users"]), Value::Null),
        rule("", json!(["groups"]), json!(allowed)),
        rule("authentication.k8s.io", json!(extras), Value::Null),
        others("", "serviceaccounts"),
        others("authentication.k8s.io", "uids"),
        // Its UID tells the hub which cluster this is.
        super::only("kube-system", super::rule("", &["namespaces"], &["get"])),
    ])
}

pub(crate) fn all(namespace: &Namespace, options: &AgentOptions, join: Option<&str>) -> Vec<Value> {
    let (maker, name) = (Maker { part: PART, namespace, pod: &options.pod }, PART.name());
    let wide = maker.wide_name();
    // The agent fills the first with its identity.
    let mut own = vec![maker.secret(name, &[]), maker.record(options)];
    own.extend(join.map(|token| maker.secret(&join_secret(), &[(JOIN_KEY, Some(token))])));
    let its_secret = json!([{"apiGroups": [""], "resources": ["secrets"], "resourceNames": [name], "verbs": ["get", "patch"]}]);
    own.extend(maker.role("Role", name, its_secret));
    own.extend(maker.role("ClusterRole", &wide, cluster_rules(options.allow_groups.as_deref())));
    own.extend(options.bound_groups().iter().map(|group| {
        let name = group.as_str().replace("towline", &wide);
        let subject = json!({"apiGroup": RBAC, "kind": "Group", "name": group});
        maker.binding("ClusterRoleBinding", &name, ("ClusterRole", "cluster-admin"), subject)
    }));
    let groups = options
        .allow_groups
        .as_ref()
        .map(|all| all.iter().map(Group::as_str).collect::<Vec<_>>().join(","));
    let workload = Workload {
        strategy: one_more_first(),
        container: json!({
            "ports": [{"name": "health", "containerPort": 8081}],
            "readinessProbe": probe("/readyz", "health", 2, 5),
            "livenessProbe": probe("/livez", "health", 20, 6),
            "resources": {"requests": {"cpu": "10m", "memory": "48Mi"}},
        }),
        env: vec![
            from_secret("TOWLINE_JOIN", &join_secret(), JOIN_KEY, true),
            variable("TOWLINE_HEALTH_LISTEN", Some(":8081")),
            // Any binding is among these objects.
            variable("TOWLINE_NO_ADMIN_BINDING", Some(true)),
            variable("TOWLINE_ALLOW_GROUPS", groups),
            variable("TOWLINE_HUB", options.hub.as_ref()),
        ],
        volumes: Vec::new(),
        annotations: json!({}),
    };
    maker.finish(own, workload)
}
