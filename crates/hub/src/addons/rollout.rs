//! Which clusters may have an Addon's revision, and why the others must wait. It does no I/O.

use std::collections::BTreeMap;
use std::sync::Arc;

use towline_api::addon::{AddonState, Report};
use towline_api::objects::{Addon, Wave};
use towline_api::v1::{ClusterRollout, Rollout};
use towline_api::{AddonName, ClusterId, ClusterName, Labels};

const DEFAULT_WAVES: &[Wave] = &[Wave { clusters: None, size: Some(1) }];

pub(super) struct Member {
    pub(super) id: ClusterId,
    pub(super) name: ClusterName,
    pub(super) labels: Labels,
    pub(super) is_connected: bool,
    /// Whether it is a plane that was made under a grant, whose holders administer it.
    pub(super) is_granted: bool,
    pub(super) reports: Arc<[Report]>,
}

impl Member {
    /// A grant's holders can read whatever reaches their planes, so an Addon must ask for those.
    pub(super) fn is_selected_by(&self, addon: &Addon) -> bool {
        addon.clusters.selects(&self.name, &self.labels)
            && (!self.is_granted || addon.clusters.is_specific())
    }

    fn report(&self, name: &AddonName) -> Option<&Report> {
        self.reports.iter().find(|report| report.addon == *name)
    }

    /// None until it has been given the addon's revision.
    fn state(&self, name: &AddonName, addon: &Addon) -> Option<AddonState> {
        self.report(name)
            .filter(|report| Some(report.edition.revision) == addon.source.revision)
            .map(|report| match report.state {
                // The settings that have changed since may be just what it lacked.
                AddonState::Failed | AddonState::Suspended
                    if report.conduct.as_ref().is_some_and(|then| *then != addon.conduct()) =>
                {
                    AddonState::Progressing
                }
                // It was judged by other rules.
                AddonState::Ready
                    if report
                        .conduct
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
enum Lack {
    NotReady,
    Failed,
    Unselected,
}

struct Seat<'a> {
    member: &'a Member,
    state: Option<AddonState>,
    lacks: Option<(&'a AddonName, Lack)>,
    wave: usize,
}

impl Seat<'_> {
    /// One that went away after it was given the revision is waited for: that may be why.
    fn is_passed_over(&self) -> bool {
        !self.member.is_connected && self.state.is_none()
    }

    fn is_ready(&self) -> bool {
        self.state == Some(AddonState::Ready)
    }
}

pub(super) struct Roster<'a> {
    name: &'a AddonName,
    addon: &'a Addon,
    seats: Vec<Seat<'a>>,
    /// The first wave that is not done, and the cluster that shows it best.
    front: Option<(usize, usize)>,
    /// Where the revision has failed, if it is ready nowhere. No change of labels lets it go further then.
    victim: Option<&'a Member>,
}

impl<'a> Roster<'a> {
    pub(super) fn new(
        name: &'a AddonName,
        addon: &'a Addon,
        all: &BTreeMap<AddonName, &Addon>,
        members: &'a [Member],
    ) -> Self {
        let seat = |member: &'a Member| {
            let lacks = addon.depends_on.iter().find_map(|other| {
                let selecting = all.get(other).filter(|its| member.is_selected_by(its));
                match selecting.map(|its| member.state(other, its)) {
                    // One that is suspended stays as it was.
                    Some(Some(AddonState::Ready | AddonState::Suspended)) => None,
                    Some(Some(AddonState::Failed)) => Some((other, Lack::Failed)),
                    Some(_) => Some((other, Lack::NotReady)),
                    None => Some((other, Lack::Unselected)),
                }
            });
            Seat { member, state: member.state(name, addon), lacks, wave: 0 }
        };
        let mut seats: Vec<Seat<'_>> =
            members.iter().filter(|member| member.is_selected_by(addon)).map(seat).collect();
        // A wave of a given size takes those that have the revision already, and then those that can get it.
        seats.sort_by_key(|seat| {
            (
                !seat.is_ready(),
                seat.state.is_none(),
                seat.is_passed_over(),
                seat.lacks.is_some(),
                &seat.member.name,
            )
        });
        let waves = addon.waves.as_deref().unwrap_or(DEFAULT_WAVES);
        for (index, wave) in waves.iter().chain([&Wave { clusters: None, size: None }]).enumerate()
        {
            let fits = |seat: &&mut Seat<'_>| {
                seat.wave == 0
                    && wave
                        .clusters
                        .as_ref()
                        .is_none_or(|some| some.selects(&seat.member.name, &seat.member.labels))
            };
            seats
                .iter_mut()
                .filter(fits)
                .take(wave.size.unwrap_or(usize::MAX))
                .for_each(|seat| seat.wave = index + 1);
        }
        seats.sort_by_key(|seat| (seat.wave, &seat.member.name));

        let (mut front, mut start, last) = (None, 0, seats.last().map(|seat| seat.wave));
        for wave in seats.chunk_by(|a, b| a.wave == b.wave) {
            // A wave with no cluster in reach has shown nothing, so none may follow it.
            let needs_one =
                !wave.iter().any(Seat::is_ready) && (Some(wave[0].wave) != last || start == 0);
            let failed = wave.iter().position(|seat| seat.state == Some(AddonState::Failed));
            let behind = wave.iter().position(|seat| !seat.is_ready() && !seat.is_passed_over());
            if let Some(index) = failed.or(behind).or(needs_one.then_some(0)) {
                front = Some((wave[0].wave, start + index));
                break;
            }
            start += wave.len();
        }
        let is_unproven = !waves.is_empty() && !seats.iter().any(Seat::is_ready);
        let failed = members.iter().filter(|member| {
            is_unproven
                && member
                    .state(name, addon)
                    .and(member.report(name))
                    .is_some_and(|report| report.state == AddonState::Failed)
        });
        Self { name, addon, seats, front, victim: failed.min_by_key(|member| &member.name) }
    }

