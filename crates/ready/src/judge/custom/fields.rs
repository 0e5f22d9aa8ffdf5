//! What the plain fields of a status say: phases, flags, errors and counts of replicas.

use serde_json::Value;

use super::vocabulary::{Meaning, runs_to_completion};
use crate::judge::{Readiness, ReadinessState};
use crate::object::{LenientValue, reason_and_message};

/// The paths within a status at which operators write one word for the whole object's state.
const PHASES: [&str; 10] = [
    "/phase",
    "/state",
    "/status",
    "/health",
    "/health/status",
    "/healthStatus",
    "/result",
    "/currentState",
    "/currentStatus",
    "/syncStatus",
];
const FLAGS: [&str; 5] = ["ready", "readyToUse", "healthy", "available", "valid"];
const ERRORS: [&str; 5] = ["error", "errors", "errorMessage", "failureMessage", "failureReason"];
/// Each count in the status, and what it counts.
const COUNTS: [(&str, &str); 3] = [
    ("readyReplicas", "ready"),
    ("availableReplicas", "available"),
    ("updatedReplicas", "updated"),
];

fn phase_at(object: &Value, pointer: &str) -> Option<Readiness> {
    let status = &object["status"];
    let word = status.pointer(pointer)?.as_str().filter(|word| !word.is_empty())?;
    let is_any = |names: &[&str]| names.iter().any(|name| word.eq_ignore_ascii_case(name));
    let is_unfinished = runs_to_completion(object["kind"].text())
        && is_any(&["running", "active", "deployed", "accepted", "created"]);
    let state = match Meaning::of(word) {
        _ if is_any(&["failed", "error"]) => ReadinessState::Failed,
        _ if is_unfinished => ReadinessState::Progressing,
        Some(Meaning::Good) => ReadinessState::Ready,
        Some(Meaning::Bad | Meaning::Busy) => ReadinessState::Progressing,
        Some(Meaning::Paused) => ReadinessState::Suspended,
        Some(Meaning::Deleting) => ReadinessState::Terminating,
        Some(Meaning::Step) | None => ReadinessState::Unknown,
    };
    let field = pointer[1..].replace('/', ".");
    Some(match reason_and_message(status) {
        more if more.is_empty() => state.because(format!("its {field} is {word}")),
        more => state.because(format!("its {field} is {word}: {more}")),
    })
}

/// Judges by the most severe of the object's phases. A phase with an unknown word ranks below all others.
pub(super) fn phase(object: &Value) -> Option<Readiness> {
    let all = PHASES.iter().filter_map(|pointer| phase_at(object, pointer));
    all.min_by_key(|readiness| match readiness.state {
        ReadinessState::Failed => 0,
        ReadinessState::Suspended | ReadinessState::Terminating => 1,
        ReadinessState::Progressing => 2,
        ReadinessState::Ready => 3,
        ReadinessState::Unknown => 4,
    })
}

/// Judges by flags, errors and replica counts. Any sign that the object is not ready takes precedence.
pub(super) fn flags_and_counts(object: &Value) -> Option<Readiness> {
    let status = &object["status"];
    let verdict =
        |holds: bool| if holds { ReadinessState::Ready } else { ReadinessState::Progressing };
    let flags = FLAGS.iter().filter_map(|field| {
        let holds = status[field].as_bool()?;
        Some(verdict(holds).because(format!("status.{field} is {holds}")))
    });
    let errors = ERRORS.iter().filter_map(|field| {
        let first = status[field].items().first().unwrap_or(&status[field]);
        let text = first.as_str().or(first["message"].as_str()).filter(|text| !text.is_empty())?;
        Some(ReadinessState::Progressing.because(format!("status.{field} says: {text}")))
    });
    let wanted = [&object["spec"]["replicas"], &status["desiredReplicas"], &status["replicas"]]
        .into_iter()
        .find_map(LenientValue::number);
    let counts = COUNTS.iter().filter_map(|(field, what)| {
        let count = status[field].number()?;
        let wanted = wanted?;
        // Replicas that are only updated do not serve yet.
        let is_conclusive = count < wanted || *what != "updated";
        is_conclusive.then(|| {
            verdict(count >= wanted).because(format!("{count} of {wanted} replicas are {what}"))
        })
    });
    flags
        .chain(errors)
        .chain(counts)
        .min_by_key(|readiness| readiness.state == ReadinessState::Ready)
}
