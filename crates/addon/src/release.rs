//! A release: the objects that an addon should have, and what asked for them.

use towline_api::link::addon::ChartRevision;
use towline_api::{Fingerprint, Namespace};

use crate::inventory::head::{Head, RevisionState};
use crate::manifest::Manifest;
use crate::manifest::hook::{HookEvent, HookEvents};

/// What has caused an apply.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Trigger {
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
    pub trigger: Trigger,
    /// What its charts were told of their revision. None if it has no chart.
    pub chart: Option<ChartRevision>,
}

impl Trigger {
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
    pub fn new(manifests: Vec<Manifest>, namespace: Namespace, occasion: Trigger) -> Self {
        Self { manifests, namespace, trigger: occasion, chart: None }
    }

    /// Whether it takes over a Helm release, which has been installed already.
    pub(crate) fn adopts_helm_release(&self, head: &Head) -> bool {
        head.latest().is_none() && self.chart.is_some_and(|chart| chart.is_upgrade)
    }

    /// Helm's names for what happens when this release follows `head`.
    pub(crate) fn hook_events(&self, head: &Head, digest: Fingerprint) -> HookEvents {
        let same = head.latest().filter(|latest| latest.digest == digest);
        let event = |is_installed: bool| match self.trigger {
            Trigger::Delete => Some(HookEvent::Delete),
            _ if same.is_some_and(|same| same.revision.state == RevisionState::Applied) => None,
            _ if !is_installed && !self.adopts_helm_release(head) => Some(HookEvent::Install),
            Trigger::Rollback(_) => Some(HookEvent::Rollback),
            _ => Some(HookEvent::Upgrade),
        };
        let has_begun =
            self.trigger != Trigger::Delete && same.is_some_and(|same| same.awaits_readiness);
        HookEvents {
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
