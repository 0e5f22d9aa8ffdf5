//! Deciding what to write and what to delete. It has no I/O and no clock.

mod fate;
#[cfg(test)]
mod simulation;

use std::collections::{HashMap, HashSet};

use towline_api::Nonce;
use towline_api::addon::Guarded;

pub(crate) use self::fate::{Fate, Judge};
use crate::hook::Events;
use crate::inventory::{Claim, Entry, Inventory, claim};
use crate::marks::{Live, Owner, Uid};
use crate::want::Want;
use crate::{Action, Change, Key};

/// Which part of an apply a run carries out. The caller waits between the two halves, with no lock held.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Phase {
    #[default]
    Whole,
    /// The run stops before a new revision's `post-` hooks and prune, if it has any.
    BeforeReady,
    /// The objects are ready, so the run does what [`Self::BeforeReady`] left.
    AfterReady,
}

/// What an apply may do. By default it creates, updates, mends and prunes, and no more.
#[derive(Debug, Clone, Default)]
pub struct Rules {
    pub adopt: bool,
    pub recreate: bool,
    pub also_delete: Vec<Guarded>,
    /// What an annotation keeps is deleted too.
    pub delete_kept: bool,
    pub no_prune: bool,
    pub max_deletions: Option<usize>,
    pub no_hooks: bool,
    /// A hook fails as soon as its pod is unlikely to succeed.
    pub fail_fast: bool,
    /// A change of the addon's namespace may delete what is in the old one.
    pub may_move: bool,
    pub phase: Phase,
    /// A Job with a time to live that is gone has run, and is not made again.
    pub let_expire: bool,
    /// Jobs with a time to live that have failed, and are made again in spite of `let_expire`.
    pub failed_jobs: HashSet<Key>,
    /// Jobs with a time to live that were seen to complete, which the inventory is to record.
    pub completed_jobs: HashSet<Key>,
    /// The whole addon is being deleted.
    pub is_removal: bool,
    /// Others' edits are reported, and left as they are.
    pub leave_drift: bool,
    /// Objects that another addon is about to take. Their keys all have a namespace.
    pub spared: HashSet<Key>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Sighting {
    Absent,
    Present(Box<Live>),
    /// With why it cannot be told.
    Unknown(String),
}

impl Sighting {
    pub(crate) fn live(&self) -> Option<&Live> {
        match self {
            Self::Present(live) => Some(live),
            _ => None,
        }
    }
}

pub(crate) type Sightings = HashMap<Key, Sighting>;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Step {
    Write(Change),
    /// Nothing is to be written.
    Pass(Change),
    Refuse(Change),
    /// A hook that does not run now.
    Idle,
}

#[derive(Debug)]
pub(crate) struct Plan {
    /// With the intents. It must be stored before anything is written.
    pub(crate) inventory: Inventory,
    /// One for each want.
    pub(crate) steps: Vec<Step>,
    pub(crate) fates: Vec<(Key, Fate)>,
}

pub(crate) struct Planner<'a> {
    pub(crate) me: &'a Owner,
    pub(crate) rules: &'a Rules,
    pub(crate) sightings: &'a Sightings,
    pub(crate) nonce: Nonce,
    pub(crate) events: Events,
}

pub(crate) fn refusal(key: &Key, claim: Claim<'_>) -> Change {
    Action::Failed.of(key).because(match claim {
        Claim::Other(addon) => {
            format!("it belongs to the addon {addon}; to move it here, give --adopt")
        }
        _ => "it exists, and this addon did not make it; to take it over, give --adopt".to_owned(),
    })
}

/// The outcome for a shared object that someone else has made.
pub(crate) fn not_its_own(key: &Key) -> Change {
    Action::Unchanged.of(key).because("it is shared, and this addon did not make it")
}

