//! What an object's own fields say of its readiness. Where they do not tell, it is `unknown`.

mod custom;
pub(crate) mod pod;
mod simple;
#[cfg(test)]
mod tests;
pub(crate) mod workload;

use std::fmt;

use serde::Serialize;
use serde_json::Value;

pub(crate) use self::simple::addresses;
use crate::object::{Fields, group, lag};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Ready,
    Progressing,
    /// It waits for a person.
    Suspended,
    /// It will not be ready unless it is changed.
    Failed,
    Terminating,
    Unknown,
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Readiness {
    pub state: State,
    /// A phrase. It may hold any text from the cluster.
    pub reason: String,
}

impl State {
    pub(crate) fn because(self, reason: impl Into<String>) -> Readiness {
        Readiness { state: self, reason: reason.into() }
    }
}

/// Kinds that have no status, and work once they exist.
const INERT: &[(&str, &[&str])] = &[
    (
        "",
        &[
            "ConfigMap",
            "Endpoints",
            "Event",
            "LimitRange",
            "PodTemplate",
            "ResourceQuota",
            "Secret",
            "ServiceAccount",
        ],
    ),
    (
        "admissionregistration.k8s.io",
        &[
            "MutatingAdmissionPolicy",
            "MutatingAdmissionPolicyBinding",
            "MutatingWebhookConfiguration",
            "ValidatingAdmissionPolicy",
            "ValidatingAdmissionPolicyBinding",
            "ValidatingWebhookConfiguration",
        ],
    ),
    ("apps", &["ControllerRevision"]),
    ("coordination.k8s.io", &["Lease"]),
    ("discovery.k8s.io", &["EndpointSlice"]),
    ("flowcontrol.apiserver.k8s.io", &["FlowSchema", "PriorityLevelConfiguration"]),
    ("networking.k8s.io", &["IngressClass", "NetworkPolicy"]),
    ("node.k8s.io", &["RuntimeClass"]),
    ("rbac.authorization.k8s.io", &["ClusterRole", "ClusterRoleBinding", "Role", "RoleBinding"]),
    ("scheduling.k8s.io", &["PriorityClass"]),
    ("storage.k8s.io", &["CSIDriver", "CSINode", "StorageClass", "VolumeAttributesClass"]),
];

/// What holds for every kind, whatever rule it has.
pub(crate) fn before_any_rule(object: &Value) -> Option<Readiness> {
    if !object["metadata"]["deletionTimestamp"].is_null() {
        let finalizers: Vec<&str> =
            object["metadata"]["finalizers"].items().iter().map(Fields::text).collect();
        let held = if finalizers.is_empty() {
            String::new()
        } else {
            format!(", and waits for the finalizers {}", finalizers.join(", "))
        };
        return Some(State::Terminating.because(format!("it is being deleted{held}")));
    }
    // An operator that is told to stop may never catch up.
    let state = if custom::is_told_to_stop(object) { State::Suspended } else { State::Progressing };
    lag(object, &object["status"]).map(|why| state.because(why))
}

pub(crate) fn built_in(object: &Value) -> Readiness {
    let (group, kind) = (group(object), object["kind"].text());
    let judge = match (group, kind) {
        ("apps", "Deployment") => workload::deployment,
        ("apps", "StatefulSet") => workload::stateful_set,
        ("apps", "DaemonSet") => workload::daemon_set,
        ("apps", "ReplicaSet") | ("", "ReplicationController") => workload::replica_set,
        ("batch", "Job") => workload::job,
        ("batch", "CronJob") => simple::cron_job,
        ("", "Pod") => pod::pod,
        ("", "Service") => simple::service,
        ("networking.k8s.io", "Ingress") => simple::addressed,
        ("", "PersistentVolumeClaim") => simple::claim,
        ("", "Namespace") => simple::namespace,
        ("", "Node") => simple::node,
        ("autoscaling", "HorizontalPodAutoscaler") => simple::autoscaler,
        ("policy", "PodDisruptionBudget") => simple::disruption_budget,
        ("apiextensions.k8s.io", "CustomResourceDefinition") => simple::definition,
        ("apiregistration.k8s.io", "APIService") => simple::api_service,
        _ if INERT.iter().any(|(its, kinds)| *its == group && kinds.contains(&kind)) => {
            return State::Ready.because("it exists");
        }
        _ => custom::by_convention,
    };
    judge(object)
}

/// For a kind whose controller always says which generation it has seen.
fn unseen(object: &Value) -> Option<Readiness> {
    let has_status = object["status"].as_object().is_some_and(|fields| !fields.is_empty());
    let is_unseen = !has_status
        || (object["metadata"]["generation"].is_number()
            && object["status"]["observedGeneration"].is_null());
    is_unseen.then(|| State::Progressing.because("its controller has not seen it yet"))
}
