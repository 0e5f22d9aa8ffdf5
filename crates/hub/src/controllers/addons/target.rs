//! A cluster as a rollout sees it.

use std::sync::Arc;

use towline_api::link::addon::{AddonState, AddonStatus, SyncPolicy};
use towline_api::objects::Addon;
use towline_api::{AddonName, ClusterId, ClusterName, Labels};

pub(super) struct TargetCluster {
    pub(super) id: ClusterId,
    pub(super) name: ClusterName,
    pub(super) labels: Labels,
    pub(super) is_connected: bool,
    /// Whether the cluster is a plane that was created under a grant, whose holders administer it.
    pub(super) is_owned_by_grant: bool,
    pub(super) reports: Arc<[AddonStatus]>,
}

impl TargetCluster {
    /// Returns whether the Addon selects this cluster. A grant's holders can read whatever reaches their
    /// planes, so only a specific selector selects such a plane.
    pub(super) fn is_selected_by(&self, addon: &Addon) -> bool {
        addon.clusters.selects(&self.name, &self.labels)
            && (!self.is_owned_by_grant || addon.clusters.is_specific())
    }

    pub(super) fn report(&self, name: &AddonName) -> Option<&AddonStatus> {
        self.reports.iter().find(|report| report.addon == *name)
    }

    /// Returns the addon's state on this cluster, or `None` until the cluster reports the current revision.
    pub(super) fn state(&self, name: &AddonName, addon: &Addon) -> Option<AddonState> {
        self.report(name)
            .filter(|report| Some(report.version.revision) == addon.source.revision)
            .map(|report| match report.state {
                // The sync policy has changed since the report, and the new policy may fix the problem.
                AddonState::Failed | AddonState::Suspended
                    if report.sync_policy.as_ref().is_some_and(|then| {
                        SyncPolicy { defers_pruning: false, ..then.clone() } != addon.sync_policy()
                    }) =>
                {
                    AddonState::Progressing
                }
                // The report was made under other readiness rules.
                AddonState::Ready
                    if report
                        .sync_policy
                        .as_ref()
                        .is_some_and(|then| then.readiness_rules != addon.readiness_rules) =>
                {
                    AddonState::Progressing
                }
                state => state,
            })
    }
}
