//! Deciding which clusters may have an Addon's revision, and why the others must wait. This module does no
//! I/O, and reads no clock.

mod placement;
mod status;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use jiff::Timestamp;
use towline_api::link::addon::AddonState;
use towline_api::objects::{Addon, Wave};
use towline_api::v1::{History, HistoryEntry};
use towline_api::{AddonName, ClusterId};

use self::placement::{Placement, UnmetDependency, place};
use super::target::TargetCluster;

const DEFAULT_WAVES: &[Wave] = &[Wave {
    clusters: None,
    size: Some(1),
    approval: false,
    window: None,
    soak: None,
    max_failures: 0,
}];
static REST: Wave = Wave::REST;

/// All that a rollout is planned from.
#[derive(Clone, Copy)]
pub(super) struct PlanInput<'a> {
    pub(super) name: &'a AddonName,
    pub(super) addon: &'a Addon,
    pub(super) history: &'a History,
    pub(super) all: &'a BTreeMap<AddonName, &'a Addon>,
    pub(super) targets: &'a [TargetCluster],
    pub(super) now: Timestamp,
}

/// What keeps a wave's own clusters from getting the revision.
#[derive(Clone, Copy, PartialEq)]
enum Gate {
    Approval,
    Window(Timestamp),
}

/// Why a wave is unfinished.
#[derive(Clone, Copy)]
enum Unfinished {
    /// This is the index of the placement that shows it best.
    Cluster(usize),
    SoaksUntil(Timestamp),
}

pub(super) struct RolloutPlan<'a> {
    input: PlanInput<'a>,
    placements: Vec<Placement<'a>>,
    /// Each wave's closed gate, if it has one.
    gates: Vec<Option<Gate>>,
    /// The number of the first unfinished wave.
    current_wave: Option<(usize, Unfinished)>,
    /// A cluster on which the revision has failed, if the revision is ready nowhere. No change of labels then
    /// lets the revision reach more clusters.
    failed_on: Option<&'a TargetCluster>,
}

/// Returns the first wave that is unfinished.
fn current_wave(
    input: PlanInput<'_>,
    waves: &[&Wave],
    placements: &[Placement<'_>],
) -> Option<(usize, Unfinished)> {
    let is_rolled_out = input.history.current().is_some_and(HistoryEntry::is_rolled_out);
    let mut start = 0;
    for members in placements.chunk_by(|a, b| a.wave == b.wave) {
        let number = members[0].wave;
        let wave = waves[number - 1];
        let is_last = start + members.len() == placements.len();
        // A wave in which no cluster is ready has proved nothing, so no later wave may start.
        let needs_one = !members.iter().any(Placement::is_ready) && (!is_last || start == 0);
        let failed = members.iter().position(Placement::has_failed);
        let are_too_many =
            members.iter().filter(|one| one.has_failed()).count() > wave.max_failures;
        let behind = members
            .iter()
            .position(|one| !one.is_ready() && !one.is_skipped() && !one.has_failed());
        if let Some(index) =
            failed.filter(|_| are_too_many).or(behind).or(needs_one.then(|| failed.unwrap_or(0)))
        {
            return Some((number, Unfinished::Cluster(start + index)));
        }
        let ready_since = members
            .iter()
            .filter(|one| one.is_ready())
            .filter_map(|one| Some(one.times?.since))
            .max();
        let end = wave.soak.zip(ready_since).map(|(soak, since)| soak.after(since));
        if let Some(end) = end.filter(|end| *end > input.now && !is_rolled_out) {
            return Some((number, Unfinished::SoaksUntil(end)));
        }
        start += members.len();
    }
    None
}

/// Writes a time to the second.
fn shown(time: Timestamp) -> String {
    format!("{time:.0}")
}

impl<'a> RolloutPlan<'a> {
    pub(super) fn new(input: PlanInput<'a>) -> Self {
        let PlanInput { name, addon, history, targets, now, .. } = input;
        // A rollback goes to all clusters at once.
        let is_rollback = history.current().is_some_and(|current| current.rollback_from.is_some());
        let given = if is_rollback { &[] } else { addon.waves.as_deref().unwrap_or(DEFAULT_WAVES) };
        let waves = Vec::from_iter(given.iter().chain([&REST]));
        let placements = place(input, &waves);

        let approvals = history.current().map_or(&[][..], |current| &current.approvals);
        let gate = |(wave, number): (&&Wave, usize)| match wave.approval
            && approvals.iter().all(|one| one.wave != number)
        {
            true => Some(Gate::Approval),
            false => wave.window.as_ref()?.closed_until(now).map(Gate::Window),
        };
        let has_failed = |target: &&TargetCluster| {
            target
                .state(name, addon)
                .and(target.report(name))
                .is_some_and(|report| report.state == AddonState::Failed)
        };
        let failed = || targets.iter().filter(has_failed);
        let tolerated = placements.first().map_or(0, |first| waves[first.wave - 1].max_failures);
        let is_disproved = !given.is_empty()
            && !placements.iter().any(Placement::is_ready)
            && failed().count() > tolerated;
        Self {
            input,
            gates: waves.iter().zip(1..).map(gate).collect(),
            current_wave: current_wave(input, &waves, &placements),
            failed_on: is_disproved.then(|| failed().min_by_key(|target| &target.name)).flatten(),
            placements,
        }
    }

    /// Returns why the cluster may not have the revision yet, or `None` if it may.
    fn hold_reason(&self, placement: &Placement<'_>) -> Option<String> {
        if self.input.addon.suspend {
            return Some("the Addon is suspended".to_owned());
        }
        if placement.state.is_some() {
            return None;
        }
        if let Some((wave, unfinished)) =
            self.current_wave.filter(|(wave, _)| *wave < placement.wave)
        {
            let how = match unfinished {
                Unfinished::SoaksUntil(end) => format!("soaks until {}", shown(end)),
                Unfinished::Cluster(index) => {
                    let first = &self.placements[index];
                    format!(
                        "{} {}",
                        first.target.name,
                        if first.has_failed() { "has failed" } else { "is not ready" }
                    )
                }
            };
            return Some(format!("wave {wave} goes first, and {how}"));
        }
        Some(match (self.failed_on, self.gates[placement.wave - 1], placement.unmet_dependency) {
            (Some(target), ..) => {
                format!("this revision has failed on {}, and is ready nowhere", target.name)
            }
            (_, Some(Gate::Approval), _) => format!(
                "its wave needs an approval; run: towline approve addon {}",
                self.input.name
            ),
            (_, Some(Gate::Window(opening)), _) => {
                format!("its wave's window opens at {}", shown(opening))
            }
            (.., Some((other, UnmetDependency::NotReady))) => {
                format!("it depends on {other}, which is not ready there")
            }
            (.., Some((other, UnmetDependency::Failed))) => {
                format!("it depends on {other}, which has failed there")
            }
            (.., Some((other, UnmetDependency::Unselected))) => {
                format!("it depends on {other}, which does not select the cluster")
            }
            (None, None, None) => return None,
        })
    }

    pub(super) fn admissions(&self) -> impl Iterator<Item = (ClusterId, bool)> {
        self.placements
            .iter()
            .map(|placement| (placement.target.id, self.hold_reason(placement).is_none()))
    }
}
