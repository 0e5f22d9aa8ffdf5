//! Adding and draining stores, and setting classes.

use s3s::{S3Result, s3_error};

use crate::index::Transaction;
use crate::limits;
use crate::names::{ClassName, StoreName, Time};
use crate::records::local::{Checkpoint, Head, Pass};
use crate::records::{Blob, Bucket, Class, Layout, Placement, Records, StoreEntry, StoreUsage};
use crate::store_url::StoreUrl;

fn check_class(layout: &Layout, name: &ClassName, class: &Class) -> S3Result {
    if let Some(unknown) = class.stores.iter().find(|store| !layout.stores.contains_key(store)) {
        return Err(s3_error!(InvalidArgument, "There is no store {unknown}."));
    }
    if let Placement::Mirror { min_copies: Some(0) } | Placement::Spread { copies: 0 } =
        class.placement
    {
        return Err(s3_error!(InvalidArgument, "A class needs at least one copy."));
    }
    let members = layout.members(class).count();
    let required = layout.required_copies(class);
    if members < required {
        return Err(s3_error!(
            InvalidArgument,
            "The class {name} would have {members} stores, and needs {required}. Add a store, or change the class."
        ));
    }
    Ok(())
}

/// Saves a layout in which every class can still be served, and has the blobs checked against it.
fn save(transaction: &mut Transaction<'_>, mut layout: Layout) -> S3Result {
    if layout.stores.len() > limits::STORES || layout.classes.len() > limits::CLASSES {
        return Err(s3_error!(
            InvalidRequest,
            "A service has at most {} stores and {} classes.",
            limits::STORES,
            limits::CLASSES
        ));
    }
    layout.classes.iter().try_for_each(|(name, class)| check_class(&layout, name, class))?;
    if layout != transaction.layout()? {
        layout.generation += 1;
        transaction.put(Layout::key(), &layout);
    }
    Ok(())
}

/// Returns the origin of a service that has no store yet, and chooses it if no replica has.
pub(crate) fn origin(transaction: &mut Transaction<'_>) -> S3Result<Time> {
    let origin = transaction.get(&Head::origin_key())?.unwrap_or(transaction.now());
    transaction.put(Head::origin_key(), &origin);
    Ok(origin)
}

/// Adds a store that has been marked, or gives it a new URL. A store that is being drained is put back into use.
pub(crate) fn add_store(
    transaction: &mut Transaction<'_>,
    name: StoreName,
    url: StoreUrl,
) -> S3Result {
    let mut layout = transaction.layout()?;
    if layout.stores.is_empty() {
        layout.origin = origin(transaction)?;
    }
    let mut new_stores = transaction.get_or_default(&Head::new_stores_key())?;
    new_stores.insert(name.clone());
    transaction.put(Head::new_stores_key(), &new_stores);
    layout.removed.remove(&name);
    layout.stores.insert(name, StoreEntry { url, is_draining: false });
    layout.classes.entry(ClassName::default()).or_default();
    save(transaction, layout)
}

/// Records that a store is now at another URL.
pub(crate) fn move_store(
    transaction: &mut Transaction<'_>,
    name: &StoreName,
    url: StoreUrl,
) -> S3Result {
    let mut layout = transaction.layout()?;
    layout.stores.get_mut(name).into_iter().for_each(|entry| entry.url = url.clone());
    save(transaction, layout)
}

/// Takes a store out of its classes, so that its blobs are moved to other stores.
pub(crate) fn drain_store(transaction: &mut Transaction<'_>, name: &StoreName) -> S3Result {
    let mut layout = transaction.layout()?;
    let entry = layout.stores.get_mut(name);
    entry.ok_or_else(|| s3_error!(InvalidArgument, "There is no store {name}."))?.is_draining =
        true;
    save(transaction, layout)
}

/// Removes a store that is being drained, if it holds no blob any more. Returns whether it did.
pub(crate) fn remove_if_drained(
    transaction: &mut Transaction<'_>,
    name: &StoreName,
) -> S3Result<bool> {
    let mut layout = transaction.layout()?;
    let is_draining = layout.stores.get(name).is_some_and(|entry| entry.is_draining);
    if !is_draining || transaction.get_or_default(&StoreUsage::key(name))?.blobs > 0 {
        return Ok(false);
    }
    layout.stores.remove(name);
    layout.classes.values_mut().for_each(|class| class.stores.retain(|store| store != name));
    layout.removed.insert(name.clone());
    transaction.delete(StoreUsage::key(name));
    transaction.put(Layout::key(), &layout);
    Ok(true)
}

pub(crate) fn set_class(
    transaction: &mut Transaction<'_>,
    name: ClassName,
    class: Class,
    drops_copies: bool,
) -> S3Result {
    let mut layout = transaction.layout()?;
    check_class(&layout, &name, &class)?;
    let before = layout.classes.get(&name).map_or(0, |old| layout.wanted_copies(old));
    let after = layout.wanted_copies(&class);
    if after < before
        && !drops_copies
        && transaction.all(&Bucket::all())?.iter().any(|bucket| bucket.class == name)
    {
        return Err(s3_error!(
            InvalidArgument,
            "The class's buckets would go from {before} copies to {after}. To allow that, give --drop-copies."
        ));
    }
    layout.classes.insert(name, class);
    save(transaction, layout)
}

pub(crate) fn delete_class(transaction: &mut Transaction<'_>, name: &ClassName) -> S3Result {
    let mut layout = transaction.layout()?;
    if *name == ClassName::default() {
        return Err(s3_error!(InvalidArgument, "The default class cannot be deleted."));
    }
    if layout.classes.remove(name).is_none() {
        return Err(s3_error!(InvalidArgument, "There is no class {name}."));
    }
    // Blobs are shared only within a class, so a class without buckets has only unused blobs.
    match transaction.all(&Bucket::all())?.iter().find(|bucket| bucket.class == *name) {
        Some(bucket) => {
            Err(s3_error!(InvalidArgument, "The bucket {} has this class.", bucket.name))
        }
        None => save(transaction, layout),
    }
}

/// Starts a scrub from the beginning. A scrub also replaces the journal's files, by a new checkpoint.
pub(crate) fn start_scrub(transaction: &mut Transaction<'_>, is_deep: bool) -> S3Result {
    let started = transaction.unique_time();
    transaction.put(Pass::scrub_key(), &Pass { started, is_deep, ..Pass::default() });
    transaction.put(Checkpoint::request_key(), &started);
    let horizon = transaction.get_or_default(&Blob::horizon_key())?;
    transaction.put(Blob::horizon_key(), &horizon.max(started.minus(limits::REQUEST_AGE)));
    Ok(())
}
