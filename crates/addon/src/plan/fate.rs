//! What becomes of an object that has left its addon.

use std::collections::HashSet;

use towline_api::addon::Guarded;

use super::{Rules, Sighting, Sightings};
use crate::inventory::{Claim, Entry, Inventory, claim};
use crate::marks::{Owner, PRUNE, Uid, Wish};
use crate::want::Want;
use crate::{Action, Change, Key};

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Fate {
    Delete,
    /// It stays, and so does its entry.
    Keep(String),
    /// It stays, and loses its marks and its entry.
    Release,
    /// It is someone else's now, and is not touched.
    Disown(String),
    /// Nothing is left to do.
    Gone,
    /// It stays in the inventory until it can be seen.
    Unknown(String),
}

pub(crate) struct Judge<'a> {
    me: &'a Owner,
    rules: &'a Rules,
    wants: &'a [Want],
    sightings: &'a Sightings,
    wanted_uids: HashSet<&'a Uid>,
}

fn guard(key: &Key) -> Option<Guarded> {
    match (&*key.group, &*key.kind) {
        ("", "Namespace") => Some(Guarded::Namespaces),
        ("", "PersistentVolumeClaim" | "PersistentVolume") => Some(Guarded::Claims),
        _ => key.is_definition().then_some(Guarded::Crds),
    }
}

/// Whether deleting `holder` would take the object with it.
fn holds(holder: &Key, key: &Key, plural: &str) -> bool {
    match guard(holder) {
        Some(Guarded::Namespaces) => key.namespace.as_ref() == Some(&holder.name),
        Some(Guarded::Crds) => holder.name.split_once('.') == Some((plural, &key.group)),
        _ => false,
    }
}

impl<'a> Judge<'a> {
    pub(crate) fn new(
        me: &'a Owner,
        rules: &'a Rules,
        wants: &'a [Want],
        sightings: &'a Sightings,
    ) -> Self {
        let wanted_uids =
            wants.iter().filter_map(|want| Some(&sightings.get(&want.key)?.live()?.uid)).collect();
        Self { me, rules, wants, sightings, wanted_uids }
    }

    /// By the object alone.
    pub(crate) fn one(&self, key: &Key, entry: &Entry, sighting: &Sighting) -> Fate {
        let live = match sighting {
            Sighting::Unknown(why) => return Fate::Unknown(why.clone()),
            Sighting::Present(live) if !live.is_deleting => live,
            _ => return Fate::Gone,
        };
        match claim(self.me, key, Some(entry), live) {
            Claim::Ours => {}
            _ if entry.uid.is_none() => return Fate::Gone,
            Claim::Other(addon) => {
                return Fate::Disown(format!("it now belongs to the addon {addon}"));
            }
            Claim::Unmarked => {
                return Fate::Disown("its owner annotation was taken off or changed".to_owned());
            }
            Claim::Foreign => {
                return Fate::Disown(
                    "someone has deleted it, and made another of that name".to_owned(),
                );
            }
        }
        let wish =
            live.wish.filter(|wish| !(self.rules.delete_kept && matches!(wish, Wish::Keep(_))));
        match (wish, guard(key).filter(|kind| !self.rules.also_delete.contains(kind))) {
            (Some(Wish::Keep(annotation)), _) => {
                Fate::Keep(format!("its annotation {annotation} says so"))
            }
            (Some(Wish::Release), _) => Fate::Release,
            (None, Some(kind)) => Fate::Keep(format!(
                "what it holds would go with it; to delete it, give --also-delete {}",
                kind.name()
            )),
            _ => Fate::Delete,
        }
    }

    fn dropped(&self, key: &Key, entry: &Entry) -> Fate {
        let sighting = &self.sightings[key];
        if sighting.live().is_some_and(|live| self.wanted_uids.contains(&live.uid)) {
            return Fate::Gone;
        }
        let is_it = |other: &Key| other.is(&key.group, &key.kind) && other.name == key.name;
        let is_spared = || {
            self.rules.spared.contains(key)
                || key.namespace.is_none() && self.rules.spared.iter().any(is_it)
        };
        // A chart may print a hook only until it exists, as one that holds a password.
        let is_lasting_hook = !self.rules.is_removal
            && !key.is("batch", "Job")
            && !key.is("", "Pod")
            && sighting.live().is_some_and(|live| live.is_hook && live.wish.is_none());
        match self.one(key, entry, sighting) {
            Fate::Delete if is_lasting_hook => {
                Fate::Keep("it is a hook, which stays until the addon is deleted".to_owned())
            }
            Fate::Delete | Fate::Release if self.rules.no_prune => {
                Fate::Keep("--no-prune was given".to_owned())
            }
            Fate::Delete if is_spared() => {
                Fate::Keep("another addon has it, and can adopt it".to_owned())
            }
            Fate::Delete if key.is("", "Namespace") && self.me.lives_in(&key.name) => {
                Fate::Keep("it holds the inventory".to_owned())
            }
            fate => fate,
        }
    }

    pub(super) fn all(&self, dropped: Vec<Key>, inventory: &Inventory) -> Vec<(Key, Fate)> {
        let mut fates: Vec<(Key, Fate)> = dropped
            .into_iter()
            .map(|key| {
                let fate = self.dropped(&key, &inventory[&key]);
                (key, fate)
            })
            .collect();
        for index in 0..fates.len() {
            let (holder, Fate::Delete) = &fates[index] else { continue };
            if guard(holder).is_none_or(|kind| kind == Guarded::Claims) {
                continue;
            }
            let staying =
                fates.iter().filter(|(_, fate)| !matches!(fate, Fate::Delete | Fate::Gone));
            let mut staying = staying
                .map(|(key, _)| (key, &inventory[key].resource))
                .chain(self.wants.iter().map(|want| (&want.key, &want.resource)));
            if let Some((held, _)) =
                staying.find(|(key, resource)| holds(holder, key, &resource.plural))
            {
                fates[index].1 = Fate::Keep(format!("{held} would go with it"));
            }
        }
        fates
    }
}

impl Fate {
    /// `why` is why it left.
    pub(crate) fn change(&self, key: &Key, why: &str) -> Option<Change> {
        Some(match self {
            Self::Delete => Action::Deleted.of(key).because(why),
            Self::Keep(reason) | Self::Unknown(reason) => Action::Kept.of(key).because(reason),
            Self::Release => {
                Action::Released.of(key).because(format_args!("its annotation {PRUNE} says so"))
            }
            Self::Disown(reason) => Action::Released.of(key).because(reason),
            Self::Gone => return None,
        })
    }

    /// Notes that it was carried out.
    pub(crate) fn record(&self, key: &Key, inventory: &mut Inventory) {
        let Some(entry) = inventory.get_mut(key) else { return };
        match self {
            Self::Unknown(_) => {}
            Self::Keep(_) => entry.left = true,
            // A creation of a run that crashed may still arrive, so its intent outlasts one look.
            Self::Gone if entry.intent.is_some() && !entry.left => {
                (entry.uid, entry.settled, entry.left) = (None, None, true)
            }
            _ => drop(inventory.remove(key)),
        }
    }
}
