//! Multipart uploads.

use s3s::{S3Error, S3Result, s3_error};

use super::objects::{self, WriteCondition};
use super::{blobs, buckets};
use crate::database::View;
use crate::index::Transaction;
use crate::names::Time;
use crate::records::{Bucket, Checksum, Part, Records, Upload, Usage, Version};
use crate::{checksum, limits};

/// A part, as a request to complete an upload lists it.
pub(crate) struct ListedPart {
    pub(crate) number: u16,
    pub(crate) etag: String,
    pub(crate) checksum: Option<Checksum>,
}

/// A request to complete an upload.
pub(crate) struct Completion {
    pub(crate) parts: Vec<ListedPart>,
    pub(crate) checksum: Option<Checksum>,
    pub(crate) size: Option<u64>,
    pub(crate) condition: WriteCondition,
}

pub(crate) fn missing() -> S3Error {
    s3_error!(NoSuchUpload, "The upload does not exist. It may have been completed or aborted.")
}

pub(crate) fn get(view: &mut dyn View, bucket: &Bucket, key: &str, id: Time) -> S3Result<Upload> {
    view.get(&Upload::key(bucket.id, key, id))?.ok_or_else(missing)
}

/// Begins an upload, and returns its id.
pub(crate) fn create(
    transaction: &mut Transaction<'_>,
    bucket: &Bucket,
    key: &str,
    mut upload: Upload,
) -> S3Result<Time> {
    let count = transaction.get_or_default(&Usage::key(bucket.id))?.uploads;
    if count >= limits::UPLOADS_PER_BUCKET {
        return Err(s3_error!(
            InvalidRequest,
            "The bucket has {count} unfinished uploads, which is the limit. Abort some of them."
        ));
    }
    upload.id = transaction.unique_time();
    transaction.put(Upload::key(bucket.id, key, upload.id), &upload);
    buckets::account(transaction, bucket, |usage| usage.uploads += 1).map(|()| upload.id)
}

/// Adds or replaces a part. The caller has recorded its blob, and checks the quota.
pub(crate) fn put_part(
    transaction: &mut Transaction<'_>,
    bucket: &Bucket,
    key: &str,
    id: Time,
    mut part: Part,
) -> S3Result<Part> {
    get(transaction, bucket, key, id)?;
    let replaced = transaction.get(&Part::key(id, part.number))?.unwrap_or_default();
    part.time = transaction.now();
    transaction.put(Part::key(id, part.number), &part);
    buckets::account(transaction, bucket, |usage| {
        usage.bytes = usage.bytes.saturating_sub(replaced.size) + part.size;
    })?;
    blobs::release(transaction, &[replaced]).map(|()| part)
}

/// Deletes the records of an upload and of its parts, and leaves their blobs to the caller.
fn close(
    transaction: &mut Transaction<'_>,
    bucket: &Bucket,
    key: &str,
    id: Time,
    parts: &[Part],
) -> S3Result {
    parts.iter().for_each(|part| transaction.delete(Part::key(id, part.number)));
    transaction.delete(Upload::key(bucket.id, key, id));
    buckets::account(transaction, bucket, |usage| {
        usage.bytes = usage.bytes.saturating_sub(parts.iter().map(|part| part.size).sum());
        usage.uploads = usage.uploads.saturating_sub(1);
    })
}

pub(crate) fn abort(
    transaction: &mut Transaction<'_>,
    bucket: &Bucket,
    key: &str,
    id: Time,
) -> S3Result {
    get(transaction, bucket, key, id)?;
    let parts = transaction.all(&Part::of_upload(id))?;
    close(transaction, bucket, key, id, &parts)?;
    blobs::release(transaction, &parts)
}

