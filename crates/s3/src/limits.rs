//! The limits on sizes, counts and times. `docs/reference/s3.md` states each of them.

use std::time::Duration;

const MIB: u64 = 1 << 20;
const HOUR: Duration = Duration::from_secs(3600);
pub(crate) const DAY: Duration = HOUR.saturating_mul(24);

/// The most bytes in one PUT, one part or one copy.
pub(crate) const UPLOAD_BYTES: u64 = 5 << 30;
pub(crate) const OBJECT_BYTES: u64 = 5 << 40;
/// The least size of every part but the last.
pub(crate) const MIN_PART_BYTES: u64 = 5 * MIB;
pub(crate) const PARTS: u16 = 10_000;
pub(crate) const KEY_BYTES: usize = 1024;
/// The most bytes in the names and values of an object's user metadata.
pub(crate) const METADATA_BYTES: usize = 8 << 10;
pub(crate) const OBJECT_TAGS: usize = 10;
pub(crate) const BUCKET_TAGS: usize = 50;
/// The most entries in a page of a listing, and the most keys in a batch delete.
pub(crate) const PAGE: usize = 1000;

pub(crate) const BUCKETS: usize = 10_000;
pub(crate) const KEYS: usize = 50_000;
pub(crate) const KEYS_PER_BUCKET: usize = 1000;
pub(crate) const STORES: usize = 64;
pub(crate) const CLASSES: usize = 64;
pub(crate) const UPLOADS_PER_BUCKET: u64 = 100_000;
/// A multipart upload is aborted at this age.
pub(crate) const UPLOAD_AGE: Duration = DAY.saturating_mul(14);
/// The longest that one request may send data. Files older than this that no record names are deleted.
pub(crate) const REQUEST_AGE: Duration = DAY;

pub(crate) const POLICY_BYTES: usize = 20 << 10;
pub(crate) const CORS_RULES: usize = 100;
pub(crate) const LIFECYCLE_RULES: usize = 1000;
/// The most bytes in a bucket's CORS or lifecycle configuration.
pub(crate) const CONFIGURATION_BYTES: usize = 256 << 10;
/// The most bytes in a request's XML or JSON. A list of 10,000 parts with checksums fits.
pub(crate) const DOCUMENT_BYTES: usize = 4 << 20;
/// The most bytes before the file in a POST form.
pub(crate) const FORM_BYTES: u64 = 64 << 10;
/// The largest signed chunk of an `aws-chunked` body, which must be held until it is verified.
pub(crate) const SIGNED_CHUNK_BYTES: u64 = 16 * MIB;
pub(crate) const HEADER_BYTES: usize = 32 << 10;

pub(crate) const CONNECTIONS: usize = 4096;
/// The most requests that send object data at once. Each holds about 2 MiB.
pub(crate) const CONCURRENT_UPLOADS: usize = 512;
/// How long a connection may take for its handshake, and for the headers of each request.
pub(crate) const HEADER_TIME: Duration = Duration::from_secs(60);
/// A body must move by [`PROGRESS_BYTES`] in every such time that the service spends waiting for the client.
pub(crate) const PROGRESS_TIME: Duration = Duration::from_secs(30);
pub(crate) const PROGRESS_BYTES: usize = 16 << 10;
pub(crate) const CLOCK_SKEW: Duration = Duration::from_secs(900);
pub(crate) const PRESIGNED_AGE: Duration = DAY.saturating_mul(7);

/// The time limit for one call to a store.
pub(crate) const STORE_TIME: Duration = Duration::from_secs(30);
/// The most changes that wait for the index. Further requests are told to slow down.
pub(crate) const QUEUED_CHANGES: usize = 8192;
