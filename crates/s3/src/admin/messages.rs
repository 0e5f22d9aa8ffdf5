//! The calls of the admin API, and their answers.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use towline_api::Period;

use crate::names::{BucketName, ClassName, KeyName, StoreName};
use crate::records::{Access, ClaimRef, Class, Quota, Versioning};
use crate::store_url::{StoreSpec, StoreUrl};

/// A new value for one of a bucket's quotas.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Limit {
    /// The quota is removed.
    Unlimited,
    /// The quota is this number.
    At(u64),
}

/// A call. Each says what it answers, unless that is nothing.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(
    tag = "call",
    rename_all = "camelCase",
    rename_all_fields = "camelCase",
    deny_unknown_fields
)]
#[expect(missing_docs, reason = "each variant describes its fields")]
pub enum Call {
    /// Answers with the [`Status`].
    Status,
    /// Answers with a [`BucketInfo`] for each bucket.
    ListBuckets,
    /// Creates a bucket that only administrators reach.
    CreateBucket { name: BucketName, class: ClassName, quota: Quota },
    /// Changes a bucket's quotas, and which other clusters' StorageClasses may name it.
    SetBucket {
        name: BucketName,
        bytes: Option<Limit>,
        objects: Option<Limit>,
        share: Vec<String>,
        unshare: Vec<String>,
    },
    /// Takes a step in deleting a bucket, and answers whether it is gone. Without `erases`, it must be empty.
    DeleteBucket { name: BucketName, erases: bool },
    /// Answers with a [`KeyInfo`] for each key.
    ListKeys,
    /// Creates a key, and answers with the [`IssuedKey`].
    CreateKey {
        name: KeyName,
        is_admin: bool,
        creates_buckets: bool,
        grants: Vec<(BucketName, Access)>,
    },
    /// Sets what a key may do in some buckets. `None` revokes its access.
    Grant { name: KeyName, grants: Vec<(BucketName, Option<Access>)> },
    /// Gives a key a new credential, and answers with the [`IssuedKey`].
    RotateKey { name: KeyName, overlap: Period },
    /// Answers with a key's newest credential, as an [`IssuedKey`].
    ShowKey { name: KeyName },
    /// Deletes a key. Its buckets stay.
    DeleteKey { name: KeyName },
    /// Adds a store, or takes an emptied or a draining store back into use.
    AddStore { store: StoreSpec },
    /// Has a store's data moved to the other stores, and the store then removed.
    DrainStore { name: StoreName },
    /// Creates or changes a class. Only with `drops_copies` may a class that is in use get fewer copies.
    SetClass { name: ClassName, class: Class, drops_copies: bool },
    /// Deletes a class that no bucket has.
    DeleteClass { name: ClassName },
    /// Starts a scrub. A deep scrub also reads the copies in clouds.
    Scrub { is_deep: bool },
    /// Declares this index the right one, after another has written to the same journal.
    ResolveFork,
}

/// A bucket, with what it holds.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BucketInfo {
    /// The bucket's name.
    pub name: BucketName,
    /// When the bucket was created.
    pub created: Timestamp,
    /// The class that places the bucket's data.
    pub class: ClassName,
    /// The number of versions, without delete markers.
    pub objects: u64,
    /// The bytes of all versions and unfinished uploads.
    pub bytes: u64,
    /// The bucket's quotas.
    pub quota: Quota,
    /// Whether the bucket keeps versions.
    pub versioning: Versioning,
    /// Whether the bucket's policy allows something to anybody.
    pub is_public: bool,
    /// The claim that made the bucket, which may since have been deleted.
    pub claim: Option<ClaimRef>,
    /// The other clusters whose StorageClasses may name the bucket.
    pub shared_with: BTreeSet<String>,
}

