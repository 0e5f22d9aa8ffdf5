//! Creating, changing and deleting buckets, and holding them to their quotas.

use std::collections::HashSet;

use http::StatusCode;
use s3s::{S3Error, S3Result, s3_error};

use super::{custom_error, objects, uploads};
use crate::database::View;
use crate::index::Transaction;
use crate::limits;
use crate::names::{BucketName, ClassName, Time};
use crate::records::{Bucket, Records, Upload, Usage, Version, Versioning, object_key_in};
use crate::size::Size;

/// How many versions or uploads one step of erasing a bucket deletes.
const ERASED_AT_ONCE: usize = 500;

fn missing(name: &str) -> S3Error {
    s3_error!(NoSuchBucket, "There is no bucket {name}.")
}

pub(crate) fn get(view: &mut dyn View, name: &str) -> S3Result<Bucket> {
    view.get(&Bucket::key(name))?.ok_or_else(|| missing(name))
}

/// Reads a bucket again. A bucket that has since been deleted and made anew is not the same bucket.
pub(crate) fn current(view: &mut dyn View, name: &BucketName, id: Time) -> S3Result<Bucket> {
    Some(get(view, name.as_str())?).filter(|now| now.id == id).ok_or_else(|| missing(name.as_str()))
}

/// Reads a bucket again, for a change to its objects that must be as durable as its class asks.
pub(crate) fn for_change(transaction: &mut Transaction<'_>, earlier: &Bucket) -> S3Result<Bucket> {
    let bucket = current(transaction, &earlier.name, earlier.id)?;
    transaction.require(&bucket.class).map(|()| bucket)
}

/// Does what [`for_change`] does, for a change that adds data.
pub(crate) fn for_write(transaction: &mut Transaction<'_>, earlier: &Bucket) -> S3Result<Bucket> {
    let bucket = for_change(transaction, earlier)?;
    if bucket.is_erasing {
        return Err(s3_error!(NoSuchBucket, "The bucket {} is being deleted.", bucket.name));
    }
    Ok(bucket)
}

pub(crate) fn save(transaction: &mut Transaction<'_>, bucket: &Bucket) {
    transaction.put(Bucket::key(bucket.name.as_str()), bucket);
}

/// Returns a new bucket, which the caller completes and then saves.
pub(crate) fn create(
    transaction: &mut Transaction<'_>,
    name: BucketName,
    class: ClassName,
) -> S3Result<Bucket> {
    if transaction.get(&Bucket::key(name.as_str()))?.is_some() {
        return Err(s3_error!(BucketAlreadyExists, "The bucket {name} already exists."));
    }
    if !transaction.layout()?.classes.contains_key(&class) {
        return Err(s3_error!(InvalidArgument, "There is no class {class}."));
    }
    let count = transaction.get_or_default(&Bucket::count_key())?;
    if count >= limits::BUCKETS {
        return Err(s3_error!(
            TooManyBuckets,
            "The service has {count} buckets, which is its limit."
        ));
    }
    transaction.put(Bucket::count_key(), &(count + 1));
    Ok(Bucket::new(transaction.unique_time(), name, class))
}

/// Makes a bucket for each set of objects whose bucket's record has been lost, and returns the new names.
pub(crate) fn recover(transaction: &mut Transaction<'_>) -> S3Result<Vec<BucketName>> {
    let known =
        HashSet::<Time>::from_iter(transaction.all(&Bucket::all())?.iter().map(|one| one.id));
    let mut names = Vec::new();
    for (rest, _) in transaction.list(&Usage::all(), limits::BUCKETS)? {
        let Ok(id) = rest[..].try_into().map(u64::from_be_bytes).map(Time) else { continue };
        if !known.contains(&id) {
            let name = format!("recovered-{id}").parse().expect("an id makes a valid name");
            let bucket = create(transaction, name, ClassName::default())?;
            // With versioning, no write replaces what has been recovered.
            save(transaction, &Bucket { id, versioning: Versioning::Enabled, ..bucket.clone() });
            names.push(bucket.name);
        }
    }
    Ok(names)
}

