//! Applies the buckets' lifecycle rules, and aborts uploads that are too old.

use std::sync::Arc;

use s3s::S3Result;

use crate::catalog::objects::{self, DeleteCondition};
use crate::catalog::{buckets, uploads};
use crate::index::Transaction;
use crate::lifecycle::Rules;
use crate::names::Time;
use crate::records::{Bucket, Records, Upload, Version, object_key_in};
use crate::storage::Storage;

const PAGE: usize = 500;

/// Where a version stood among its object's versions when it was found to have expired.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Current,
    Noncurrent,
    /// It is a delete marker, which goes only if no other version is left.
    Marker,
}

struct Expired {
    key: String,
    version: Version,
    role: Role,
}

/// Walks over a bucket's versions, in which those of each object come together with the newest first.
#[derive(Default)]
struct Walk {
    key: Option<String>,
    /// The time of the previous version of `key`, at which the next became noncurrent.
    successor: Time,
    noncurrent: u32,
}

impl Walk {
    fn visit(
        &mut self,
        rules: &Rules,
        key: String,
        version: Version,
        now: Time,
    ) -> Option<Expired> {
        let (role, is_due) = if self.key.as_ref() == Some(&key) {
            self.noncurrent = self.noncurrent.saturating_add(1);
            (
                Role::Noncurrent,
                rules.expires_noncurrent(&key, &version, self.successor, self.noncurrent - 1, now),
            )
        } else {
            self.key = Some(key.clone());
            self.noncurrent = 0;
            match version.is_delete_marker {
                true => (Role::Marker, rules.removes_lone_marker(&key, &version, now)),
                false => {
                    (Role::Current, rules.expiry(&key, &version).is_some_and(|(due, _)| due <= now))
                }
            }
        };
        self.successor = version.time;
        is_due.then_some(Expired { key, version, role })
    }
}

/// Expires a version, unless it has changed or moved up since it was found, or is locked.
fn apply(
    transaction: &mut Transaction<'_>,
    bucket: &Bucket,
    expired: &Expired,
    now: Time,
) -> S3Result {
    let Expired { key, version, role } = expired;
    let newest = transaction.list(&Version::in_bucket(bucket.id).of_object(key), 2)?;
    let is_newest = newest.first().is_some_and(|(_, first)| first.time == version.time);
    let is_unchanged =
        transaction.get(&Version::key(bucket.id, key, version.time))?.as_ref() == Some(version);
    match role {
        _ if !is_unchanged => Ok(()),
        Role::Current if is_newest => {
            objects::delete(transaction, bucket, key, None, &DeleteCondition::default(), false)
                .map(drop)
        }
        Role::Marker if newest.len() == 1 => {
            objects::remove_version(transaction, bucket, key, version)
        }
        Role::Noncurrent if !is_newest && objects::check_unlocked(version, now, false).is_ok() => {
            objects::remove_version(transaction, bucket, key, version)
        }
        _ => Ok(()),
    }
}

async fn expire_versions(
    storage: &Storage,
    bucket: &Arc<Bucket>,
    rules: &Rules,
    now: Time,
) -> S3Result {
    let mut span = Version::in_bucket(bucket.id);
    let mut walk = Walk::default();
    while !rules.is_empty() {
        let from = span.clone();
        let page = storage.index.read(move |view| Ok(view.list(&from, PAGE)?)).await?;
        let Some((last, _)) = page.last() else { break };
        span.skip_through(last);
        let visit = |(rest, version): (Vec<u8>, Version)| {
            walk.visit(rules, object_key_in(&rest), version, now)
        };
        let expired: Vec<Expired> = page.into_iter().filter_map(visit).collect();
        let seen = bucket.clone();
        let change = move |transaction: &mut Transaction<'_>| {
            let bucket = buckets::for_change(transaction, &seen)?;
            let has_same_rules = bucket.lifecycle == seen.lifecycle;
            // Going backwards, a marker's turn comes after the versions below it have gone.
            let mut due = expired.iter().rev().filter(|_| has_same_rules);
            due.try_for_each(|one| apply(transaction, &bucket, one, now)).map(|()| has_same_rules)
        };
        if !storage.index.write(change).await? {
            break;
        }
    }
    Ok(())
}

async fn expire_uploads(
    storage: &Storage,
    bucket: &Arc<Bucket>,
    rules: &Rules,
    now: Time,
) -> S3Result {
    let mut span = Upload::in_bucket(bucket.id);
    loop {
        let from = span.clone();
        let page = storage.index.read(move |view| Ok(view.list(&from, PAGE)?)).await?;
        let Some((last, _)) = page.last() else { return Ok(()) };
        span.skip_through(last);
        for (key, id) in page.iter().map(|(rest, upload)| (object_key_in(rest), upload.id)) {
            if rules.abort_time(&key, id) > now {
                continue;
            }
            let seen = bucket.clone();
            let abort = move |transaction: &mut Transaction<'_>| {
                let bucket = buckets::for_change(transaction, &seen)?;
                match transaction.get(&Upload::key(bucket.id, &key, id))? {
                    Some(_) if bucket.lifecycle == seen.lifecycle => {
                        uploads::abort(transaction, &bucket, &key, id)
                    }
                    _ => Ok(()),
                }
            };
            storage.index.write(abort).await?;
        }
    }
}

/// Expires whatever is due at `now`. A bucket that fails does not hold up the others.
pub(crate) async fn expire(storage: &Storage, now: Time) -> S3Result {
    let mut outcome = Ok(());
    for bucket in storage.index.read(|view| Ok(view.all(&Bucket::all())?)).await? {
        let bucket = Arc::new(bucket);
        let expired = async {
            let rules = Rules::of(&bucket)?;
            expire_uploads(storage, &bucket, &rules, now).await?;
            expire_versions(storage, &bucket, &rules, now).await
        };
        outcome = outcome.and(expired.await);
    }
    outcome
}
