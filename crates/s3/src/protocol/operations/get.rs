//! GetObject, HeadObject and GetObjectAttributes.

use std::io::Write;
use std::ops::Range;

use futures_util::{StreamExt, TryStreamExt, stream};
use http::HeaderName;
use http::header::{
    ACCEPT_RANGES, CONTENT_LENGTH, CONTENT_RANGE, CONTENT_TYPE, ETAG, LAST_MODIFIED, VARY,
};
use http_body::Frame;
use http_body_util::StreamBody;
use s3s::dto::{self, *};
use s3s::xml::{SerResult, Serialize, SerializeContent, Serializer};
use s3s::{Body, S3Result, s3_error};

use super::{page_limit, signed, with_checksum};
use crate::blob::{self, Extent};
use crate::catalog::objects::{self, VersionId};
use crate::crypto::CustomerKey;
use crate::database::View;
use crate::policy::Action;
use crate::protocol::attributes::{
    CUSTOMER_KEY, STORED_HEADERS, checksum_type, http_date, legal_hold_name, parse_http_date,
};
use crate::protocol::authorize::{Call, Caller, denied};
use crate::protocol::cors;
use crate::records::{Blob, Bucket, Records, Version};
use crate::xml;

/// A version that has been looked up to be read.
pub(super) struct Found {
    pub(super) version: Version,
    /// The record of the version's first blob, which saves most reads a second trip to the index.
    first_blob: Option<Blob>,
}

impl Found {
    pub(super) fn read(
        view: &mut dyn View,
        bucket: &Bucket,
        key: &str,
        id: Option<VersionId>,
    ) -> S3Result<Option<Self>> {
        let Some(version) = objects::find(view, bucket, key, id)? else { return Ok(None) };
        let first = version.parts.first().and_then(|part| part.blob);
        let first_blob = first.map(|id| view.get(&Blob::key(id))).transpose()?.flatten();
        Ok(Some(Self { version, first_blob }))
    }

    /// Returns the pieces of blobs that make up a range of the version.
    pub(super) fn extents(&self, range: &Range<u64>) -> Vec<Extent> {
        let mut start = 0;
        let mut extents = Vec::new();
        for part in &self.version.parts {
            let within = |position: u64| position.saturating_sub(start).min(part.size);
            let bytes = within(range.start)..within(range.end);
            if let Some(blob) = part.blob.filter(|_| !bytes.is_empty()) {
                extents.push(Extent {
                    blob,
                    bytes,
                    record: self.first_blob.clone().filter(|first| first.id == blob),
                });
            }
            start += part.size;
        }
        extents
    }
}

impl Call {
    /// Returns the version that the request names, and fails if it is missing or a delete marker.
    pub(super) async fn find(&self, object: &str) -> S3Result<Found> {
        let id = self.caller.version_id()?;
        let key = object.to_owned();
        let found = self.read(move |view, bucket| Found::read(view, bucket, &key, id)).await?;
        match found {
            Some(found) if !found.version.is_delete_marker => Ok(found),
            // Only those who may list a bucket learn what it does not hold.
            _ if !self.may(Action::LIST, None) => Err(denied()),
            Some(Found { version, .. }) => {
                self.exchange().set_header("x-amz-delete-marker", true);
                self.exchange().set_header("x-amz-version-id", version.id());
                Err(if id.is_some() {
                    s3_error!(MethodNotAllowed, "The version is a delete marker.")
                } else {
                    objects::no_such_key()
                })
            }
            None if id.is_some() => {
                Err(s3_error!(NoSuchVersion, "The object has no such version."))
            }
            None => Err(objects::no_such_key()),
        }
    }
}

/// What the conditions of a read say about a version.
#[derive(PartialEq, Eq)]
pub(super) enum Freshness {
    Wanted,
    NotModified,
}

impl Caller {
    /// Evaluates the conditional headers that start with `prefix`, in the order of RFC 9110.
    pub(super) fn freshness(&self, prefix: &str, version: &Version) -> S3Result<Freshness> {
        let matches = |name: &str| {
            let condition = self.etag_condition(&format!("{prefix}{name}"))?;
            Ok::<_, s3s::S3Error>(
                condition.map(|condition| objects::matches(&condition, &version.etag)),
            )
        };
        let is_unmodified = |name: &str| {
            let date = parse_http_date(self.header(&format!("{prefix}{name}"))?)?;
            Some(version.time.whole_seconds() <= date)
        };
        if matches("if-match")?.or_else(|| is_unmodified("if-unmodified-since")) == Some(false) {
            return Err(objects::precondition_failed());
        }
        let is_known = matches("if-none-match")?.or_else(|| is_unmodified("if-modified-since"));
        Ok(if is_known == Some(true) { Freshness::NotModified } else { Freshness::Wanted })
    }
}

/// The bytes of a version that a request asks for.
struct Selection {
    found: Found,
    range: Range<u64>,
    is_partial: bool,
    /// The index of the part that was asked for by its number.
    part: Option<usize>,
    customer_key: Option<CustomerKey>,
}

