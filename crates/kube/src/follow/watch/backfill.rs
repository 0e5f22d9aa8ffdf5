//! Finding the events between a watch's version and the oldest that the API server will resume from.
//!
//! A restarted API server has an empty watch cache, and calls every earlier version expired, even
//! when nothing has happened since. etcd still has that history, and serves it as lists at exact
//! versions. Two such lists one version apart differ by exactly that version's event.

use std::collections::BTreeMap;

use crate::follow::wire::{EventType, Item, Page};

/// The most lists that one backfill makes. Each list is a read of etcd, on an API server that has just
/// started.
pub(super) const MAX_LISTS: u64 = 128;

/// How closely the gap is searched.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Search {
    /// List at every version, which misses nothing.
    Every,
    /// Search only where two lists differ. An object that came and went between them would be missed, so
    /// this is only for a gap in which the API server was down.
    Differences,
}

#[derive(Debug)]
pub(super) struct Backfill {
    search: Search,
    /// Every event up to this version has been found.
    at: u64,
    /// The objects at `at`, by uid.
    objects: Option<BTreeMap<String, Item>>,
    held: usize,
    /// The versions that are still to be reached, with the nearest last.
    ahead: Vec<u64>,
    lists: u64,
}

impl Backfill {
    /// Starts a backfill from `version`, or returns `None` if the gap is unknown or too wide. `refusal` is
    /// the API server's message, which ends in the oldest version that the server has.
    pub(super) fn new(version: &str, refusal: &str, search: Search) -> Option<Self> {
        let at = version.parse().ok()?;
        let oldest: u64 = refusal.rsplit_once('(')?.1.strip_suffix(')')?.parse().ok()?;
        let ahead = (oldest > at).then(|| vec![oldest])?;
        let backfill = Self { search, at, objects: None, held: 0, ahead, lists: 0 };
        backfill.is_within_reach().then_some(backfill)
    }

    fn is_within_reach(&self) -> bool {
        let steps = match (self.search, self.ahead.first()) {
            (Search::Every, Some(end)) => end - self.at,
            _ => 0,
        };
        self.lists.saturating_add(steps) < MAX_LISTS
    }

    pub(super) fn version(&self) -> u64 {
        self.at
    }

    pub(super) fn held(&self) -> usize {
        self.held
    }

    pub(super) fn is_complete(&self) -> bool {
        self.ahead.is_empty()
    }

    /// Returns the version at which to list next.
    pub(super) fn wanted(&self) -> u64 {
        match (&self.objects, self.search, self.ahead.last()) {
            (Some(_), Search::Every, _) => self.at + 1,
            (Some(_), Search::Differences, Some(nearest)) => *nearest,
            _ => self.at,
        }
    }

    /// Takes the list at the wanted version, and returns the events that it makes certain. Returns `None` if
    /// the gap cannot be filled.
    pub(super) fn advance(&mut self, page: &Page, bytes: usize) -> Option<Vec<Vec<u8>>> {
        let to: u64 = page.version.parse().ok()?;
        let objects: BTreeMap<_, _> =
            page.items.iter().map(|item| (item.uid.clone(), item.clone())).collect();
        let is_usable = page.next.is_empty() && !objects.contains_key("");
        if !is_usable || to != self.wanted() {
            return None;
        }
        self.lists += 1;
        let mut events = Vec::new();
        if let Some(before) = &self.objects {
            let changes = differences(before, &objects);
            if to > self.at + 1 && !changes.is_empty() {
                self.ahead.push(self.between(to, &changes));
                return self.is_within_reach().then_some(events);
            }
            events.extend(changes.into_iter().map(|(change, item)| page.event(change, item)));
            self.ahead.retain(|version| *version > to);
        }
        self.at = to;
        self.objects = Some(objects);
        self.held = bytes;
        (self.is_complete() || self.is_within_reach()).then_some(events)
    }

    /// Returns the next version to examine: just before the first change whose version is known, or else
    /// half way.
    fn between(&self, to: u64, changes: &[(EventType, &Item)]) -> u64 {
        let surviving = changes.iter().filter(|(change, _)| *change != EventType::Deleted);
        let first = surviving.filter_map(|(_, item)| item.version.parse::<u64>().ok()).min();
        first
            .map_or(self.at.midpoint(to), |first| first.saturating_sub(1))
            .clamp(self.at + 1, to - 1)
    }
}

fn differences<'a>(
    before: &'a BTreeMap<String, Item>,
    after: &'a BTreeMap<String, Item>,
) -> Vec<(EventType, &'a Item)> {
    let gone = before.values().filter(|item| !after.contains_key(&item.uid));
    let others = after.values().filter_map(|item| match before.get(&item.uid) {
        None => Some((EventType::Added, item)),
        Some(earlier) => (earlier.version != item.version).then_some((EventType::Modified, item)),
    });
    gone.map(|item| (EventType::Deleted, item)).chain(others).collect()
}
