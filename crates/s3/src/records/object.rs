//! The versions of objects, and unfinished uploads.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Key, Span, Tags, is_default};
use crate::names::{BlobId, KeyName, Time};

/// One version of an object, or a delete marker.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Version {
    /// When the version was written. Unless it is the null version, this is also its id.
    pub(crate) time: Time,
    /// Whether the version has an id, since it was written while versioning was enabled.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) has_id: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) is_delete_marker: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) etag: String,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) checksum: Option<Checksum>,
    /// The data, in order. An object from a single PUT has one part.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) parts: Vec<Part>,
    /// The id of the multipart upload that made the version.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) upload: Option<Time>,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) attributes: Attributes,
}

/// What a client says about an object when it writes it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Attributes {
    /// The headers that reads return, such as `content-type` and `x-amz-meta-*`.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) headers: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) tags: Tags,
    /// The fingerprint of the customer's key, without which the data cannot be read.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) customer_key: Option<String>,
    /// Whether SSE-S3 was asked for. Data is encrypted either way.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) declares_encryption: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) retention: Option<Retention>,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) legal_hold: Option<bool>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Retention {
    pub(crate) mode: LockMode,
    pub(crate) until: Time,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum LockMode {
    Governance,
    Compliance,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Part {
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) number: u16,
    pub(crate) size: u64,
    /// The part's data. An empty part has none.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) blob: Option<BlobId>,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) checksum: Option<Checksum>,
    /// The ETag and the time are kept only until the upload is complete.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) etag: String,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) time: Time,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Algorithm {
    Crc32,
    Crc32c,
    Crc64Nvme,
    Sha1,
    Sha256,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Checksum {
    pub(crate) algorithm: Algorithm,
    /// The checksum in base64. A checksum of the parts' checksums ends in `-` and their number.
    pub(crate) value: String,
}

/// What a listing shows of an object. Only an object whose newest version is not a delete marker has one, so
/// a listing never wades through earlier versions.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Summary {
    pub(crate) time: Time,
    pub(crate) size: u64,
    pub(crate) etag: String,
}

/// A multipart upload that is not complete.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Upload {
    /// The time at which the upload began.
    pub(crate) id: Time,
    pub(crate) initiator: Option<KeyName>,
    pub(crate) attributes: Attributes,
    pub(crate) algorithm: Option<Algorithm>,
    /// Whether the object's checksum covers its bytes, and not its parts' checksums.
    pub(crate) is_full_object: bool,
}

/// Encodes an object's key so that something can follow it without disturbing the order of keys. Each byte is
/// raised by one, which UTF-8 has room for, and a zero ends the key.
fn shifted(key: &str) -> Vec<u8> {
    key.bytes().map(|byte| byte + 1).collect()
}

/// Returns the object's key in the rest of the key of a listed record.
pub(crate) fn object_key_in(rest: &[u8]) -> String {
    let bytes: Vec<u8> = rest.iter().map_while(|byte| byte.checked_sub(1)).collect();
    String::from_utf8_lossy(&bytes).into_owned()
}

impl<T> Span<T> {
    /// Keeps the records of the objects whose keys start with `prefix`.
    pub(crate) fn under(self, prefix: &str) -> Self {
        self.with_prefix(&shifted(prefix))
    }

    /// Keeps the records of one object.
    pub(crate) fn of_object(self, key: &str) -> Self {
        self.with_prefix(&[shifted(key), vec![0]].concat())
    }

    /// Leaves out this object, and all earlier objects.
    pub(crate) fn skip_object(&mut self, key: &str) {
        self.skip_prefix(&[shifted(key), vec![0]].concat());
    }

    /// Leaves out the objects whose keys start with `prefix`, and all earlier objects.
    pub(crate) fn skip_objects_under(&mut self, prefix: &str) {
        self.skip_prefix(&shifted(prefix));
    }
}

impl Version {
    fn rest(key: &str, time: Time) -> Vec<u8> {
        [&shifted(key), &[0][..], &(!time.0).to_be_bytes()].concat()
    }

    pub(crate) fn key(bucket: Time, key: &str, time: Time) -> Key<Self> {
        Self::in_bucket(bucket).key(&Self::rest(key, time))
    }

    /// Spans a bucket's versions. The versions of each object have the newest first.
    pub(crate) fn in_bucket(bucket: Time) -> Span<Self> {
        Span::new(&[b"V", &bucket.0.to_be_bytes()])
    }

    pub(crate) fn null_key(bucket: Time, key: &str) -> Key<Time> {
        Key::new(&[b"N", &bucket.0.to_be_bytes(), key.as_bytes()])
    }

    pub(crate) fn size(&self) -> u64 {
        self.parts.iter().map(|part| part.size).sum()
    }

    /// Returns the id by which clients know the version.
    pub(crate) fn id(&self) -> String {
        if self.has_id { self.time.to_string() } else { "null".to_owned() }
    }

    pub(crate) fn summary(&self) -> Option<Summary> {
        let summary = || Summary { time: self.time, size: self.size(), etag: self.etag.clone() };
        (!self.is_delete_marker).then(summary)
    }
}

impl Span<Version> {
    /// Leaves out this version, the object's newer versions, and all earlier objects.
    pub(crate) fn skip_version(&mut self, key: &str, time: Time) {
        self.skip_through(&Version::rest(key, time));
    }
}

impl Summary {
    pub(crate) fn key(bucket: Time, key: &str) -> Key<Self> {
        Self::in_bucket(bucket).key(&[shifted(key), vec![0]].concat())
    }

    pub(crate) fn in_bucket(bucket: Time) -> Span<Self> {
        Span::new(&[b"C", &bucket.0.to_be_bytes()])
    }
}

impl Upload {
    fn rest(key: &str, id: Time) -> Vec<u8> {
        [&shifted(key), &[0][..], &id.0.to_be_bytes()].concat()
    }

    pub(crate) fn key(bucket: Time, key: &str, id: Time) -> Key<Self> {
        Self::in_bucket(bucket).key(&Self::rest(key, id))
    }

    pub(crate) fn in_bucket(bucket: Time) -> Span<Self> {
        Span::new(&[b"M", &bucket.0.to_be_bytes()])
    }
}

impl Span<Upload> {
    /// Leaves out this upload, the object's earlier uploads, and all earlier objects.
    pub(crate) fn skip_upload(&mut self, key: &str, id: Time) {
        self.skip_through(&Upload::rest(key, id));
    }
}

impl Part {
    pub(crate) fn key(upload: Time, number: u16) -> Key<Self> {
        Self::of_upload(upload).key(&number.to_be_bytes())
    }

    pub(crate) fn of_upload(upload: Time) -> Span<Self> {
        Span::new(&[b"P", &upload.0.to_be_bytes()])
    }
}