/// A key, without its secret.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct KeyInfo {
    /// The key's name.
    pub name: KeyName,
    /// The id of the key's newest credential.
    pub access_key_id: String,
    /// When the last of the key's earlier credentials stops working, if any still works.
    pub overlap_ends: Option<Timestamp>,
    /// Whether the key reaches every bucket, and this API.
    pub is_admin: bool,
    /// Whether the key may create buckets.
    pub creates_buckets: bool,
    /// What the key may do in each bucket.
    pub buckets: BTreeMap<BucketName, Access>,
    /// The claim that the key was made for.
    pub claim: Option<ClaimRef>,
}

/// A credential, with what a client needs to use it.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct IssuedKey {
    /// The URL at which clients reach the service.
    pub endpoint: String,
    /// The value for `AWS_ACCESS_KEY_ID`.
    pub access_key_id: String,
    /// The value for `AWS_SECRET_ACCESS_KEY`.
    pub secret_access_key: String,
}

/// The state of the whole service.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    /// The version of the replica that answered.
    pub version: String,
    /// The service's id, which names its folder in each store.
    pub id: String,
    /// The time by the replica's clock.
    pub time: Timestamp,
    /// How many replicas are running.
    pub replicas: usize,
    /// The number of buckets.
    pub buckets: usize,
    /// The number of versions in all buckets.
    pub objects: u64,
    /// The bytes in all buckets, counted once however many copies they have.
    pub bytes: u64,
    /// The number of blobs. A blob is the data of one PUT or of one part.
    pub blobs: u64,
    /// The stores.
    pub stores: Vec<StoreInfo>,
    /// The classes.
    pub classes: Vec<ClassInfo>,
    /// The pass that copies and moves blobs after a change to the stores or classes, while it is not finished.
    pub rebalance: Option<PassInfo>,
    /// The scrub that is running, or else the last one.
    pub scrub: Option<PassInfo>,
    /// How many blobs wait for a copy or a repair, counted up to 10,000.
    pub damaged_blobs: u64,
    /// How many of those have no good copy left.
    pub lost_blobs: u64,
    /// Up to 100 of the objects that have lost data.
    pub lost_objects: Vec<String>,
    /// Whether another index has written to the journal, which stops all work in the background.
    pub is_forked: bool,
    /// What needs an administrator's attention.
    pub problems: Vec<Problem>,
}

/// A store, as the replica that answered sees it.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StoreInfo {
    /// The store's name.
    pub name: StoreName,
    /// Where the store is.
    pub url: StoreUrl,
    /// Whether the store can be used.
    pub state: StoreState,
    /// Whether the store's data is being moved off it.
    pub is_draining: bool,
    /// Whether the store is new, and has not yet been given the whole journal.
    pub lacks_journal: bool,
    /// The number of blobs on the store.
    pub blobs: u64,
    /// The bytes of those blobs.
    pub bytes: u64,
    /// How many more bytes a folder has room for.
    pub free_bytes: Option<u64>,
}

/// Whether a store can be used.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum StoreState {
    /// The store is read and written.
    Online,
    /// The store has no room for more data.
    Full,
    /// The store is read, but writes to it fail.
    ReadOnly,
    /// The store cannot be read.
    Offline,
}

/// A class, with what follows from it.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ClassInfo {
    /// The class's name.
    pub name: ClassName,
    /// The class as it was set.
    #[serde(flatten)]
    pub class: Class,
    /// How many copies each blob gets.
    pub copies: usize,
    /// How many copies must be durable before a write is acknowledged.
    pub required_copies: usize,
}

/// The progress of a pass over all blobs.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PassInfo {
    /// When the pass began.
    pub started: Timestamp,
    /// When the pass ended.
    pub finished: Option<Timestamp>,
    /// How many blobs the pass has looked at.
    pub checked: u64,
    /// How many blobs the pass has copied, moved or repaired.
    pub changed: u64,
}

/// Something that is wrong.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Problem {
    /// What is wrong.
    pub message: String,
    /// What to do about it.
    pub fix: String,
}
