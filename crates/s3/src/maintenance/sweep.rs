//! Deletes the files that a crash or an outage has left in the stores.
//!
//! A file goes only if all of this holds:
//!
//! - It is in this service's own folder, and has a name that the service gives to chunks or temporary files.
//! - The file and its blob are older than the horizon, so no upload that is under way can still record it.
//! - The index, which has caught up with the journal on every store, does not place the blob on that store.

use s3s::S3Result;

use crate::blob::shard_folder;
use crate::index::Transaction;
use crate::journal;
use crate::names::{BlobId, StoreName, Time};
use crate::records::{Blob, Records};
use crate::storage::Storage;
use crate::store::{Store, TEMPORARY_SUFFIX};

const PAGE: usize = 500;

fn blob_of(name: &str) -> Option<BlobId> {
    let (id, chunk) = name.split_once('.')?;
    chunk.parse::<u64>().ok().and(id.parse().ok())
}

/// Returns the files that belong to no blob of the store. This runs as a change, which first makes a restored
/// database catch up.
fn orphans(
    transaction: &mut Transaction<'_>,
    store: &StoreName,
    names: Vec<String>,
) -> S3Result<Vec<String>> {
    let horizon = transaction.get_or_default(&Blob::horizon_key())?;
    let mut orphans = Vec::new();
    for name in names {
        let Some(id) = blob_of(&name).filter(|id| id.time() < horizon) else { continue };
        if transaction.get(&Blob::key(id))?.is_none_or(|blob| !blob.stores.contains(store)) {
            orphans.push(name);
        }
    }
    Ok(orphans)
}

async fn sweep_folder(
    storage: &Storage,
    store: &Store,
    folder: &str,
    horizon: Time,
) -> S3Result<usize> {
    let names = store.list(folder, "").await.unwrap_or_default();
    let mut unused: Vec<String> =
        names.iter().filter(|name| name.ends_with(TEMPORARY_SUFFIX)).cloned().collect();
    let old: Vec<String> = names
        .into_iter()
        .filter(|name| blob_of(name).is_some_and(|id| id.time() < horizon))
        .collect();
    for page in old.chunks(PAGE).map(<[String]>::to_vec) {
        let name = store.name.clone();
        unused.extend(
            storage.index.write(move |transaction| orphans(transaction, &name, page)).await?,
        );
    }
    let mut deleted = 0;
    for path in unused.iter().map(|name| format!("{folder}/{name}")) {
        // A repair may just have made a new copy of an old blob, and not have recorded it yet.
        if store.info(&path).await.is_ok_and(|info| info.modified < horizon) {
            deleted += usize::from(store.delete(&path).await.is_ok());
        }
    }
    Ok(deleted)
}

/// The caller must have proven that no other index has written to the journal.
pub(crate) async fn delete_orphans(storage: &Storage) -> S3Result {
    let horizon = storage.index.read(|view| Ok(view.get_or_default(&Blob::horizon_key())?)).await?;
    for store in storage.stores.writable(storage.stores.layout().stores.keys()).await {
        let mut deleted = 0;
        for folder in (0..=u8::MAX).map(shard_folder).chain([journal::FOLDER.to_owned()]) {
            deleted += sweep_folder(storage, &store, &folder, horizon).await?;
        }
        if deleted > 0 {
            tracing::info!(
                "deleted {deleted} files of unfinished writes from the store {}",
                store.name
            );
        }
    }
    Ok(())
}
