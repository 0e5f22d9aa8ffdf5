//! The checks that can stop an apply before anything is written.

use crate::addon::Addon;
use crate::change::{ApplyEvent, EventSink};
use crate::error::Error;
use crate::inventory::head::{Head, HubOwner};
use crate::plan::Step;
use crate::plan::options::ApplyOptions;
use crate::plan::prune::PruneDecision;
use crate::prepare::PreparedApply;
use crate::release::{Release, Trigger};

/// Who has started an apply.
#[derive(Clone, Copy)]
pub(crate) enum Initiator<'a> {
    User,
    /// An agent, which will record `owner`. The head's hub owner must still be the one in `seen`.
    Agent {
        owner: &'a HubOwner,
        seen: Option<&'a HubOwner>,
    },
}

impl Initiator<'_> {
    pub(super) fn check(self, addon: &Addon, head: &Head, adopt: bool) -> Result<(), Error> {
        let error = match self {
            Self::Agent { seen, .. } if head.hub_owner.as_ref() != seen => {
                Error::ChangedByAnotherAgent
            }
            _ if adopt => return Ok(()),
            Self::User if head.active_hub_owner().is_some() => Error::OwnedByHub,
            Self::Agent { owner, .. }
                if head.latest().is_some()
                    && head.hub_owner.as_ref().is_none_or(|own| own.id != owner.id) =>
            {
                Error::NotOwnedByHub
            }
            _ => return Ok(()),
        };
        Err(error(addon.name.clone()))
    }

    pub(super) fn hub_owner(self) -> Option<HubOwner> {
        match self {
            Self::User => None,
            Self::Agent { owner, .. } => Some(owner.clone()),
        }
    }
}

/// Fails if the plan refuses an object or deletes too many. Each refused object is emitted.
pub(super) fn check_plan(
    PreparedApply { plan, .. }: &PreparedApply,
    options: &ApplyOptions,
    emit: EventSink<'_>,
) -> Result<(), Error> {
    let refused = plan.steps.iter().filter(|step| matches!(step, Step::Refuse(..)));
    refused.filter_map(|step| step.change(options.audience)).map(ApplyEvent::Change).for_each(emit);
    if let Some((object, refusal)) = plan.refusals().next() {
        let more = plan.refusals().count() - 1;
        return Err(Error::NothingApplied {
            object: object.clone().into(),
            refusal: refusal.clone(),
            more,
        });
    }
    match options.max_deletions.filter(|limit| plan.deletions() > *limit) {
        Some(limit) => Err(Error::TooManyDeletions { count: plan.deletions(), limit }),
        None => Ok(()),
    }
}

/// Fails if a change of the addon's namespace would delete objects in the old one, unless that is allowed.
pub(super) fn check_move(
    PreparedApply { record, plan, .. }: &PreparedApply,
    release: &Release,
    options: &ApplyOptions,
) -> Result<(), Error> {
    let Some(old) = record.head.namespace().filter(|old| {
        release.trigger == Trigger::Apply && !options.may_move && **old != release.namespace
    }) else {
        return Ok(());
    };
    match plan.decisions.iter().find(|(key, decision)| {
        *decision == PruneDecision::Delete && key.namespace.as_deref() == Some(old.as_str())
    }) {
        Some((key, _)) => Err(Error::WouldMove { from: old.clone(), deleted: key.clone().into() }),
        None => Ok(()),
    }
}
