//! Describing a planned rollout, as an Addon's status and as the outcome in its history.

use towline_api::link::addon::AddonState;
use towline_api::v1::{ClusterRollout, Rollout, RolloutOutcome};

use super::placement::{Placement, UnmetDependency};
use super::{Gate, RolloutPlan, Unfinished, shown};

impl RolloutPlan<'_> {
    fn cluster_rollout(&self, placement: &Placement<'_>) -> ClusterRollout {
        let target = placement.target;
        let report = target.report(self.input.name);
        let message = match (placement.state.and(report), self.hold_reason(placement)) {
            (Some(report), _) if placement.state == Some(report.state) => report.message.clone(),
            (Some(_), _) => "its new settings are being sent".to_owned(),
            (None, Some(hold_reason)) => hold_reason,
            (None, None) if target.is_connected => "it is being sent".to_owned(),
            (None, None) => "it has no agent just now".to_owned(),
        };
        ClusterRollout {
            name: target.name.clone(),
            wave: placement.wave,
            connected: target.is_connected,
            revision: report.map(|report| report.version.revision),
            state: placement.state.unwrap_or(AddonState::Waiting),
            message,
            drifted: report.map(|report| report.drifted.clone()).unwrap_or_default(),
        }
    }

    /// Returns whether the revision's own failure is what keeps this cluster from being ready.
    fn is_stopped_by_failure(&self, placement: &Placement<'_>) -> bool {
        placement.has_failed() || placement.state.is_none() && self.failed_on.is_some()
    }

    /// Says what is still amiss in a rollout whose waves have all finished.
    fn remarks(&self) -> String {
        let count = |test: &dyn Fn(&Placement<'_>) -> bool| {
            self.placements.iter().filter(|one| test(one)).count()
        };
        let has_drifted = |one: &Placement<'_>| {
            one.target.report(self.input.name).is_some_and(|report| !report.drifted.is_empty())
        };
        match [count(&|one| one.has_failed()), count(&|one| one.is_skipped()), count(&has_drifted)]
        {
            [0, 0, 0] => String::new(),
            [0, 0, drifted] => format!("drift on {drifted} of them"),
            [0, away, _] => format!("{away} without an agent will get it on return"),
            [failed, ..] => format!("it has failed on {failed} of them, which its waves tolerate"),
        }
    }

    fn summary(&self) -> (AddonState, String) {
        let addon = self.input.addon;
        match self.current_wave {
            _ if addon.suspend => (AddonState::Suspended, String::new()),
            _ if self.placements.is_empty() => {
                (AddonState::Waiting, format!("it selects no cluster ({})", addon.clusters))
            }
            Some((wave, Unfinished::SoaksUntil(end))) => {
                (AddonState::Progressing, format!("wave {wave} soaks until {}", shown(end)))
            }
            Some((wave, Unfinished::Cluster(index))) => {
                let placement = &self.placements[index];
                let lacks_dependency = placement.state.is_none()
                    && placement
                        .unmet_dependency
                        .is_some_and(|(_, unmet)| unmet != UnmetDependency::NotReady);
                let (state, how) = match lacks_dependency || self.is_stopped_by_failure(placement) {
                    true => (AddonState::Failed, "stopped at "),
                    false => (AddonState::Progressing, ""),
                };
                let ClusterRollout { name, message, .. } = self.cluster_rollout(placement);
                (state, format!("{how}wave {wave}: {name}: {message}"))
            }
            None => (AddonState::Ready, self.remarks()),
        }
    }

    /// Returns how the rollout has ended, or `None` if it has not. One that a dependency holds up has not.
    pub(in crate::controllers::addons) fn outcome(&self) -> Option<RolloutOutcome> {
        match (self.summary(), self.current_wave) {
            ((AddonState::Ready, _), _) => Some(RolloutOutcome::RolledOut),
            ((AddonState::Failed, message), Some((_, Unfinished::Cluster(index)))) => self
                .is_stopped_by_failure(&self.placements[index])
                .then_some(RolloutOutcome::Failed { message }),
            _ => None,
        }
    }

    fn rollback(&self) -> Option<String> {
        let (current, earlier) = self.input.history.entries().split_last()?;
        let from = current.rollback_from?;
        Some(match (&current.author, earlier.last().and_then(|before| before.outcome.as_ref())) {
            (Some(author), _) => format!("{author} has rolled back from revision {from}"),
            (None, Some(RolloutOutcome::Failed { message })) => {
                format!("the hub has rolled back from revision {from}, which {message}")
            }
            (None, _) => format!("the hub has rolled back from revision {from}"),
        })
    }

    /// Returns the wave that waits for an approval, if one does.
    pub(in crate::controllers::addons) fn awaited_wave(&self) -> Option<usize> {
        let needs_approval = |wave: &usize| {
            self.gates[wave - 1] == Some(Gate::Approval)
                && self.placements.iter().any(|one| one.wave == *wave && one.state.is_none())
        };
        self.current_wave.map(|(wave, _)| wave).filter(needs_approval)
    }

    /// Describes the rollout, but not the source that it comes from.
    pub(in crate::controllers::addons) fn describe(&self) -> Rollout {
        let (state, message) = self.summary();
        Rollout {
            source: None,
            repository: None,
            state,
            message,
            ready: self.placements.iter().filter(|placement| placement.is_ready()).count(),
            awaits_approval: self.awaited_wave(),
            rollback: self.rollback(),
            clusters: self
                .placements
                .iter()
                .map(|placement| self.cluster_rollout(placement))
                .collect(),
        }
    }
}
