//! Deciding what to write and what to delete. This module has no I/O and no clock.

pub(crate) mod desired;
pub(crate) mod options;
pub(crate) mod prune;
#[cfg(test)]
mod simulation;
pub(crate) mod stage;

use std::collections::{HashMap, HashSet};

use towline_api::Nonce;

use self::desired::DesiredObject;
use self::options::ApplyOptions;
use self::prune::{PruneDecision, PrunePlanner};
use crate::change::{Action, Change};
use crate::hint::Audience;
use crate::inventory::{Entry, Inventory, Ownership, ownership_of};
use crate::manifest::ObjectId;
use crate::manifest::hook::HookEvents;
use crate::manifest::live::LiveObject;
use crate::manifest::ownership::{AddonId, Uid};
use crate::reason::{Refusal, Unavailable};

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum LiveState {
    Absent,
    Present(Box<LiveObject>),
    Unknown(Unavailable),
}

impl LiveState {
    pub(crate) fn live(&self) -> Option<&LiveObject> {
        match self {
            Self::Present(live) => Some(live),
            _ => None,
        }
    }
}

pub(crate) type LiveStates = HashMap<ObjectId, LiveState>;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Step {
    Write(Change),
    /// Nothing is to be written.
    Skip(Change),
    /// Someone else has made this shared object, so it is left alone and leaves the inventory.
    SkipShared(Change),
    Refuse(ObjectId, Refusal),
    /// The object is a hook that is not due in this run.
    Idle,
}

#[derive(Debug)]
pub(crate) struct Plan {
    /// The inventory with the intents of this run. It must be stored before anything is written.
    pub(crate) inventory: Inventory,
    /// There is one step for each desired object.
    pub(crate) steps: Vec<Step>,
    pub(crate) decisions: Vec<(ObjectId, PruneDecision)>,
}

pub(crate) struct Planner<'a> {
    pub(crate) addon_id: &'a AddonId,
    pub(crate) options: &'a ApplyOptions,
    pub(crate) live_states: &'a LiveStates,
    pub(crate) nonce: Nonce,
    pub(crate) events: HookEvents,
}

impl Step {
    /// Returns what the step would report. A hook that does not run reports nothing.
    pub(crate) fn change(&self, audience: Audience) -> Option<Change> {
        match self {
            Self::Write(change) | Self::Skip(change) | Self::SkipShared(change) => {
                Some(change.clone())
            }
            Self::Refuse(key, refusal) => {
                Some(Action::Failed.of(key).because(refusal.describe(audience)))
            }
            Self::Idle => None,
        }
    }
}

/// Returns the outcome for a shared object that someone else has made.
pub(crate) fn shared_unchanged(key: &ObjectId) -> Change {
    Action::Unchanged.of(key).because("it is shared, and this addon did not make it")
}

