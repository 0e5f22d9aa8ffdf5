//! The listings of objects, versions and uploads.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use percent_encoding::utf8_percent_encode;
use s3s::dto::*;
use s3s::{S3Result, s3_error};

use super::{KEY_ESCAPES, etag, owner, page_limit, signed};
use crate::catalog::listing::{Item, Page, Query};
use crate::catalog::objects::{self, VersionId};
use crate::database::View;
use crate::names::Time;
use crate::protocol::authorize::Call;
use crate::records::{Bucket, Span, Summary, Upload, Version};

/// What a listing's response repeats of its request.
struct Echo {
    is_url_encoded: bool,
    prefix: String,
    delimiter: String,
    limit: usize,
}

impl Echo {
    fn new(
        prefix: Option<String>,
        delimiter: Option<String>,
        limit: Option<i32>,
        encoding: Option<&EncodingType>,
    ) -> S3Result<Self> {
        if encoding.is_some_and(|encoding| encoding.as_str() != EncodingType::URL) {
            return Err(s3_error!(InvalidArgument, "The only encoding type is url."));
        }
        Ok(Self {
            is_url_encoded: encoding.is_some(),
            prefix: prefix.unwrap_or_default(),
            delimiter: delimiter.unwrap_or_default(),
            limit: page_limit(limit)?,
        })
    }

    fn query(&self, marker: Option<&String>) -> Query {
        let marker = marker.filter(|marker| !marker.is_empty()).cloned();
        Query {
            prefix: self.prefix.clone(),
            delimiter: self.delimiter.clone(),
            marker,
            limit: self.limit,
        }
    }

    fn encode(&self, key: &str) -> Option<String> {
        Some(if self.is_url_encoded {
            utf8_percent_encode(key, KEY_ESCAPES).to_string()
        } else {
            key.to_owned()
        })
    }

    fn delimiter(&self) -> Option<String> {
        self.encode(&self.delimiter).filter(|delimiter| !delimiter.is_empty())
    }

    fn limit(&self) -> Option<i32> {
        self.limit.try_into().ok()
    }

    /// Splits a page into its records and its common prefixes.
    fn split<T>(&self, page: Page<T>) -> (Vec<(String, T)>, Option<Vec<CommonPrefix>>) {
        let mut records = Vec::new();
        let mut prefixes = Vec::new();
        for item in page.items {
            match item {
                Item::Record { key, record } => records.push((key, record)),
                Item::CommonPrefix(prefix) => {
                    prefixes.push(CommonPrefix { prefix: self.encode(&prefix) })
                }
            }
        }
        (records, Some(prefixes))
    }

    fn objects(
        &self,
        records: Vec<(String, Summary)>,
        owner: Option<Owner>,
    ) -> Option<Vec<Object>> {
        let object = |(key, summary): (String, Summary)| Object {
            key: self.encode(&key),
            e_tag: etag(&summary.etag),
            last_modified: Some(summary.time.into()),
            size: signed(summary.size),
            storage_class: Some(ObjectStorageClass::from_static(ObjectStorageClass::STANDARD)),
            owner: owner.clone(),
            ..Default::default()
        };
        Some(records.into_iter().map(object).collect())
    }
}

async fn summaries(call: &Call, query: Query) -> S3Result<Page<Summary>> {
    call.read(move |view, bucket| query.run(view, Summary::in_bucket(bucket.id), Span::skip_object))
        .await
}

pub(super) async fn objects(call: Call, input: ListObjectsInput) -> S3Result<ListObjectsOutput> {
    let echo =
        Echo::new(input.prefix, input.delimiter, input.max_keys, input.encoding_type.as_ref())?;
    let page = summaries(&call, echo.query(input.marker.as_ref())).await?;
    let next_marker = page.next_marker().and_then(|(marker, _)| echo.encode(marker));
    let (records, common_prefixes) = echo.split(page);
    Ok(ListObjectsOutput {
        name: Some(input.bucket),
        // In this version of the listing, S3 does not encode the prefix, and clients do not decode it.
        prefix: Some(echo.prefix.clone()),
        marker: echo.encode(&input.marker.unwrap_or_default()),
        max_keys: echo.limit(),
        is_truncated: Some(next_marker.is_some()),
        contents: echo.objects(records, owner(call.target.owner_name())),
        common_prefixes,
        delimiter: echo.delimiter(),
        next_marker,
        encoding_type: input.encoding_type,
        ..Default::default()
    })
}

