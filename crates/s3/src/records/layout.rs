//! The service's stores and classes, and which stores a blob belongs on.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{Blob, Key, is_default};
use crate::names::{BlobId, ClassName, StoreName, Time};
use crate::store_url::StoreUrl;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Layout {
    /// The time of the service's first start, which tells it from another service with the same master key.
    pub(crate) origin: Time,
    /// Counts the changes after which blobs may have to be copied or moved.
    pub(crate) generation: u64,
    pub(crate) stores: BTreeMap<StoreName, StoreEntry>,
    pub(crate) classes: BTreeMap<ClassName, Class>,
    /// The stores that have been drained and removed. A `--store` flag does not bring them back.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) removed: BTreeSet<StoreName>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct StoreEntry {
    pub(crate) url: StoreUrl,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) is_draining: bool,
}

/// Says on which stores the data of a bucket is kept.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Class {
    /// How the data is laid over the stores.
    pub placement: Placement,
    /// The class's stores. If this is empty, they are all stores, including those that are added later.
    pub stores: BTreeSet<StoreName>,
}

/// How a class lays data over its stores.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Placement {
    /// Every store gets a copy.
    Mirror {
        /// How many copies must be durable before a write is acknowledged. `None` means all.
        min_copies: Option<usize>,
    },
    /// Each blob goes to some of the stores.
    Spread {
        /// How many stores get a copy of each blob.
        copies: usize,
    },
}

impl Default for Class {
    fn default() -> Self {
        Self { placement: Placement::Mirror { min_copies: None }, stores: BTreeSet::new() }
    }
}

impl Layout {
    pub(crate) fn key() -> Key<Self> {
        Key::new(&[b"Xlayout"])
    }

    /// Returns the key of the service's CA, which is sealed under the master key.
    pub(crate) fn authority_key() -> Key<String> {
        Key::new(&[b"Xauthority"])
    }

    /// Returns the stores of a class that are not being drained.
    pub(crate) fn members<'a>(&'a self, class: &'a Class) -> impl Iterator<Item = &'a StoreName> {
        let active = self.stores.iter().filter(|(_, entry)| !entry.is_draining);
        active
            .map(|(name, _)| name)
            .filter(|name| class.stores.is_empty() || class.stores.contains(name))
    }

    /// Returns how many copies a blob of the class should have.
    pub(crate) fn wanted_copies(&self, class: &Class) -> usize {
        match class.placement {
            Placement::Mirror { .. } => self.members(class).count(),
            Placement::Spread { copies } => copies,
        }
    }

    /// Returns how many copies must be durable before a write is acknowledged.
    pub(crate) fn required_copies(&self, class: &Class) -> usize {
        match class.placement {
            Placement::Mirror { min_copies: Some(copies) } => copies,
            _ => self.wanted_copies(class).max(1),
        }
    }

    /// Returns the least number of stores on which any change to an object is recorded.
    pub(crate) fn least_copies(&self) -> usize {
        self.classes.values().map(|class| self.required_copies(class)).min().unwrap_or(1)
    }

    /// Returns the members of a class in the order in which a blob prefers them. Each order is as likely as
    /// any other.
    pub(crate) fn ranked(&self, class: &Class, id: BlobId) -> Vec<StoreName> {
        let mut members: Vec<_> = self.members(class).cloned().collect();
        if matches!(class.placement, Placement::Spread { .. }) {
            members.sort_by_cached_key(|name| {
                towline_pki::fingerprint(&[&id.0, name.as_str().as_bytes()].concat())
            });
        }
        members
    }

    /// Returns whether a blob has the copies that its class asks for, and no others.
    pub(crate) fn is_placed(&self, blob: &Blob) -> bool {
        self.classes.get(&blob.class).is_some_and(|class| {
            let on_members = self.members(class).filter(|name| blob.stores.contains(name)).count();
            on_members == blob.stores.len() && on_members == self.wanted_copies(class)
        })
    }
}
