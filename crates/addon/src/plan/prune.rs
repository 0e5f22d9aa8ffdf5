//! Deciding what becomes of an object that its addon no longer has.

use std::collections::HashSet;

use towline_api::link::addon::ProtectedKind;

use super::desired::DesiredObject;
use super::options::ApplyOptions;
use super::{LiveState, LiveStates};
use crate::change::{Action, Change};
use crate::hint::Audience;
use crate::inventory::{Entry, Inventory, Ownership, ownership_of};
use crate::manifest::ObjectId;
use crate::manifest::ownership::{AddonId, PRUNE, PrunePolicy, Uid};
use crate::reason::{KeepReason, LostOwnership, Unavailable};

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum PruneDecision {
    Delete,
    /// The object stays, and so does its entry.
    Keep(KeepReason),
    /// The object stays, but loses its ownership metadata and its entry.
    Release,
    /// The object no longer belongs to the addon. It loses its entry, and is not touched.
    Forget(LostOwnership),
    /// Nothing is left to do.
    Gone,
    /// The object stays in the inventory until its state can be read.
    Unknown(Unavailable),
}

pub(crate) struct PrunePlanner<'a> {
    addon_id: &'a AddonId,
    options: &'a ApplyOptions,
    desired_objects: &'a [DesiredObject],
    live_states: &'a LiveStates,
    desired_uids: HashSet<&'a Uid>,
}

fn protected_kind(key: &ObjectId) -> Option<ProtectedKind> {
    match (&*key.group, &*key.kind) {
        ("", "Namespace") => Some(ProtectedKind::Namespaces),
        ("", "PersistentVolumeClaim" | "PersistentVolume") => Some(ProtectedKind::Claims),
        _ => key.is_crd().then_some(ProtectedKind::Crds),
    }
}

/// Whether deleting `holder` would take the object with it.
fn holds(holder: &ObjectId, key: &ObjectId, plural: &str) -> bool {
    match protected_kind(holder) {
        Some(ProtectedKind::Namespaces) => key.namespace.as_ref() == Some(&holder.name),
        Some(ProtectedKind::Crds) => holder.name.split_once('.') == Some((plural, &key.group)),
        _ => false,
    }
}

impl<'a> PrunePlanner<'a> {
    pub(crate) fn new(
        addon_id: &'a AddonId,
        options: &'a ApplyOptions,
        desired_objects: &'a [DesiredObject],
        live_states: &'a LiveStates,
    ) -> Self {
        let desired_uids = desired_objects
            .iter()
            .filter_map(|desired| Some(&live_states.get(&desired.key)?.live()?.uid))
            .collect();
        Self { addon_id, options, desired_objects, live_states, desired_uids }
    }

    /// Decides from the object's own state, without regard to the addon's other objects.
    pub(crate) fn decide(
        &self,
        key: &ObjectId,
        entry: &Entry,
        live_state: &LiveState,
    ) -> PruneDecision {
        let live = match live_state {
            LiveState::Unknown(reason) => return PruneDecision::Unknown(reason.clone()),
            LiveState::Present(live) if !live.is_deleting => live,
            _ => return PruneDecision::Gone,
        };
        match ownership_of(self.addon_id, key, Some(entry), live) {
            Ownership::Ours => {}
            _ if entry.uid.is_none() => return PruneDecision::Gone,
            Ownership::Other(addon) => {
                return PruneDecision::Forget(LostOwnership::MovedToAddon(addon.to_owned()));
            }
            Ownership::Unmarked => {
                return PruneDecision::Forget(LostOwnership::AnnotationChanged);
            }
            Ownership::Foreign => {
                return PruneDecision::Forget(LostOwnership::Replaced);
            }
        }
        let prune_policy = live.prune_policy.filter(|prune_policy| {
            !(self.options.delete_kept && matches!(prune_policy, PrunePolicy::Keep(_)))
        });
        match (
            prune_policy,
            protected_kind(key).filter(|kind| !self.options.also_delete.contains(kind)),
        ) {
            (Some(PrunePolicy::Keep(annotation)), _) => {
                PruneDecision::Keep(KeepReason::Annotation(annotation))
            }
            (Some(PrunePolicy::Release), _) => PruneDecision::Release,
            (None, Some(kind)) => PruneDecision::Keep(KeepReason::Protected(kind)),
            _ => PruneDecision::Delete,
        }
    }

