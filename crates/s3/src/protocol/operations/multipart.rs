//! Multipart uploads.

use percent_encoding::utf8_percent_encode;
use s3s::dto::{self, *};
use s3s::{S3Result, s3_error};

use super::{KEY_ESCAPES, etag, owner, page_limit, signed, with_checksum};
use crate::catalog::buckets;
use crate::catalog::uploads::{self, Completion, ListedPart};
use crate::crypto::CustomerKey;
use crate::index::Transaction;
use crate::limits;
use crate::names::Time;
use crate::protocol::attributes::{CUSTOMER_KEY, checksum_type};
use crate::protocol::authorize::Call;
use crate::protocol::upload::{Expected, Payload, Received};
use crate::records::{Algorithm, Bucket, Checksum, Part, Records, Upload, Usage};

fn upload_id(text: &str) -> S3Result<Time> {
    Time::from_id(text).ok_or_else(uploads::missing)
}

fn part_number(given: Option<i32>) -> Option<u16> {
    u16::try_from(given?).ok().filter(|number| (1..=limits::PARTS).contains(number))
}

/// Returns the checksum among the fields that a document has for the five algorithms.
fn given_checksum(fields: [Option<String>; 5]) -> Option<Checksum> {
    Algorithm::ALL.into_iter().zip(fields).find_map(|(algorithm, value)| {
        Some(Checksum { algorithm, value: value.filter(|value| !value.is_empty())? })
    })
}

impl Upload {
    fn checksum_fields(&self) -> (Option<ChecksumAlgorithm>, Option<ChecksumType>) {
        let fields = |algorithm: Algorithm| {
            (
                ChecksumAlgorithm::from_static(algorithm.name()),
                ChecksumType::from_static(checksum_type(!self.is_full_object)),
            )
        };
        self.algorithm.map(fields).unzip()
    }
}

pub(super) async fn create(
    call: Call,
    input: CreateMultipartUploadInput,
) -> S3Result<CreateMultipartUploadOutput> {
    let (attributes, _) = call.new_attributes(&input.key)?;
    let algorithm =
        input.checksum_algorithm.map(|name| Algorithm::parse(name.as_str())).transpose()?;
    let is_full_object = match (algorithm, input.checksum_type.as_ref().map(ChecksumType::as_str)) {
        (_, None) => algorithm == Some(Algorithm::Crc64Nvme),
        (Some(algorithm), Some(ChecksumType::FULL_OBJECT)) if algorithm.crc().is_some() => true,
        (Some(algorithm), Some(ChecksumType::COMPOSITE)) if algorithm != Algorithm::Crc64Nvme => {
            false
        }
        _ => {
            return Err(s3_error!(
                InvalidRequest,
                "The checksum type does not go with the checksum algorithm."
            ));
        }
    };
    let initiator = call.caller.key.as_ref().map(|key| key.name.clone());
    let upload = Upload { id: Time::default(), initiator, attributes, algorithm, is_full_object };
    let (checksum_algorithm, checksum_type) = upload.checksum_fields();
    call.tell_encryption(&upload.attributes);
    let target = call.target.clone();
    let key = input.key.clone();
    let create = move |transaction: &mut Transaction<'_>| {
        let bucket = buckets::for_write(transaction, &target.bucket)?;
        uploads::create(transaction, &bucket, &key, upload)
    };
    Ok(CreateMultipartUploadOutput {
        upload_id: Some(call.storage().index.write(create).await?.to_string()),
        bucket: Some(input.bucket),
        key: Some(input.key),
        checksum_algorithm,
        checksum_type,
        ..Default::default()
    })
}

/// A part that is about to be written.
pub(super) struct PartWrite {
    key: String,
    upload: Upload,
    number: u16,
    pub(super) customer_key: Option<CustomerKey>,
}

