//! What an apply would do, worked out with no write. Apply, diff and status all start here.

use std::collections::HashMap;

use towline_api::addon::ChartRevision;
use towline_api::{Fingerprint, Namespace, Nonce};
use towline_runtime::Failure;

use crate::api::Api;
use crate::hook::Events;
use crate::marks::Owner;
use crate::plan::{Phase, Plan, Planner, Sightings};
use crate::prepare::{Inputs, Prepared, prepare};
use crate::shelf::{Head, Record, RevisionState};
use crate::survey::survey;
use crate::want::Want;
use crate::{Addon, Manifest, Rules};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Occasion {
    Apply,
    Rollback(u32),
    /// For this revision of an Addon.
    Hub(Fingerprint),
    /// Its manifests are the hooks to run.
    Delete,
}

/// What an addon should be.
pub struct Release {
    pub manifests: Vec<Manifest>,
    /// For those that name none.
    pub namespace: Namespace,
    pub occasion: Occasion,
    /// What its charts were told of their revision. None if it has no chart.
    pub chart: Option<ChartRevision>,
}

pub(crate) struct Prospect {
    pub(crate) me: Owner,
    pub(crate) record: Record,
    pub(crate) wants: Vec<Want>,
    pub(crate) inputs: Inputs,
    pub(crate) sightings: Sightings,
    pub(crate) plan: Plan,
    pub(crate) nonce: Nonce,
    /// Of the release.
    pub(crate) digest: Fingerprint,
    /// The release is not the latest revision, or that revision was not applied whole.
    pub(crate) is_unfinished: bool,
    pub(crate) events: Events,
    /// The run ends before the `post-` hooks and the prune, which wait until the objects are ready.
    pub(crate) defers: bool,
}

impl Occasion {
    pub(crate) fn origin(self) -> String {
        match self {
            Self::Apply => "apply".to_owned(),
            Self::Rollback(number) => format!("rollback to {number}"),
            Self::Hub(revision) => format!("hub revision {revision}"),
            Self::Delete => "delete".to_owned(),
        }
    }

    /// Why an object is deleted.
    pub(crate) fn reason(self) -> &'static str {
        if self == Self::Delete { "its addon is deleted" } else { "it is no longer in the addon" }
    }
}

impl Release {
    /// A release of plain objects.
    pub fn new(manifests: Vec<Manifest>, namespace: Namespace, occasion: Occasion) -> Self {
        Self { manifests, namespace, occasion, chart: None }
    }

    /// Whether it takes over a Helm release, which has been installed already.
    pub(crate) fn moves_in(&self, head: &Head) -> bool {
        head.latest().is_none() && self.chart.is_some_and(|chart| chart.is_upgrade)
    }

    /// Helm's names for what happens when this release follows `head`.
    fn events(&self, head: &Head, digest: Fingerprint) -> Events {
        let same = head.latest().filter(|latest| latest.digest == digest);
        let event = |is_installed: bool| match self.occasion {
            Occasion::Delete => Some("delete"),
            _ if same.is_some_and(|same| same.revision.state == RevisionState::Applied) => None,
            _ if !is_installed && !self.moves_in(head) => Some("install"),
            Occasion::Rollback(_) => Some("rollback"),
            _ => Some("upgrade"),
        };
        let has_begun =
            self.occasion != Occasion::Delete && same.is_some_and(|same| same.awaits_readiness);
        Events {
            pre: event(head.was_deployed()).filter(|_| !has_begun),
            post: event(head.is_installed),
        }
    }

    /// The order of its objects does not count.
    pub(crate) fn digest(&self) -> Fingerprint {
        let mut each: Vec<_> = self
            .manifests
            .iter()
            .map(|manifest| towline_pki::fingerprint(manifest.value.to_string().as_bytes()))
            .collect();
        each.sort();
        towline_pki::fingerprint(format!("{} {each:?}", self.namespace).as_bytes())
    }
}

impl Prospect {
    pub(crate) async fn of(
        api: &Api<'_>,
        addon: &Addon,
        mut record: Record,
        release: &Release,
        rules: &Rules,
    ) -> Result<Self, Failure> {
        let Prepared { wants, inputs } =
            prepare(api, addon, release, record.head.salt, rules).await?;
        // A version that was served before is tried first, since the new one may come with this very apply.
        let recorded = record.inventory.iter().map(|(key, entry)| (key, &entry.resource));
        let targets: HashMap<_, _> =
            wants.iter().map(|want| (&want.key, &want.resource)).chain(recorded).collect();
        let (sightings, moved) = survey(api, &Vec::from_iter(targets)).await?;
        for entry in record.inventory.values_mut() {
            moved
                .get(&entry.resource)
                .into_iter()
                .for_each(|served| entry.resource = served.clone());
        }
        let digest = release.digest();
        let events = release.events(&record.head, digest);
        let is_unfinished = events.post.is_some();
        let events = if rules.no_hooks { Events::default() } else { events };
        let (me, nonce) = (Owner::new(&addon.home, &addon.name), towline_pki::random());
        let planner = Planner { me: &me, rules, sightings: &sightings, nonce, events };
        let plan = planner.plan(&wants, &record.inventory);
        let mut hooks = wants.iter().filter_map(|want| want.hook.as_ref());
        let has_post_hooks = hooks.any(|hook| hook.is_due(Events { pre: None, ..events }));
        let defers =
            rules.phase == Phase::BeforeReady && is_unfinished && (has_post_hooks || plan.prunes());
        Ok(Self {
            me,
            record,
            wants,
            inputs,
            sightings,
            plan,
            nonce,
            digest,
            is_unfinished,
            events,
            defers,
        })
    }
}
