//! The buckets and keys of ObjectBucketClaims.
//!
//! A claim is known by its cluster and its UID. A name alone never proves that a bucket is a claim's own.

use s3s::{S3Result, s3_error};

use super::{buckets, keys};
use crate::index::Transaction;
use crate::names::{BucketName, ClassName, KeyName};
use crate::records::{Access, AccessKey, Bucket, ClaimRef, Quota, Records};

/// The bucket that a claim asks for.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Wanted {
    New {
        name: BucketName,
        class: ClassName,
        quota: Quota,
    },
    /// The claim's StorageClass names a bucket that already exists.
    Existing(BucketName),
}

impl Wanted {
    pub(crate) fn name(&self) -> &BucketName {
        match self {
            Self::New { name, .. } | Self::Existing(name) => name,
        }
    }
}

impl ClaimRef {
    /// Returns 24 hexadecimal digits that only this claim has.
    pub(crate) fn digest(&self) -> String {
        let id = serde_json::json!([self.cluster, self.uid]).to_string();
        hex::encode(
            &aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, id.as_bytes()).as_ref()[..12],
        )
    }

    pub(crate) fn key_name(&self) -> KeyName {
        format!("claim-{}", self.digest()).parse().expect("a digest makes a valid name")
    }

    fn made(&self, bucket: &Bucket) -> bool {
        bucket
            .claim
            .as_ref()
            .is_some_and(|maker| maker.cluster == self.cluster && maker.uid == self.uid)
    }

    /// Returns whether the StorageClasses of the claim's cluster may name a bucket. The administrators of
    /// another cluster are not trusted with buckets that the cluster did not make.
    fn may_share(&self, bucket: &Bucket) -> bool {
        self.cluster.as_ref().is_none_or(|cluster| {
            bucket.shared_with.contains(cluster)
                || bucket.claim.as_ref().is_some_and(|maker| maker.cluster == self.cluster)
        })
    }
}

/// Gives a claim its bucket and its key. Binding a claim again changes only its quota.
pub(crate) fn bind(
    transaction: &mut Transaction<'_>,
    claim: &ClaimRef,
    wanted: Wanted,
) -> S3Result<AccessKey> {
    let found = transaction.get(&Bucket::key(wanted.name().as_str()))?;
    let bound =
        transaction.get(&AccessKey::key(&claim.key_name()))?.filter(|key| key.claim.is_some());
    // What an administrator has deleted or revoked is not made again.
    if bound.iter().any(|key| found.iter().all(|bucket| !bucket.grants.contains_key(&key.id))) {
        return Err(s3_error!(
            NoSuchBucket,
            "The claim's bucket has been deleted, or its key has been revoked."
        ));
    }
    let before = found.clone();
    let (mut bucket, access) = match (wanted, found) {
        (Wanted::Existing(_), Some(bucket)) if claim.may_share(&bucket) => (bucket, Access::Write),
        (Wanted::Existing(name), _) => {
            return Err(s3_error!(
                NoSuchBucket,
                "The StorageClass names the bucket {name}, which does not exist or is not shared with this cluster."
            ));
        }
        (Wanted::New { class, .. }, Some(bucket))
            if claim.made(&bucket) && bucket.class != class =>
        {
            return Err(s3_error!(
                InvalidArgument,
                "The bucket has the class {}, which cannot change.",
                bucket.class
            ));
        }
        (Wanted::New { quota, .. }, Some(bucket)) if claim.made(&bucket) => {
            (Bucket { quota, ..bucket }, Access::Manage)
        }
        (Wanted::New { name, .. }, Some(_)) => {
            return Err(s3_error!(
                BucketAlreadyExists,
                "The bucket {name} already exists. A claim reaches it only through a StorageClass that names it in bucketName."
            ));
        }
        (Wanted::New { name, class, quota }, None) => {
            let bucket = buckets::create(transaction, name, class)?;
            tracing::info!("creating the bucket {} for the claim {claim}", bucket.name);
            (Bucket { quota, claim: Some(claim.clone()), ..bucket }, Access::Manage)
        }
    };
    let key = match bound {
        Some(key) => key,
        None => keys::create(transaction, claim.key_name(), |key| key.claim = Some(claim.clone()))?,
    };
    bucket.grants.entry(key.id).or_insert(access);
    if before.as_ref() != Some(&bucket) {
        let access = bucket.grants.get(&key.id).copied();
        keys::grant(transaction, &mut bucket, &key, access)?;
    }
    Ok(key)
}

/// Revokes a claim's key, and takes one step in erasing the bucket if `erases`, the claim made it, and no
/// other claim uses it. Returns whether nothing is left to do.
pub(crate) fn release(
    transaction: &mut Transaction<'_>,
    claim: &ClaimRef,
    bucket: Option<&BucketName>,
    erases: bool,
) -> S3Result<bool> {
    let read = |transaction: &mut Transaction<'_>| {
        bucket
            .map(|name| transaction.get(&Bucket::key(name.as_str())))
            .transpose()
            .map(Option::flatten)
    };
    let key = transaction.get(&AccessKey::key(&claim.key_name()))?;
    if let Some(key) = key.filter(|key| key.claim.is_some()) {
        let candidates = Vec::from_iter(read(transaction)?);
        // The key goes in a step of its own, so that it stays revoked even if the bucket cannot be erased.
        return keys::delete(transaction, &key, candidates).map(|()| !erases);
    }
    let Some(bucket) = read(transaction)?.filter(|bucket| erases && claim.made(bucket)) else {
        return Ok(true);
    };
    if !bucket.is_erasing {
        if let Some(other) = other_claim(transaction, &bucket)? {
            tracing::warn!(
                "the bucket {} outlives its claim {claim}, since the claim {other} uses it",
                bucket.name
            );
            return Ok(true);
        }
        tracing::info!(
            "erasing the bucket {}, since its claim {claim} is being deleted",
            bucket.name
        );
    }
    buckets::erase(transaction, bucket)
}

/// Returns a claim whose key has a grant to the bucket.
fn other_claim(transaction: &mut Transaction<'_>, bucket: &Bucket) -> S3Result<Option<ClaimRef>> {
    if bucket.grants.is_empty() {
        return Ok(None);
    }
    let keys = transaction.all(&AccessKey::all())?.into_iter();
    Ok(keys.filter(|key| bucket.grants.contains_key(&key.id)).find_map(|key| key.claim))
}