    fn dropped(&self, key: &ObjectId, entry: &Entry) -> PruneDecision {
        let live_state = &self.live_states[key];
        if live_state.live().is_some_and(|live| self.desired_uids.contains(&live.uid)) {
            return PruneDecision::Gone;
        }
        let is_match = |other: &ObjectId| other.is(&key.group, &key.kind) && other.name == key.name;
        let is_claimed_elsewhere = || {
            self.options.claimed_elsewhere.contains(key)
                || key.namespace.is_none() && self.options.claimed_elsewhere.iter().any(is_match)
        };
        // A chart may render a hook only while it does not exist, such as a Secret with a generated password.
        let is_lasting_hook = !self.options.is_removal
            && !key.is("batch", "Job")
            && !key.is("", "Pod")
            && live_state.live().is_some_and(|live| live.is_hook && live.prune_policy.is_none());
        match self.decide(key, entry, live_state) {
            PruneDecision::Delete if is_lasting_hook => PruneDecision::Keep(KeepReason::Hook),
            PruneDecision::Delete | PruneDecision::Release if self.options.no_prune => {
                PruneDecision::Keep(KeepReason::NoPrune)
            }
            PruneDecision::Delete if is_claimed_elsewhere() => {
                PruneDecision::Keep(KeepReason::ClaimedElsewhere)
            }
            PruneDecision::Delete
                if key.is("", "Namespace") && self.addon_id.has_inventory_in(&key.name) =>
            {
                PruneDecision::Keep(KeepReason::HoldsInventory)
            }
            decision => decision,
        }
    }

    pub(super) fn decide_all(
        &self,
        dropped: Vec<ObjectId>,
        inventory: &Inventory,
    ) -> Vec<(ObjectId, PruneDecision)> {
        let mut decisions: Vec<(ObjectId, PruneDecision)> = dropped
            .into_iter()
            .map(|key| {
                let decision = self.dropped(&key, &inventory[&key]);
                (key, decision)
            })
            .collect();
        for index in 0..decisions.len() {
            let (holder, PruneDecision::Delete) = &decisions[index] else { continue };
            if protected_kind(holder).is_none_or(|kind| kind == ProtectedKind::Claims) {
                continue;
            }
            let staying = decisions.iter().filter(|(_, decision)| {
                !matches!(decision, PruneDecision::Delete | PruneDecision::Gone)
            });
            let mut staying = staying.map(|(key, _)| (key, &inventory[key].resource)).chain(
                self.desired_objects.iter().map(|desired| (&desired.key, &desired.resource)),
            );
            if let Some((held, _)) =
                staying.find(|(key, resource)| holds(holder, key, &resource.plural))
            {
                decisions[index].1 = PruneDecision::Keep(KeepReason::Holds(held.clone()));
            }
        }
        decisions
    }
}

impl PruneDecision {
    /// Returns the change to report. `reason` says why the object left the addon.
    pub(crate) fn change(
        &self,
        key: &ObjectId,
        reason: &str,
        audience: Audience,
    ) -> Option<Change> {
        Some(match self {
            Self::Delete => Action::Deleted.of(key).because(reason),
            Self::Keep(reason) => Action::Kept.of(key).because(reason.describe(audience)),
            Self::Unknown(reason) => Action::Kept.of(key).because(reason),
            Self::Release => {
                Action::Released.of(key).because(format_args!("its annotation {PRUNE} says so"))
            }
            Self::Forget(reason) => Action::Released.of(key).because(reason),
            Self::Gone => return None,
        })
    }

    /// Updates the inventory after the decision has been carried out.
    pub(crate) fn record(&self, key: &ObjectId, inventory: &mut Inventory) {
        let Some(entry) = inventory.get_mut(key) else { return };
        match self {
            Self::Unknown(_) => {}
            Self::Keep(_) => entry.is_dropped = true,
            // A crashed run's create request may still arrive, so the intent survives one failed lookup.
            Self::Gone if entry.intent.is_some() && !entry.is_dropped => {
                entry.uid = None;
                entry.last_applied = None;
                entry.is_dropped = true;
            }
            _ => drop(inventory.remove(key)),
        }
    }
}