async fn select(
    call: &Call,
    key: &str,
    range: Option<dto::Range>,
    part_number: Option<i32>,
) -> S3Result<Selection> {
    let caller = &call.caller;
    if caller.header("x-amz-server-side-encryption").is_some() {
        return Err(s3_error!(InvalidArgument, "x-amz-server-side-encryption is only for writes."));
    }
    if caller.key.is_none() && caller.query.iter().any(|(name, _)| name.starts_with("response-")) {
        return Err(s3_error!(
            InvalidRequest,
            "Only a signed request may override the response's headers."
        ));
    }
    let found = call.find(key).await?;
    let version = &found.version;
    let customer_key = caller.key_for(CUSTOMER_KEY, &version.attributes)?;
    if caller.freshness("", version)? == Freshness::NotModified {
        tell_validators(call, version);
        return Err(s3_error!(NotModified));
    }
    let is_unchanged = |validator: &str| {
        validator.trim_matches('"') == version.etag || validator == http_date(version.time)
    };
    let range = range.filter(|_| caller.header("if-range").is_none_or(is_unchanged));
    let size = version.size();
    let (bytes, part) = match (range, part_number) {
        (Some(_), Some(_)) => {
            return Err(s3_error!(InvalidRequest, "Give either Range or partNumber."));
        }
        (Some(range), None) => {
            let bytes =
                range.check(size).ok().filter(|bytes| !bytes.is_empty()).ok_or_else(|| {
                    call.exchange().set_header(CONTENT_RANGE, format_args!("bytes */{size}"));
                    s3_error!(InvalidRange, "The range is not within the object's {size} bytes.")
                })?;
            (bytes, None)
        }
        (None, Some(number)) => {
            let index = usize::try_from(number).ok().and_then(|number| number.checked_sub(1));
            let index = index.filter(|index| *index < version.parts.len());
            let index = index.ok_or_else(|| {
                s3_error!(InvalidPart, "The object has {} parts.", version.parts.len())
            })?;
            let start = version.parts[..index].iter().map(|part| part.size).sum();
            (start..start + version.parts[index].size, Some(index))
        }
        (None, None) => (0..size, None),
    };
    let is_partial = (range.is_some() || part.is_some()) && !bytes.is_empty();
    Ok(Selection { found, range: bytes, is_partial, part, customer_key })
}

fn tell_validators(call: &Call, version: &Version) {
    let exchange = call.exchange();
    exchange.set_header(ETAG, format_args!("\"{}\"", version.etag));
    exchange.set_header(LAST_MODIFIED, http_date(version.time));
    if call.bucket().cors.is_some() {
        exchange.set_header(VARY, cors::VARY);
    }
    for name in ["cache-control", "expires"] {
        version
            .attributes
            .headers
            .get(name)
            .into_iter()
            .for_each(|value| exchange.set_header(name, value));
    }
}

/// Sets the headers of a successful GET or HEAD.
fn describe(call: &Call, key: &str, selection: &Selection) -> S3Result {
    let Selection { found: Found { version, .. }, range, .. } = selection;
    let attributes = &version.attributes;
    let exchange = call.exchange();
    call.tell_version(key, version)?;
    tell_validators(call, version);
    exchange.set_header(CONTENT_TYPE, "binary/octet-stream");
    let overrides = call.caller.query.iter().filter_map(|(name, value)| {
        Some((name.strip_prefix("response-").filter(|name| STORED_HEADERS.contains(name))?, value))
    });
    for (name, value) in
        attributes.headers.iter().map(|(name, value)| (name.as_str(), value)).chain(overrides)
    {
        HeaderName::try_from(name).into_iter().for_each(|name| exchange.set_header(name, value));
    }
    exchange.set_header(ACCEPT_RANGES, "bytes");
    exchange.set_header(CONTENT_LENGTH, range.end - range.start);
    if selection.is_partial {
        exchange.set_header(
            CONTENT_RANGE,
            format_args!("bytes {}-{}/{}", range.start, range.end - 1, version.size()),
        );
    }
    let part =
        selection.part.filter(|_| version.upload.is_some()).map(|index| &version.parts[index]);
    if part.is_some() {
        exchange.set_header("x-amz-mp-parts-count", version.parts.len());
    }
    if let (Some("ENABLED"), Some(whole)) =
        (call.caller.header("x-amz-checksum-mode"), &version.checksum)
    {
        let is_whole = *range == (0..version.size());
        let fitting = part.map_or(is_whole.then_some(whole), |part| part.checksum.as_ref());
        fitting.into_iter().for_each(|checksum| call.tell_checksum(checksum, whole.is_composite()));
    }
    if !attributes.tags.is_empty() && call.may(Action::GET_TAGS, Some(key)) {
        exchange.set_header("x-amz-tagging-count", attributes.tags.len());
    }
    if let Some(retention) =
        attributes.retention.filter(|_| call.may(Action::GET_RETENTION, Some(key)))
    {
        exchange.set_header("x-amz-object-lock-mode", retention.mode.name());
        exchange.set_header("x-amz-object-lock-retain-until-date", retention.until.timestamp());
    }
    if let Some(is_on) =
        attributes.legal_hold.filter(|_| call.may(Action::GET_LEGAL_HOLD, Some(key)))
    {
        exchange.set_header("x-amz-object-lock-legal-hold", legal_hold_name(is_on));
    }
    Ok(())
}