    /// Why it may not have the revision yet.
    fn hold(&self, seat: &Seat<'_>) -> Option<String> {
        match (self.front, seat.lacks) {
            _ if self.addon.suspend => Some("the Addon is suspended".to_owned()),
            _ if seat.state.is_some() => None,
            (Some((wave, index)), _) if wave < seat.wave => {
                let first = &self.seats[index];
                let how = if first.state == Some(AddonState::Failed) {
                    "has failed"
                } else {
                    "is not ready"
                };
                Some(format!("wave {wave} goes first, and {} {how}", first.member.name))
            }
            _ if self.victim.is_some() => self.victim.map(|victim| {
                format!("this revision has failed on {}, and is ready nowhere", victim.name)
            }),
            (_, Some((other, lack))) => {
                let how = match lack {
                    Lack::NotReady => "is not ready there",
                    Lack::Failed => "has failed there",
                    Lack::Unselected => "does not select the cluster",
                };
                Some(format!("it depends on {other}, which {how}"))
            }
            (_, None) => None,
        }
    }

    pub(super) fn admissions(&self) -> impl Iterator<Item = (ClusterId, bool)> {
        self.seats.iter().map(|seat| (seat.member.id, self.hold(seat).is_none()))
    }

    fn line(&self, seat: &Seat<'_>) -> ClusterRollout {
        let (member, report) = (seat.member, seat.member.report(self.name));
        let message = match (seat.state.and(report), self.hold(seat)) {
            (Some(report), _) if seat.state == Some(report.state) => report.message.clone(),
            (Some(_), _) => "its new settings are being sent".to_owned(),
            (None, Some(hold)) => hold,
            (None, None) if member.is_connected => "it is being sent".to_owned(),
            (None, None) => "it has no agent just now".to_owned(),
        };
        ClusterRollout {
            name: member.name.clone(),
            wave: seat.wave,
            connected: member.is_connected,
            revision: report.map(|report| report.edition.revision),
            state: seat.state.unwrap_or(AddonState::Waiting),
            message,
            drifted: report.map(|report| report.drifted.clone()).unwrap_or_default(),
        }
    }

    pub(super) fn describe(&self) -> Rollout {
        let clusters: Vec<ClusterRollout> = self.seats.iter().map(|seat| self.line(seat)).collect();
        let ready = self.seats.iter().filter(|seat| seat.is_ready()).count();
        let is_stuck = |seat: &Seat<'_>| match seat.state {
            Some(state) => state == AddonState::Failed,
            None => {
                self.victim.is_some() || seat.lacks.is_some_and(|(_, lack)| lack != Lack::NotReady)
            }
        };
        let drifted = clusters.iter().filter(|cluster| !cluster.drifted.is_empty()).count();
        let (state, message) = match self.front {
            _ if self.addon.suspend => (AddonState::Suspended, String::new()),
            _ if clusters.is_empty() => {
                (AddonState::Waiting, format!("it selects no cluster ({})", self.addon.clusters))
            }
            Some((wave, index)) => {
                let (state, how) = if is_stuck(&self.seats[index]) {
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
    use towline_api::addon::Edition;

    use super::*;

    /// Each word is a cluster: its name; then `+` for ready, `!` failed, `~` progressing, or `o` ready
    /// at an older revision; `d` if it has the addon `base`; and `?` for no agent.
    fn admitted(more: &Value, fleet: &str) -> String {
        let mut spec = json!({"source": {"revision": "0101010101010101"}, "clusters": {}});
        let base: Addon = serde_json::from_value(spec.clone()).unwrap();
        spec.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        let member = |word: &str| {
            let report = |mark| {
                let (addon, byte, state) = match mark {
                    '+' => ("it", 1, AddonState::Ready),
                    '!' => ("it", 1, AddonState::Failed),
                    '~' => ("it", 1, AddonState::Progressing),
                    'o' => ("it", 2, AddonState::Ready),
                    'd' => ("base", 1, AddonState::Ready),
                    _ => return None,
                };
                let edition = Edition { revision: [byte; 8].into(), input: [0; 8].into() };
                Some(Report {
                    addon: addon.parse().unwrap(),
                    edition,
                    conduct: None,
                    state,
                    message: String::new(),
                    drifted: Vec::new(),
                })
            };
            let (id, name, reports) = (
                [word.as_bytes()[0]; 8].into(),
                word[..1].parse().unwrap(),
                word[1..].chars().filter_map(report).collect(),
            );
            Member {
                id,
                name,
                labels: Labels::new(),
                is_connected: !word.contains('?'),
                is_granted: false,
                reports,
            }
        };
        let (members, name, addon): (Vec<_>, _, Addon) = (
            fleet.split(' ').map(member).collect(),
            "it".parse().unwrap(),
            serde_json::from_value(spec).unwrap(),
        );
        let roster =
            Roster::new(&name, &addon, &[("base".parse().unwrap(), &base)].into(), &members);
        let mut open: Vec<_> = roster
            .seats
            .iter()
            .filter(|seat| roster.hold(seat).is_none())
            .map(|seat| seat.member.name.as_str())
            .collect();
        open.sort_unstable();
        format!("{} {}", open.concat(), roster.describe().state)
    }

    #[test]
    fn a_wave_opens_only_behind_waves_that_are_ready() {
        let (plain, named) =
            (json!({}), json!({"waves": [{"clusters": {"names": ["c", "d"]}}, {"size": 1}]}));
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
