//! The journal: every change to the index, kept in the stores, from which the index can be made again.
//!
//! Each commit writes one *segment* before the index commits. A segment names its parent, so the segments form
//! a chain. A commit that fails may leave a segment beside the chain, which the next attempt supersedes by its
//! later time. A *checkpoint* is a copy of all records, and replaces the segments before it.

mod files;
mod plan;
mod replay;

use std::sync::Arc;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

pub(crate) use self::files::{FOLDER, FileName, Listing, encode_changes};
pub(crate) use self::replay::{ReplayError, catch_up, note_segment};
use crate::names::StoreName;
use crate::store::{Store, StoreError};

/// A file takes at least this much room on a disk.
const BLOCK_BYTES: u64 = 4096;

#[derive(Debug, thiserror::Error)]
pub(crate) enum WriteError {
    #[error("cannot write to the store {0}: {1}")]
    Store(StoreName, StoreError),
    #[error("only {0} stores can be written, and {1} are needed")]
    TooFewStores(usize, usize),
}

/// On how many stores a file must be durable before its write returns.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Quorum {
    pub(crate) needed: usize,
    /// Whether the write waits for the other stores too, although they may fail.
    pub(crate) waits_for_all: bool,
}

/// Writes a file of the journal to all of `stores`. Writes beyond the quorum go on in the background.
pub(crate) async fn write(
    stores: &[Arc<Store>],
    name: FileName,
    sealed: Bytes,
    quorum: Quorum,
) -> Result<(), WriteError> {
    let too_few = WriteError::TooFewStores(stores.len(), quorum.needed);
    if stores.len() < quorum.needed {
        return Err(too_few);
    }
    let start = |store: &Arc<Store>| {
        let store = store.clone();
        let sealed = sealed.clone();
        async move {
            // A checkpoint is large and can wait, so it must leave the reserve to the segments.
            let uses_reserve = !matches!(name, FileName::Page(..));
            let written = store.put(&name.path(), sealed, uses_reserve).await;
            written.map_err(|cause| WriteError::Store(store.name.clone(), cause))
        }
    };
    let mut writes: FuturesUnordered<_> = stores.iter().map(start).collect();
    let mut durable = 0;
    let mut failure = too_few;
    while let Some(outcome) = writes.next().await {
        match outcome {
            Ok(()) => durable += 1,
            Err(error) => failure = error,
        }
        if durable >= quorum.needed && !quorum.waits_for_all && !writes.is_empty() {
            // Each write has a deadline, so the task ends by itself.
            tokio::spawn(writes.count());
            break;
        }
    }
    if durable >= quorum.needed { Ok(()) } else { Err(failure) }
}
