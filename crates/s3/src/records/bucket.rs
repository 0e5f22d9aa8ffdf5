//! Buckets, with their settings and their usage.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Key, LockMode, Span, is_default};
use crate::names::{BucketName, ClassName, KeyName, Time};

pub(crate) type Tags = BTreeMap<String, String>;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Bucket {
    /// The time of the bucket's creation. A bucket that is made again under the same name has another id.
    pub(crate) id: Time,
    pub(crate) name: BucketName,
    pub(crate) class: ClassName,
    /// The region that the client named when it created the bucket. It has no bearing on where data is.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) region: Option<String>,
    /// The key that created the bucket.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) owner: Option<Identity>,
    /// What other keys may do, by the id of each key.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) grants: BTreeMap<Time, Access>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) quota: Quota,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) versioning: Versioning,
    /// The policy, as the JSON that was given.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) policy: Option<String>,
    /// The CORS configuration, as S3's XML.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) cors: Option<String>,
    /// The lifecycle configuration, as S3's XML.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) lifecycle: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) tags: Tags,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) object_lock: Option<ObjectLock>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) public_access_block: Option<PublicAccessBlock>,
    /// Whether a client has asked for SSE-S3 by default. Data is encrypted either way.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) declares_encryption: bool,
    /// The claim that made the bucket.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) claim: Option<ClaimRef>,
    /// The other clusters whose StorageClasses may name this bucket.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) shared_with: BTreeSet<String>,
    /// Whether the bucket is being erased, and so takes no new data.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) is_erasing: bool,
}

impl Bucket {
    pub(crate) fn new(id: Time, name: BucketName, class: ClassName) -> Self {
        Self {
            id,
            name,
            class,
            region: None,
            owner: None,
            grants: BTreeMap::new(),
            quota: Quota::default(),
            versioning: Versioning::Off,
            policy: None,
            cors: None,
            lifecycle: None,
            tags: Tags::new(),
            object_lock: None,
            public_access_block: None,
            declares_encryption: false,
            claim: None,
            shared_with: BTreeSet::new(),
            is_erasing: false,
        }
    }

    pub(crate) fn key(name: &str) -> Key<Self> {
        Key::new(&[b"B", name.as_bytes()])
    }

    pub(crate) fn all() -> Span<Self> {
        Span::new(&[b"B"])
    }

    /// Returns the key of the number of buckets.
    pub(crate) fn count_key() -> Key<usize> {
        Key::new(&[b"Xbuckets"])
    }

    pub(crate) fn is_owned_by(&self, key_id: Time) -> bool {
        self.owner.as_ref().is_some_and(|owner| owner.id == key_id)
    }
}

/// Names an access key. Only the id tells the key from an earlier key of the same name.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Identity {
    pub(crate) id: Time,
    pub(crate) name: KeyName,
}

/// What a key may do in a bucket. Each level includes the earlier levels.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Access {
    /// The key lists and reads objects.
    Read,
    /// The key also writes and deletes objects.
    Write,
    /// The key also changes the bucket's settings, such as its policy and its lifecycle.
    Manage,
}

/// The most that a bucket may hold. Earlier versions count, and so do the bytes of unfinished uploads.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Quota {
    /// The limit on bytes, if there is one.
    pub bytes: Option<u64>,
    /// The limit on objects, if there is one.
    pub objects: Option<u64>,
}

/// Whether a bucket keeps earlier versions of its objects.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Versioning {
    /// Versioning has never been enabled.
    #[default]
    Off,
    /// Each write adds a version.
    Enabled,
    /// Each write replaces the null version, and other versions stay.
    Suspended,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ObjectLock {
    pub(crate) default_retention: Option<DefaultRetention>,
}

/// The retention of new objects, whose period is either in days or in years.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct DefaultRetention {
    pub(crate) mode: LockMode,
    pub(crate) days: Option<u16>,
    pub(crate) years: Option<u16>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct PublicAccessBlock {
    pub(crate) block_public_acls: bool,
    pub(crate) ignore_public_acls: bool,
    pub(crate) block_public_policy: bool,
    pub(crate) restrict_public_buckets: bool,
}

/// Names an ObjectBucketClaim.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClaimRef {
    /// The kubeconfig context of the claim's cluster, or `None` for the service's own cluster.
    pub cluster: Option<String>,
    /// The claim's namespace.
    pub namespace: String,
    /// The claim's name.
    pub name: String,
    /// The UID, which tells the claim from an earlier claim of the same name.
    pub uid: String,
}

impl fmt::Display for ClaimRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.cluster.iter().try_for_each(|cluster| write!(f, "{cluster}/"))?;
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

/// What a bucket holds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Usage {
    /// The bytes of all versions, and of the parts of unfinished uploads.
    pub(crate) bytes: u64,
    /// The number of versions, without delete markers.
    pub(crate) objects: u64,
    pub(crate) uploads: u64,
}

impl Usage {
    pub(crate) fn key(bucket: Time) -> Key<Self> {
        Key::new(&[b"U", &bucket.0.to_be_bytes()])
    }

    pub(crate) fn all() -> Span<Self> {
        Span::new(&[b"U"])
    }
}
