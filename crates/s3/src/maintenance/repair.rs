//! Gives one blob the copies that its class asks for: it replaces bad copies, adds missing ones, and then drops
//! those that are not wanted. A repair, a drain and the filling of a new store are all this one step.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;
use s3s::S3Result;

use super::garbage::delete_copies;
use crate::blob::{Frames, ReadError, chunk_count, chunk_name, fetch_sealed, verify_copy};
use crate::catalog;
use crate::index::Transaction;
use crate::names::StoreName;
use crate::records::local::{Damage, DamageKind};
use crate::records::{Blob, Layout, Records};
use crate::storage::Storage;
use crate::store::{Store, StoreError};

/// How closely the copies that a blob already has are examined.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Check {
    /// They are taken to be good.
    None,
    /// Copies in folders are read. A cloud charges for reading, so it is asked only for the sizes of files.
    Folders,
    Everything,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Outcome {
    /// Whether a copy was written or dropped.
    pub(super) has_changed: bool,
    /// What is still wrong with the blob.
    pub(super) remaining: Option<DamageKind>,
}

/// Returns whether a store's copy of a chunk is good, or `None` if the store cannot tell.
async fn examine(
    storage: &Storage,
    store: &Store,
    blob: &Blob,
    chunk: u64,
    check: Check,
) -> Option<bool> {
    if check == Check::None {
        return Some(true);
    }
    store.known_health().await.is_readable().then_some(())?;
    let frames = Frames::of_chunk(blob.size, chunk);
    let examined = async {
        if store.info(&chunk_name(blob.id, chunk)).await?.size != frames.in_file().end {
            return Ok(false);
        }
        match check == Check::Everything || store.url.is_folder() {
            true => verify_copy(storage, store, blob.id, &frames).await,
            false => Ok(true),
        }
    };
    match examined.await {
        Ok(is_good) => Some(is_good),
        // A bad sector is an error of one file, on a disk that otherwise works.
        Err(StoreError::NotFound | StoreError::Io(_)) => {
            store.verify_marker().await.ok().map(|()| false)
        }
        Err(_) => None,
    }
}

/// Returns the stores that a blob should be on, as far as there are enough that hold it or can be written.
async fn targets(
    storage: &Storage,
    layout: &Layout,
    blob: &Blob,
) -> Option<(Vec<Arc<Store>>, bool)> {
    let class = layout.classes.get(&blob.class)?;
    let (held, others): (Vec<StoreName>, Vec<StoreName>) =
        layout.ranked(class, blob.id).into_iter().partition(|name| blob.stores.contains(name));
    let mut stores: Vec<_> = held.iter().filter_map(|name| storage.stores.get(name)).collect();
    stores.sort_by_key(|store| !store.health().is_readable());
    stores.extend(
        storage
            .stores
            .writable(&others)
            .await
            .into_iter()
            .filter(|store| !store.health().is_full()),
    );
    let wanted = layout.wanted_copies(class);
    stores.truncate(wanted);
    let are_enough = stores.len() == wanted;
    Some((stores, are_enough))
}

/// The progress of making one blob's copies good.
#[derive(Default)]
struct Copies {
    /// The stores whose copy is not known to be whole.
    failed: BTreeSet<StoreName>,
    has_replaced: bool,
    is_lost: bool,
}

/// Returns whether every store that holds a blob and cannot be read is being drained, and so is not expected back.
fn is_given_up(storage: &Storage, blob: &Blob) -> bool {
    let layout = storage.stores.layout();
    let is_down = |name: &&StoreName| {
        storage.stores.get(name).is_none_or(|store| !store.health().is_readable())
    };
    let mut down = blob.stores.iter().filter(is_down).peekable();
    down.peek().is_some()
        && down.all(|name| layout.stores.get(name).is_none_or(|entry| entry.is_draining))
}

