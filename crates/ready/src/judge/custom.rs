//! Any other kind, by what operators usually write.

use serde_json::Value;

use super::{Readiness, State};
use crate::object::{Condition, Fields, lag, reason_and_message};

/// The first that it has decides.
const SUCCESS: [&str; 4] = ["Ready", "Available", "Succeeded", "Complete"];
const PHASES: [(State, &[&str]); 5] = [
    (
        State::Ready,
        &[
            "active",
            "available",
            "bound",
            "complete",
            "completed",
            "deployed",
            "healthy",
            "ready",
            "running",
            "succeeded",
        ],
    ),
    (
        State::Progressing,
        &[
            "creating",
            "deploying",
            "initializing",
            "installing",
            "new",
            "pending",
            "progressing",
            "provisioning",
            "reconciling",
            "starting",
            "updating",
            "upgrading",
        ],
    ),
    (State::Suspended, &["paused", "suspended"]),
    (State::Failed, &["error", "failed"]),
    (State::Terminating, &["deleting", "terminating"]),
];

pub(super) fn is_told_to_stop(object: &Value) -> bool {
    ["suspend", "suspended", "paused"].iter().any(|field| object["spec"][field] == true)
}

fn by_phase(object: &Value) -> Option<Readiness> {
    let (status, kind) = (&object["status"], object["kind"].text());
    let phase = status["phase"].as_str().filter(|phase| !phase.is_empty())?;
    let lower = phase.to_lowercase();
    let state = match PHASES.iter().find(|(_, names)| names.contains(&lower.as_str())) {
        // These are done only when they have ended.
        _ if matches!(&*lower, "running" | "active")
            && ["Job", "Run", "Workflow", "Backup", "Restore"]
                .iter()
                .any(|end| kind.ends_with(end)) =>
        {
            State::Progressing
        }
        known => known.map_or(State::Unknown, |(state, _)| *state),
    };
    let more = Some(reason_and_message(status))
        .filter(|more| !more.is_empty())
        .map(|more| format!(": {more}"));
    Some(state.because(format!("its phase is {phase}{}", more.unwrap_or_default())))
}

fn by_conditions(object: &Value) -> Option<Readiness> {
    let holding = |name| Condition::that_holds(object, name);
    let success = SUCCESS.iter().find_map(|name| Condition::of(object, name));
    // A Deployment's stays true for good, and some operators copy that.
    let rolling = holding("Progressing").filter(|progress| {
        progress.reason() != "NewReplicaSetAvailable" && Condition::of(object, "Ready").is_none()
    });
    let (state, condition) = match (
        holding("Stalled").or(holding("Failed")),
        holding("Reconciling").or(holding("Degraded")).or(rolling),
        success,
    ) {
        (Some(failure), ..) => (State::Failed, failure),
        (_, Some(busy), _) => (State::Progressing, busy),
        (_, _, Some(success)) if success.is("True") => (State::Ready, success),
        (_, _, Some(success)) if success.is("False") && success.0["type"] == "Succeeded" => {
            (State::Failed, success)
        }
        (_, _, success) => (State::Progressing, success?),
    };
    Some(
        lag(object, condition.0)
            .map_or_else(|| state.because(condition.why()), |why| State::Progressing.because(why)),
    )
}

/// A plain sign that it is not ready, whatever else it says.
fn contradiction(object: &Value) -> Option<String> {
    let (status, wanted) = (&object["status"], object["spec"]["replicas"].count());
    match status["readyReplicas"].number() {
        _ if status["ready"] == false => Some("status.ready is false".to_owned()),
        ready => ready
            .filter(|ready| *ready < wanted)
            .map(|ready| format!("{ready} of {wanted} replicas are ready")),
    }
}

pub(super) fn by_convention(object: &Value) -> Readiness {
    let has_status = object["status"].as_object().is_some_and(|fields| !fields.is_empty());
    let judged = match (by_conditions(object), by_phase(object)) {
        (Some(said), Some(phase))
            if said.state == State::Ready
                && !matches!(phase.state, State::Ready | State::Unknown) =>
        {
            State::Unknown
                .because(format!("its conditions say that it is ready, but {}", phase.reason))
        }
        (Some(said), Some(phase))
            if said.state == State::Progressing
                && matches!(phase.state, State::Failed | State::Suspended)
                && Condition::that_holds(object, "Reconciling").is_none() =>
        {
            phase
        }
        (Some(said), _) | (None, Some(said)) => said,
        (None, None) if has_status => State::Unknown.because(
            "its status has no condition or phase that towline knows; a rules file can judge it",
        ),
        (None, None) => State::Unknown
            .because("it has no status yet; if its kind never has one, wait --for create"),
    };
    match judged.state {
        State::Ready | State::Progressing | State::Unknown if is_told_to_stop(object) => {
            State::Suspended.because(format!("it is suspended ({})", judged.reason))
        }
        State::Ready => contradiction(object).map_or(judged.clone(), |other| {
            State::Unknown.because(format!("{}, but {other}", judged.reason))
        }),
        _ => judged,
    }
}
