//! The records that describe the index itself and the work on it. They are not in the journal, and a rebuild
//! starts without them.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{Key, Span};
use crate::names::{BlobId, StoreName, Time};

const PREFIX: u8 = b'!';
/// The range of the keys that are in the journal.
pub(crate) const JOURNALED: (&[u8], &[u8]) = (&[PREFIX + 1], &[u8::MAX]);

pub(crate) fn is_local(key: &[u8]) -> bool {
    key.first() == Some(&PREFIX)
}

/// A point in the journal: the number of a segment, and the time that tells it from other attempts at that number.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub(crate) struct Position {
    pub(crate) number: u64,
    pub(crate) time: Time,
}

/// Names a segment of the journal.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct SegmentId {
    pub(crate) position: Position,
    /// The time of the segment that this one follows.
    pub(crate) parent: Time,
}

impl SegmentId {
    /// Returns the key under which the index remembers that it has applied the segment with this number.
    pub(crate) fn key(number: u64) -> Key<Self> {
        Key::new(&[b"!s", &number.to_be_bytes()])
    }

    pub(crate) fn applied_after(number: u64) -> Span<Self> {
        let mut span = Self::applied();
        span.skip_through(&number.to_be_bytes());
        span
    }

    pub(crate) fn applied() -> Span<Self> {
        Span::new(&[b"!s"])
    }

    pub(crate) fn parent(self) -> Position {
        Position { number: self.position.number.saturating_sub(1), time: self.parent }
    }
}

/// Names a checkpoint.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct CheckpointId {
    /// The checkpoint replaces the segments up to this one.
    pub(crate) position: Position,
    pub(crate) written: Time,
}

/// How far the index has applied the journal.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Head {
    /// The id of the service that the index belongs to.
    pub(crate) service: String,
    pub(crate) position: Position,
    /// The space that all applied segments have taken on each store.
    pub(crate) journal_bytes: u64,
}

impl Head {
    pub(crate) fn key() -> Key<Self> {
        Key::new(&[b"!head"])
    }

    /// Returns the key under which new replicas agree on the service's origin, before it has a store.
    pub(crate) fn origin_key() -> Key<Time> {
        Key::new(&[b"!origin"])
    }

    /// Returns the key of the stores that have been added, and have not yet been given the whole journal.
    pub(crate) fn new_stores_key() -> Key<BTreeSet<StoreName>> {
        Key::new(&[b"!new"])
    }
}

/// The latest checkpoint.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Checkpoint {
    pub(crate) id: CheckpointId,
    pub(crate) bytes: u64,
    /// The value of [`Head::journal_bytes`] at the checkpoint's position.
    pub(crate) journal_bytes: u64,
}

impl Checkpoint {
    pub(crate) fn key() -> Key<Self> {
        Key::new(&[b"!checkpoint"])
    }

    /// Returns the key that asks for a new checkpoint which begins after this time.
    pub(crate) fn request_key() -> Key<Time> {
        Key::new(&[b"!request"])
    }
}

/// Whether another index has written to the journal. While this record exists, nothing is deleted.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Fork {
    Detected,
    /// An administrator has chosen this index, and the other's segments are to be deleted.
    Resolved,
}

impl Fork {
    pub(crate) fn key() -> Key<Self> {
        Key::new(&[b"!fork"])
    }
}

/// The sign of life of a replica.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Replica {
    pub(crate) id: String,
    pub(crate) expires: Time,
    /// Whether this replica runs the maintenance.
    pub(crate) is_leader: bool,
    /// The blobs that the replica's clients are reading.
    pub(crate) pins: Vec<BlobId>,
}

impl Replica {
    pub(crate) fn key(id: &str) -> Key<Self> {
        Key::new(&[b"!p", id.as_bytes()])
    }

    pub(crate) fn all() -> Span<Self> {
        Span::new(&[b"!p"])
    }
}

/// A blob that lacks a copy, or has a bad one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Damage {
    pub(crate) blob: BlobId,
    pub(crate) kind: DamageKind,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum DamageKind {
    /// The blob is not on the stores that its class asks for.
    Misplaced,
    /// A copy has failed a check, or could not be checked.
    Suspect,
    /// Some part of the blob has no good copy on any store.
    Lost,
}

impl Damage {
    pub(crate) fn key(blob: BlobId) -> Key<Self> {
        Key::new(&[b"!d", &blob.0])
    }

    pub(crate) fn all() -> Span<Self> {
        Span::new(&[b"!d"])
    }
}

/// One pass over all blobs.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Pass {
    pub(crate) started: Time,
    pub(crate) finished: Option<Time>,
    /// The generation of the layout at the start.
    pub(crate) generation: u64,
    /// Whether a scrub also reads the copies in clouds.
    pub(crate) is_deep: bool,
    /// The last blob that has been handled.
    pub(crate) cursor: Option<BlobId>,
    pub(crate) checked: u64,
    pub(crate) repaired: u64,
}

impl Pass {
    pub(crate) fn scrub_key() -> Key<Self> {
        Key::new(&[b"!verify"])
    }

    pub(crate) fn rebalance_key() -> Key<Self> {
        Key::new(&[b"!balance"])
    }

    /// Returns the key of the names of some objects that have lost data.
    pub(crate) fn lost_objects_key() -> Key<Vec<String>> {
        Key::new(&[b"!lost"])
    }
}
