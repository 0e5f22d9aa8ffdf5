//! The keys with which clients sign their requests.

use serde::{Deserialize, Serialize};

use super::{ClaimRef, Identity, Key, Span, is_default};
use crate::names::{KeyName, Time};

/// A named key. What it may do in a bucket is recorded in that bucket, under the key's id.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct AccessKey {
    pub(crate) id: Time,
    pub(crate) name: KeyName,
    /// The credentials that are accepted, with the newest last.
    pub(crate) credentials: Vec<Credential>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) is_admin: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) creates_buckets: bool,
    /// The claim for which the key was made.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) claim: Option<ClaimRef>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Credential {
    pub(crate) access_key_id: String,
    /// When the overlap of a rotation ends.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) expires: Option<Time>,
}

impl AccessKey {
    pub(crate) fn key(name: &KeyName) -> Key<Self> {
        Key::new(&[b"K", name.as_str().as_bytes()])
    }

    pub(crate) fn all() -> Span<Self> {
        Span::new(&[b"K"])
    }

    /// Returns the key of the number of access keys.
    pub(crate) fn count_key() -> Key<usize> {
        Key::new(&[b"Xkeys"])
    }

    pub(crate) fn identity(&self) -> Identity {
        Identity { id: self.id, name: self.name.clone() }
    }

    pub(crate) fn newest_id(&self) -> &str {
        self.credentials.last().map_or("", |credential| &credential.access_key_id)
    }
}

impl Credential {
    /// Returns the key of the record that names the credential's access key.
    pub(crate) fn key(access_key_id: &str) -> Key<KeyName> {
        Key::new(&[b"A", access_key_id.as_bytes()])
    }

    pub(crate) fn is_valid(&self, now: Time) -> bool {
        self.expires.is_none_or(|expires| now < expires)
    }
}