pub(super) async fn objects_v2(
    call: Call,
    input: ListObjectsV2Input,
) -> S3Result<ListObjectsV2Output> {
    let echo =
        Echo::new(input.prefix, input.delimiter, input.max_keys, input.encoding_type.as_ref())?;
    let resumed =
        input.continuation_token.as_ref().filter(|token| !token.is_empty()).map(|token| {
            let marker =
                URL_SAFE_NO_PAD.decode(token).ok().and_then(|bytes| String::from_utf8(bytes).ok());
            marker.ok_or_else(|| s3_error!(InvalidArgument, "The continuation token is not valid."))
        });
    let page =
        summaries(&call, echo.query(resumed.transpose()?.as_ref().or(input.start_after.as_ref())))
            .await?;
    let next_continuation_token =
        page.next_marker().map(|(marker, _)| URL_SAFE_NO_PAD.encode(marker));
    let key_count = page.items.len().try_into().ok();
    let (records, common_prefixes) = echo.split(page);
    Ok(ListObjectsV2Output {
        name: Some(input.bucket),
        prefix: echo.encode(&echo.prefix),
        max_keys: echo.limit(),
        key_count,
        continuation_token: input.continuation_token,
        is_truncated: Some(next_continuation_token.is_some()),
        next_continuation_token,
        contents: echo.objects(
            records,
            owner(call.target.owner_name()).filter(|_| input.fetch_owner == Some(true)),
        ),
        common_prefixes,
        delimiter: echo.delimiter(),
        encoding_type: input.encoding_type,
        start_after: input.start_after.and_then(|key| echo.encode(&key)),
        ..Default::default()
    })
}

/// Reads a page of versions. Also returns the newest version of the marker's object, which may be on an earlier page.
fn version_page(
    view: &mut dyn View,
    bucket: &Bucket,
    query: &Query,
    id: Option<VersionId>,
) -> S3Result<(Page<Version>, Option<Time>)> {
    let (after, newest) = match (&query.marker, id) {
        (Some(key), Some(id)) => {
            let after = match id {
                VersionId::At(time) => Some(time),
                VersionId::Null => {
                    objects::find(view, bucket, key, Some(id))?.map(|version| version.time)
                }
            };
            (after, objects::newest(view, bucket, key)?.map(|version| version.time))
        }
        (None, Some(_)) => {
            return Err(s3_error!(InvalidArgument, "A version-id-marker needs a key-marker."));
        }
        _ => (None, None),
    };
    let skip = |span: &mut Span<Version>, key: &str| match after {
        Some(time) => span.skip_version(key, time),
        None => span.skip_object(key),
    };
    Ok((query.run(view, Version::in_bucket(bucket.id), skip)?, newest))
}

