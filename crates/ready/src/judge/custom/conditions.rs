//! Judging an object by all of its status conditions together.

use std::collections::BTreeMap;

use serde_json::Value;

use super::vocabulary::{Meaning, is_not_in_use, runs_to_completion};
use crate::judge::{Readiness, ReadinessState};
use crate::object::{LenientValue, StatusCondition, group, stale_generation};

/// These conditions sum up the others. The first that an object has gives the reason why it is ready.
const SUMMARIES: [&str; 5] = ["Ready", "Available", "Succeeded", "Complete", "Healthy"];
/// These conditions mean a permanent failure when they are true.
const FINAL: [&str; 3] = ["Stalled", "Failed", "ACK.Terminal"];
/// Beside a true summary, these conditions may be false on a healthy object that is idle or has ended.
const MAY_BE_FALSE: [&str; 5] = ["Active", "Running", "Complete", "Completed", "Finished"];
/// These lists have conditions for each of their items.
const PARTS: [&str; 3] = ["parents", "ancestors", "listeners"];

/// Some operators keep a history in their conditions, so only the latest of each type counts.
fn latest(holder: &Value) -> Vec<StatusCondition<'_>> {
    let all = holder["conditions"].items();
    let time = |index: usize| all[index]["lastTransitionTime"].text();
    let mut by_type = BTreeMap::new();
    for (index, condition) in all.iter().enumerate() {
        let known = by_type.entry(condition["type"].text()).or_insert(index);
        if time(index) >= time(*known) {
            *known = index;
        }
    }
    let mut indexes: Vec<usize> = by_type.into_values().collect();
    indexes.sort_unstable();
    indexes.into_iter().map(|index| StatusCondition(&all[index])).collect()
}

fn is_one_of(condition: StatusCondition<'_>, names: &[&str]) -> bool {
    names.iter().any(|name| condition.0["type"].text().eq_ignore_ascii_case(name))
}

/// Returns the unready state that one condition implies, if any. `summary` is the object's first of
/// [`SUMMARIES`].
fn negative_state(
    object: &Value,
    condition: StatusCondition<'_>,
    summary: Option<StatusCondition<'_>>,
) -> Option<ReadinessState> {
    let is = |name| is_one_of(condition, &[name]);
    let name = condition.0["type"].text();
    let meaning = Meaning::of(name);
    let reason = Meaning::of(condition.reason());
    let is_summary = summary.is_some_and(|summary| std::ptr::eq(summary.0, condition.0));
    if condition.reason() == "ProgressDeadlineExceeded" && is("Progressing") {
        return Some(ReadinessState::Failed);
    }
    // A condition with no status is one that an operator lists only while it holds.
    if condition.is("True") || condition.0["status"].is_null() {
        return match meaning? {
            _ if is_one_of(condition, &FINAL) => Some(ReadinessState::Failed),
            // A Deployment's `Progressing` condition stays true after a rollout, and some operators copy that.
            _ if is("Progressing") => {
                let has_ready = summary.is_some_and(|summary| is_one_of(summary, &["Ready"]));
                let is_over = reason == Some(Meaning::Good) || has_ready && reason.is_none();
                (!is_over).then_some(ReadinessState::Progressing)
            }
            Meaning::Paused => Some(ReadinessState::Suspended),
            // A condition that says that work has started stays true after the work has ended.
            Meaning::Busy if summary.is_some() && name.ends_with("Started") => None,
            Meaning::Bad | Meaning::Busy | Meaning::Deleting => Some(ReadinessState::Progressing),
            Meaning::Good if is_summary && reason == Some(Meaning::Bad) => {
                Some(ReadinessState::Progressing)
            }
            Meaning::Good | Meaning::Step => None,
        };
    }
    let is_final = is_summary && is("Succeeded")
        || group(object).ends_with(".azure.com") && condition.0["severity"] == "Error";
    match meaning? {
        _ if is_final && condition.is("False") => Some(ReadinessState::Failed),
        _ if is_summary => Some(ReadinessState::Progressing),
        _ if summary.is_some() && is_one_of(condition, &MAY_BE_FALSE) => None,
        _ if is_not_in_use(condition.reason()) || condition.0["severity"] == "Info" => None,
        Meaning::Good => Some(ReadinessState::Progressing),
        Meaning::Step if summary.is_none() => Some(ReadinessState::Progressing),
        _ => None,
    }
}

fn of_holder(object: &Value, holder: &Value) -> Option<Readiness> {
    let conditions = latest(holder);
    let summary = SUMMARIES
        .iter()
        .find_map(|name| conditions.iter().copied().find(|one| is_one_of(*one, &[name])));
    let current = |state: ReadinessState, condition: StatusCondition<'_>| match stale_generation(
        object,
        condition.0,
    ) {
        Some(stale) => ReadinessState::Progressing.because(stale.to_string()),
        None => state.because(condition.why()),
    };
    let worst = summary
        .iter()
        .chain(&conditions)
        .filter_map(|condition| {
            Some(current(negative_state(object, *condition, summary)?, *condition))
        })
        .min_by_key(|readiness| {
            (
                readiness.state != ReadinessState::Failed,
                readiness.state != ReadinessState::Suspended,
            )
        });
    let is_enough = |condition: &StatusCondition<'_>| {
        let name = condition.0["type"].text();
        // Crossplane's resources are synced before they have a `Ready` condition.
        let is_early = condition.reason() == "ReconcileSuccess" && name == "Synced"
            || runs_to_completion(object["kind"].text())
                && !is_one_of(*condition, &["Completed", "Finished", "Done", "Successful"]);
        // A `Valid` condition is the final state of some kinds, and only the first step for others.
        let is_a_step = name.contains("Valid") && conditions.iter().any(|one| !one.is("True"));
        condition.is("True") && Meaning::of(name) == Some(Meaning::Good) && !is_early && !is_a_step
    };
    let success = || summary.or_else(|| conditions.iter().copied().rfind(is_enough));
    worst.or_else(|| success().map(|condition| current(ReadinessState::Ready, condition)))
}

/// Judges an object by its conditions. Returns `None` if no condition is conclusive.
pub(super) fn judge(object: &Value) -> Option<Readiness> {
    let status = &object["status"];
    let parts = PARTS.iter().flat_map(|list| status[list].items()).map(|part| {
        let names = [&part["name"], &part["parentRef"]["name"], &part["ancestorRef"]["name"]];
        let name = names.into_iter().find_map(Value::as_str).unwrap_or("a part");
        of_holder(object, part)
            .map(|readiness| readiness.state.because(format!("for {name}, {}", readiness.reason)))
    });
    let all = [of_holder(object, status)].into_iter().chain(parts).flatten();
    all.min_by_key(|readiness| readiness.state == ReadinessState::Ready)
}
