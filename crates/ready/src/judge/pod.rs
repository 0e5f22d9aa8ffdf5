//! Judging pods and their containers.

use serde_json::Value;

use super::{Readiness, ReadinessState};
use crate::object::{LenientValue, StatusCondition, reason_and_message};
use crate::view::{ContainerState, ContainerStatus, Pod};

const PULL_ERRORS: [&str; 5] = [
    "ErrImagePull",
    "ImagePullBackOff",
    "ErrImageNeverPull",
    "RegistryUnavailable",
    "ImageInspectError",
];

/// The severity of a container's problem, from the least severe.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Severity {
    /// The container is running and not ready, or has not started.
    Starting,
    /// The container has a problem such as a missing Secret, or a first crash.
    Degraded,
    /// The container is in a crash loop or has a pull error. It may recover, but seldom does.
    Persistent,
    /// The container cannot start until its spec is changed.
    Fatal,
}

fn describe_exit(terminated: ContainerState<'_>) -> String {
    let why = Some(reason_and_message(terminated.0))
        .filter(|why| !why.is_empty())
        .map(|why| format!(" ({why})"));
    format!("exited with code {}{}", terminated.exit_code().count(), why.unwrap_or_default())
}

/// Says what is wrong with a container. Returns `None` if it is healthy, or only waits for others.
pub(crate) fn container_problem(container: ContainerStatus<'_>) -> Option<(Severity, String)> {
    let last = container.last_terminated();
    if let Some(waiting) = container.waiting() {
        return Some(match (waiting.reason(), last) {
            ("PodInitializing", _) => return None,
            ("ContainerCreating", _) => (Severity::Starting, "is being created".to_owned()),
            ("CrashLoopBackOff", Some(last)) => (
                Severity::Persistent,
                format!("is in CrashLoopBackOff, and last {}", describe_exit(last)),
            ),
            (reason, _) => {
                let severity = match reason {
                    "InvalidImageName" => Severity::Fatal,
                    _ if reason == "CrashLoopBackOff" || PULL_ERRORS.contains(&reason) => {
                        Severity::Persistent
                    }
                    _ => Severity::Degraded,
                };
                (severity, format!("is waiting: {}", reason_and_message(waiting.0)))
            }
        });
    }
    let restarts = container.restart_count();
    Some(match (container.terminated(), last) {
        (Some(terminated), _)
            if terminated.exit_code().count() == 0 && (restarts == 0 || container.is_ready()) =>
        {
            return None;
        }
        // Between restarts, a kubelet may show a crash loop as a terminated container.
        (Some(terminated), _) if restarts >= 2 => (
            Severity::Persistent,
            format!("keeps crashing, and last {}", describe_exit(terminated)),
        ),
        (Some(terminated), _) => (Severity::Degraded, describe_exit(terminated)),
        _ if container.is_ready() => return None,
        (None, Some(last)) => (
            Severity::Degraded,
            format!("is running and not ready, and last {}", describe_exit(last)),
        ),
        (None, None) => (Severity::Starting, "is running and not ready".to_owned()),
    })
}

pub(crate) fn containers(pod: &Value) -> impl DoubleEndedIterator<Item = ContainerStatus<'_>> {
    Pod(pod).init_containers().chain(Pod(pod).containers())
}

/// Describes the most severe problem among the pod's containers.
pub(crate) fn worst_container_problem(pod: &Value) -> Option<(Severity, String)> {
    let named = |container: ContainerStatus<'_>| {
        container_problem(container)
            .map(|(severity, what)| (severity, format!("container {} {what}", container.name())))
    };
    containers(pod).rev().filter_map(named).max_by_key(|(severity, _)| *severity)
}

pub(super) fn pod(pod: &Value) -> Readiness {
    let own = Some(reason_and_message(Pod(pod).status())).filter(|why| !why.is_empty());
    let unscheduled =
        StatusCondition::of(pod, "PodScheduled").filter(|scheduled| !scheduled.is("True"));
    match (Pod(pod).phase(), worst_container_problem(pod), StatusCondition::of(pod, "Ready")) {
        ("Succeeded", ..) => ReadinessState::Ready.because("it has completed"),
        ("Failed", problem, _) => ReadinessState::Failed.because(
            own.or(problem.map(|(_, why)| why)).unwrap_or_else(|| "its phase is Failed".to_owned()),
        ),
        ("Unknown", ..) => ReadinessState::Unknown
            .because(own.unwrap_or_else(|| "its node does not report on it".to_owned())),
        (_, Some((Severity::Fatal, why)), _) => ReadinessState::Failed.because(why),
        (_, Some((_, why)), _) => ReadinessState::Progressing.because(why),
        ("Running", None, Some(ready)) if ready.is("True") => {
            ReadinessState::Ready.because("it is running and ready")
        }
        _ if Pod(pod).scheduling_gates().next().is_some() => {
            ReadinessState::Suspended.because("it has scheduling gates")
        }
        (_, None, ready) => ReadinessState::Progressing.because(
            unscheduled.or(ready).map_or("it has not started".to_owned(), StatusCondition::why),
        ),
    }
}
