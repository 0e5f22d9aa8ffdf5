//! The operations of S3 that the service has, each with the action that it needs. Any other gets `NotImplemented`.

mod bucket;
mod bucket_settings;
mod copy;
mod delete;
mod get;
mod list;
mod multipart;
mod object_settings;
mod put;

use std::sync::Arc;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC};
use s3s::dto::*;
use s3s::{S3, S3Request, S3Response, S3Result};

use super::authorize::{Call, Caller, denied};
use super::exchange::Exchange;
use super::upload::Payload;
use crate::policy::Action;

/// The characters that are escaped when a key is written as a URL's path.
pub(super) const KEY_ESCAPES: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'_').remove(b'.').remove(b'~');

pub(super) struct Operation {
    pub(super) name: &'static str,
    /// The action that is checked before the operation runs. With `None`, the operation checks for itself.
    pub(super) action: Option<Action>,
    /// Whether the request's body is XML or JSON.
    pub(super) has_document: bool,
}

impl Operation {
    /// Returns whether the operation works on a bucket that exists.
    pub(super) fn needs_bucket(&self) -> bool {
        !["ListBuckets", "CreateBucket"].contains(&self.name)
    }

    /// Returns whether `s3s` has chosen this operation only because it does not know a parameter. A PUT with
    /// `?renameObject`, for one, would replace the object with nothing.
    pub(super) fn would_ignore(&self, parameter: &str, value: &str) -> bool {
        match self.name {
            "PutObject" | "CopyObject"
                if ["uploadId", "partNumber", "versionId"].contains(&parameter) =>
            {
                true
            }
            "PutObject" | "CopyObject" | "DeleteObject" | "CreateBucket" | "DeleteBucket" => {
                value.is_empty()
            }
            "ListObjects" => {
                value.is_empty()
                    && !["prefix", "delimiter", "marker", "encoding-type"].contains(&parameter)
            }
            _ => false,
        }
    }
}

/// What an operation is given beside its input, which [`authorize`](super::authorize) has left in the request.
trait Admission: Clone + Send + Sync + 'static {
    fn exchange(&self) -> Arc<Exchange>;
}

impl Admission for Call {
    fn exchange(&self) -> Arc<Exchange> {
        self.caller.exchange.clone()
    }
}

impl Admission for Arc<Caller> {
    fn exchange(&self) -> Arc<Exchange> {
        self.exchange.clone()
    }
}

async fn run<A: Admission, I, O, F: Future<Output = S3Result<O>>>(
    mut request: S3Request<I>,
    handler: impl FnOnce(A, I) -> F,
) -> S3Result<S3Response<O>> {
    let admission: A = request.extensions.remove().ok_or_else(denied)?;
    let exchange = admission.exchange();
    handler(admission, request.input)
        .await
        .map(S3Response::new)
        .inspect_err(|error| exchange.note_error(error))
}

pub(super) struct Operations;

macro_rules! operations {
    (
        $($name:literal $($action:ident)?, $has_document:literal: $method:ident($input:ty) -> $output:ty = $handler:path;)*
        with_data: $($data_name:literal: $data_method:ident($data_input:ty) -> $data_output:ty = $data_handler:path;)*
    ) => {
        const ALL: &[Operation] = &[
            $(Operation { name: $name, action: operations!(@action $($action)?), has_document: $has_document },)*
            $(Operation { name: $data_name, action: Some(Action::PUT_OBJECT), has_document: false },)*
        ];

        #[async_trait::async_trait]
        impl S3 for Operations {
            $(async fn $method(&self, request: S3Request<$input>) -> S3Result<S3Response<$output>> {
                run(request, $handler).await
            })*
            $(async fn $data_method(&self, mut request: S3Request<$data_input>) -> S3Result<S3Response<$data_output>> {
                let payload = Payload { body: request.input.body.take(), trailers: request.trailing_headers.take() };
                run(request, |call, input| $data_handler(call, input, payload)).await
            })*
        }
    };
    (@action) => { None };
    (@action $action:ident) => { Some(Action::$action) };
}