/// Splits the uploaded parts into those that are listed and the others.
fn select(uploaded: &[Part], listed: &[ListedPart]) -> S3Result<(Vec<Part>, Vec<Part>)> {
    if !listed.is_sorted_by(|a, b| a.number < b.number) {
        return Err(s3_error!(InvalidPartOrder, "The parts must be listed in ascending order."));
    }
    for (position, wanted) in (1..).zip(listed) {
        let index = uploaded.binary_search_by_key(&wanted.number, |part| part.number).ok();
        let part = index.map(|index| &uploaded[index]).filter(|part| {
            part.etag == wanted.etag
                && (wanted.checksum.is_none() || wanted.checksum == part.checksum)
        });
        let number = wanted.number;
        let part = part.ok_or_else(|| {
            s3_error!(InvalidPart, "Part {number} is missing, or has another ETag or checksum.")
        })?;
        if part.size < limits::MIN_PART_BYTES && position < listed.len() {
            return Err(s3_error!(
                EntityTooSmall,
                "Part {number} is smaller than 5 MiB, and is not the last."
            ));
        }
    }
    let is_listed =
        |part: &Part| listed.binary_search_by_key(&part.number, |one| one.number).is_ok();
    Ok(uploaded.iter().cloned().partition(is_listed))
}

/// Returns the version that an earlier request has made of the same parts. A client repeats its request if it
/// did not get the response.
fn already_completed(
    view: &mut dyn View,
    bucket: &Bucket,
    key: &str,
    id: Time,
    listed: &[ListedPart],
) -> S3Result<Version> {
    let as_part = |part: &ListedPart| Part { etag: part.etag.clone(), ..Part::default() };
    let etag = checksum::multipart_etag(&Vec::from_iter(listed.iter().map(as_part)));
    let newest = objects::newest(view, bucket, key)?;
    newest.filter(|version| version.upload == Some(id) && version.etag == etag).ok_or_else(missing)
}

/// Turns an upload into the newest version of its object. No data is read or moved.
pub(crate) fn complete(
    transaction: &mut Transaction<'_>,
    bucket: &Bucket,
    key: &str,
    id: Time,
    request: &Completion,
) -> S3Result<Version> {
    let Some(upload) = transaction.get(&Upload::key(bucket.id, key, id))? else {
        return already_completed(transaction, bucket, key, id, &request.parts);
    };
    let uploaded = transaction.all(&Part::of_upload(id))?;
    let (mut parts, unused) = select(&uploaded, &request.parts)?;
    let size: u64 = parts.iter().map(|part| part.size).sum();
    if size > limits::OBJECT_BYTES {
        return Err(s3_error!(EntityTooLarge, "An object holds at most 5 TiB."));
    }
    if request.size.is_some_and(|expected| expected != size) {
        return Err(s3_error!(
            InvalidRequest,
            "The parts add up to {size} bytes, not to the given size."
        ));
    }
    let algorithm = upload.algorithm.or(request.checksum.as_ref().map(|given| given.algorithm));
    let is_full_object = upload.is_full_object
        || upload.algorithm.is_none() && request.checksum.iter().all(|given| !given.is_composite());
    let checksum =
        algorithm.and_then(|algorithm| checksum::of_parts(algorithm, is_full_object, &parts));
    let without_count = |checksum: &Checksum| {
        (checksum.algorithm, checksum.value.split('-').next().map(str::to_owned))
    };
    if request
        .checksum
        .iter()
        .any(|given| Some(without_count(given)) != checksum.as_ref().map(without_count))
    {
        return Err(s3_error!(BadDigest, "The checksum does not match the parts."));
    }
    let etag = checksum::multipart_etag(&parts);
    for part in &mut parts {
        part.etag.clear();
        part.time = Time::default();
        part.checksum.take_if(|_| checksum.is_none());
    }
    close(transaction, bucket, key, id, &uploaded)?;
    blobs::release(transaction, &unused)?;
    let version = Version {
        etag,
        checksum,
        parts,
        upload: Some(id),
        attributes: upload.attributes,
        ..Version::default()
    };
    objects::put(transaction, bucket, key, version, &request.condition)
}
