//! Writing, finding and deleting the versions of an object.

use std::str::FromStr;

use s3s::dto::ETagCondition;
use s3s::{S3Error, S3Result, s3_error};

use super::{blobs, buckets};
use crate::database::View;
use crate::index::Transaction;
use crate::limits;
use crate::names::Time;
use crate::records::{
    Bucket, DefaultRetention, LockMode, Records, Retention, Summary, Usage, Version, Versioning,
};

/// The id by which a client names a version.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum VersionId {
    Null,
    At(Time),
}

impl FromStr for VersionId {
    type Err = S3Error;

    fn from_str(text: &str) -> S3Result<Self> {
        let id = if text == "null" { Some(Self::Null) } else { Time::from_id(text).map(Self::At) };
        id.ok_or_else(|| s3_error!(InvalidArgument, "The version id is not valid."))
    }
}

/// What must hold of the current version for a write to go ahead.
#[derive(Debug, Clone, Default)]
pub(crate) struct WriteCondition {
    pub(crate) if_match: Option<ETagCondition>,
    pub(crate) if_none_match: Option<ETagCondition>,
}

/// What must hold of a version for its deletion to go ahead.
#[derive(Debug, Clone, Default)]
pub(crate) struct DeleteCondition {
    pub(crate) etag: Option<ETagCondition>,
    pub(crate) size: Option<u64>,
    pub(crate) modified: Option<Time>,
}

pub(crate) fn matches(condition: &ETagCondition, etag: &str) -> bool {
    condition.as_etag().is_none_or(|wanted| wanted.value() == etag)
}

pub(crate) fn precondition_failed() -> S3Error {
    s3_error!(PreconditionFailed, "A condition of the request does not hold.")
}

pub(crate) fn no_such_key() -> S3Error {
    s3_error!(NoSuchKey, "The bucket has no object with this key.")
}

impl WriteCondition {
    pub(crate) fn check(&self, newest: Option<&Version>) -> S3Result {
        let current = newest.filter(|version| !version.is_delete_marker);
        let holds =
            |condition: &ETagCondition| current.is_some_and(|now| matches(condition, &now.etag));
        match &self.if_match {
            Some(_) if current.is_none() => Err(no_such_key()),
            Some(condition) if !holds(condition) => Err(precondition_failed()),
            _ if self.if_none_match.as_ref().is_some_and(holds) => Err(precondition_failed()),
            _ => Ok(()),
        }
    }
}

impl DeleteCondition {
    fn is_empty(&self) -> bool {
        self.etag.is_none() && self.size.is_none() && self.modified.is_none()
    }

    fn check(&self, version: &Version) -> S3Result {
        let holds = self.etag.as_ref().is_none_or(|etag| matches(etag, &version.etag))
            && self.size.is_none_or(|size| size == version.size())
            && self
                .modified
                .is_none_or(|time| time.whole_seconds() == version.time.whole_seconds());
        holds.then_some(()).ok_or_else(precondition_failed)
    }
}

/// Returns the newest version of an object, which may be a delete marker.
pub(crate) fn newest(view: &mut dyn View, bucket: &Bucket, key: &str) -> S3Result<Option<Version>> {
    Ok(view.first(&Version::in_bucket(bucket.id).of_object(key))?)
}

fn null_version(
    view: &mut dyn View,
    bucket: &Bucket,
    key: &str,
    newest: Option<&Version>,
) -> S3Result<Option<Version>> {
    if newest.is_none_or(|newest| !newest.has_id) {
        return Ok(newest.cloned());
    }
    let Some(time) = view.get(&Version::null_key(bucket.id, key))? else { return Ok(None) };
    Ok(view.get(&Version::key(bucket.id, key, time))?)
}

/// Returns the version with this id, or the newest.
pub(crate) fn find(
    view: &mut dyn View,
    bucket: &Bucket,
    key: &str,
    id: Option<VersionId>,
) -> S3Result<Option<Version>> {
    match id {
        None => newest(view, bucket, key),
        Some(VersionId::Null) => {
            let newest = newest(view, bucket, key)?;
            null_version(view, bucket, key, newest.as_ref())
        }
        Some(VersionId::At(time)) => {
            Ok(view.get(&Version::key(bucket.id, key, time))?.filter(|version| version.has_id))
        }
    }
}

/// Fails if a version is under a legal hold, or under a retention that the caller may not bypass.
pub(crate) fn check_unlocked(version: &Version, now: Time, bypasses_governance: bool) -> S3Result {
    let binds = |retention: &Retention| {
        retention.until > now && !(retention.mode == LockMode::Governance && bypasses_governance)
    };
    if version.attributes.legal_hold == Some(true) || version.attributes.retention.iter().any(binds)
    {
        return Err(s3_error!(AccessDenied, "A version is protected by an object lock."));
    }
    Ok(())
}

/// Deletes a version's record and releases its data, and leaves the object's summary to the caller.
fn discard(
    transaction: &mut Transaction<'_>,
    bucket: &Bucket,
    key: &str,
    version: &Version,
) -> S3Result {
    transaction.delete(Version::key(bucket.id, key, version.time));
    if !version.has_id && bucket.versioning != Versioning::Off {
        transaction.delete(Version::null_key(bucket.id, key));
    }
    blobs::release(transaction, &version.parts)?;
    buckets::account(transaction, bucket, |usage| {
        usage.bytes = usage.bytes.saturating_sub(version.size());
        usage.objects = usage.objects.saturating_sub((!version.is_delete_marker).into());
    })
}

