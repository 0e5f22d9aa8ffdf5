//! Kinds that run pods.

use serde_json::Value;

use super::{Readiness, State, unseen};
use crate::object::{Condition, Fields, controller, group};

const REVISION: &str = "deployment.kubernetes.io/revision";

fn wanted(object: &Value) -> i64 {
    object["spec"]["replicas"].number().unwrap_or(1)
}

/// The first count that is short, with what keeps its controller from making pods.
fn shortfall(
    object: &Value,
    wanted: i64,
    counts: &[(i64, &str)],
    surplus: i64,
) -> Option<Readiness> {
    let why = match counts.iter().find(|(count, _)| *count < wanted) {
        Some((count, what)) => format!("{count} of {wanted} pods are {what}"),
        None if surplus > 0 => format!(
            "{surplus} old {} still to go",
            if surplus == 1 { "pod is" } else { "pods are" }
        ),
        None => return None,
    };
    let failure = Condition::that_holds(object, "ReplicaFailure")
        .map(|failure| format!("; {}", failure.why()));
    Some(State::Progressing.because(why + &failure.unwrap_or_default()))
}

fn all_available(count: i64) -> Readiness {
    State::Ready.because(format!("{count} of {count} pods are available"))
}

/// With `OnDelete` or a partition, the controller goes no further by itself, as was asked of it.
fn with_old_pods(wanted: i64, updated: i64, why: &str) -> Readiness {
    let mut ready = all_available(wanted);
    if updated < wanted {
        ready.reason += &format!(", and {} of them keep an old revision {why}", wanted - updated);
    }
    ready
}

pub(super) fn deployment(object: &Value) -> Readiness {
    let (status, wanted) = (&object["status"], wanted(object));
    let (updated, all) = (status["updatedReplicas"].count(), status["replicas"].count());
    let counts = [(updated, "updated"), (status["availableReplicas"].count(), "available")];
    let Some(short) = unseen(object).or_else(|| shortfall(object, wanted, &counts, all - wanted))
    else {
        return all_available(wanted);
    };
    match Condition::of(object, "Progressing")
        .filter(|progress| progress.reason() == "ProgressDeadlineExceeded")
    {
        _ if object["spec"]["paused"] == true => {
            State::Suspended.because(format!("it is paused, and {}", short.reason))
        }
        Some(deadline) => State::Failed.because(format!("{} ({})", deadline.why(), short.reason)),
        None => short,
    }
}

/// The ReplicaSet that a Deployment's `Progressing` condition speaks of.
pub(crate) fn blamed_replica_set(deployment: &Value) -> Option<&str> {
    let message = Condition::of(deployment, "Progressing")?.0["message"].text();
    message.strip_prefix("ReplicaSet \"")?.split('"').next()
}

/// A Deployment's newest ReplicaSet has the highest number.
pub(crate) fn revision_number(set: &Value) -> Option<i64> {
    set["metadata"]["annotations"][REVISION].number()
}

pub(super) fn replica_set(object: &Value) -> Readiness {
    let (status, wanted) = (&object["status"], wanted(object));
    let counts = [
        (status["replicas"].count(), "created"),
        (status["availableReplicas"].count(), "available"),
    ];
    unseen(object)
        .or_else(|| shortfall(object, wanted, &counts, counts[0].0 - wanted))
        .unwrap_or_else(|| all_available(wanted))
}

pub(super) fn stateful_set(object: &Value) -> Readiness {
    let (status, wanted, strategy) =
        (&object["status"], wanted(object), &object["spec"]["updateStrategy"]);
    let (ready, updated) = (status["readyReplicas"].count(), status["updatedReplicas"].count());
    let available = status["availableReplicas"].number().unwrap_or(ready).min(ready);
    let partition = strategy["rollingUpdate"]["partition"].count();
    let (due, why) = match strategy["type"].text() {
        "OnDelete" => (0, "until they are deleted"),
        _ => (wanted.saturating_sub(partition).clamp(0, wanted.max(0)), "below the partition"),
    };
    let is_switching =
        due == wanted && wanted > 0 && status["currentRevision"] != status["updateRevision"];
    unseen(object)
        .or_else(|| shortfall(object, due, &[(updated, "updated")], 0))
        .or_else(|| {
            shortfall(
                object,
                wanted,
                &[(available, "available")],
                status["replicas"].count() - wanted,
            )
        })
        .or_else(|| {
            is_switching
                .then(|| State::Progressing.because("its new revision is not the current one yet"))
        })
        .unwrap_or_else(|| with_old_pods(wanted, updated, why))
}