pub(super) async fn versions(
    call: Call,
    input: ListObjectVersionsInput,
) -> S3Result<ListObjectVersionsOutput> {
    let echo =
        Echo::new(input.prefix, input.delimiter, input.max_keys, input.encoding_type.as_ref())?;
    let query = echo.query(input.key_marker.as_ref());
    let id = input
        .version_id_marker
        .as_deref()
        .filter(|id| !id.is_empty())
        .map(str::parse)
        .transpose()?;
    let (page, newest_of_marker) =
        call.read(move |view, bucket| version_page(view, bucket, &query, id)).await?;
    let next = page.next_marker();
    let next_key_marker = next.and_then(|(marker, _)| echo.encode(marker));
    // Unlike "null", a version's time still marks its place after the version has been deleted.
    let next_version_id_marker = next.and_then(|(_, version)| Some(version?.time.to_string()));
    let (records, common_prefixes) = echo.split(page);
    let mut versions = Vec::new();
    let mut delete_markers = Vec::new();
    let mut previous = input.key_marker.clone();
    for (key, version) in records {
        let is_latest =
            Some(previous.as_ref() != Some(&key) || newest_of_marker == Some(version.time));
        let entry = DeleteMarkerEntry {
            is_latest,
            key: echo.encode(&key),
            last_modified: Some(version.time.into()),
            owner: owner(call.target.owner_name()),
            version_id: Some(version.id()),
        };
        previous = Some(key);
        if version.is_delete_marker {
            delete_markers.push(entry);
            continue;
        }
        versions.push(ObjectVersion {
            is_latest,
            key: entry.key,
            last_modified: entry.last_modified,
            owner: entry.owner,
            version_id: entry.version_id,
            e_tag: etag(&version.etag),
            size: signed(version.size()),
            storage_class: Some(ObjectVersionStorageClass::from_static(
                ObjectVersionStorageClass::STANDARD,
            )),
            ..Default::default()
        });
    }
    Ok(ListObjectVersionsOutput {
        name: Some(input.bucket),
        prefix: echo.encode(&echo.prefix),
        delimiter: echo.delimiter(),
        max_keys: echo.limit(),
        key_marker: echo.encode(&input.key_marker.unwrap_or_default()),
        version_id_marker: Some(input.version_id_marker.unwrap_or_default()),
        is_truncated: Some(next_key_marker.is_some()),
        next_key_marker,
        next_version_id_marker,
        versions: Some(versions),
        delete_markers: Some(delete_markers),
        common_prefixes,
        encoding_type: input.encoding_type,
        ..Default::default()
    })
}

pub(super) async fn uploads(
    call: Call,
    input: ListMultipartUploadsInput,
) -> S3Result<ListMultipartUploadsOutput> {
    let echo =
        Echo::new(input.prefix, input.delimiter, input.max_uploads, input.encoding_type.as_ref())?;
    let query = echo.query(input.key_marker.as_ref());
    let after = input.upload_id_marker.as_deref().and_then(Time::from_id);
    let skip = move |span: &mut Span<Upload>, key: &str| match after {
        Some(id) => span.skip_upload(key, id),
        None => span.skip_object(key),
    };
    let page =
        call.read(move |view, bucket| query.run(view, Upload::in_bucket(bucket.id), skip)).await?;
    let next = page.next_marker();
    let next_key_marker = next.and_then(|(marker, _)| echo.encode(marker));
    let next_upload_id_marker = next.and_then(|(_, upload)| Some(upload?.id.to_string()));
    let (records, common_prefixes) = echo.split(page);
    let describe = |(key, upload): (String, Upload)| {
        let name = upload.initiator.as_ref().map_or("anonymous", |name| name.as_str());
        MultipartUpload {
            key: echo.encode(&key),
            upload_id: Some(upload.id.to_string()),
            initiated: Some(upload.id.into()),
            initiator: Some(Initiator {
                display_name: Some(name.to_owned()),
                id: Some(name.to_owned()),
            }),
            owner: owner(name),
            storage_class: Some(StorageClass::from_static(StorageClass::STANDARD)),
            ..Default::default()
        }
    };
    Ok(ListMultipartUploadsOutput {
        bucket: Some(input.bucket),
        prefix: echo.encode(&echo.prefix),
        delimiter: echo.delimiter(),
        max_uploads: echo.limit(),
        key_marker: echo.encode(&input.key_marker.unwrap_or_default()),
        upload_id_marker: Some(input.upload_id_marker.unwrap_or_default()),
        is_truncated: Some(next_key_marker.is_some()),
        next_key_marker,
        next_upload_id_marker,
        uploads: Some(records.into_iter().map(describe).collect()),
        common_prefixes,
        encoding_type: input.encoding_type,
        ..Default::default()
    })
}