/// Deletes a bucket that has no versions. Returns `false` if it has first had to abort some uploads, and
/// must be called again.
pub(crate) fn delete(transaction: &mut Transaction<'_>, bucket: &Bucket) -> S3Result<bool> {
    if transaction.first(&Version::in_bucket(bucket.id))?.is_some() {
        return Err(s3_error!(BucketNotEmpty, "The bucket {} is not empty.", bucket.name));
    }
    let unfinished = transaction.list(&Upload::in_bucket(bucket.id), ERASED_AT_ONCE)?;
    for (rest, upload) in &unfinished {
        uploads::abort(transaction, bucket, &object_key_in(rest), upload.id)?;
    }
    if unfinished.len() == ERASED_AT_ONCE {
        return Ok(false);
    }
    let count = transaction.get_or_default(&Bucket::count_key())?;
    transaction.put(Bucket::count_key(), &count.saturating_sub(1));
    transaction.delete(Usage::key(bucket.id));
    transaction.delete(Bucket::key(bucket.name.as_str()));
    Ok(true)
}

/// Takes one step in deleting a bucket with all that it holds, and returns whether the bucket is gone. It
/// fails at a locked version.
pub(crate) fn erase(transaction: &mut Transaction<'_>, mut bucket: Bucket) -> S3Result<bool> {
    transaction.require(&bucket.class)?;
    let versions = transaction.list(&Version::in_bucket(bucket.id), ERASED_AT_ONCE)?;
    if versions.is_empty() {
        return delete(transaction, &bucket);
    }
    for (rest, version) in &versions {
        objects::check_unlocked(version, transaction.now(), false)?;
        objects::remove_version(transaction, &bucket, &object_key_in(rest), version)?;
    }
    bucket.is_erasing = true;
    save(transaction, &bucket);
    Ok(false)
}

/// Fails if a bucket with this usage is over a quota in which `added` is not zero. A bucket that is over a
/// lowered quota can thus still shrink.
pub(crate) fn check_quota(bucket: &Bucket, usage: Usage, added: Usage) -> S3Result {
    let exceeded =
        |quota: Option<u64>, used: u64, added: u64| quota.filter(|max| added > 0 && used > *max);
    let limit =
        exceeded(bucket.quota.bytes, usage.bytes, added.bytes).map(|max| Size(max).to_string());
    let limit = limit.or_else(|| {
        exceeded(bucket.quota.objects, usage.objects, added.objects)
            .map(|max| format!("{max} objects"))
    });
    limit.map_or(Ok(()), |limit| {
        let message = format!("The bucket {} would exceed its quota of {limit}.", bucket.name);
        Err(custom_error(StatusCode::FORBIDDEN, "QuotaExceeded", message))
    })
}

/// Changes what a bucket is recorded to hold.
pub(super) fn account(
    transaction: &mut Transaction<'_>,
    bucket: &Bucket,
    change: impl FnOnce(&mut Usage),
) -> S3Result {
    let mut usage = transaction.get_or_default(&Usage::key(bucket.id))?;
    change(&mut usage);
    transaction.put(Usage::key(bucket.id), &usage);
    Ok(())
}

/// Runs `change`, and fails if it has taken the bucket further over a quota.
pub(crate) fn within_quota<T>(
    transaction: &mut Transaction<'_>,
    bucket: &Bucket,
    change: impl FnOnce(&mut Transaction<'_>) -> S3Result<T>,
) -> S3Result<T> {
    let before = transaction.get_or_default(&Usage::key(bucket.id))?;
    let result = change(transaction)?;
    let after = transaction.get_or_default(&Usage::key(bucket.id))?;
    let added = Usage {
        bytes: after.bytes.saturating_sub(before.bytes),
        objects: after.objects.saturating_sub(before.objects),
        uploads: 0,
    };
    check_quota(bucket, after, added).map(|()| result)
}