impl Planner<'_> {
    /// Whether an expired Job may stay absent. A stored intent shows that an earlier run meant to
    /// create the Job again, and did not finish.
    fn may_stay_expired(&self, key: &ObjectId, entry: Option<&Entry>) -> bool {
        self.options.let_jobs_expire
            && !self.options.failed_jobs.contains(key)
            && entry.is_some_and(|entry| entry.intent.is_none())
    }

    fn live_state(&self, key: &ObjectId) -> &LiveState {
        self.live_states.get(key).expect("all that is wanted or recorded has been looked for")
    }

    /// Decides the step for one object. `aliases` are the UIDs that the addon owns under another key, as when
    /// two groups serve one object.
    fn step(
        &self,
        desired: &DesiredObject,
        entry: Option<&Entry>,
        aliases: &HashSet<&Uid>,
    ) -> Step {
        let key = &desired.key;
        let last_applied = entry.and_then(|entry| entry.last_applied);
        if desired.hook.as_ref().is_some_and(|hook| !hook.is_due(self.events)) {
            return Step::Idle;
        }
        let was_applied = desired.hook.is_none()
            && entry.is_some_and(|entry| !entry.is_dropped)
            && last_applied.is_some_and(|last_applied| last_applied.digest == desired.digest);
        let drift = |reason: String| match self.options.report_drift_only {
            true => Step::Skip(Action::Drifted.of(key).because(reason)),
            false => Step::Write(Action::Mended.of(key).because(reason)),
        };
        let live = match self.live_state(key) {
            LiveState::Present(live) if !live.is_deleting => live,
            LiveState::Unknown(reason) if entry.is_some_and(|entry| entry.uid.is_some()) => {
                return Step::Refuse(key.clone(), Refusal::Unavailable(reason.clone()));
            }
            _ if was_applied && desired.expires() && self.may_stay_expired(key, entry) => {
                return Step::Skip(Action::Unchanged.of(key).because("it has run, and expired"));
            }
            _ if was_applied && !desired.expires() => return drift("it was deleted".to_owned()),
            _ => return Step::Write(Action::Created.of(key)),
        };
        match ownership_of(self.addon_id, key, entry, live) {
            Ownership::Ours if desired.runs_on_create() => Step::Write(Action::Recreated.of(key)),
            Ownership::Ours if desired.is_up_to_date(last_applied, live) => {
                Step::Skip(Action::Unchanged.of(key))
            }
            Ownership::Ours | Ownership::Unmarked
                if was_applied
                    && entry.is_some_and(|entry| {
                        entry.intent.is_none()
                            || live.digest.is_none_or(|digest| digest == desired.digest)
                    }) =>
            {
                drift(format!(
                    "it was changed{}",
                    live.editor.as_ref().map(|editor| format!(" by {editor}")).unwrap_or_default()
                ))
            }
            Ownership::Ours | Ownership::Unmarked => Step::Write(Action::Configured.of(key)),
            _ if aliases.contains(&live.uid) => Step::Write(Action::Configured.of(key)),
            _ if desired.is_shared => Step::SkipShared(shared_unchanged(key)),
            _ if self.options.adopt => Step::Write(Action::Adopted.of(key)),
            other => Step::Refuse(key.clone(), other.refusal()),
        }
    }

    /// Returns the UID of the live object under `key`, if the addon owns that object.
    fn own_uid(&self, key: &ObjectId, entry: &Entry) -> Option<&Uid> {
        let live = self.live_state(key).live()?;
        (ownership_of(self.addon_id, key, Some(entry), live) == Ownership::Ours)
            .then_some(&live.uid)
    }

    pub(crate) fn plan(&self, desired_objects: &[DesiredObject], before: &Inventory) -> Plan {
        let mut inventory = before.clone();
        // Record the objects that a crashed run had created or adopted.
        for (key, entry) in &mut inventory {
            if let Some(uid) =
                self.own_uid(key, entry).filter(|uid| entry.uid.as_ref() != Some(uid))
            {
                entry.uid = Some(uid.clone());
                entry.intent = None;
                entry.last_applied = None;
            }
        }
        let desired_keys: HashSet<&ObjectId> =
            desired_objects.iter().map(|desired| &desired.key).collect();
        let dropped: Vec<ObjectId> =
            inventory.keys().filter(|key| !desired_keys.contains(key)).cloned().collect();
        let aliases = dropped.iter().filter_map(|key| self.own_uid(key, &inventory[key])).collect();
        let steps: Vec<Step> = desired_objects
            .iter()
            .map(|desired| self.step(desired, inventory.get(&desired.key), &aliases))
            .collect();

        for (desired, step) in desired_objects.iter().zip(&steps) {
            let live = self.live_state(&desired.key).live().filter(|live| !live.is_deleting);
            if matches!(step, Step::Write(_)) {
                let blank = Entry {
                    resource: desired.resource.clone(),
                    uid: None,
                    intent: None,
                    last_applied: None,
                    is_dropped: false,
                    is_complete: false,
                };
                let entry = inventory.entry(desired.key.clone()).or_insert(blank);
                // An earlier run's create request may still be in flight, so its intent is kept.
                entry.intent = entry.intent.filter(|_| live.is_none()).or(Some(self.nonce));
            }
            if let (Some(entry), Step::Write(_) | Step::Skip(_)) =
                (inventory.get_mut(&desired.key), step)
            {
                entry.is_dropped = false;
                entry.is_complete |= self.options.completed_jobs.contains(&desired.key);
            }
            if matches!(step, Step::SkipShared(_)) {
                inventory.remove(&desired.key);
            }
        }
        let pruner =
            PrunePlanner::new(self.addon_id, self.options, desired_objects, self.live_states);
        let decisions = pruner.decide_all(dropped, &inventory);
        Plan { inventory, steps, decisions }
    }
}

impl Plan {
    /// Returns the refusals, each of which stops the apply before anything is written.
    pub(crate) fn refusals(&self) -> impl Iterator<Item = (&ObjectId, &Refusal)> {
        self.steps.iter().filter_map(|step| match step {
            Step::Refuse(key, refusal) => Some((key, refusal)),
            _ => None,
        })
    }

    pub(crate) fn deletions(&self) -> usize {
        self.decisions.iter().filter(|(_, decision)| *decision == PruneDecision::Delete).count()
    }

    /// Whether the prune would delete or release an object.
    pub(crate) fn prunes(&self) -> bool {
        self.decisions
            .iter()
            .any(|(_, decision)| matches!(decision, PruneDecision::Delete | PruneDecision::Release))
    }

    /// Whether the plan changes neither the cluster nor the inventory `before`.
    pub(crate) fn is_idle(&self, before: &Inventory) -> bool {
        let is_settled = |(key, decision): &(ObjectId, PruneDecision)| match decision {
            PruneDecision::Keep(_) => self.inventory[key].is_dropped,
            PruneDecision::Unknown(_) => true,
            PruneDecision::Gone => self.inventory[key].uid.is_none(),
            _ => false,
        };
        !self.steps.iter().any(|step| matches!(step, Step::Write(_)))
            && self.decisions.iter().all(is_settled)
            && self.inventory == *before
    }
}
