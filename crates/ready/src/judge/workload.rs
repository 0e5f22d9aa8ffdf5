//! Judging the kinds that run pods.

use serde_json::Value;

use super::{Readiness, ReadinessState, not_yet_observed};
use crate::object::{LenientValue, StatusCondition};
use crate::view::{DaemonSet, Job, Workload};

fn desired(object: &Value) -> i64 {
    Workload(object).desired_replicas().unwrap_or(1)
}

/// Reports the first count below `desired`, or else a surplus, with any reason why pods cannot be created.
fn missing_replicas(
    object: &Value,
    desired: i64,
    counts: &[(i64, &str)],
    surplus: i64,
) -> Option<Readiness> {
    let why = match counts.iter().find(|(count, _)| *count < desired) {
        Some((count, what)) => format!("{count} of {desired} pods are {what}"),
        None if surplus > 0 => format!(
            "{surplus} old {} still to go",
            if surplus == 1 { "pod is" } else { "pods are" }
        ),
        None => return None,
    };
    let failure = StatusCondition::that_holds(object, "ReplicaFailure")
        .map(|failure| format!("; {}", failure.why()));
    Some(ReadinessState::Progressing.because(why + &failure.unwrap_or_default()))
}

fn all_available(count: i64) -> Readiness {
    ReadinessState::Ready.because(format!("{count} of {count} pods are available"))
}

/// Reports a ready workload that may still have old pods. With `OnDelete` or a partition, that is intended.
fn with_old_pods(desired: i64, updated: i64, why: &str) -> Readiness {
    let mut ready = all_available(desired);
    if updated < desired {
        ready.reason += &format!(", and {} of them keep an old revision {why}", desired - updated);
    }
    ready
}

pub(super) fn deployment(object: &Value) -> Readiness {
    let workload = Workload(object);
    let desired = desired(object);
    let updated = workload.updated_replicas();
    let all = workload.replicas();
    let counts = [(updated, "updated"), (workload.available_replicas().unwrap_or(0), "available")];
    let Some(unready) = not_yet_observed(object)
        .or_else(|| missing_replicas(object, desired, &counts, all - desired))
    else {
        return all_available(desired);
    };
    match StatusCondition::of(object, "Progressing")
        .filter(|progress| progress.reason() == "ProgressDeadlineExceeded")
    {
        _ if workload.is_paused() => {
            ReadinessState::Suspended.because(format!("it is paused, and {}", unready.reason))
        }
        Some(deadline) => {
            ReadinessState::Failed.because(format!("{} ({})", deadline.why(), unready.reason))
        }
        None => unready,
    }
}

/// Returns the name of the ReplicaSet in the message of a Deployment's `Progressing` condition.
pub(crate) fn timed_out_replica_set(deployment: &Value) -> Option<&str> {
    let message = StatusCondition::of(deployment, "Progressing")?.0["message"].text();
    message.strip_prefix("ReplicaSet \"")?.split('"').next()
}

pub(super) fn replica_set(object: &Value) -> Readiness {
    let workload = Workload(object);
    let desired = desired(object);
    let counts = [
        (workload.replicas(), "created"),
        (workload.available_replicas().unwrap_or(0), "available"),
    ];
    not_yet_observed(object)
        .or_else(|| missing_replicas(object, desired, &counts, counts[0].0 - desired))
        .unwrap_or_else(|| all_available(desired))
}

pub(super) fn stateful_set(object: &Value) -> Readiness {
    let workload = Workload(object);
    let desired = desired(object);
    let ready = workload.ready_replicas();
    let updated = workload.updated_replicas();
    let available = workload.available_replicas().unwrap_or(ready).min(ready);
    let partition = workload.partition();
    let (to_update, why) = match workload.update_strategy() {
        "OnDelete" => (0, "until they are deleted"),
        _ => (desired.saturating_sub(partition).clamp(0, desired.max(0)), "below the partition"),
    };
    let is_switching = to_update == desired
        && desired > 0
        && workload.current_revision() != workload.update_revision();
    not_yet_observed(object)
        .or_else(|| missing_replicas(object, to_update, &[(updated, "updated")], 0))
        .or_else(|| {
            missing_replicas(
                object,
                desired,
                &[(available, "available")],
                workload.replicas() - desired,
            )
        })
        .or_else(|| {
            is_switching.then(|| {
                ReadinessState::Progressing.because("its new revision is not the current one yet")
            })
        })
        .unwrap_or_else(|| with_old_pods(desired, updated, why))
}

pub(super) fn daemon_set(object: &Value) -> Readiness {
    let daemon_set = DaemonSet(object);
    let desired = daemon_set.desired_number_scheduled();
    let updated = daemon_set.updated_number_scheduled();
    let is_on_delete = Workload(object).update_strategy() == "OnDelete";
    let counts = [
        (if is_on_delete { desired } else { updated }, "updated"),
        (daemon_set.number_available(), "available"),
    ];
    not_yet_observed(object)
        .or_else(|| missing_replicas(object, desired, &counts, 0))
        .unwrap_or_else(|| match desired {
            0 => ReadinessState::Ready.because("no node is meant to run it"),
            _ => with_old_pods(desired, updated, "until they are deleted"),
        })
}

pub(super) fn job(object: &Value) -> Readiness {
    let job = Job(object);
    // `FailureTarget` is set as soon as the failure is certain, while pods may still be stopping.
    if let Some(failure) = ["Failed", "FailureTarget"]
        .iter()
        .find_map(|name| StatusCondition::that_holds(object, name))
    {
        return ReadinessState::Failed.because(failure.why());
    }
    let active = job.active();
    let succeeded = job.succeeded();
    let failed = job.failed();
    match StatusCondition::that_holds(object, "Complete") {
        Some(_) => ReadinessState::Ready.because("it is complete"),
        None if job.is_suspended() => ReadinessState::Suspended.because("it is suspended"),
        None => ReadinessState::Progressing
            .because(format!("{active} active, {succeeded} succeeded, {failed} failed")),
    }
}
