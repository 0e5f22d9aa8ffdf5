//! Receives the data of a PUT, a part or a form, and holds it to the digests that the client gave.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use futures_util::{Stream, StreamExt, TryStreamExt};
use http::HeaderMap;
use s3s::dto::StreamingBlob;
use s3s::{S3Error, S3Result, TrailingHeaders, s3_error};

use super::authorize::Call;
use super::chunked::streaming_mode;
use crate::blob::{self, NewBlob, Written};
use crate::catalog::objects::{self, WriteCondition};
use crate::catalog::{blobs, buckets, custom_error};
use crate::checksum::{Digests, Hasher};
use crate::crypto::CustomerKey;
use crate::index::Transaction;
use crate::limits;
use crate::records::{Algorithm, Attributes, Bucket, Part, Version};

/// What the client has said about some data.
#[derive(Default)]
pub(super) struct Expected {
    pub(super) size: Option<u64>,
    md5: Option<[u8; 16]>,
    pub(super) algorithm: Option<Algorithm>,
    checksum: Option<String>,
    /// Whether the checksum is yet to come, after the data.
    has_trailer: bool,
}

impl Algorithm {
    pub(super) fn parse(name: &str) -> S3Result<Self> {
        let found = Self::ALL.into_iter().find(|known| known.name().eq_ignore_ascii_case(name));
        found.ok_or_else(|| {
            s3_error!(NotImplemented, "The checksum algorithm {name} is not supported.")
        })
    }
}

pub(super) fn too_large() -> S3Error {
    s3_error!(EntityTooLarge, "One request holds at most 5 GiB. Use a multipart upload.")
}

impl Expected {
    fn digests(headers: &HeaderMap) -> S3Result<Self> {
        let text = |name: &str| headers.get(name).map(|value| value.to_str().unwrap_or_default());
        let md5 = text("content-md5").map(|text| {
            let digest = STANDARD.decode(text).ok().and_then(|bytes| bytes.try_into().ok());
            digest.ok_or_else(|| s3_error!(InvalidDigest, "Content-MD5 is not 16 bytes in base64."))
        });
        let trailer = text("x-amz-trailer")
            .map(|name| Algorithm::parse(name.trim().rsplit('-').next().unwrap_or_default()));
        let trailer = trailer.transpose()?;
        let mut given =
            Algorithm::ALL.into_iter().filter_map(|kind| Some((kind, text(kind.header())?)));
        let (algorithm, checksum) = given.next().unzip();
        if given.next().is_some() || algorithm.is_some() && trailer.is_some() {
            return Err(s3_error!(InvalidRequest, "A request has at most one x-amz-checksum."));
        }
        let named = text("x-amz-checksum-algorithm")
            .or(text("x-amz-sdk-checksum-algorithm"))
            .map(Algorithm::parse);
        Ok(Self {
            size: None,
            md5: md5.transpose()?,
            algorithm: algorithm.or(trailer).or(named.transpose()?),
            checksum: checksum.map(str::to_owned),
            has_trailer: trailer.is_some(),
        })
    }

    /// Reads the digests of a request's XML.
    pub(super) fn of_document(headers: &HeaderMap, operation: &str) -> S3Result<Self> {
        let expected = Self::digests(headers)?;
        // The checksum of that request is the object's, and not the XML's.
        Ok(if operation == "CompleteMultipartUpload" {
            Self { md5: expected.md5, ..Self::default() }
        } else {
            expected
        })
    }

    /// Reads the size and the digests of an object's data.
    pub(super) fn of_data(headers: &HeaderMap) -> S3Result<Self> {
        let length = if streaming_mode(headers).is_some() {
            "x-amz-decoded-content-length"
        } else {
            "content-length"
        };
        let size = headers.get(length).and_then(|value| value.to_str().ok()?.parse().ok());
        if size > Some(limits::UPLOAD_BYTES) {
            return Err(too_large());
        }
        Ok(Self { size, ..Self::digests(headers)? })
    }

    pub(super) fn hasher(&self) -> Hasher {
        Hasher::new(self.algorithm)
    }

    pub(super) fn verify(&self, digests: &Digests) -> S3Result {
        if self.md5.is_some_and(|md5| md5 != digests.md5) {
            return Err(s3_error!(BadDigest, "The data does not have the given Content-MD5."));
        }
        let computed = digests.checksum.as_ref().map(|checksum| &checksum.value);
        if (self.has_trailer || self.checksum.is_some()) && self.checksum.as_ref() != computed {
            return Err(s3_error!(BadDigest, "The data does not have the given checksum."));
        }
        Ok(())
    }
}

/// The data of a request, as `s3s` has decoded it.
pub(super) struct Payload {
    pub(super) body: Option<StreamingBlob>,
    /// `s3s` provides these only if it has decoded an `aws-chunked` body.
    pub(super) trailers: Option<TrailingHeaders>,
}

/// Data that is durable, and that is deleted again unless it is committed.
pub(super) struct Received {
    pub(super) part: Part,
    blob: Option<NewBlob>,
}