async fn make_copies(
    storage: &Storage,
    blob: &Blob,
    targets: &[Arc<Store>],
    check: Check,
) -> Copies {
    let mut copies = Copies::default();
    for chunk in 0..chunk_count(blob.size) {
        let mut lacking = Vec::new();
        for store in targets {
            let is_good = match blob.stores.contains(&store.name) {
                true => examine(storage, store, blob, chunk, check).await,
                false => Some(false).filter(|_| !copies.failed.contains(&store.name)),
            };
            match is_good {
                Some(true) => {}
                Some(false) => lacking.push(store),
                None => drop(copies.failed.insert(store.name.clone())),
            }
        }
        if lacking.is_empty() {
            continue;
        }
        let content =
            fetch_sealed(storage, blob, &Frames::of_chunk(blob.size, chunk)).await.map(Bytes::from);
        copies.is_lost |= match content {
            Ok(_) => false,
            Err(ReadError::Lost(_)) => true,
            Err(ReadError::Unreachable(_)) => is_given_up(storage, blob),
        };
        for store in lacking {
            let is_written = match &content {
                Ok(content) => {
                    store.put(&chunk_name(blob.id, chunk), content.clone(), false).await.is_ok()
                }
                Err(_) => false,
            };
            copies.has_replaced |= is_written && blob.stores.contains(&store.name);
            copies.failed.extend((!is_written).then(|| store.name.clone()));
        }
    }
    copies
}

/// Repairs a blob, and records what is still wrong with it. `queued` is its entry in the queue of repairs.
pub(super) async fn repair(
    storage: &Storage,
    blob: Blob,
    check: Check,
    queued: Option<DamageKind>,
) -> S3Result<Outcome> {
    let layout = storage.stores.layout();
    let (targets, are_enough) =
        targets(storage, &layout, &blob).await.filter(|_| blob.references > 0).unwrap_or_default();
    let names: BTreeSet<StoreName> = targets.iter().map(|store| store.name.clone()).collect();
    // A copy is dropped only after all that stay have been read and found good.
    let wants_to_drop = are_enough && !blob.stores.is_subset(&names);
    let copies = make_copies(
        storage,
        &blob,
        &targets,
        if wants_to_drop { Check::Everything } else { check },
    )
    .await;

    let mut stores: BTreeSet<StoreName> = names.difference(&copies.failed).cloned().collect();
    if !wants_to_drop || !copies.failed.is_empty() {
        stores.extend(blob.stores.iter().cloned());
    }
    let after = Blob { stores, ..blob.clone() };
    let remaining = match () {
        () if blob.references == 0 => None,
        () if copies.is_lost => Some(DamageKind::Lost),
        () if !copies.failed.is_disjoint(&blob.stores) => Some(DamageKind::Suspect),
        // An unread copy is not cleared of what a client has found.
        () if check != Check::Everything
            && queued.is_some_and(|kind| kind != DamageKind::Misplaced) =>
        {
            queued
        }
        () => (!layout.is_placed(&after)).then_some(DamageKind::Misplaced),
    };
    if copies.has_replaced {
        storage.metrics.repaired_blobs.inc();
    }
    let outcome = Outcome { has_changed: copies.has_replaced || after != blob, remaining };
    if after == blob && remaining == queued {
        return Ok(outcome);
    }

    let earlier = blob.stores.clone();
    let stores = after.stores.clone();
    let record = move |transaction: &mut Transaction<'_>| {
        let is_current = transaction.layout()?.generation == layout.generation;
        let Some(mut now) = transaction.get(&Blob::key(blob.id))? else {
            return Ok(Recorded::Deleted);
        };
        if now.stores != earlier || !is_current {
            let kind = remaining.or(queued).unwrap_or(DamageKind::Misplaced);
            transaction.put(Damage::key(now.id), &Damage { blob: now.id, kind });
            return Ok(Recorded::Outdated);
        }
        match remaining {
            Some(kind) => transaction.put(Damage::key(now.id), &Damage { blob: now.id, kind }),
            None => transaction.delete(Damage::key(now.id)),
        }
        if stores != earlier {
            catalog::blobs::set_stores(transaction, &mut now, stores)?;
        }
        Ok(Recorded::Done)
    };
    match storage.index.write(record).await? {
        Recorded::Done => {
            delete_copies(storage, &blob, blob.stores.difference(&after.stores)).await
        }
        Recorded::Deleted => delete_copies(storage, &blob, &names).await,
        Recorded::Outdated => {}
    }
    Ok(outcome)
}

enum Recorded {
    Done,
    /// The blob was deleted during the repair.
    Deleted,
    /// The blob or the layout changed during the repair, so the blob has been queued again.
    Outdated,
}
