//! Pods and their containers.

use serde_json::Value;

use super::{Readiness, State};
use crate::object::{Condition, Fields, reason_and_message};

const PULL_ERRORS: [&str; 5] = [
    "ErrImagePull",
    "ImagePullBackOff",
    "ErrImageNeverPull",
    "RegistryUnavailable",
    "ImageInspectError",
];

/// What is wrong with a container, from the least grave.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Fault {
    /// It is running and not ready, or has not started.
    Slow,
    /// Such as a missing Secret, or a first crash.
    Hindered,
    /// A crash loop or a pull error. It may pass, and seldom does.
    Likely,
    Final,
}

fn ending(terminated: &Value) -> String {
    let why = Some(reason_and_message(terminated))
        .filter(|why| !why.is_empty())
        .map(|why| format!(" ({why})"));
    format!("exited with code {}{}", terminated["exitCode"].count(), why.unwrap_or_default())
}

/// None for one that is well, or that only waits for others.
pub(crate) fn ailment(container: &Value) -> Option<(Fault, String)> {
    let (state, restarts, last) = (
        &container["state"],
        container["restartCount"].count(),
        &container["lastState"]["terminated"],
    );
    let (waiting, terminated) = (&state["waiting"], &state["terminated"]);
    Some(match waiting["reason"].text() {
        "PodInitializing" => return None,
        "ContainerCreating" => (Fault::Slow, "is being created".to_owned()),
        "CrashLoopBackOff" if last.is_object() => {
            (Fault::Likely, format!("is in CrashLoopBackOff, and last {}", ending(last)))
        }
        reason if waiting.is_object() => {
            let fault = match reason {
                "InvalidImageName" => Fault::Final,
                _ if reason == "CrashLoopBackOff" || PULL_ERRORS.contains(&reason) => Fault::Likely,
                _ => Fault::Hindered,
            };
            (fault, format!("is waiting: {}", reason_and_message(waiting)))
        }
        _ if terminated.is_object()
            && terminated["exitCode"].count() == 0
            && (restarts == 0 || container["ready"] == true) =>
        {
            return None;
        }
        // Between its tries, a kubelet may show a crash loop as this.
        _ if terminated.is_object() && restarts >= 2 => {
            (Fault::Likely, format!("keeps crashing, and last {}", ending(terminated)))
        }
        _ if terminated.is_object() => (Fault::Hindered, ending(terminated)),
        _ if container["ready"] == true => return None,
        _ if last.is_object() => {
            (Fault::Hindered, format!("is running and not ready, and last {}", ending(last)))
        }
        _ => (Fault::Slow, "is running and not ready".to_owned()),
    })
}

pub(crate) fn containers(pod: &Value) -> impl DoubleEndedIterator<Item = &Value> {
    pod["status"]["initContainerStatuses"]
        .items()
        .iter()
        .chain(pod["status"]["containerStatuses"].items())
}

/// Of the container that is worst off.
pub(crate) fn worst_ailment(pod: &Value) -> Option<(Fault, String)> {
    let named = |container: &Value| {
        ailment(container)
            .map(|(fault, what)| (fault, format!("container {} {what}", container["name"].text())))
    };
    containers(pod).rev().filter_map(named).max_by_key(|(fault, _)| *fault)
}

pub(super) fn pod(pod: &Value) -> Readiness {
    let (status, ailment) = (&pod["status"], worst_ailment(pod));
    let own = Some(reason_and_message(status)).filter(|why| !why.is_empty());
    let unscheduled = Condition::of(pod, "PodScheduled").filter(|scheduled| !scheduled.is("True"));
    match (status["phase"].text(), ailment, Condition::of(pod, "Ready")) {
        ("Succeeded", ..) => State::Ready.because("it has completed"),
        ("Failed", ailment, _) => State::Failed.because(
            own.or(ailment.map(|(_, why)| why)).unwrap_or_else(|| "its phase is Failed".to_owned()),
        ),
        ("Unknown", ..) => State::Unknown
            .because(own.unwrap_or_else(|| "its node does not report on it".to_owned())),
        (_, Some((Fault::Final, why)), _) => State::Failed.because(why),
        (_, Some((_, why)), _) => State::Progressing.because(why),
        ("Running", None, Some(ready)) if ready.is("True") => {
            State::Ready.because("it is running and ready")
        }
        _ if !pod["spec"]["schedulingGates"].items().is_empty() => {
            State::Suspended.because("it has scheduling gates")
        }
        (_, None, ready) => State::Progressing
            .because(unscheduled.or(ready).map_or("it has not started".to_owned(), Condition::why)),
    }
}
