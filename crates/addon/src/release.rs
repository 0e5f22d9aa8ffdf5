//! A release: the objects that an addon should have, and what asked for them.

use towline_api::link::addon::ChartRevision;
use towline_api::{Fingerprint, Namespace};

use crate::inventory::head::{Head, RevisionState};
use crate::manifest::Manifest;
use crate::manifest::hook::{HookEvent, HookEvents};

/// What has caused an apply.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Trigger {
    /// A user has applied the addon's sources.
    Apply,
    /// A user has rolled back to the revision with this number.
    Rollback(u32),
    /// A hub has sent this revision of an Addon.
    Hub(Fingerprint),
    /// The addon is being deleted. The release's manifests are the hooks to run.
    Delete,
}

/// The objects that an addon should have.
pub struct Release {
    /// The rendered objects, including hooks.
    pub manifests: Vec<Manifest>,
    /// The namespace for objects whose manifests name none.
    pub namespace: Namespace,
    /// The cause of the apply, which decides the hooks that run.
    pub trigger: Trigger,
    /// The revision as which the charts were rendered, or `None` if there is no chart.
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

    /// Says why an object is pruned.
    pub(crate) fn reason(self) -> &'static str {
        if self == Self::Delete { "its addon is deleted" } else { "it is no longer in the addon" }
    }
}

impl Release {
    /// Creates a release of plain objects, with no chart.
    pub fn new(manifests: Vec<Manifest>, namespace: Namespace, trigger: Trigger) -> Self {
        Self { manifests, namespace, trigger, chart: None }
    }

    /// Whether the release takes over a Helm release that is already installed.
    pub(crate) fn adopts_helm_release(&self, head: &Head) -> bool {
        head.latest().is_none() && self.chart.is_some_and(|chart| chart.is_upgrade)
    }

    /// Returns the Helm events whose hooks are due when this release follows `head`.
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

    /// Returns a digest of the namespace and the objects, which does not depend on their order.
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