// Each line has the operation, its action, whether it has a document, and the function that serves it.
operations! {
    "GetObject" GET_OBJECT, false: get_object(GetObjectInput) -> GetObjectOutput = get::get;
    "HeadObject" GET_OBJECT, false: head_object(HeadObjectInput) -> HeadObjectOutput = get::head;
    "GetObjectAttributes" GET_ATTRIBUTES, false: get_object_attributes(GetObjectAttributesInput) -> GetObjectAttributesOutput = get::attributes;
    "CopyObject" PUT_OBJECT, false: copy_object(CopyObjectInput) -> CopyObjectOutput = copy::object;
    "DeleteObject" DELETE_OBJECT, false: delete_object(DeleteObjectInput) -> DeleteObjectOutput = delete::one;
    "DeleteObjects", true: delete_objects(DeleteObjectsInput) -> DeleteObjectsOutput = delete::many;

    "ListObjects" LIST, false: list_objects(ListObjectsInput) -> ListObjectsOutput = list::objects;
    "ListObjectsV2" LIST, false: list_objects_v2(ListObjectsV2Input) -> ListObjectsV2Output = list::objects_v2;
    "ListObjectVersions" LIST_VERSIONS, false: list_object_versions(ListObjectVersionsInput) -> ListObjectVersionsOutput = list::versions;
    "ListMultipartUploads" LIST_UPLOADS, false: list_multipart_uploads(ListMultipartUploadsInput) -> ListMultipartUploadsOutput = list::uploads;

    "CreateMultipartUpload" PUT_OBJECT, false: create_multipart_upload(CreateMultipartUploadInput) -> CreateMultipartUploadOutput = multipart::create;
    "UploadPartCopy" PUT_OBJECT, false: upload_part_copy(UploadPartCopyInput) -> UploadPartCopyOutput = copy::part;
    "CompleteMultipartUpload" PUT_OBJECT, true: complete_multipart_upload(CompleteMultipartUploadInput) -> CompleteMultipartUploadOutput = multipart::complete;
    "AbortMultipartUpload" ABORT_UPLOAD, false: abort_multipart_upload(AbortMultipartUploadInput) -> AbortMultipartUploadOutput = multipart::abort;
    "ListParts" LIST_PARTS, false: list_parts(ListPartsInput) -> ListPartsOutput = multipart::list_parts;

    "GetObjectTagging" GET_TAGS, false: get_object_tagging(GetObjectTaggingInput) -> GetObjectTaggingOutput = object_settings::get_tags;
    "PutObjectTagging" PUT_TAGS, true: put_object_tagging(PutObjectTaggingInput) -> PutObjectTaggingOutput = object_settings::put_tags;
    "DeleteObjectTagging" DELETE_TAGS, false: delete_object_tagging(DeleteObjectTaggingInput) -> DeleteObjectTaggingOutput = object_settings::delete_tags;
    "GetObjectRetention" GET_RETENTION, false: get_object_retention(GetObjectRetentionInput) -> GetObjectRetentionOutput = object_settings::get_retention;
    "PutObjectRetention" PUT_RETENTION, true: put_object_retention(PutObjectRetentionInput) -> PutObjectRetentionOutput = object_settings::put_retention;
    "GetObjectLegalHold" GET_LEGAL_HOLD, false: get_object_legal_hold(GetObjectLegalHoldInput) -> GetObjectLegalHoldOutput = object_settings::get_legal_hold;
    "PutObjectLegalHold" PUT_LEGAL_HOLD, true: put_object_legal_hold(PutObjectLegalHoldInput) -> PutObjectLegalHoldOutput = object_settings::put_legal_hold;
    "GetObjectAcl" GET_ACL, false: get_object_acl(GetObjectAclInput) -> GetObjectAclOutput = object_settings::get_acl;
    "PutObjectAcl" PUT_ACL, true: put_object_acl(PutObjectAclInput) -> PutObjectAclOutput = object_settings::put_acl;

    "ListBuckets", false: list_buckets(ListBucketsInput) -> ListBucketsOutput = bucket::list;
    "CreateBucket", true: create_bucket(CreateBucketInput) -> CreateBucketOutput = bucket::create;
    "HeadBucket" LIST, false: head_bucket(HeadBucketInput) -> HeadBucketOutput = bucket::head;
    "DeleteBucket" DELETE_BUCKET, false: delete_bucket(DeleteBucketInput) -> DeleteBucketOutput = bucket::delete;
    "GetBucketLocation" GET_LOCATION, false: get_bucket_location(GetBucketLocationInput) -> GetBucketLocationOutput = bucket::location;
    "GetBucketAcl" GET_BUCKET_ACL, false: get_bucket_acl(GetBucketAclInput) -> GetBucketAclOutput = bucket::get_acl;
    "PutBucketAcl" PUT_BUCKET_ACL, true: put_bucket_acl(PutBucketAclInput) -> PutBucketAclOutput = bucket::put_acl;
    "GetBucketOwnershipControls" GET_OWNERSHIP, false: get_bucket_ownership_controls(GetBucketOwnershipControlsInput) -> GetBucketOwnershipControlsOutput = bucket::ownership;

    "GetBucketVersioning" GET_VERSIONING, false: get_bucket_versioning(GetBucketVersioningInput) -> GetBucketVersioningOutput = bucket_settings::get_versioning;
    "PutBucketVersioning" PUT_VERSIONING, true: put_bucket_versioning(PutBucketVersioningInput) -> PutBucketVersioningOutput = bucket_settings::put_versioning;
    "GetBucketTagging" GET_BUCKET_TAGS, false: get_bucket_tagging(GetBucketTaggingInput) -> GetBucketTaggingOutput = bucket_settings::get_tags;
    "PutBucketTagging" PUT_BUCKET_TAGS, true: put_bucket_tagging(PutBucketTaggingInput) -> PutBucketTaggingOutput = bucket_settings::put_tags;
    "DeleteBucketTagging" PUT_BUCKET_TAGS, false: delete_bucket_tagging(DeleteBucketTaggingInput) -> DeleteBucketTaggingOutput = bucket_settings::delete_tags;
    "GetBucketCors" GET_CORS, false: get_bucket_cors(GetBucketCorsInput) -> GetBucketCorsOutput = bucket_settings::get_cors;
    "PutBucketCors" PUT_CORS, true: put_bucket_cors(PutBucketCorsInput) -> PutBucketCorsOutput = bucket_settings::put_cors;
    "DeleteBucketCors" PUT_CORS, false: delete_bucket_cors(DeleteBucketCorsInput) -> DeleteBucketCorsOutput = bucket_settings::delete_cors;
    "GetBucketLifecycleConfiguration" GET_LIFECYCLE, false: get_bucket_lifecycle_configuration(GetBucketLifecycleConfigurationInput) -> GetBucketLifecycleConfigurationOutput = bucket_settings::get_lifecycle;
    "PutBucketLifecycleConfiguration" PUT_LIFECYCLE, true: put_bucket_lifecycle_configuration(PutBucketLifecycleConfigurationInput) -> PutBucketLifecycleConfigurationOutput = bucket_settings::put_lifecycle;
    "DeleteBucketLifecycle" PUT_LIFECYCLE, false: delete_bucket_lifecycle(DeleteBucketLifecycleInput) -> DeleteBucketLifecycleOutput = bucket_settings::delete_lifecycle;
    "GetBucketPolicy" GET_POLICY, false: get_bucket_policy(GetBucketPolicyInput) -> GetBucketPolicyOutput = bucket_settings::get_policy;
    "PutBucketPolicy" PUT_POLICY, true: put_bucket_policy(PutBucketPolicyInput) -> PutBucketPolicyOutput = bucket_settings::put_policy;
    "DeleteBucketPolicy" DELETE_POLICY, false: delete_bucket_policy(DeleteBucketPolicyInput) -> DeleteBucketPolicyOutput = bucket_settings::delete_policy;
    "GetBucketPolicyStatus" GET_POLICY_STATUS, false: get_bucket_policy_status(GetBucketPolicyStatusInput) -> GetBucketPolicyStatusOutput = bucket_settings::policy_status;
    "GetPublicAccessBlock" GET_ACCESS_BLOCK, false: get_public_access_block(GetPublicAccessBlockInput) -> GetPublicAccessBlockOutput = bucket_settings::get_access_block;
    "PutPublicAccessBlock" PUT_ACCESS_BLOCK, true: put_public_access_block(PutPublicAccessBlockInput) -> PutPublicAccessBlockOutput = bucket_settings::put_access_block;
    "DeletePublicAccessBlock" PUT_ACCESS_BLOCK, false: delete_public_access_block(DeletePublicAccessBlockInput) -> DeletePublicAccessBlockOutput = bucket_settings::delete_access_block;
    "GetBucketEncryption" GET_ENCRYPTION, false: get_bucket_encryption(GetBucketEncryptionInput) -> GetBucketEncryptionOutput = bucket_settings::get_encryption;
    "PutBucketEncryption" PUT_ENCRYPTION, true: put_bucket_encryption(PutBucketEncryptionInput) -> PutBucketEncryptionOutput = bucket_settings::put_encryption;
    "DeleteBucketEncryption" PUT_ENCRYPTION, false: delete_bucket_encryption(DeleteBucketEncryptionInput) -> DeleteBucketEncryptionOutput = bucket_settings::delete_encryption;
    "GetObjectLockConfiguration" GET_LOCK, false: get_object_lock_configuration(GetObjectLockConfigurationInput) -> GetObjectLockConfigurationOutput = bucket_settings::get_lock;
    "PutObjectLockConfiguration" PUT_LOCK, true: put_object_lock_configuration(PutObjectLockConfigurationInput) -> PutObjectLockConfigurationOutput = bucket_settings::put_lock;

    with_data:
    "PutObject": put_object(PutObjectInput) -> PutObjectOutput = put::object;
    "UploadPart": upload_part(UploadPartInput) -> UploadPartOutput = multipart::upload_part;
}

