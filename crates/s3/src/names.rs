//! The names that users choose, and the ids and times that the service assigns.

use std::fmt;
use std::str::FromStr;
use std::time::{Duration, SystemTime};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use towline_api::{ParseError, checked_text, serde_as_text};

fn is_name(text: &str) -> bool {
    (1..=63).contains(&text.len())
        && text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.'))
}

checked_text!(
    /// The name of a bucket, by the rules of S3.
    BucketName,
    "bucket name",
    "use 3 to 63 lower-case letters, digits, '-' and '.', with a letter or a digit at each end",
    is_bucket_name
);

pub(crate) fn is_bucket_name(text: &str) -> bool {
    s3s::path::check_bucket_name(text) && !text.contains(".-") && !text.contains("-.")
}

checked_text!(
    /// The name of a store.
    StoreName,
    "store name",
    "use up to 63 lower-case letters, digits, '-' and '.'",
    is_name
);
checked_text!(
    /// The name of a class.
    ClassName,
    "class name",
    "use up to 63 lower-case letters, digits, '-' and '.'",
    is_name
);
checked_text!(
    /// The name of an access key.
    KeyName,
    "key name",
    "use up to 63 lower-case letters, digits, '-' and '.'",
    is_name
);

impl Default for ClassName {
    fn default() -> Self {
        Self("default".to_owned())
    }
}

impl KeyName {
    /// Returns the name of the key in `admin.env`.
    pub(crate) fn admin() -> Self {
        Self("admin".to_owned())
    }
}

impl StoreName {
    /// Returns the name of the store in the data directory.
    pub(crate) fn local() -> Self {
        Self("local".to_owned())
    }
}

/// A point in time, in microseconds since 1970. The index never hands out the same time twice, so a time
/// also identifies a version, an upload, a bucket or a key.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub(crate) struct Time(pub(crate) u64);

impl Time {
    pub(crate) fn now() -> Self {
        SystemTime::now().into()
    }

    pub(crate) fn plus(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(micros(duration)))
    }

    pub(crate) fn minus(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(micros(duration)))
    }

    /// Rounds down to a second, which is the precision of HTTP's dates.
    pub(crate) fn whole_seconds(self) -> Self {
        Self(self.0 - self.0 % 1_000_000)
    }

    pub(crate) fn timestamp(self) -> Timestamp {
        let micros = i64::try_from(self.0).ok();
        micros.and_then(|micros| Timestamp::from_microsecond(micros).ok()).unwrap_or(Timestamp::MAX)
    }

    /// Parses what `Display` writes.
    pub(crate) fn from_id(text: &str) -> Option<Self> {
        hex::FromHex::from_hex(text).ok().map(|bytes| Self(u64::from_be_bytes(bytes)))
    }
}

fn micros(duration: Duration) -> u64 {
    duration.as_micros().try_into().unwrap_or(u64::MAX)
}

impl From<SystemTime> for Time {
    fn from(time: SystemTime) -> Self {
        Self(micros(time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default()))
    }
}

impl From<Time> for s3s::dto::Timestamp {
    fn from(time: Time) -> Self {
        SystemTime::from(time.timestamp()).into()
    }
}

impl From<&s3s::dto::Timestamp> for Time {
    fn from(time: &s3s::dto::Timestamp) -> Self {
        let mut text = Vec::new();
        let _ = time.format(s3s::dto::TimestampFormat::DateTime, &mut text);
        let parsed = String::from_utf8_lossy(&text).parse::<Timestamp>();
        SystemTime::from(parsed.unwrap_or(Timestamp::MAX)).into()
    }
}

/// Writes the time as an id of 16 hexadecimal digits, which sort as the times do.
impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

/// Identifies a blob: the time at which its upload began, and 12 random bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct BlobId(pub(crate) [u8; 20]);

impl BlobId {
    pub(crate) fn new(time: Time) -> Self {
        let mut bytes: [u8; 20] = towline_pki::random();
        bytes[..8].copy_from_slice(&time.0.to_be_bytes());
        Self(bytes)
    }

    pub(crate) fn time(self) -> Time {
        Time(self.0.first_chunk().copied().map_or(0, u64::from_be_bytes))
    }

    /// Returns the number of the folder that holds the blob's chunks.
    pub(crate) fn shard(self) -> u8 {
        self.0[19]
    }
}

impl fmt::Display for BlobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

impl FromStr for BlobId {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let bytes = hex::FromHex::from_hex(text);
        bytes.map(Self).map_err(|_| ParseError::new("a blob id is 40 hexadecimal digits"))
    }
}

serde_as_text!(BlobId);