pub(super) async fn head(call: Call, input: HeadObjectInput) -> S3Result<HeadObjectOutput> {
    let selection = select(&call, &input.key, input.range, input.part_number).await?;
    describe(&call, &input.key, &selection).map(|()| HeadObjectOutput::default())
}

pub(super) async fn get(call: Call, input: GetObjectInput) -> S3Result<GetObjectOutput> {
    let selection = select(&call, &input.key, input.range, input.part_number).await?;
    let mut data = blob::read(
        call.storage(),
        selection.found.extents(&selection.range),
        selection.customer_key.clone(),
    );
    // While no header has been sent, a failure can still be an error that says what is wrong.
    let first = data.try_next().await?.unwrap_or_default();
    describe(&call, &input.key, &selection)?;
    let body = if first.len() as u64 == selection.range.end - selection.range.start {
        Body::from(first)
    } else {
        let exchange = call.caller.exchange.clone();
        let rest = data.inspect_err(move |error| exchange.note_error(error));
        Body::http_body_unsync(StreamBody::new(
            stream::iter([Ok(first)]).chain(rest).map_ok(Frame::data),
        ))
    };
    // `s3s` chooses the status by this field. Its value has been set with the other headers.
    let content_range = selection.is_partial.then(String::new);
    Ok(GetObjectOutput { body: Some(body.into()), content_range, ..Default::default() })
}

/// The response of GetObjectAttributes, in which S3 writes the ETag without the quotes that `s3s` adds.
struct AttributesResponse {
    etag: Option<String>,
    others: GetObjectAttributesOutput,
}

impl Serialize for AttributesResponse {
    fn serialize<W: Write>(&self, to: &mut Serializer<W>) -> SerResult {
        to.content("GetObjectAttributesResponse", self)
    }
}

impl SerializeContent for AttributesResponse {
    fn serialize_content<W: Write>(&self, to: &mut Serializer<W>) -> SerResult {
        self.etag.iter().try_for_each(|etag| to.content("ETag", etag))?;
        self.others.serialize_content(to)
    }
}

fn object_parts(
    version: &Version,
    input: &GetObjectAttributesInput,
) -> S3Result<GetObjectAttributesParts> {
    let limit = page_limit(input.max_parts)?;
    let marker = input.part_number_marker.unwrap_or(0);
    let mut later = version.parts.iter().filter(|part| i32::from(part.number) > marker);
    let listed = later.by_ref().take(limit).map(|part| {
        let listed = ObjectPart {
            part_number: Some(part.number.into()),
            size: signed(part.size),
            ..Default::default()
        };
        with_checksum!(listed, &part.checksum)
    });
    let parts: Vec<ObjectPart> = listed.collect();
    Ok(GetObjectAttributesParts {
        is_truncated: Some(later.next().is_some()),
        max_parts: limit.try_into().ok(),
        next_part_number_marker: parts.last().and_then(|part| part.part_number),
        part_number_marker: Some(marker),
        parts: Some(parts),
        total_parts_count: version.parts.len().try_into().ok(),
    })
}

pub(super) async fn attributes(
    call: Call,
    input: GetObjectAttributesInput,
) -> S3Result<GetObjectAttributesOutput> {
    let Found { version, .. } = call.find(&input.key).await?;
    call.caller.key_for(CUSTOMER_KEY, &version.attributes)?;
    let names = input.object_attributes.iter().flat_map(|list| list.as_str().split(','));
    let wants = |name: &str| names.clone().any(|wanted| wanted.trim() == name);
    let checksum = version.checksum.as_ref().filter(|_| wants("Checksum")).map(|checksum| {
        let checksum_type = Some(ChecksumType::from_static(checksum_type(checksum.is_composite())));
        with_checksum!(Checksum { checksum_type, ..Default::default() }, Some(checksum))
    });
    let others = GetObjectAttributesOutput {
        checksum,
        object_parts: (wants("ObjectParts") && version.upload.is_some())
            .then(|| object_parts(&version, &input))
            .transpose()?,
        object_size: signed(version.size()).filter(|_| wants("ObjectSize")),
        storage_class: wants("StorageClass")
            .then(|| StorageClass::from_static(StorageClass::STANDARD)),
        ..Default::default()
    };
    call.exchange().set_body(xml::write(&AttributesResponse {
        etag: wants("ETag").then(|| version.etag.clone()),
        others,
    })?);
    call.tell_version_id(&version);
    Ok(GetObjectAttributesOutput { last_modified: Some(version.time.into()), ..Default::default() })
}
