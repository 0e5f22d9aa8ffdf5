//! CopyObject and UploadPartCopy.
//!
//! A copy within a class shares its source's blobs, so it takes the same time at any size. Any other copy is
//! read and written again.

use std::ops::Range;

use s3s::dto::{self, *};
use s3s::{S3Result, s3_error};

use super::get::{Found, Freshness};
use super::multipart::PartWrite;
use super::{etag, with_checksum};
use crate::blob;
use crate::catalog::objects::{self, VersionId};
use crate::catalog::{blobs, buckets};
use crate::crypto::CustomerKey;
use crate::database::View;
use crate::index::Transaction;
use crate::limits;
use crate::policy::Action;
use crate::protocol::attributes::{SOURCE_CUSTOMER_KEY, checksum_type};
use crate::protocol::authorize::{Call, Target, denied};
use crate::protocol::upload::{Expected, Received, too_large};
use crate::records::{Algorithm, Bucket, Version, Versioning};

struct Source {
    bucket: Bucket,
    key: String,
    names_version: bool,
    found: Found,
    customer_key: Option<CustomerKey>,
}

impl Source {
    async fn find(call: &Call, source: CopySource) -> S3Result<Self> {
        let CopySource::Bucket { bucket, key, version_id } = source else {
            return Err(s3_error!(NotImplemented, "The source of a copy must be BUCKET/KEY."));
        };
        let id: Option<VersionId> = version_id.map(|id| id.parse()).transpose()?;
        let caller = call.caller.clone();
        let object = key.clone();
        let read = move |view: &mut dyn View| {
            let target = Target::read(view, caller.key.as_ref(), &bucket, Some((&object, id)))?;
            caller.check_owner(&target, "x-amz-source-expected-bucket-owner")?;
            caller.require(&target, Action::GET_OBJECT.on_version(id.is_some()), Some(&object))?;
            match Found::read(view, &target.bucket, &object, id)? {
                Some(found) if !found.version.is_delete_marker => Ok((target.bucket, found)),
                _ if !caller.may(&target, Action::LIST, None) => Err(denied()),
                Some(_) if id.is_some() => {
                    Err(s3_error!(InvalidRequest, "A delete marker cannot be copied."))
                }
                None if id.is_some() => {
                    Err(s3_error!(NoSuchVersion, "The source has no such version."))
                }
                _ => Err(objects::no_such_key()),
            }
        };
        let (bucket, found) = call.storage().index.read(read).await?;
        let customer_key = call.caller.key_for(SOURCE_CUSTOMER_KEY, &found.version.attributes)?;
        if call.caller.freshness("x-amz-copy-source-", &found.version)? == Freshness::NotModified {
            return Err(objects::precondition_failed());
        }
        if bucket.versioning != Versioning::Off {
            call.exchange().set_header("x-amz-copy-source-version-id", found.version.id());
        }
        Ok(Self { bucket, key: key.into(), names_version: id.is_some(), found, customer_key })
    }

    /// Reads a range of the source, and writes it to the stores of the call's bucket.
    async fn transfer(
        &self,
        call: &Call,
        range: Range<u64>,
        algorithm: Option<Algorithm>,
        customer_key: Option<&CustomerKey>,
    ) -> S3Result<Received> {
        let mut expected = Expected::default();
        expected.size = Some(range.end - range.start);
        expected.algorithm = algorithm;
        if expected.size > Some(limits::UPLOAD_BYTES) {
            return Err(too_large());
        }
        let data =
            blob::read(call.storage(), self.found.extents(&range), self.customer_key.clone());
        Ok(call.receive(data, &expected, customer_key).await?.into())
    }
}

/// Returns whether a directive says `REPLACE`.
fn replaces(directive: Option<&str>) -> S3Result<bool> {
    match directive {
        None | Some("COPY") => Ok(false),
        Some("REPLACE") => Ok(true),
        Some(_) => Err(s3_error!(InvalidArgument, "A directive is COPY or REPLACE.")),
    }
}

