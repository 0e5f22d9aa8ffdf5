//! Dividing an Addon's clusters among its waves.

use jiff::Timestamp;
use towline_api::AddonName;
use towline_api::link::addon::{AddonState, StatusTimes};
use towline_api::objects::Wave;

use super::PlanInput;
use crate::controllers::addons::target::TargetCluster;

/// What is wrong with a dependency on one cluster.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum UnmetDependency {
    NotReady,
    Failed,
    Unselected,
}

/// One cluster's place in a rollout.
pub(super) struct Placement<'a> {
    pub(super) target: &'a TargetCluster,
    /// The state at the current revision, or `None` if the cluster does not have that revision.
    pub(super) state: Option<AddonState>,
    pub(super) times: Option<StatusTimes>,
    pub(super) unmet_dependency: Option<(&'a AddonName, UnmetDependency)>,
    /// The wave, counted from 1.
    pub(super) wave: usize,
}

impl<'a> Placement<'a> {
    fn new(PlanInput { name, addon, all, .. }: PlanInput<'a>, target: &'a TargetCluster) -> Self {
        let unmet_dependency = addon.depends_on.iter().find_map(|other| {
            let selecting = all.get(other).filter(|its| target.is_selected_by(its));
            match selecting.map(|its| target.state(other, its)) {
                // A suspended dependency stays as it was, so it counts as met.
                Some(Some(AddonState::Ready | AddonState::Suspended)) => None,
                Some(Some(AddonState::Failed)) => Some((other, UnmetDependency::Failed)),
                Some(_) => Some((other, UnmetDependency::NotReady)),
                None => Some((other, UnmetDependency::Unselected)),
            }
        });
        let state = target.state(name, addon);
        let times = state.and(target.report(name)).and_then(|report| report.times);
        Self { target, state, times, unmet_dependency, wave: 0 }
    }

    /// Returns whether the rollout goes on without this cluster. A cluster that disconnected after it got the
    /// revision is waited for, since the revision may be the cause.
    pub(super) fn is_skipped(&self) -> bool {
        !self.target.is_connected && self.state.is_none()
    }

    pub(super) fn is_ready(&self) -> bool {
        self.state == Some(AddonState::Ready)
    }

    pub(super) fn has_failed(&self) -> bool {
        self.state == Some(AddonState::Failed)
    }
}

/// Returns the selected clusters, ordered by wave and name. `waves` ends with one that takes all the rest.
pub(super) fn place<'a>(input: PlanInput<'a>, waves: &[&Wave]) -> Vec<Placement<'a>> {
    let selected = input.targets.iter().filter(|target| target.is_selected_by(input.addon));
    let mut placements = Vec::from_iter(selected.map(|target| Placement::new(input, target)));
    // A soak or a tolerated failure belongs to its wave, so a cluster must not move when later ones get ready.
    let keeps_order = waves.iter().any(|wave| wave.soak.is_some() || wave.max_failures > 0);
    // A wave with a size first takes the clusters that have the revision, and then those that can get it.
    placements.sort_by_key(|placement| {
        let received = placement.times.map_or(Timestamp::MIN, |times| times.received);
        (
            placement.state.is_none(),
            keeps_order.then_some(received),
            !placement.is_ready(),
            placement.is_skipped(),
            placement.unmet_dependency.is_some(),
            &placement.target.name,
        )
    });
    for (wave, number) in waves.iter().zip(1..) {
        let fits = |placement: &&mut Placement<'_>| {
            let TargetCluster { name, labels, .. } = placement.target;
            placement.wave == 0
                && wave.clusters.as_ref().is_none_or(|some| some.selects(name, labels))
        };
        let taken = placements.iter_mut().filter(fits).take(wave.size.unwrap_or(usize::MAX));
        taken.for_each(|placement| placement.wave = number);
    }
    placements.sort_by_key(|placement| (placement.wave, &placement.target.name));
    placements
}