pub(super) fn named(name: &str) -> Option<&'static Operation> {
    ALL.iter().find(|operation| operation.name == name)
}

fn etag(value: &str) -> Option<ETag> {
    Some(ETag::Strong(value.to_owned()))
}

fn owner(name: &str) -> Option<Owner> {
    Some(Owner { display_name: Some(name.to_owned()), id: Some(name.to_owned()) })
}

fn signed(size: u64) -> Option<i64> {
    size.try_into().ok()
}

/// Returns how many entries a page may have.
fn page_limit(asked: Option<i32>) -> S3Result<usize> {
    let asked = asked.map_or(Ok(usize::MAX), usize::try_from);
    asked
        .map(|asked| asked.min(crate::limits::PAGE))
        .map_err(|_| s3s::s3_error!(InvalidArgument, "The size of a page cannot be negative."))
}

/// Sets the field of an `s3s` type that is named after a checksum's algorithm.
macro_rules! with_checksum {
    ($document:expr, $checksum:expr) => {{
        use $crate::records::Algorithm;
        let mut document = $document;
        if let Some($crate::records::Checksum { algorithm, value }) = $checksum {
            let field = match algorithm {
                Algorithm::Crc32 => &mut document.checksum_crc32,
                Algorithm::Crc32c => &mut document.checksum_crc32c,
                Algorithm::Crc64Nvme => &mut document.checksum_crc64nvme,
                Algorithm::Sha1 => &mut document.checksum_sha1,
                Algorithm::Sha256 => &mut document.checksum_sha256,
            };
            *field = Some(value.clone());
        }
        document
    }};
}
use with_checksum;