pub(super) async fn object(call: Call, input: CopyObjectInput) -> S3Result<CopyObjectOutput> {
    let (mut attributes, customer_key) = call.new_attributes(&input.key)?;
    let condition = call.caller.write_condition()?;
    let source = Source::find(&call, input.copy_source).await?;
    let original = &source.found.version;
    let replaces_metadata = replaces(call.caller.header("x-amz-metadata-directive"))?;
    let replaces_tags = replaces(call.caller.header("x-amz-tagging-directive"))?;
    let asked = input.checksum_algorithm.map(|name| Algorithm::parse(name.as_str())).transpose()?;
    let has_same_key = attributes.customer_key == original.attributes.customer_key;
    let is_itself =
        source.bucket.id == call.bucket().id && source.key == input.key && !source.names_version;
    let names_a_change =
        input.storage_class.is_some() || input.server_side_encryption.is_some() || asked.is_some();
    if is_itself && has_same_key && !(replaces_metadata || replaces_tags || names_a_change) {
        return Err(s3_error!(
            InvalidRequest,
            "A copy of an object to itself must change something."
        ));
    }
    if !replaces_metadata {
        attributes.headers.clone_from(&original.attributes.headers);
    }
    if !replaces_tags {
        attributes.tags.clone_from(&original.attributes.tags);
    }

    let had = original.checksum.as_ref().map(|checksum| checksum.algorithm);
    let version = if source.bucket.class == call.bucket().class
        && has_same_key
        && asked.is_none_or(|_| asked == had)
    {
        let version = Version { attributes, ..original.clone() };
        let target = call.target.clone();
        let key = input.key.clone();
        let share = move |transaction: &mut Transaction<'_>| {
            let bucket = buckets::for_write(transaction, &target.bucket)?;
            blobs::share(transaction, &version.parts)?;
            buckets::within_quota(transaction, &bucket, |transaction| {
                objects::put(transaction, &bucket, &key, version, &condition)
            })
        };
        let version = call.storage().index.write(share).await?;
        call.tell_version(&input.key, &version).map(|()| version)?
    } else {
        let received = source
            .transfer(&call, 0..original.size(), asked.or(had), customer_key.as_ref())
            .await?;
        call.commit_object(&input.key, received, attributes, condition).await?
    };
    let result = CopyObjectResult {
        e_tag: etag(&version.etag),
        last_modified: Some(version.time.into()),
        checksum_type: version
            .checksum
            .as_ref()
            .map(|own| ChecksumType::from_static(checksum_type(own.is_composite()))),
        ..Default::default()
    };
    Ok(CopyObjectOutput {
        copy_object_result: Some(with_checksum!(result, &version.checksum)),
        ..Default::default()
    })
}

pub(super) async fn part(call: Call, input: UploadPartCopyInput) -> S3Result<UploadPartCopyOutput> {
    let write = PartWrite::begin(&call, input.key, &input.upload_id, input.part_number, 0).await?;
    let source = Source::find(&call, input.copy_source).await?;
    let size = source.found.version.size();
    let range = match input.copy_source_range.map(|text| dto::Range::parse(&text)) {
        None => 0..size,
        Some(Ok(dto::Range::Int { first, last: Some(last) })) if last < size => first..last + 1,
        Some(Ok(dto::Range::Int { last: Some(_), .. })) => {
            return Err(s3_error!(
                InvalidRange,
                "The range is not within the source's {size} bytes."
            ));
        }
        Some(_) => {
            return Err(s3_error!(
                InvalidArgument,
                "Write the source's range as bytes=FIRST-LAST."
            ));
        }
    };
    let received =
        source.transfer(&call, range, write.algorithm(None)?, write.customer_key.as_ref()).await?;
    let part = write.commit(&call, received).await?;
    let result = CopyPartResult {
        e_tag: etag(&part.etag),
        last_modified: Some(part.time.into()),
        ..Default::default()
    };
    Ok(UploadPartCopyOutput {
        copy_part_result: Some(with_checksum!(result, &part.checksum)),
        ..Default::default()
    })
}
