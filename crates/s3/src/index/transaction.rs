//! The changes of one batch, laid over the database until they are committed.

use std::collections::{BTreeMap, HashMap};
use std::ops::Bound;

use s3s::{S3Result, s3_error};
use serde::Serialize;

use crate::database::{Changes, Entry, Result, View};
use crate::journal::Quorum;
use crate::names::{ClassName, Time};
use crate::records::{Key, Layout, Records, encode, local};
use crate::store::Stores;

/// The content of a record, or `None` if there is no record.
type Value = Option<Vec<u8>>;

pub(crate) struct Transaction<'a> {
    database: &'a mut dyn View,
    stores: &'a Stores,
    /// What has been read from the database, since the changes of a batch often read the same records.
    seen: HashMap<Vec<u8>, Value>,
    changes: Changes,
    /// What the current change has replaced in `changes`, in order.
    undo: Vec<(Vec<u8>, Option<Value>)>,
    /// How many copies the current change has asked for.
    required: Option<usize>,
    quorum: Quorum,
    clock: Time,
}

impl<'a> Transaction<'a> {
    pub(super) fn new(database: &'a mut dyn View, stores: &'a Stores, clock: Time) -> Self {
        Self {
            database,
            stores,
            seen: HashMap::new(),
            changes: Changes::new(),
            undo: Vec::new(),
            required: None,
            quorum: Quorum { needed: 1, waits_for_all: false },
            clock,
        }
    }

    pub(crate) fn now(&self) -> Time {
        self.clock
    }

    /// Returns a time that is later than any that the index has handed out.
    pub(crate) fn unique_time(&mut self) -> Time {
        self.clock.0 += 1;
        self.clock
    }

    pub(crate) fn layout(&mut self) -> Result<Layout> {
        self.get_or_default(&Layout::key())
    }

    pub(crate) fn put<T: Serialize>(&mut self, key: Key<T>, record: &T) {
        self.set(key.bytes, Some(encode(record)));
    }

    pub(crate) fn delete<T>(&mut self, key: Key<T>) {
        self.set(key.bytes, None);
    }

    fn set(&mut self, key: Vec<u8>, value: Option<Vec<u8>>) {
        let replaced = self.changes.insert(key.clone(), value);
        self.undo.push((key, replaced));
    }

    /// Has the current change recorded on as many stores as a class asks for, or fails if too few can be
    /// written. A change that does not call this is recorded on every store that answers, so that a dead store
    /// can be drained and a key revoked during an outage.
    pub(crate) fn require(&mut self, class: &ClassName) -> S3Result {
        let layout = self.stores.layout();
        let required = layout.classes.get(class).map_or(1, |class| layout.required_copies(class));
        let writable =
            self.stores.all().iter().filter(|store| store.health().is_writable()).count();
        if writable < required {
            return Err(s3_error!(
                ServiceUnavailable,
                "The class {class} needs {required} stores, and only {writable} can be written."
            ));
        }
        self.required = self.required.max(Some(required));
        Ok(())
    }

    /// Ends the current change, and keeps or undoes what it did.
    pub(super) fn end_change(&mut self, is_kept: bool) {
        let undo = std::mem::take(&mut self.undo);
        let required = self.required.take();
        if !is_kept {
            for (key, replaced) in undo.into_iter().rev() {
                match replaced {
                    Some(value) => self.changes.insert(key, value),
                    None => self.changes.remove(&key),
                };
            }
        } else if let Some(required) = required {
            self.quorum.needed = self.quorum.needed.max(required);
        } else if undo.iter().any(|(key, _)| !local::is_local(key)) {
            self.quorum.waits_for_all = true;
        }
    }

    pub(super) fn finish(self) -> (Changes, Quorum) {
        (self.changes, self.quorum)
    }
}

impl View for Transaction<'_> {
    fn get_bytes(&mut self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        if let Some(value) = self.changes.get(key).or_else(|| self.seen.get(key)) {
            return Ok(value.clone());
        }
        let value = self.database.get_bytes(key)?;
        self.seen.insert(key.to_vec(), value.clone());
        Ok(value)
    }

    fn scan_bytes(&mut self, from: &[u8], to: &[u8], limit: usize) -> Result<Vec<Entry>> {
        let changed = self.changes.range::<[u8], _>((Bound::Included(from), Bound::Excluded(to)));
        let deletions = changed.clone().filter(|(_, value)| value.is_none()).count();
        let stored = self.database.scan_bytes(from, to, limit.saturating_add(deletions))?;
        let mut merged: BTreeMap<_, _> = stored.into_iter().collect();
        for (key, value) in changed {
            match value {
                Some(value) => merged.insert(key.clone(), value.clone()),
                None => merged.remove(key),
            };
        }
        Ok(merged.into_iter().take(limit).collect())
    }
}
