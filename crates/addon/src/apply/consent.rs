//! What stops an apply before anything is written.

use towline_runtime::Failure;

use crate::api::Tell;
use crate::plan::Fate;
use crate::prospect::Prospect;
use crate::shelf::{Head, Steward};
use crate::{Addon, Note, Occasion, Release, Rules};

/// Who is asking.
#[derive(Clone, Copy)]
pub(crate) enum Hand<'a> {
    User,
    /// An agent, with the order to record. The head must still be as it has seen it.
    Agent {
        order: &'a Steward,
        seen: Option<&'a Steward>,
    },
}

impl Hand<'_> {
    pub(super) fn check(self, addon: &Addon, head: &Head, adopt: bool) -> Result<(), Failure> {
        let problem = match self {
            Self::Agent { seen, .. } if head.steward.as_ref() != seen => {
                "has just been changed by another agent"
            }
            _ if adopt => return Ok(()),
            Self::User if head.ordered().is_some() => {
                "comes from a hub, whose agent would undo this; change the Addon there, or give --adopt"
            }
            Self::Agent { order, .. }
                if head.latest().is_some()
                    && head.steward.as_ref().is_none_or(|own| own.id != order.id) =>
            {
                "exists in the cluster, and this hub did not make it; to take it over, give --adopt"
            }
            _ => return Ok(()),
        };
        Err(Failure::failed(format!("the addon \"{}\" {problem}", addon.name)))
    }

    pub(super) fn steward(self) -> Option<Steward> {
        match self {
            Self::User => None,
            Self::Agent { order, .. } => Some(order.clone()),
        }
    }
}

pub(super) fn check(
    Prospect { plan, .. }: &Prospect,
    rules: &Rules,
    tell: Tell<'_>,
) -> Result<(), Failure> {
    plan.refusals().for_each(|refusal| tell(Note::Change(refusal.clone())));
    if let Some(first) = plan.refusals().next() {
        let others = Some(plan.refusals().count() - 1)
            .filter(|count| *count > 0)
            .map(|count| format!(" (and {count} more)"));
        return Err(Failure::failed(format!(
            "nothing was applied: {}: {}{}",
            first.object,
            first.reason.as_deref().unwrap_or_default(),
            others.unwrap_or_default()
        )));
    }
    match rules.max_deletions.filter(|most| plan.deletions() > *most) {
        Some(most) => Err(Failure::failed(format!(
            "nothing was applied: {} objects would be deleted, and --max-deletions is {most}",
            plan.deletions()
        ))),
        None => Ok(()),
    }
}

pub(crate) fn check_move(
    Prospect { record, plan, .. }: &Prospect,
    release: &Release,
    rules: &Rules,
) -> Result<(), Failure> {
    let Some(old) = record.head.namespace().filter(|old| {
        release.occasion == Occasion::Apply && !rules.may_move && **old != release.namespace
    }) else {
        return Ok(());
    };
    match plan
        .fates
        .iter()
        .find(|(key, fate)| *fate == Fate::Delete && key.namespace.as_deref() == Some(old.as_str()))
    {
        Some((key, _)) => Err(Failure::failed(format!(
            "the addon is in {old}, and this would delete {key}; a name is one addon in the whole cluster, so choose another, or give --move"
        ))),
        None => Ok(()),
    }
}
