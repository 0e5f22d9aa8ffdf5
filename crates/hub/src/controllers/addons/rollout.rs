//! Deciding which clusters may have an Addon's revision, and why the others must wait. This module does no
//! I/O.

use std::collections::BTreeMap;
use std::sync::Arc;

use towline_api::link::addon::{AddonState, AddonStatus};
use towline_api::objects::{Addon, Wave};
use towline_api::v1::{ClusterRollout, Rollout};
use towline_api::{AddonName, ClusterId, ClusterName, Labels};

const DEFAULT_WAVES: &[Wave] = &[Wave { clusters: None, size: Some(1) }];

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

    fn report(&self, name: &AddonName) -> Option<&AddonStatus> {
        self.reports.iter().find(|report| report.addon == *name)
    }

    /// Returns the addon's state on this cluster, or `None` until the cluster reports the current revision.
    fn state(&self, name: &AddonName, addon: &Addon) -> Option<AddonState> {
        self.report(name)
            .filter(|report| Some(report.version.revision) == addon.source.revision)
            .map(|report| match report.state {
                // The sync policy has changed since the report, and the new policy may fix the problem.
                AddonState::Failed | AddonState::Suspended
                    if report
                        .sync_policy
                        .as_ref()
                        .is_some_and(|then| *then != addon.sync_policy()) =>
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

/// What is wrong with a dependency on one cluster.
#[derive(Clone, Copy, PartialEq)]
enum UnmetDependency {
    NotReady,
    Failed,
    Unselected,
}

struct Placement<'a> {
    target: &'a TargetCluster,
    state: Option<AddonState>,
    unmet_dependency: Option<(&'a AddonName, UnmetDependency)>,
    wave: usize,
}

impl Placement<'_> {
    /// Returns whether the rollout goes on without this cluster. A cluster that disconnected after it got the
    /// revision is waited for, since the revision may be the cause.
    fn is_skipped(&self) -> bool {
        !self.target.is_connected && self.state.is_none()
    }

    fn is_ready(&self) -> bool {
        self.state == Some(AddonState::Ready)
    }
}

pub(super) struct RolloutPlan<'a> {
    name: &'a AddonName,
    addon: &'a Addon,
    placements: Vec<Placement<'a>>,
    /// The number of the first unfinished wave, and the index of the placement that best shows why it is
    /// unfinished.
    current_wave: Option<(usize, usize)>,
    /// A cluster on which the revision has failed, if the revision is ready nowhere. No change of labels then
    /// lets the revision reach more clusters.
    failed_on: Option<&'a TargetCluster>,
}

impl<'a> RolloutPlan<'a> {
    pub(super) fn new(
        name: &'a AddonName,
        addon: &'a Addon,
        all: &BTreeMap<AddonName, &Addon>,
        targets: &'a [TargetCluster],
    ) -> Self {
        let placement = |target: &'a TargetCluster| {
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
            Placement { target, state: target.state(name, addon), unmet_dependency, wave: 0 }
        };
        let mut placements: Vec<Placement<'_>> =
            targets.iter().filter(|target| target.is_selected_by(addon)).map(placement).collect();
        // A wave with a size first takes the clusters that have the revision, and then those that can get
        // it.
        placements.sort_by_key(|placement| {
            (
                !placement.is_ready(),
                placement.state.is_none(),
                placement.is_skipped(),
                placement.unmet_dependency.is_some(),
                &placement.target.name,
            )
        });
        let waves = addon.waves.as_deref().unwrap_or(DEFAULT_WAVES);
        for (index, wave) in waves.iter().chain([&Wave { clusters: None, size: None }]).enumerate()
        {
            let fits = |placement: &&mut Placement<'_>| {
                placement.wave == 0
                    && wave.clusters.as_ref().is_none_or(|some| {
                        some.selects(&placement.target.name, &placement.target.labels)
                    })
            };
            placements
                .iter_mut()
                .filter(fits)
                .take(wave.size.unwrap_or(usize::MAX))
                .for_each(|placement| placement.wave = index + 1);
        }
        placements.sort_by_key(|placement| (placement.wave, &placement.target.name));

        let mut current_wave = None;
        let mut start = 0;
        let last = placements.last().map(|placement| placement.wave);
        for wave in placements.chunk_by(|a, b| a.wave == b.wave) {
            // A wave with no connected cluster has proved nothing, so no later wave may start.
            let needs_one =
                !wave.iter().any(Placement::is_ready) && (Some(wave[0].wave) != last || start == 0);
            let failed =
                wave.iter().position(|placement| placement.state == Some(AddonState::Failed));
            let behind =
                wave.iter().position(|placement| !placement.is_ready() && !placement.is_skipped());
            if let Some(index) = failed.or(behind).or(needs_one.then_some(0)) {
                current_wave = Some((wave[0].wave, start + index));
                break;
            }
            start += wave.len();
        }
        let is_unproven = !waves.is_empty() && !placements.iter().any(Placement::is_ready);
        let failed = targets.iter().filter(|target| {
            is_unproven
                && target
                    .state(name, addon)
                    .and(target.report(name))
                    .is_some_and(|report| report.state == AddonState::Failed)
        });
        Self {
            name,
            addon,
            placements,
            current_wave,
            failed_on: failed.min_by_key(|target| &target.name),
        }
    }

    /// Returns why the cluster may not have the revision yet, or `None` if it may.
    fn hold_reason(&self, placement: &Placement<'_>) -> Option<String> {
        match (self.current_wave, placement.unmet_dependency) {
            _ if self.addon.suspend => Some("the Addon is suspended".to_owned()),
            _ if placement.state.is_some() => None,
            (Some((wave, index)), _) if wave < placement.wave => {
                let first = &self.placements[index];
                let how = if first.state == Some(AddonState::Failed) {
                    "has failed"
                } else {
                    "is not ready"
                };
                Some(format!("wave {wave} goes first, and {} {how}", first.target.name))
            }
            _ if self.failed_on.is_some() => self.failed_on.map(|failed_on| {
                format!("this revision has failed on {}, and is ready nowhere", failed_on.name)
            }),
            (_, Some((other, unmet))) => {
                let how = match unmet {
                    UnmetDependency::NotReady => "is not ready there",
                    UnmetDependency::Failed => "has failed there",
                    UnmetDependency::Unselected => "does not select the cluster",
                };
                Some(format!("it depends on {other}, which {how}"))
            }
            (_, None) => None,
        }
    }

    pub(super) fn admissions(&self) -> impl Iterator<Item = (ClusterId, bool)> {
        self.placements
            .iter()
            .map(|placement| (placement.target.id, self.hold_reason(placement).is_none()))
    }

    fn cluster_rollout(&self, placement: &Placement<'_>) -> ClusterRollout {
        let target = placement.target;
        let report = placement.target.report(self.name);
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

    pub(super) fn describe(&self) -> Rollout {
        let clusters: Vec<ClusterRollout> =
            self.placements.iter().map(|placement| self.cluster_rollout(placement)).collect();
        let ready = self.placements.iter().filter(|placement| placement.is_ready()).count();
        let is_stuck = |placement: &Placement<'_>| match placement.state {
            Some(state) => state == AddonState::Failed,
            None => {
                self.failed_on.is_some()
                    || placement
                        .unmet_dependency
                        .is_some_and(|(_, unmet)| unmet != UnmetDependency::NotReady)
            }
        };
        let drifted = clusters.iter().filter(|cluster| !cluster.drifted.is_empty()).count();
        let (state, message) = match self.current_wave {
            _ if self.addon.suspend => (AddonState::Suspended, String::new()),
            _ if clusters.is_empty() => {
                (AddonState::Waiting, format!("it selects no cluster ({})", self.addon.clusters))
            }
            Some((wave, index)) => {
                let (state, how) = if is_stuck(&self.placements[index]) {
                    (AddonState::Failed, "stopped at ")
                } else {
                    (AddonState::Progressing, "")
                };
                (
                    state,
                    format!(
                        "{how}wave {wave}: {}: {}",
                        clusters[index].name, clusters[index].message
                    ),
                )
            }
            None if ready < clusters.len() => (
                AddonState::Ready,
                format!("{} without an agent will get it on return", clusters.len() - ready),
            ),
            None if drifted > 0 => (AddonState::Ready, format!("drift on {drifted} of them")),
            None => (AddonState::Ready, String::new()),
        };
        Rollout { state, message, ready, clusters }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use towline_api::link::addon::ContentVersion;

    use super::*;

    /// Returns the admitted clusters and the rollout's state. Each word of `fleet` is a cluster: its name;
    /// then `+` for ready, `!` failed, `~` progressing, or `o` ready at an older revision; `d` if it has the
    /// addon `base`; and `?` for no agent.
    fn admitted(more: &Value, fleet: &str) -> String {
        let mut spec = json!({"source": {"revision": "0101010101010101"}, "clusters": {}});
        let base: Addon = serde_json::from_value(spec.clone()).unwrap();
        spec.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        let target = |word: &str| {
            let report = |mark| {
                let (addon, byte, state) = match mark {
                    '+' => ("it", 1, AddonState::Ready),
                    '!' => ("it", 1, AddonState::Failed),
                    '~' => ("it", 1, AddonState::Progressing),
                    'o' => ("it", 2, AddonState::Ready),
                    'd' => ("base", 1, AddonState::Ready),
                    _ => return None,
                };
                let version = ContentVersion { revision: [byte; 8].into(), input: [0; 8].into() };
                Some(AddonStatus {
                    addon: addon.parse().unwrap(),
                    version,
                    sync_policy: None,
                    state,
                    message: String::new(),
                    drifted: Vec::new(),
                })
            };
            let id = [word.as_bytes()[0]; 8].into();
            let name = word[..1].parse().unwrap();
            let reports = word[1..].chars().filter_map(report).collect();
            TargetCluster {
                id,
                name,
                labels: Labels::new(),
                is_connected: !word.contains('?'),
                is_owned_by_grant: false,
                reports,
            }
        };
        let targets: Vec<_> = fleet.split(' ').map(target).collect();
        let name = "it".parse().unwrap();
        let addon: Addon = serde_json::from_value(spec).unwrap();
        let plan =
            RolloutPlan::new(&name, &addon, &[("base".parse().unwrap(), &base)].into(), &targets);
        let mut open: Vec<_> = plan
            .placements
            .iter()
            .filter(|placement| plan.hold_reason(placement).is_none())
            .map(|placement| placement.target.name.as_str())
            .collect();
        open.sort_unstable();
        format!("{} {}", open.concat(), plan.describe().state)
    }

    #[test]
    fn a_wave_opens_only_behind_waves_that_are_ready() {
        let plain = json!({});
        let named = json!({"waves": [{"clusters": {"names": ["c", "d"]}}, {"size": 1}]});
        for (spec, fleet, expected) in [
            (&plain, "a b c", "a progressing"),
            (&plain, "ao bo co", "a progressing"),
            (&plain, "a~ b c", "a progressing"),
            (&plain, "a! bo co", "a failed"),
            (&plain, "a+ b c", "abc progressing"),
            (&plain, "a? b c", "b progressing"),
            (&plain, "a b! c", "b failed"),
            (&plain, "a~? b c", "a progressing"),
            (&plain, "a+ b?", "ab ready"),
            (&plain, "a?", "a progressing"),
            (&json!({"waves": []}), "a b", "ab progressing"),
            (&named, "a b c d", "cd progressing"),
            (&named, "a b c+ d~", "cd progressing"),
            (&named, "a b c+ d?", "acd progressing"),
            (&named, "a b c? d?", "cd progressing"),
            (&named, "a! b c+ d+", "acd failed"),
            (&named, "a+ b c+ d+", "abcd progressing"),
            (&json!({"waves": [{"clusters": {"names": ["z"]}}]}), "a! b c", "a failed"),
            (&json!({"clusters": {"names": ["b", "c"]}}), "a! b c", " failed"),
            (&plain, "a+ b! c", "abc failed"),
            (&json!({"suspend": true}), "a+ b", " suspended"),
            (&json!({"dependsOn": ["base"]}), "a bd cd", "b progressing"),
            (&json!({"dependsOn": ["base"]}), "a b+d cd", "bc progressing"),
            (&json!({"clusters": {"names": ["z"]}}), "a", " waiting"),
        ] {
            assert_eq!(admitted(spec, fleet), expected, "{spec} {fleet}");
        }
    }
}
