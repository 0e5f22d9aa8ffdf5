//! The order in which objects are applied. They are deleted in the reverse order.

use std::collections::BTreeSet;

use serde_json::Value;

use super::desired::DesiredObject;
use crate::manifest::{ObjectId, items, text};

const ADMISSION: &str = "admissionregistration.k8s.io";
const RBAC: &str = "rbac.authorization.k8s.io";

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Stage {
    Definitions,
    /// The objects that pods read, and the policies that limit pods.
    Config,
    /// Bindings follow roles, because the API server checks a binding against its role.
    Bindings,
    Workloads,
    /// Webhooks follow workloads, because they would otherwise reject the workloads that serve them.
    Webhooks,
    /// Custom resources that the addon's own workloads admit, convert or serve.
    CustomResources,
}

/// An API group that the addon's own workloads admit, convert or serve, with the Service that does so.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct WebhookBackend {
    pub(crate) group: String,
    pub(crate) namespace: String,
    pub(crate) service: String,
}

/// Whether the group is not built into Kubernetes. Some custom groups also end in `.k8s.io`.
pub(crate) fn is_custom_group(group: &str) -> bool {
    const BUILT_IN: [&str; 14] = [
        "admissionregistration",
        "apiextensions",
        "apiregistration",
        "certificates",
        "coordination",
        "discovery",
        "events",
        "flowcontrol.apiserver",
        "networking",
        "node",
        "rbac.authorization",
        "resource",
        "scheduling",
        "storage",
    ];
    group.contains('.')
        && group.strip_suffix(".k8s.io").is_none_or(|name| !BUILT_IN.contains(&name))
}

impl Stage {
    pub(crate) fn of(key: &ObjectId, backends: &BTreeSet<WebhookBackend>) -> Self {
        match (&*key.group, &*key.kind) {
            ("", "Namespace") => Self::Definitions,
            _ if key.is_crd() => Self::Definitions,
            (RBAC, "RoleBinding" | "ClusterRoleBinding") => Self::Bindings,
            ("", "Pod" | "ReplicationController") | ("apps" | "batch" | "autoscaling", _) => {
                Self::Workloads
            }
            (ADMISSION | "apiregistration.k8s.io", _) => Self::Webhooks,
            (group, _) if backends.iter().any(|backend| backend.group == group) => {
                Self::CustomResources
            }
            ("networking.k8s.io", "Ingress") => Self::Workloads,
            (group, _) if is_custom_group(group) => Self::Workloads,
            _ => Self::Config,
        }
    }
}

pub(crate) fn webhook_backends(desired_objects: &[DesiredObject]) -> BTreeSet<WebhookBackend> {
    let mut found = BTreeSet::new();
    let mut add = |group: &Value, service: &Value| {
        if is_custom_group(text(group)) && service.is_object() {
            found.insert(WebhookBackend {
                group: text(group).to_owned(),
                namespace: text(&service["namespace"]).to_owned(),
                service: text(&service["name"]).to_owned(),
            });
        }
    };
    for DesiredObject { key, manifest, .. } in desired_objects {
        let spec = &manifest.value["spec"];
        if key.is_crd() {
            add(&spec["group"], &spec["conversion"]["webhook"]["clientConfig"]["service"]);
        } else if key.is("apiregistration.k8s.io", "APIService") {
            add(&spec["group"], &spec["service"]);
        }
        for webhook in items(&manifest.value["webhooks"]).iter().filter(|_| key.group == ADMISSION)
        {
            let groups = items(&webhook["rules"]).iter().flat_map(|rule| items(&rule["apiGroups"]));
            groups.for_each(|group| add(group, &webhook["clientConfig"]["service"]));
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_comes_after_what_it_needs() {
        let backends = [WebhookBackend {
            group: "own.example".to_owned(),
            namespace: String::new(),
            service: String::new(),
        }]
        .into();
        let order = [
            "apiextensions.k8s.io/CustomResourceDefinition /Namespace",
            "rbac.authorization.k8s.io/Role /ServiceAccount /Secret storage.k8s.io/StorageClass networking.k8s.io/NetworkPolicy",
            "rbac.authorization.k8s.io/RoleBinding",
            "apps/Deployment /Pod gateway.networking.k8s.io/Gateway other.example/Certificate",
            "admissionregistration.k8s.io/MutatingWebhookConfiguration apiregistration.k8s.io/APIService",
            "own.example/Widget",
        ];
        let stages = order.map(|line| {
            let key = |word: &str| {
                let (group, kind) = word.split_once('/').unwrap();
                ObjectId {
                    group: group.into(),
                    kind: kind.into(),
                    namespace: None,
                    name: String::new(),
                }
            };
            BTreeSet::from_iter(line.split(' ').map(|word| Stage::of(&key(word), &backends)))
        });
        assert!(
            stages.iter().all(|same| same.len() == 1) && stages.is_sorted_by(|a, b| a < b),
            "{stages:?}"
        );
    }
}