impl PartWrite {
    /// Fails at once if the upload is missing, or if `size` more bytes would not fit the quota.
    pub(super) async fn begin(
        call: &Call,
        key: String,
        id: &str,
        number: i32,
        size: u64,
    ) -> S3Result<Self> {
        let number = part_number(Some(number))
            .ok_or_else(|| s3_error!(InvalidArgument, "A part's number is from 1 to 10,000."))?;
        let id = upload_id(id)?;
        let object = key.clone();
        let upload = call.read(move |view, bucket| {
            let upload = uploads::get(view, bucket, &object, id)?;
            let replaced = view.get_or_default(&Part::key(id, number))?.size;
            let added = Usage { bytes: size.saturating_sub(replaced), ..Usage::default() };
            let usage = view.get_or_default(&Usage::key(bucket.id))?;
            buckets::check_quota(bucket, Usage { bytes: usage.bytes + added.bytes, ..usage }, added)
                .map(|()| upload)
        });
        let upload = upload.await?;
        let customer_key = call.caller.key_for(CUSTOMER_KEY, &upload.attributes)?;
        Ok(Self { key, upload, number, customer_key })
    }

    /// Returns the algorithm of the part's checksum, and fails if the request's is not the upload's.
    pub(super) fn algorithm(&self, given: Option<Algorithm>) -> S3Result<Option<Algorithm>> {
        match (self.upload.algorithm, given) {
            (Some(own), Some(given)) if own != given => Err(s3_error!(
                InvalidRequest,
                "The upload's checksums are {}, not {}.",
                own.name(),
                given.name()
            )),
            (own, given) => Ok(own.or(given)),
        }
    }

    pub(super) async fn commit(self, call: &Call, received: Received) -> S3Result<Part> {
        call.tell_encryption(&self.upload.attributes);
        let part = Part { number: self.number, ..received.part.clone() };
        let put = move |transaction: &mut Transaction<'_>, bucket: &Bucket| {
            uploads::put_part(transaction, bucket, &self.key, self.upload.id, part)
        };
        call.commit(received, put).await
    }
}

pub(super) async fn upload_part(
    call: Call,
    input: UploadPartInput,
    payload: Payload,
) -> S3Result<UploadPartOutput> {
    let mut expected = Expected::of_data(&call.caller.headers)?;
    let size = expected.size.unwrap_or(0);
    let write =
        PartWrite::begin(&call, input.key, &input.upload_id, input.part_number, size).await?;
    expected.algorithm = write.algorithm(expected.algorithm)?;
    let received = call.receive_payload(payload, expected, write.customer_key.as_ref()).await?;
    let part = write.commit(&call, received).await?;
    Ok(with_checksum!(
        UploadPartOutput { e_tag: etag(&part.etag), ..Default::default() },
        &part.checksum
    ))
}

fn listed_part(part: CompletedPart) -> S3Result<ListedPart> {
    let invalid =
        || s3_error!(InvalidPart, "Each part needs a number from 1 to 10,000, and its ETag.");
    Ok(ListedPart {
        number: part_number(part.part_number).ok_or_else(invalid)?,
        etag: part.e_tag.ok_or_else(invalid)?.into_value(),
        checksum: given_checksum([
            part.checksum_crc32,
            part.checksum_crc32c,
            part.checksum_crc64nvme,
            part.checksum_sha1,
            part.checksum_sha256,
        ]),
    })
}

