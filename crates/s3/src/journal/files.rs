//! The names and the content of the journal's files. This is a stored format.
//!
//! | name | content |
//! |---|---|
//! | `NUMBER-TIME-PARENT` | A segment: the changes of one commit |
//! | `checkpoint-NUMBER-TIME-WRITTEN-PAGE` | A page of a checkpoint: some records, as changes |
//! | `checkpoint-NUMBER-TIME-WRITTEN-end` | The number of pages, in decimal. Without it, the pages mean nothing |
//! | `fork` | Nothing. It says that two indexes have written to the journal |
//!
//! Every file is sealed under the master key. Each change is the length of its key, the key, the length of
//! its value plus one, and the value. Lengths are 32 bits and big-endian, and zero means a deletion.

use std::collections::BTreeSet;

use crate::database::Changes;
use crate::names::Time;
use crate::records::local::{CheckpointId, Position, SegmentId};
pub(crate) use crate::store::JOURNAL_FOLDER as FOLDER;
use crate::store::{Store, StoreError};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum FileName {
    Segment(SegmentId),
    Page(CheckpointId, u64),
    End(CheckpointId),
    Fork,
}

impl FileName {
    pub(crate) fn path(self) -> String {
        let position = |at: Position| format!("{:016x}-{}", at.number, at.time);
        let checkpoint =
            |id: CheckpointId| format!("checkpoint-{}-{}", position(id.position), id.written);
        let name = match self {
            Self::Segment(id) => format!("{}-{}", position(id.position), id.parent),
            Self::Page(id, page) => format!("{}-{page:016x}", checkpoint(id)),
            Self::End(id) => format!("{}-end", checkpoint(id)),
            Self::Fork => "fork".to_owned(),
        };
        format!("{FOLDER}/{name}")
    }

    fn parse(name: &str) -> Option<Self> {
        let id = Time::from_id;
        let position = |number, time| Some(Position { number: id(number)?.0, time: id(time)? });
        Some(match name.split('-').collect::<Vec<_>>()[..] {
            ["fork"] => Self::Fork,
            [number, time, parent] => {
                Self::Segment(SegmentId { position: position(number, time)?, parent: id(parent)? })
            }
            ["checkpoint", number, time, written, page] => {
                let checkpoint =
                    CheckpointId { position: position(number, time)?, written: id(written)? };
                match page {
                    "end" => Self::End(checkpoint),
                    _ => Self::Page(checkpoint, id(page)?.0),
                }
            }
            _ => return None,
        })
    }
}

/// The files of the journal that some stores hold.
#[derive(Debug, Default)]
pub(crate) struct Listing(pub(crate) BTreeSet<FileName>);

impl Listing {
    /// Lists a store's checkpoints, and its segments from the number `first` on.
    pub(crate) async fn of(store: &Store, first: u64) -> Result<Self, StoreError> {
        // The store's health may be older than the layout, or than a disk that has just been mounted.
        if let Err(error @ StoreError::OtherOrigin) = store.verify_marker().await {
            return Err(error);
        }
        let names = store.list(FOLDER, &format!("{first:016x}")).await?;
        Ok(Self(names.iter().filter_map(|name| FileName::parse(name)).collect()))
    }

    /// Returns the segments, in the order of their numbers and then of their times.
    pub(crate) fn segments(&self) -> impl Iterator<Item = SegmentId> {
        self.0.iter().filter_map(|name| match name {
            FileName::Segment(id) => Some(*id),
            _ => None,
        })
    }

    /// Returns the checkpoints that are complete.
    pub(crate) fn checkpoints(&self) -> impl Iterator<Item = CheckpointId> {
        self.0.iter().filter_map(|name| match name {
            FileName::End(id) => Some(*id),
            _ => None,
        })
    }
}

pub(crate) fn encode_changes<'a>(
    changes: impl Iterator<Item = (&'a [u8], Option<&'a [u8]>)>,
) -> Vec<u8> {
    let length = |bytes: usize| u32::try_from(bytes).expect("a record is small").to_be_bytes();
    let mut encoded = Vec::new();
    for (key, value) in changes {
        encoded.extend(length(key.len()));
        encoded.extend(key);
        encoded.extend(length(value.map_or(0, |value| value.len() + 1)));
        encoded.extend(value.unwrap_or_default());
    }
    encoded
}

pub(crate) fn decode_changes(mut encoded: &[u8]) -> Option<Changes> {
    fn length(encoded: &mut &[u8]) -> Option<usize> {
        u32::from_be_bytes(encoded.split_off(..4)?.try_into().ok()?).try_into().ok()
    }
    let mut changes = Changes::new();
    while !encoded.is_empty() {
        let key_length = length(&mut encoded)?;
        let key = encoded.split_off(..key_length)?.to_vec();
        let value = match length(&mut encoded)?.checked_sub(1) {
            Some(value_length) => Some(encoded.split_off(..value_length)?.to_vec()),
            None => None,
        };
        changes.insert(key, value);
    }
    Some(changes)
}
