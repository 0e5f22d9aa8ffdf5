//! Finds the pods of a workload's current revision.

use serde_json::Value;

use crate::object::{LenientValue, group};
use crate::view::{Object, Workload};

const REVISION: &str = "deployment.kubernetes.io/revision";

/// Returns a ReplicaSet's revision number. A Deployment's newest ReplicaSet has the highest.
pub(crate) fn revision_number(set: &Value) -> Option<i64> {
    Object(set).annotations()[REVISION].number()
}

/// Distinguishes a workload's current pods from those that it is replacing, whose problems no longer matter.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Revision {
    /// The current pods belong to the ReplicaSet with this revision number.
    OfReplicaSet(String),
    /// The current pods have this revision in a label.
    Labelled(String),
    /// All of the workload's pods are current.
    Any,
}

impl Revision {
    /// Returns a workload's current revision. It is `None` for a kind that runs no pods, and while the
    /// workload's controller has not caught up.
    pub(crate) fn of_workload(object: &Value) -> Option<Self> {
        let metadata = Object(object);
        let is_current = object["status"]["observedGeneration"] == object["metadata"]["generation"];
        let text = |value: &Value| value.as_str().filter(|_| is_current).map(str::to_owned);
        match (group(object), metadata.kind()) {
            ("apps", "Deployment") => {
                text(&metadata.annotations()[REVISION]).map(Self::OfReplicaSet)
            }
            ("apps", "StatefulSet") => text(Workload(object).update_revision()).map(Self::Labelled),
            ("apps", "DaemonSet") => {
                text(&metadata.annotations()["deprecated.daemonset.template.generation"])
                    .map(Self::Labelled)
            }
            ("apps", "ReplicaSet") | ("batch", "Job") | ("", "ReplicationController") => {
                Some(Self::Any)
            }
            _ => None,
        }
    }

    /// Returns the UID of the controller of a ReplicaSet or a pod, and the revision that the object belongs to.
    pub(crate) fn of_dependent(object: &Value) -> Option<(String, Self)> {
        let metadata = Object(object);
        let label = ["pod-template-generation", "controller-revision-hash"]
            .iter()
            .find_map(|label| metadata.labels()[label].as_str());
        let revision = match metadata.kind() {
            "ReplicaSet" => Self::OfReplicaSet(metadata.annotations()[REVISION].text().to_owned()),
            _ => label.map_or(Self::Any, |label| Self::Labelled(label.to_owned())),
        };
        Some((metadata.controller()?.to_owned(), revision))
    }

    pub(crate) fn number(&self) -> Option<u64> {
        let Self::OfReplicaSet(number) = self else { return None };
        number.parse().ok()
    }

    pub(crate) fn includes(&self, part: &Self) -> bool {
        *self == Self::Any || self == part
    }
}

/// Returns a label selector that matches all of a workload's pods, and possibly others.
pub(crate) fn pod_labels(object: &Value) -> Option<String> {
    let workload = Workload(object);
    let labels = if Object(object).kind() == "ReplicationController" {
        workload.selector()
    } else {
        workload.match_labels()
    };
    let pairs: Vec<String> =
        labels.as_object()?.iter().map(|(key, value)| format!("{key}={}", value.text())).collect();
    Some(pairs.join(",")).filter(|labels| !labels.is_empty())
}
