//! Deletes the blobs that no version and no part uses any more.

use std::collections::HashSet;

use futures_util::{StreamExt, stream};
use s3s::S3Result;

use crate::blob::{chunk_count, chunk_name};
use crate::catalog;
use crate::names::{BlobId, StoreName, Time};
use crate::records::local::Replica;
use crate::records::{Blob, Records};
use crate::storage::Storage;

const PAGE: usize = 1000;
const CONCURRENT_BLOBS: usize = 16;

/// Deletes a blob's files from those of `stores` that can be written. A scrub finds any that are left.
pub(super) async fn delete_copies<'a>(
    storage: &Storage,
    blob: &Blob,
    stores: impl IntoIterator<Item = &'a StoreName>,
) {
    for store in storage.stores.writable(stores).await {
        for chunk in 0..chunk_count(blob.size) {
            if store.delete(&chunk_name(blob.id, chunk)).await.is_err() {
                break;
            }
        }
    }
}

/// Deletes the blobs that have been unused since `due` or earlier, and that nobody is reading.
pub(crate) async fn collect(storage: &Storage, due: Time) -> S3Result {
    let mut span = Blob::garbage();
    loop {
        let mut pinned: HashSet<BlobId> = storage.pins.all().into_iter().collect();
        let read = move |view: &mut dyn crate::database::View| {
            pinned.extend(view.all(&Replica::all())?.into_iter().flat_map(|replica| replica.pins));
            let mut unused = Vec::new();
            let mut queued = view.list(&span, PAGE)?;
            queued.retain(|(_, (since, _))| *since <= due);
            let has_more = queued.len() == PAGE;
            for (rest, (since, id)) in queued {
                span.skip_through(&rest);
                if !pinned.contains(&id) {
                    unused.push((since, id, view.get(&Blob::key(id))?));
                }
            }
            Ok((unused, has_more.then_some(span)))
        };
        let (unused, rest) = storage.index.read(read).await?;
        let blobs: Vec<Blob> = unused
            .iter()
            .filter_map(|(.., blob)| blob.clone())
            .filter(|blob| blob.references == 0)
            .collect();
        let ids: Vec<BlobId> = blobs.iter().map(|blob| blob.id).collect();
        let delete = |blob: Blob| async move { delete_copies(storage, &blob, &blob.stores).await };
        stream::iter(blobs).for_each_concurrent(CONCURRENT_BLOBS, delete).await;
        let forget = move |transaction: &mut crate::index::Transaction<'_>| {
            unused
                .iter()
                .for_each(|(since, id, _)| transaction.delete(Blob::garbage_key(*since, *id)));
            ids.into_iter().try_for_each(|id| catalog::blobs::forget(transaction, id))
        };
        storage.index.write(forget).await?;
        let Some(rest) = rest else { return Ok(()) };
        span = rest;
    }
}
