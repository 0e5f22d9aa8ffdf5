//! Where the data of objects is.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{Key, Span};
use crate::names::{BlobId, ClassName, StoreName, Time};

/// The data of one PUT or of one part. A blob never changes, and each of its stores holds all of it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Blob {
    pub(crate) id: BlobId,
    pub(crate) size: u64,
    pub(crate) class: ClassName,
    pub(crate) stores: BTreeSet<StoreName>,
    /// How many versions and parts use the blob. Once this is zero, it stays zero.
    pub(crate) references: u64,
}

impl Blob {
    pub(crate) fn key(id: BlobId) -> Key<Self> {
        Key::new(&[b"D", &id.0])
    }

    pub(crate) fn all() -> Span<Self> {
        Span::new(&[b"D"])
    }

    /// Returns the key of the number of blobs.
    pub(crate) fn count_key() -> Key<u64> {
        Key::new(&[b"Xblobs"])
    }

    /// Returns the key that queues a blob for deletion. The queue's values are the time and the id again.
    pub(crate) fn garbage_key(since: Time, id: BlobId) -> Key<(Time, BlobId)> {
        Key::new(&[b"G", &since.0.to_be_bytes(), &id.0])
    }

    pub(crate) fn garbage() -> Span<(Time, BlobId)> {
        Span::new(&[b"G"])
    }

    /// Returns the key of the horizon. The index accepts no new blob whose upload began before that time, so
    /// an older file that no record names will never be used.
    pub(crate) fn horizon_key() -> Key<Time> {
        Key::new(&[b"Xhorizon"])
    }
}

/// The blobs that a store holds, including those that wait for deletion.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct StoreUsage {
    pub(crate) blobs: u64,
    pub(crate) bytes: u64,
}

impl StoreUsage {
    pub(crate) fn key(store: &StoreName) -> Key<Self> {
        Key::new(&[b"T", store.as_str().as_bytes()])
    }
}