fn summarise(
    transaction: &mut Transaction<'_>,
    bucket: &Bucket,
    key: &str,
    newest: Option<&Version>,
) {
    match newest.and_then(Version::summary) {
        Some(summary) => transaction.put(Summary::key(bucket.id, key), &summary),
        None => transaction.delete(Summary::key(bucket.id, key)),
    }
}

/// Deletes a version for good. If it was the newest, the next takes its place.
pub(crate) fn remove_version(
    transaction: &mut Transaction<'_>,
    bucket: &Bucket,
    key: &str,
    version: &Version,
) -> S3Result {
    discard(transaction, bucket, key, version)?;
    let next = match bucket.versioning {
        Versioning::Off => None,
        _ => newest(transaction, bucket, key)?,
    };
    summarise(transaction, bucket, key, next.as_ref());
    Ok(())
}

impl DefaultRetention {
    fn starting(&self, now: Time) -> Retention {
        let days = u32::from(self.days.unwrap_or(0)) + u32::from(self.years.unwrap_or(0)) * 365;
        Retention { mode: self.mode, until: now.plus(limits::DAY * days) }
    }
}

/// Makes `version` the newest of its object, and returns it with its time and id. The caller has recorded its
/// blobs, and checks the quota.
pub(crate) fn put(
    transaction: &mut Transaction<'_>,
    bucket: &Bucket,
    key: &str,
    mut version: Version,
    condition: &WriteCondition,
) -> S3Result<Version> {
    let before = newest(transaction, bucket, key)?;
    condition.check(before.as_ref())?;
    version.time = transaction.unique_time();
    version.has_id = bucket.versioning == Versioning::Enabled;
    if !version.has_id {
        if let Some(replaced) = null_version(transaction, bucket, key, before.as_ref())? {
            discard(transaction, bucket, key, &replaced)?;
        }
    } else if let Some(buried) = before.filter(|before| !before.has_id) {
        transaction.put(Version::null_key(bucket.id, key), &buried.time);
    }
    if !version.is_delete_marker && version.attributes.retention.is_none() {
        let default = bucket.object_lock.as_ref().and_then(|lock| lock.default_retention.as_ref());
        version.attributes.retention = default.map(|default| default.starting(version.time));
    }
    transaction.put(Version::key(bucket.id, key, version.time), &version);
    summarise(transaction, bucket, key, Some(&version));
    buckets::account(transaction, bucket, |usage| {
        usage.bytes += version.size();
        usage.objects += u64::from(!version.is_delete_marker);
    })?;
    Ok(version)
}

/// Fails if a write of `size` bytes would be refused now, so that a client need not send them in vain.
pub(crate) fn check_write(
    view: &mut dyn View,
    bucket: &Bucket,
    key: &str,
    size: u64,
    condition: &WriteCondition,
) -> S3Result {
    let before = newest(view, bucket, key)?;
    condition.check(before.as_ref())?;
    let replaced = match bucket.versioning {
        Versioning::Enabled => None,
        _ => null_version(view, bucket, key, before.as_ref())?.filter(|old| !old.is_delete_marker),
    };
    let added = Usage {
        bytes: size.saturating_sub(replaced.as_ref().map_or(0, Version::size)),
        objects: replaced.is_none().into(),
        uploads: 0,
    };
    let Usage { bytes, objects, uploads } = view.get_or_default(&Usage::key(bucket.id))?;
    let after = Usage { bytes: bytes + added.bytes, objects: objects + added.objects, uploads };
    buckets::check_quota(bucket, after, added)
}

/// What a deletion did, as its response tells it.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Deletion {
    /// The id of the version that was deleted, or of the delete marker that was added.
    pub(crate) version_id: Option<String>,
    pub(crate) is_delete_marker: bool,
}

/// Deletes a version, or an object. In a versioned bucket, an object is deleted by adding a delete marker.
pub(crate) fn delete(
    transaction: &mut Transaction<'_>,
    bucket: &Bucket,
    key: &str,
    id: Option<VersionId>,
    condition: &DeleteCondition,
    bypasses_governance: bool,
) -> S3Result<Deletion> {
    let found = find(transaction, bucket, key, id)?;
    found.iter().try_for_each(|version| condition.check(version))?;
    if id.is_none()
        && bucket.versioning != Versioning::Off
        && (found.is_some() || condition.is_empty())
    {
        let marker = Version { is_delete_marker: true, ..Version::default() };
        let marker = put(transaction, bucket, key, marker, &WriteCondition::default())?;
        return Ok(Deletion { version_id: Some(marker.id()), is_delete_marker: true });
    }
    let Some(version) = found else { return Ok(Deletion::default()) };
    check_unlocked(&version, transaction.now(), bypasses_governance)?;
    remove_version(transaction, bucket, key, &version)?;
    Ok(Deletion {
        version_id: id.map(|_| version.id()),
        is_delete_marker: version.is_delete_marker,
    })
}