pub(super) fn daemon_set(object: &Value) -> Readiness {
    let status = &object["status"];
    let (wanted, updated) =
        (status["desiredNumberScheduled"].count(), status["updatedNumberScheduled"].count());
    let is_on_delete = object["spec"]["updateStrategy"]["type"] == "OnDelete";
    let counts = [
        (if is_on_delete { wanted } else { updated }, "updated"),
        (status["numberAvailable"].count(), "available"),
    ];
    unseen(object).or_else(|| shortfall(object, wanted, &counts, 0)).unwrap_or_else(|| match wanted
    {
        0 => State::Ready.because("no node is meant to run it"),
        _ => with_old_pods(wanted, updated, "until they are deleted"),
    })
}

pub(super) fn job(object: &Value) -> Readiness {
    let status = &object["status"];
    // The second comes as soon as the end is certain, while pods may still be stopping.
    if let Some(failure) =
        ["Failed", "FailureTarget"].iter().find_map(|name| Condition::that_holds(object, name))
    {
        return State::Failed.because(failure.why());
    }
    let [active, succeeded, failed] =
        ["active", "succeeded", "failed"].map(|field| status[field].count());
    match Condition::that_holds(object, "Complete") {
        Some(_) => State::Ready.because("it is complete"),
        None if object["spec"]["suspend"] == true => State::Suspended.because("it is suspended"),
        None => State::Progressing
            .because(format!("{active} active, {succeeded} succeeded, {failed} failed")),
    }
}

/// Tells a workload's current pods from those that it is replacing, whose faults no longer matter.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Revision {
    /// Those of its ReplicaSet with this revision.
    OfReplicaSet(String),
    Labelled(String),
    Any,
}

impl Revision {
    /// None for a kind that runs no pods, and while its controller has not caught up.
    pub(crate) fn of_workload(object: &Value) -> Option<Self> {
        let (metadata, status) = (&object["metadata"], &object["status"]);
        let is_current = status["observedGeneration"] == metadata["generation"];
        let text = |value: &Value| value.as_str().filter(|_| is_current).map(str::to_owned);
        match (group(object), object["kind"].text()) {
            ("apps", "Deployment") => {
                text(&metadata["annotations"][REVISION]).map(Self::OfReplicaSet)
            }
            ("apps", "StatefulSet") => text(&status["updateRevision"]).map(Self::Labelled),
            ("apps", "DaemonSet") => {
                text(&metadata["annotations"]["deprecated.daemonset.template.generation"])
                    .map(Self::Labelled)
            }
            ("apps", "ReplicaSet") | ("batch", "Job") | ("", "ReplicationController") => {
                Some(Self::Any)
            }
            _ => None,
        }
    }

    /// Of a ReplicaSet or a pod, with the UID of its controller.
    pub(crate) fn of_part(object: &Value) -> Option<(String, Self)> {
        let metadata = &object["metadata"];
        let label = ["pod-template-generation", "controller-revision-hash"]
            .iter()
            .find_map(|label| metadata["labels"][label].as_str());
        let revision = match object["kind"].text() {
            "ReplicaSet" => Self::OfReplicaSet(metadata["annotations"][REVISION].text().to_owned()),
            _ => label.map_or(Self::Any, |label| Self::Labelled(label.to_owned())),
        };
        Some((controller(object)?.to_owned(), revision))
    }

    pub(crate) fn number(&self) -> Option<u64> {
        let Self::OfReplicaSet(number) = self else { return None };
        number.parse().ok()
    }

    pub(crate) fn includes(&self, part: &Self) -> bool {
        *self == Self::Any || self == part
    }
}

/// A selector that finds at least its pods.
pub(crate) fn pod_labels(object: &Value) -> Option<String> {
    let selector = &object["spec"]["selector"];
    let labels =
        if object["kind"] == "ReplicationController" { selector } else { &selector["matchLabels"] };
    let pairs: Vec<String> =
        labels.as_object()?.iter().map(|(key, value)| format!("{key}={}", value.text())).collect();
    Some(pairs.join(",")).filter(|labels| !labels.is_empty())
}
