//! Judging a kind that has no rule, by what operators usually write.
//!
//! An object is ready when some part of its status says so, and no part says otherwise.

mod conditions;
mod fields;
mod vocabulary;

use serde_json::Value;

use super::{Readiness, ReadinessState};
use crate::object::{LenientValue, StatusCondition, has_status};
use crate::rules::RuleSource;

pub(super) fn is_paused_by_spec(object: &Value) -> bool {
    let annotations = &object["metadata"]["annotations"];
    ["suspend", "suspended", "pause", "paused"].iter().any(|field| object["spec"][field] == true)
        || annotations["crossplane.io/paused"] == "true"
        || annotations["cluster.x-k8s.io/paused"].is_string()
}

/// Returns the part of the status that best explains why a rule found the object ready, or not ready.
pub(crate) fn explanation(object: &Value, is_ready: bool) -> Option<String> {
    let mut all = [conditions::judge, fields::phase, fields::flags_and_counts]
        .into_iter()
        .filter_map(|read| read(object));
    all.find(|readiness| (readiness.state == ReadinessState::Ready) == is_ready)
        .map(|readiness| readiness.reason)
}

fn by_conditions_and_phase(object: &Value) -> Option<Readiness> {
    Some(match (conditions::judge(object), fields::phase(object)) {
        (Some(readiness), Some(phase))
            if readiness.state == ReadinessState::Ready
                && !matches!(phase.state, ReadinessState::Ready | ReadinessState::Unknown) =>
        {
            ReadinessState::Unknown
                .because(format!("its conditions say that it is ready, but {}", phase.reason))
        }
        (Some(readiness), Some(phase))
            if readiness.state == ReadinessState::Progressing
                && matches!(phase.state, ReadinessState::Failed | ReadinessState::Suspended)
                && StatusCondition::that_holds(object, "Reconciling").is_none() =>
        {
            phase
        }
        (readiness, phase) => readiness.or(phase)?,
    })
}

/// Judges an object by its status. If that is inconclusive, the reason suggests a rule in `source`.
pub(super) fn by_convention(object: &Value, source: RuleSource) -> Readiness {
    let rule = source.rule_phrase();
    let judged = match (by_conditions_and_phase(object), fields::flags_and_counts(object)) {
        (Some(readiness), Some(measure))
            if readiness.state == ReadinessState::Ready
                && measure.state != ReadinessState::Ready =>
        {
            ReadinessState::Unknown.because(format!("{}, but {}", readiness.reason, measure.reason))
        }
        (Some(readiness), _) | (None, Some(readiness)) => readiness,
        // Crossplane's providers only read these objects, and write nothing but a count of their users.
        (None, None) if object["kind"].text().ends_with("ProviderConfig") => {
            ReadinessState::Ready.because("it exists")
        }
        (None, None) if has_status(object) => ReadinessState::Unknown.because(format!(
            "its status has no condition or phase that towline knows; {rule} can judge it"
        )),
        (None, None) => ReadinessState::Unknown
            .because(format!("it has no status yet; if it never gets one, {rule} can pass it")),
    };
    match judged.state {
        ReadinessState::Ready | ReadinessState::Progressing | ReadinessState::Unknown
            if is_paused_by_spec(object) =>
        {
            ReadinessState::Suspended.because(format!("it is suspended ({})", judged.reason))
        }
        _ => judged,
    }
}
