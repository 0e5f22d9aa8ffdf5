//! The references to blobs, and what each store holds.

use std::collections::BTreeSet;

use s3s::{S3Result, s3_error};

use crate::index::Transaction;
use crate::names::{BlobId, StoreName};
use crate::records::local::{Damage, DamageKind};
use crate::records::{Blob, Part, Records, StoreUsage};

/// Records which stores hold a blob, in place of those in its record.
pub(crate) fn set_stores(
    transaction: &mut Transaction<'_>,
    blob: &mut Blob,
    stores: BTreeSet<StoreName>,
) -> S3Result {
    for store in blob.stores.symmetric_difference(&stores) {
        let StoreUsage { blobs, bytes } = transaction.get_or_default(&StoreUsage::key(store))?;
        let usage = match stores.contains(store) {
            true => StoreUsage { blobs: blobs + 1, bytes: bytes + blob.size },
            false => StoreUsage {
                blobs: blobs.saturating_sub(1),
                bytes: bytes.saturating_sub(blob.size),
            },
        };
        transaction.put(StoreUsage::key(store), &usage);
    }
    blob.stores = stores;
    transaction.put(Blob::key(blob.id), blob);
    Ok(())
}

/// Records a blob that has just been written.
pub(crate) fn add(transaction: &mut Transaction<'_>, written: &Blob) -> S3Result {
    if written.id.time() < transaction.get_or_default(&Blob::horizon_key())? {
        return Err(s3_error!(
            RequestTimeout,
            "The upload took more than a day, or the server's clock has been set back."
        ));
    }
    let layout = transaction.layout()?;
    let mut stores = written.stores.clone();
    stores.retain(|store| layout.stores.contains_key(store));
    let required =
        layout.classes.get(&written.class).map_or(1, |class| layout.required_copies(class));
    if stores.len() < written.stores.len().min(required) {
        return Err(s3_error!(ServiceUnavailable, "A store was removed during the upload."));
    }
    let mut blob = Blob { stores: BTreeSet::new(), ..written.clone() };
    set_stores(transaction, &mut blob, stores)?;
    let count = transaction.get_or_default(&Blob::count_key())?;
    transaction.put(Blob::count_key(), &(count + 1));
    if !layout.is_placed(&blob) {
        transaction
            .put(Damage::key(blob.id), &Damage { blob: blob.id, kind: DamageKind::Misplaced });
    }
    Ok(())
}

/// Adds a reference to the blob of each part, for a copy that shares its source's data.
pub(crate) fn share(transaction: &mut Transaction<'_>, parts: &[Part]) -> S3Result {
    for id in parts.iter().filter_map(|part| part.blob) {
        let found = transaction.get(&Blob::key(id))?.filter(|blob| blob.references > 0);
        let mut blob = found.ok_or_else(|| {
            s3_error!(ServiceUnavailable, "The source was replaced during the copy. Try again.")
        })?;
        blob.references += 1;
        transaction.put(Blob::key(id), &blob);
    }
    Ok(())
}

/// Removes a reference from the blob of each part. A blob with no reference left is queued for deletion.
pub(crate) fn release(transaction: &mut Transaction<'_>, parts: &[Part]) -> S3Result {
    for id in parts.iter().filter_map(|part| part.blob) {
        let Some(mut blob) = transaction.get(&Blob::key(id))? else { continue };
        blob.references = blob.references.saturating_sub(1);
        transaction.put(Blob::key(id), &blob);
        if blob.references == 0 {
            let now = transaction.now();
            transaction.put(Blob::garbage_key(now, id), &(now, id));
        }
    }
    Ok(())
}

/// Deletes the record of a blob whose files have been deleted.
pub(crate) fn forget(transaction: &mut Transaction<'_>, id: BlobId) -> S3Result {
    if let Some(mut blob) = transaction.get(&Blob::key(id))? {
        set_stores(transaction, &mut blob, BTreeSet::new())?;
        let count = transaction.get_or_default(&Blob::count_key())?;
        transaction.put(Blob::count_key(), &count.saturating_sub(1));
    }
    transaction.delete(Blob::key(id));
    transaction.delete(Damage::key(id));
    Ok(())
}
