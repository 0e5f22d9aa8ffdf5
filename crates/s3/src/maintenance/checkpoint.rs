//! Writes a checkpoint of the index to the stores.
//!
//! The records are read page by page while changes go on, so a page may be newer than the checkpoint's
//! position. That does no harm: a rebuild applies every later segment, and each sets its records outright.

use std::sync::Arc;

use bytes::Bytes;
use s3s::{S3Error, S3Result};

use crate::journal::{self, FileName, Quorum, WriteError};
use crate::names::Time;
use crate::records::Records;
use crate::records::local::{Checkpoint, CheckpointId, Head, JOURNALED, SegmentId};
use crate::storage::Storage;
use crate::store::Store;

const SCANNED_AT_ONCE: usize = 500;
const PAGE_BYTES: usize = 2 << 20;

/// Writes a file to each store, and drops the stores that fail. Fails if none is left.
async fn put(
    storage: &Storage,
    stores: &mut Vec<Arc<Store>>,
    name: FileName,
    content: &[u8],
) -> S3Result {
    let sealed = Bytes::from(storage.key.seal(&name.path(), content));
    let quorum = Quorum { needed: 1, waits_for_all: true };
    let mut failure = WriteError::TooFewStores(0, 1);
    for store in std::mem::take(stores) {
        match journal::write(std::slice::from_ref(&store), name, sealed.clone(), quorum).await {
            Ok(()) => stores.push(store),
            Err(error) => failure = error,
        }
    }
    if stores.is_empty() { Err(S3Error::internal_error(failure)) } else { Ok(()) }
}

/// Writes a checkpoint, and records it as the latest. The files that it replaces are left to the caller.
pub(super) async fn write(storage: &Storage) -> S3Result {
    let begin = |transaction: &mut crate::index::Transaction<'_>| {
        Ok((transaction.get_or_default(&Head::key())?, transaction.unique_time()))
    };
    let (head, written): (Head, Time) = storage.index.write(begin).await?;
    let id = CheckpointId { position: head.position, written };
    let mut stores = storage.stores.writable(storage.stores.layout().stores.keys()).await;
    let (first, end) = JOURNALED;
    let mut next = Some(first.to_vec());
    let mut page = Vec::new();
    let mut pages = 0;
    let mut bytes = 0;
    while let Some(from) = next {
        let entries = storage
            .index
            .read(move |view| Ok(view.scan_bytes(&from, end, SCANNED_AT_ONCE)?))
            .await?;
        next = entries.last().map(|(key, _)| [&key[..], &[0]].concat());
        page.extend(journal::encode_changes(
            entries.iter().map(|(key, value)| (&key[..], Some(&value[..]))),
        ));
        if page.len() >= PAGE_BYTES || next.is_none() {
            put(storage, &mut stores, FileName::Page(id, pages), &page).await?;
            pages += 1;
            bytes += page.len() as u64;
            page.clear();
        }
    }
    put(storage, &mut stores, FileName::End(id), pages.to_string().as_bytes()).await?;

    let checkpoint = Checkpoint { id, bytes, journal_bytes: head.journal_bytes };
    let record = move |transaction: &mut crate::index::Transaction<'_>| {
        transaction.put(Checkpoint::key(), &checkpoint);
        let applied = transaction.list(&SegmentId::applied(), SCANNED_AT_ONCE)?;
        let replaced = applied.iter().map(|(_, segment)| segment.position.number);
        let replaced: Vec<_> = replaced.filter(|number| *number <= id.position.number).collect();
        replaced.iter().for_each(|number| transaction.delete(SegmentId::key(*number)));
        Ok(replaced.len() == SCANNED_AT_ONCE)
    };
    while storage.index.write(record).await? {}
    Ok(())
}