impl Received {
    /// Makes a version of the data, as a single PUT does.
    pub(super) fn version(&self, attributes: Attributes) -> Version {
        let Part { etag, checksum, size, blob, .. } = self.part.clone();
        Version {
            etag,
            checksum,
            parts: vec![Part { size, blob, ..Part::default() }],
            attributes,
            ..Version::default()
        }
    }
}

impl Call {
    /// Writes a stream to the bucket's stores. It may be no longer than `expected` says.
    pub(super) async fn receive(
        &self,
        data: impl Stream<Item = S3Result<Bytes>> + Send,
        expected: &Expected,
        customer_key: Option<&CustomerKey>,
    ) -> S3Result<Written> {
        let permit = self.exchange().context.uploads.try_acquire();
        let _permit = permit.map_err(|_| s3_error!(SlowDown, "Too many uploads are under way."))?;
        let wrong_length = || s3_error!(IncompleteBody, "The data does not have the given length.");
        let mut room = expected.size.unwrap_or(limits::UPLOAD_BYTES);
        let limited = data.map(|piece| {
            let piece = piece?;
            let overflow = || if expected.size.is_some() { wrong_length() } else { too_large() };
            room = room.checked_sub(piece.len() as u64).ok_or_else(overflow)?;
            Ok(piece)
        });
        let class = &self.bucket().class;
        let written = blob::write(
            self.storage(),
            class,
            customer_key,
            expected.hasher(),
            expected.size,
            limited.boxed(),
        )
        .await?;
        if expected.size.is_some_and(|size| size != written.size) {
            Err(wrong_length())
        } else {
            Ok(written)
        }
    }

    /// Writes the data of a request, and verifies it.
    pub(super) async fn receive_payload(
        &self,
        Payload { body, trailers }: Payload,
        mut expected: Expected,
        customer_key: Option<&CustomerKey>,
    ) -> S3Result<Received> {
        let mode = streaming_mode(&self.caller.headers);
        let is_chunked = mode.is_some()
            || self.caller.header("x-amz-decoded-content-length").is_some() && expected.has_trailer;
        if is_chunked && trailers.is_none() {
            return Err(s3_error!(
                NotImplemented,
                "An aws-chunked body needs an Authorization header of version 4."
            ));
        }
        // The body's own guard reports every other failure.
        let mismatch = |_| match mode {
            Some(mode) if mode.starts_with(b"UNSIGNED") => {
                s3_error!(InvalidRequest, "The trailers are malformed.")
            }
            Some(_) => s3_error!(SignatureDoesNotMatch, "A chunk's signature does not match."),
            None => custom_error(
                http::StatusCode::BAD_REQUEST,
                "XAmzContentSHA256Mismatch",
                "The data does not have the given x-amz-content-sha256.".to_owned(),
            ),
        };
        let data = futures_util::stream::iter(body).flatten().map_err(mismatch);
        let written = self.receive(data, &expected, customer_key).await?;
        if let (true, Some(algorithm)) = (expected.has_trailer, expected.algorithm) {
            let trailers = trailers.and_then(|trailers| trailers.take()).unwrap_or_default();
            expected.checksum = trailers
                .get(algorithm.header())
                .and_then(|value| value.to_str().ok())
                .map(str::to_owned);
        }
        expected.verify(&written.digests).map(|()| written.into())
    }

    /// Records the received data together with `change`, which makes something refer to it.
    pub(super) async fn commit<T: Send + 'static>(
        &self,
        received: Received,
        change: impl FnOnce(&mut Transaction<'_>, &Bucket) -> S3Result<T> + Send + 'static,
    ) -> S3Result<T> {
        let target = self.target.clone();
        let commit = move |transaction: &mut Transaction<'_>| {
            let bucket = buckets::for_write(transaction, &target.bucket)?;
            received.blob.iter().try_for_each(|blob| blobs::add(transaction, &blob.record))?;
            let result = buckets::within_quota(transaction, &bucket, |transaction| {
                change(transaction, &bucket)
            })?;
            // The commit may yet fail, but its segment could still be replayed, so the files must stay.
            received.blob.into_iter().for_each(NewBlob::keep);
            Ok(result)
        };
        self.storage().index.write(commit).await
    }

    /// Makes received data the newest version of an object.
    pub(super) async fn commit_object(
        &self,
        object: &str,
        received: Received,
        attributes: Attributes,
        condition: WriteCondition,
    ) -> S3Result<Version> {
        let version = received.version(attributes);
        let key = object.to_owned();
        let put = move |transaction: &mut Transaction<'_>, bucket: &Bucket| {
            objects::put(transaction, bucket, &key, version, &condition)
        };
        let version = self.commit(received, put).await?;
        self.tell_version(object, &version).map(|()| version)
    }
}

impl From<Written> for Received {
    fn from(Written { size, digests, blob }: Written) -> Self {
        let part = Part {
            size,
            blob: blob.as_ref().map(|blob| blob.record.id),
            checksum: digests.checksum,
            etag: hex::encode(digests.md5),
            ..Part::default()
        };
        Self { part, blob }
    }
}