pub(super) async fn complete(
    call: Call,
    input: CompleteMultipartUploadInput,
) -> S3Result<CompleteMultipartUploadOutput> {
    let id = upload_id(&input.upload_id)?;
    let parts =
        input.multipart_upload.and_then(|upload| upload.parts).filter(|parts| !parts.is_empty());
    let parts = parts.ok_or_else(|| s3_error!(MalformedXML, "The request lists no part."))?;
    let request = Completion {
        parts: parts.into_iter().map(listed_part).collect::<S3Result<_>>()?,
        checksum: given_checksum([
            input.checksum_crc32,
            input.checksum_crc32c,
            input.checksum_crc64nvme,
            input.checksum_sha1,
            input.checksum_sha256,
        ]),
        size: input.mpu_object_size.map(|size| size.try_into().unwrap_or(u64::MAX)),
        condition: call.caller.write_condition()?,
    };
    let target = call.target.clone();
    let key = input.key.clone();
    let complete = move |transaction: &mut Transaction<'_>| {
        let bucket = buckets::for_write(transaction, &target.bucket)?;
        buckets::within_quota(transaction, &bucket, |transaction| {
            uploads::complete(transaction, &bucket, &key, id, &request)
        })
    };
    let version = call.storage().index.write(complete).await?;
    call.tell_version(&input.key, &version)?;
    let scheme = if call.exchange().context.is_secure { "https" } else { "http" };
    let host = call.caller.header("host").unwrap_or_default();
    let host =
        host.strip_prefix(&input.bucket).and_then(|rest| rest.strip_prefix('.')).unwrap_or(host);
    let output = CompleteMultipartUploadOutput {
        location: Some(format!(
            "{scheme}://{host}/{}/{}",
            input.bucket,
            utf8_percent_encode(&input.key, KEY_ESCAPES)
        )),
        bucket: Some(input.bucket),
        key: Some(input.key),
        e_tag: etag(&version.etag),
        checksum_type: version
            .checksum
            .as_ref()
            .map(|own| ChecksumType::from_static(checksum_type(own.is_composite()))),
        ..Default::default()
    };
    Ok(with_checksum!(output, &version.checksum))
}

pub(super) async fn abort(
    call: Call,
    input: AbortMultipartUploadInput,
) -> S3Result<AbortMultipartUploadOutput> {
    let id = upload_id(&input.upload_id)?;
    let target = call.target.clone();
    let abort = move |transaction: &mut Transaction<'_>| {
        let bucket = buckets::for_change(transaction, &target.bucket)?;
        uploads::abort(transaction, &bucket, &input.key, id)
    };
    call.storage().index.write(abort).await.map(|()| AbortMultipartUploadOutput::default())
}

pub(super) async fn list_parts(call: Call, input: ListPartsInput) -> S3Result<ListPartsOutput> {
    let id = upload_id(&input.upload_id)?;
    let limit = page_limit(input.max_parts)?;
    let marker = input.part_number_marker.unwrap_or(0);
    let key = input.key.clone();
    let read = call.read(move |view, bucket| {
        let upload = uploads::get(view, bucket, &key, id)?;
        let mut span = Part::of_upload(id);
        span.skip_through(&u16::try_from(marker.max(0)).unwrap_or(u16::MAX).to_be_bytes());
        Ok((upload, view.list(&span, limit + 1)?))
    });
    let (upload, found) = read.await?;
    let describe = |(_, part): &(Vec<u8>, Part)| {
        let listed = dto::Part {
            part_number: Some(part.number.into()),
            e_tag: etag(&part.etag),
            size: signed(part.size),
            last_modified: Some(part.time.into()),
            ..Default::default()
        };
        with_checksum!(listed, &part.checksum.clone().filter(|_| upload.algorithm.is_some()))
    };
    let parts: Vec<dto::Part> = found.iter().take(limit).map(describe).collect();
    let (checksum_algorithm, checksum_type) = upload.checksum_fields();
    let name = upload.initiator.as_ref().map_or("anonymous", |name| name.as_str());
    Ok(ListPartsOutput {
        bucket: Some(input.bucket),
        key: Some(input.key),
        upload_id: Some(input.upload_id),
        initiator: Some(Initiator {
            display_name: Some(name.to_owned()),
            id: Some(name.to_owned()),
        }),
        owner: owner(name),
        storage_class: Some(StorageClass::from_static(StorageClass::STANDARD)),
        is_truncated: Some(found.len() > limit),
        max_parts: limit.try_into().ok(),
        part_number_marker: Some(marker),
        next_part_number_marker: parts.last().and_then(|part| part.part_number),
        parts: Some(parts),
        checksum_algorithm,
        checksum_type,
        ..Default::default()
    })
}
