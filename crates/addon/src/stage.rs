//! The order in which objects are applied. They are deleted in the reverse.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::Key;
use crate::manifest::{items, text};
use crate::want::Want;

const ADMISSION: &str = "admissionregistration.k8s.io";
const RBAC: &str = "rbac.authorization.k8s.io";

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Stage {
    Foundations,
    /// What pods read, and what limits them.
    Settings,
    /// The API server checks a binding against its role.
    Bindings,
    Workloads,
    /// They would turn away the very workloads that serve them.
    Webhooks,
    /// Custom resources that the addon's own workloads admit, convert or serve.
    Served,
}

/// A group that an addon's own workloads answer for, with the namespace and the name of their Service.
pub(crate) type Backend = (String, String, String);

pub(crate) fn is_custom(group: &str) -> bool {
    group.contains('.') && (!group.ends_with(".k8s.io") || group.split('.').count() > 3)
}

impl Stage {
    pub(crate) fn of(key: &Key, backends: &BTreeSet<Backend>) -> Self {
        match (&*key.group, &*key.kind) {
            ("", "Namespace") => Self::Foundations,
            _ if key.is_definition() => Self::Foundations,
            (RBAC, "RoleBinding" | "ClusterRoleBinding") => Self::Bindings,
            ("", "Pod" | "ReplicationController") | ("apps" | "batch" | "autoscaling", _) => {
                Self::Workloads
            }
            (ADMISSION | "apiregistration.k8s.io", _) => Self::Webhooks,
            (group, _) if backends.iter().any(|(served, ..)| served == group) => Self::Served,
            ("networking.k8s.io", "Ingress") => Self::Workloads,
            (group, _) if is_custom(group) => Self::Workloads,
            _ => Self::Settings,
        }
    }
}

pub(crate) fn backends(wants: &[Want]) -> BTreeSet<Backend> {
    let mut found = BTreeSet::new();
    let mut add = |group: &Value, service: &Value| {
        if is_custom(text(group)) && service.is_object() {
            found.insert(
                [group, &service["namespace"], &service["name"]]
                    .map(|part| text(part).to_owned())
                    .into(),
            );
        }
    };
    for Want { key, manifest, .. } in wants {
        let spec = &manifest.value["spec"];
        if key.is_definition() {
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
