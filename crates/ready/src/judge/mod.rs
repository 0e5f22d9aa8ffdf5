//! Judging an object's readiness from its own fields. If they are inconclusive, the state is `unknown`.

pub(crate) mod custom;
pub(crate) mod pod;
pub(crate) mod revision;
mod simple;
pub(crate) mod workload;

use std::fmt;

use serde::Serialize;
use serde_json::Value;

pub(crate) use self::simple::addresses;
use crate::object::{
    LenientValue, StaleGeneration, StatusCondition, group, has_status, stale_generation,
};
use crate::rules::RuleSource;
use crate::view::{Job, Object, Pod};

/// Whether an object is ready, and if not, whether waiting can help.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum ReadinessState {
    /// The object works, or has done its work.
    Ready,
    /// The object is not ready, and may become ready by itself.
    Progressing,
    /// The object is paused, and waits for a person to resume it.
    Suspended,
    /// The object will not become ready unless it is changed.
    Failed,
    /// The object is being deleted.
    Terminating,
    /// The object's status is missing, contradictory or not understood.
    Unknown,
}

impl fmt::Display for ReadinessState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

/// An object's readiness state, with the reason for it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Readiness {
    /// The state that the object was judged to be in.
    pub state: ReadinessState,
    /// A phrase that explains the state. It may contain any text from the cluster.
    pub reason: String,
}

impl ReadinessState {
    pub(crate) fn because(self, reason: impl Into<String>) -> Readiness {
        Readiness { state: self, reason: reason.into() }
    }
}

/// Kinds that have no status, and work once they exist.
const KINDS_WITHOUT_STATUS: &[(&str, &[&str])] = &[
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

/// Judges an object that is being deleted. Such an object is not ready, whatever rule it has.
pub(crate) fn terminating(object: &Value) -> Option<Readiness> {
    // A Job's time to live deletes the Job because it has ended, so its outcome stands.
    let has_expired = Job(object).ttl_seconds_after_finished().is_number() && has_finished(object);
    if Object(object).deletion_timestamp().is_null() || has_expired {
        return None;
    }
    let finalizers: Vec<&str> = Object(object).finalizers().collect();
    let held = if finalizers.is_empty() {
        String::new()
    } else {
        format!(", and waits for the finalizers {}", finalizers.join(", "))
    };
    Some(ReadinessState::Terminating.because(format!("it is being deleted{held}")))
}

fn stale(object: &Value, why: StaleGeneration) -> Readiness {
    // An operator that is told to stop may never catch up.
    let state = if custom::is_paused_by_spec(object) {
        ReadinessState::Suspended
    } else {
        ReadinessState::Progressing
    };
    state.because(why.to_string())
}

/// Judges an object whose status is about an earlier spec.
pub(crate) fn stale_status(object: &Value) -> Option<Readiness> {
    stale_generation(object, &object["status"]).map(|why| stale(object, why))
}

/// Judges an object whose `Ready` condition, or else its newest condition, is about an earlier spec.
pub(crate) fn stale_conditions(object: &Value) -> Option<Readiness> {
    let status = &object["status"];
    let observed = |condition: &&Value| condition["observedGeneration"].number();
    let ready = StatusCondition::of(object, "Ready").map(|ready| ready.0);
    let newest = || {
        let is_needed = status["observedGeneration"].is_null();
        status["conditions"].items().iter().max_by_key(observed).filter(|_| is_needed)
    };
    let condition = ready.filter(|ready| observed(ready).is_some()).or_else(newest)?;
    stale_generation(object, condition).map(|why| stale(object, why))
}

/// Whether the object is a Job or a Pod that has ended, so that its status never changes again.
pub(crate) fn has_finished(object: &Value) -> bool {
    match (group(object), object["kind"].text()) {
        ("batch", "Job") => ["Complete", "Failed"]
            .iter()
            .any(|name| StatusCondition::that_holds(object, name).is_some()),
        ("", "Pod") => matches!(Pod(object).phase(), "Succeeded" | "Failed"),
        _ => false,
    }
}

/// Judges an object that has no rule. `source` only words the advice for a kind that towline does not know.
pub(crate) fn built_in(object: &Value, source: RuleSource) -> Readiness {
    let group = group(object);
    let kind = object["kind"].text();
    let judge = match (group, kind) {
        ("apps", "Deployment") => workload::deployment,
        ("apps", "StatefulSet") => workload::stateful_set,
        ("apps", "DaemonSet") => workload::daemon_set,
        ("apps", "ReplicaSet") | ("", "ReplicationController") => workload::replica_set,
        ("batch", "Job") => workload::job,
        ("batch", "CronJob") => simple::cron_job,
        ("", "Pod") => pod::pod,
        ("", "Service") => simple::service,
        ("networking.k8s.io", "Ingress") => simple::load_balanced,
        ("", "PersistentVolumeClaim") => simple::claim,
        ("", "Namespace") => simple::namespace,
        ("", "Node") => simple::node,
        ("autoscaling", "HorizontalPodAutoscaler") => simple::autoscaler,
        ("policy", "PodDisruptionBudget") => simple::disruption_budget,
        ("apiextensions.k8s.io", "CustomResourceDefinition") => simple::definition,
        ("apiregistration.k8s.io", "APIService") => simple::api_service,
        _ if KINDS_WITHOUT_STATUS
            .iter()
            .any(|(its, kinds)| *its == group && kinds.contains(&kind)) =>
        {
            return ReadinessState::Ready.because("it exists");
        }
        _ => return custom::by_convention(object, source),
    };
    judge(object)
}

/// Judges an object that its controller has not seen yet. The controller must always set `observedGeneration`.
fn not_yet_observed(object: &Value) -> Option<Readiness> {
    let is_unseen = !has_status(object)
        || (object["metadata"]["generation"].is_number()
            && object["status"]["observedGeneration"].is_null());
    is_unseen.then(|| ReadinessState::Progressing.because("its controller has not seen it yet"))
}