impl Planner<'_> {
    /// An intent on record shows that an earlier run meant to create the Job again, and did not finish.
    fn may_stay_expired(&self, key: &Key, entry: Option<&Entry>) -> bool {
        self.rules.let_expire
            && !self.rules.failed_jobs.contains(key)
            && entry.is_some_and(|entry| entry.intent.is_none())
    }

    fn sighting(&self, key: &Key) -> &Sighting {
        self.sightings.get(key).expect("all that is wanted or recorded has been looked for")
    }

    /// `aliases` are the UIDs that are ours under another key, as when two groups serve one object.
    fn step(&self, want: &Want, entry: Option<&Entry>, aliases: &HashSet<&Uid>) -> Step {
        let (key, settled) = (&want.key, entry.and_then(|entry| entry.settled));
        if want.hook.as_ref().is_some_and(|hook| !hook.is_due(self.events)) {
            return Step::Idle;
        }
        let was_applied = want.hook.is_none()
            && entry.is_some_and(|entry| !entry.left)
            && settled.is_some_and(|settled| settled.digest == want.digest);
        let drift = |reason: String| match self.rules.leave_drift {
            true => Step::Pass(Action::Drifted.of(key).because(reason)),
            false => Step::Write(Action::Mended.of(key).because(reason)),
        };
        let live = match self.sighting(key) {
            Sighting::Present(live) if !live.is_deleting => live,
            Sighting::Unknown(why) if entry.is_some_and(|entry| entry.uid.is_some()) => {
                return Step::Refuse(Action::Failed.of(key).because(why));
            }
            _ if was_applied && want.expires() && self.may_stay_expired(key, entry) => {
                return Step::Pass(Action::Unchanged.of(key).because("it has run, and expired"));
            }
            _ if was_applied && !want.expires() => return drift("it was deleted".to_owned()),
            _ => return Step::Write(Action::Created.of(key)),
        };
        match claim(self.me, key, entry, live) {
            Claim::Ours if want.runs() => Step::Write(Action::Recreated.of(key)),
            Claim::Ours if want.is_met(settled, live) => Step::Pass(Action::Unchanged.of(key)),
            Claim::Ours | Claim::Unmarked
                if was_applied
                    && entry.is_some_and(|entry| {
                        entry.intent.is_none()
                            || live.digest.is_none_or(|digest| digest == want.digest)
                    }) =>
            {
                drift(format!(
                    "it was changed{}",
                    live.editor.as_ref().map(|editor| format!(" by {editor}")).unwrap_or_default()
                ))
            }
            Claim::Ours | Claim::Unmarked => Step::Write(Action::Configured.of(key)),
            _ if aliases.contains(&live.uid) => Step::Write(Action::Configured.of(key)),
            _ if want.is_shared => Step::Pass(not_its_own(key)),
            _ if self.rules.adopt => Step::Write(Action::Adopted.of(key)),
            other => Step::Refuse(refusal(key, other)),
        }
    }

    /// The UID of the object under `key`, if that is ours.
    fn own_uid(&self, key: &Key, entry: &Entry) -> Option<&Uid> {
        let live = self.sighting(key).live()?;
        (claim(self.me, key, Some(entry), live) == Claim::Ours).then_some(&live.uid)
    }

    pub(crate) fn plan(&self, wants: &[Want], before: &Inventory) -> Plan {
        let mut inventory = before.clone();
        // What a run that crashed had created, or adopted.
        for (key, entry) in &mut inventory {
            if let Some(uid) =
                self.own_uid(key, entry).filter(|uid| entry.uid.as_ref() != Some(uid))
            {
                (entry.uid, entry.intent, entry.settled) = (Some(uid.clone()), None, None);
            }
        }
        let wanted: HashSet<&Key> = wants.iter().map(|want| &want.key).collect();
        let dropped: Vec<Key> =
            inventory.keys().filter(|key| !wanted.contains(key)).cloned().collect();
        let aliases = dropped.iter().filter_map(|key| self.own_uid(key, &inventory[key])).collect();
        let steps: Vec<Step> =
            wants.iter().map(|want| self.step(want, inventory.get(&want.key), &aliases)).collect();

        for (want, step) in wants.iter().zip(&steps) {
            let live = self.sighting(&want.key).live().filter(|live| !live.is_deleting);
            if matches!(step, Step::Write(_)) {
                let blank = Entry {
                    resource: want.resource.clone(),
                    uid: None,
                    intent: None,
                    settled: None,
                    left: false,
                    is_complete: false,
                };
                let entry = inventory.entry(want.key.clone()).or_insert(blank);
                // A creation of an earlier run may still be on its way.
                entry.intent = entry.intent.filter(|_| live.is_none()).or(Some(self.nonce));
            }
            if let (Some(entry), Step::Write(_) | Step::Pass(_)) =
                (inventory.get_mut(&want.key), step)
            {
                entry.left = false;
                entry.is_complete |= self.rules.completed_jobs.contains(&want.key);
            }
            if matches!(step, Step::Pass(change) if want.is_shared && *change == not_its_own(&want.key))
            {
                inventory.remove(&want.key);
            }
        }
        let judge = Judge::new(self.me, self.rules, wants, self.sightings);
        let fates = judge.all(dropped, &inventory);
        Plan { inventory, steps, fates }
    }
}

impl Plan {
    /// What stops it before anything is written.
    pub(crate) fn refusals(&self) -> impl Iterator<Item = &Change> {
        self.steps
            .iter()
            .filter_map(|step| if let Step::Refuse(change) = step { Some(change) } else { None })
    }

    pub(crate) fn deletions(&self) -> usize {
        self.fates.iter().filter(|(_, fate)| *fate == Fate::Delete).count()
    }

    /// Whether the prune would delete an object, or let go of one.
    pub(crate) fn prunes(&self) -> bool {
        self.fates.iter().any(|(_, fate)| matches!(fate, Fate::Delete | Fate::Release))
    }

    /// Whether it would change neither the cluster nor what `before` says of any object.
    pub(crate) fn is_idle(&self, before: &Inventory) -> bool {
        let is_settled = |(key, fate): &(Key, Fate)| match fate {
            Fate::Keep(_) => self.inventory[key].left,
            Fate::Unknown(_) => true,
            Fate::Gone => self.inventory[key].uid.is_none(),
            _ => false,
        };
        !self.steps.iter().any(|step| matches!(step, Step::Write(_)))
            && self.fates.iter().all(is_settled)
            && self.inventory == *before
    }
}
