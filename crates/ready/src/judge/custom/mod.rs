//! Judging a kind that has no rule, by what operators usually write.
//!
//! An object is ready when some part of its status says so, and no part says otherwise.

mod conditions;
mod fields;
mod vocabulary;

use serde_json::Value;

use super::{Readiness, State};
use crate::object::{Condition, Fields, has_status};

pub(super) fn is_told_to_stop(object: &Value) -> bool {
    let annotations = &object["metadata"]["annotations"];
    ["suspend", "suspended", "pause", "paused"].iter().any(|field| object["spec"][field] == true)
        || annotations["crossplane.io/paused"] == "true"
        || annotations["cluster.x-k8s.io/paused"].is_string()
}

/// The part of the status that best explains why a rule found the object ready, or not ready.
pub(crate) fn explanation(object: &Value, is_ready: bool) -> Option<String> {
    let mut all = [conditions::judge, fields::phase, fields::measures]
        .into_iter()
        .filter_map(|read| read(object));
    all.find(|said| (said.state == State::Ready) == is_ready).map(|said| said.reason)
}

fn by_conditions_and_phase(object: &Value) -> Option<Readiness> {
    Some(match (conditions::judge(object), fields::phase(object)) {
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
        (said, phase) => said.or(phase)?,
    })
}

pub(super) fn by_convention(object: &Value) -> Readiness {
    let judged = match (by_conditions_and_phase(object), fields::measures(object)) {
        (Some(said), Some(measure)) if said.state == State::Ready && measure.state != State::Ready => {
            State::Unknown.because(format!("{}, but {}", said.reason, measure.reason))
        }
        (Some(said), _) | (None, Some(said)) => said,
        // Crossplane's providers only read these, and write no more than how many use them.
        (None, None) if object["kind"].text().ends_with("ProviderConfig") => {
            State::Ready.because("it exists")
        }
        (None, None) if has_status(object) => State::Unknown.because(
            "its status has no condition or phase that towline knows; a readiness rule can judge it",
        ),
        (None, None) => State::Unknown
            .because("it has no status yet; if it never gets one, a readiness rule can pass it"),
    };
    match judged.state {
        State::Ready | State::Progressing | State::Unknown if is_told_to_stop(object) => {
            State::Suspended.because(format!("it is suspended ({})", judged.reason))
        }
        _ => judged,
    }
}
