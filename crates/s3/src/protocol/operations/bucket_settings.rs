//! The settings of a bucket that S3's clients read and change.

use http::StatusCode;
use s3s::dto::{self, *};
use s3s::{S3Result, s3_error};

use crate::catalog::{buckets, custom_error};
use crate::index::Transaction;
use crate::lifecycle::Rules;
use crate::policy::Policy;
use crate::protocol::attributes::{tag_set, tags_of_set};
use crate::protocol::authorize::Call;
use crate::protocol::cors;
use crate::records::{
    Bucket, DefaultRetention, LockMode, ObjectLock, PublicAccessBlock, Versioning,
};
use crate::{limits, xml};

/// The longest default retention, in years.
const RETENTION_YEARS: u16 = 100;

async fn try_update<O: Default>(
    call: &Call,
    change: impl FnOnce(&mut Bucket) -> S3Result + Send + 'static,
) -> S3Result<O> {
    let target = call.target.clone();
    let update = move |transaction: &mut Transaction<'_>| {
        let mut bucket = buckets::current(transaction, &target.bucket.name, target.bucket.id)?;
        change(&mut bucket).map(|()| buckets::save(transaction, &bucket))
    };
    call.storage().index.write(update).await.map(|()| O::default())
}

async fn update<O: Default>(
    call: &Call,
    change: impl FnOnce(&mut Bucket) + Send + 'static,
) -> S3Result<O> {
    let change = |bucket: &mut Bucket| {
        change(bucket);
        Ok(())
    };
    try_update(call, change).await
}

fn stored_xml(document: &impl s3s::xml::Serialize) -> S3Result<Option<String>> {
    let text = Some(xml::write(document)?).filter(|text| text.len() <= limits::CONFIGURATION_BYTES);
    text.map(Some).ok_or_else(|| {
        s3_error!(MaxMessageLengthExceeded, "A configuration holds at most 256 KiB.")
    })
}

pub(super) async fn get_versioning(
    call: Call,
    _: GetBucketVersioningInput,
) -> S3Result<GetBucketVersioningOutput> {
    let status = match call.bucket().versioning {
        Versioning::Off => None,
        Versioning::Enabled => Some(BucketVersioningStatus::ENABLED),
        Versioning::Suspended => Some(BucketVersioningStatus::SUSPENDED),
    };
    Ok(GetBucketVersioningOutput {
        status: status.map(BucketVersioningStatus::from_static),
        mfa_delete: None,
    })
}

pub(super) async fn put_versioning(
    call: Call,
    input: PutBucketVersioningInput,
) -> S3Result<PutBucketVersioningOutput> {
    let given = input.versioning_configuration;
    if given.mfa_delete.is_some_and(|status| status.as_str() != MFADelete::DISABLED) {
        return Err(s3_error!(NotImplemented, "MFA delete is not supported."));
    }
    let versioning = match given.status.as_ref().map(BucketVersioningStatus::as_str) {
        Some(BucketVersioningStatus::ENABLED) => Versioning::Enabled,
        Some(BucketVersioningStatus::SUSPENDED) => Versioning::Suspended,
        _ => return Err(s3_error!(MalformedXML, "The status is Enabled or Suspended.")),
    };
    let set = move |bucket: &mut Bucket| {
        if versioning == Versioning::Suspended && bucket.object_lock.is_some() {
            return Err(s3_error!(
                InvalidBucketState,
                "A bucket with Object Lock keeps its versions."
            ));
        }
        bucket.versioning = versioning;
        Ok(())
    };
    try_update(&call, set).await
}

pub(super) async fn get_tags(
    call: Call,
    _: GetBucketTaggingInput,
) -> S3Result<GetBucketTaggingOutput> {
    let tags = Some(call.bucket().tags.clone()).filter(|tags| !tags.is_empty());
    Ok(GetBucketTaggingOutput {
        tag_set: tag_set(tags.ok_or_else(|| s3_error!(NoSuchTagSet, "The bucket has no tags."))?),
    })
}

pub(super) async fn put_tags(
    call: Call,
    input: PutBucketTaggingInput,
) -> S3Result<PutBucketTaggingOutput> {
    let tags = tags_of_set(input.tagging.tag_set, limits::BUCKET_TAGS)?;
    update(&call, |bucket| bucket.tags = tags).await
}

pub(super) async fn delete_tags(
    call: Call,
    _: DeleteBucketTaggingInput,
) -> S3Result<DeleteBucketTaggingOutput> {
    update(&call, |bucket| bucket.tags.clear()).await
}

pub(super) async fn get_cors(call: Call, _: GetBucketCorsInput) -> S3Result<GetBucketCorsOutput> {
    let text = call
        .bucket()
        .cors
        .as_ref()
        .ok_or_else(|| s3_error!(NoSuchCORSConfiguration, "The bucket has no CORS rules."))?;
    Ok(GetBucketCorsOutput { cors_rules: Some(xml::read::<CORSConfiguration>(text)?.cors_rules) })
}

pub(super) async fn put_cors(
    call: Call,
    input: PutBucketCorsInput,
) -> S3Result<PutBucketCorsOutput> {
    cors::validate(&input.cors_configuration)?;
    let text = stored_xml(&input.cors_configuration)?;
    update(&call, |bucket| bucket.cors = text).await
}

pub(super) async fn delete_cors(
    call: Call,
    _: DeleteBucketCorsInput,
) -> S3Result<DeleteBucketCorsOutput> {
    update(&call, |bucket| bucket.cors = None).await
}

pub(super) async fn get_lifecycle(
    call: Call,
    _: GetBucketLifecycleConfigurationInput,
) -> S3Result<GetBucketLifecycleConfigurationOutput> {
    let text = call.bucket().lifecycle.as_ref();
    let text = text.ok_or_else(|| {
        s3_error!(NoSuchLifecycleConfiguration, "The bucket has no lifecycle rules.")
    })?;
    Ok(GetBucketLifecycleConfigurationOutput {
        rules: Some(xml::read::<BucketLifecycleConfiguration>(text)?.rules),
        ..Default::default()
    })
}

pub(super) async fn put_lifecycle(
    call: Call,
    input: PutBucketLifecycleConfigurationInput,
) -> S3Result<PutBucketLifecycleConfigurationOutput> {
    let mut configuration = input.lifecycle_configuration.unwrap_or_default();
    for rule in
        configuration.rules.iter_mut().filter(|rule| rule.id.as_ref().is_none_or(String::is_empty))
    {
        rule.id = Some(hex::encode(towline_pki::random::<12, [u8; 12]>()));
    }
    Rules::new(&configuration)?;
    let text = stored_xml(&configuration)?;
    update(&call, |bucket| bucket.lifecycle = text).await
}

pub(super) async fn delete_lifecycle(
    call: Call,
    _: DeleteBucketLifecycleInput,
) -> S3Result<DeleteBucketLifecycleOutput> {
    update(&call, |bucket| bucket.lifecycle = None).await
}

pub(super) async fn get_policy(
    call: Call,
    _: GetBucketPolicyInput,
) -> S3Result<GetBucketPolicyOutput> {
    let policy = call
        .bucket()
        .policy
        .clone()
        .ok_or_else(|| s3_error!(NoSuchBucketPolicy, "The bucket has no policy."))?;
    Ok(GetBucketPolicyOutput { policy: Some(policy) })
}

pub(super) async fn put_policy(
    call: Call,
    input: PutBucketPolicyInput,
) -> S3Result<PutBucketPolicyOutput> {
    if input.confirm_remove_self_bucket_access == Some(true) {
        return Err(s3_error!(
            NotImplemented,
            "Whoever manages a bucket can always change its policy."
        ));
    }
    if input.policy.len() > limits::POLICY_BYTES {
        return Err(s3_error!(MalformedPolicy, "A policy holds at most 20 KiB."));
    }
    let is_public = Policy::parse(&input.policy, &input.bucket)?.is_public();
    let set = move |bucket: &mut Bucket| {
        if is_public && bucket.public_access_block.is_some_and(|block| block.block_public_policy) {
            return Err(s3_error!(AccessDenied, "The bucket blocks public policies."));
        }
        bucket.policy = Some(input.policy);
        Ok(())
    };
    try_update(&call, set).await
}

pub(super) async fn delete_policy(
    call: Call,
    _: DeleteBucketPolicyInput,
) -> S3Result<DeleteBucketPolicyOutput> {
    update(&call, |bucket| bucket.policy = None).await
}

pub(super) async fn policy_status(
    call: Call,
    input: GetBucketPolicyStatusInput,
) -> S3Result<GetBucketPolicyStatusOutput> {
    let policy =
        call.bucket().policy.as_ref().map(|text| Policy::parse(text, &input.bucket)).transpose()?;
    let is_public = Some(policy.is_some_and(|policy| policy.is_public()));
    Ok(GetBucketPolicyStatusOutput { policy_status: Some(PolicyStatus { is_public }) })
}

pub(super) async fn get_access_block(
    call: Call,
    _: GetPublicAccessBlockInput,
) -> S3Result<GetPublicAccessBlockOutput> {
    let block = call.bucket().public_access_block.ok_or_else(|| {
        custom_error(
            StatusCode::NOT_FOUND,
            "NoSuchPublicAccessBlockConfiguration",
            "The bucket has no such block.".to_owned(),
        )
    })?;
    let configuration = PublicAccessBlockConfiguration {
        block_public_acls: Some(block.block_public_acls),
        block_public_policy: Some(block.block_public_policy),
        ignore_public_acls: Some(block.ignore_public_acls),
        restrict_public_buckets: Some(block.restrict_public_buckets),
    };
    Ok(GetPublicAccessBlockOutput { public_access_block_configuration: Some(configuration) })
}

pub(super) async fn put_access_block(
    call: Call,
    input: PutPublicAccessBlockInput,
) -> S3Result<PutPublicAccessBlockOutput> {
    let given = input.public_access_block_configuration;
    let block = PublicAccessBlock {
        block_public_acls: given.block_public_acls == Some(true),
        ignore_public_acls: given.ignore_public_acls == Some(true),
        block_public_policy: given.block_public_policy == Some(true),
        restrict_public_buckets: given.restrict_public_buckets == Some(true),
    };
    update(&call, move |bucket| bucket.public_access_block = Some(block)).await
}

pub(super) async fn delete_access_block(
    call: Call,
    _: DeletePublicAccessBlockInput,
) -> S3Result<DeletePublicAccessBlockOutput> {
    update(&call, |bucket| bucket.public_access_block = None).await
}

pub(super) async fn get_encryption(
    call: Call,
    _: GetBucketEncryptionInput,
) -> S3Result<GetBucketEncryptionOutput> {
    if !call.bucket().declares_encryption {
        let mut error = s3_error!(
            ServerSideEncryptionConfigurationNotFoundError,
            "None has been set. All data is encrypted regardless."
        );
        error.set_status_code(StatusCode::NOT_FOUND);
        return Err(error);
    }
    let default = ServerSideEncryptionByDefault {
        kms_master_key_id: None,
        sse_algorithm: ServerSideEncryption::from_static(ServerSideEncryption::AES256),
    };
    let rules = vec![ServerSideEncryptionRule {
        apply_server_side_encryption_by_default: Some(default),
        bucket_key_enabled: None,
    }];
    Ok(GetBucketEncryptionOutput {
        server_side_encryption_configuration: Some(ServerSideEncryptionConfiguration { rules }),
    })
}

pub(super) async fn put_encryption(
    call: Call,
    input: PutBucketEncryptionInput,
) -> S3Result<PutBucketEncryptionOutput> {
    let rules = input.server_side_encryption_configuration.rules;
    let mut defaults =
        rules.iter().filter_map(|rule| rule.apply_server_side_encryption_by_default.as_ref());
    if !defaults.all(|default| default.sse_algorithm.as_str() == ServerSideEncryption::AES256) {
        return Err(s3_error!(NotImplemented, "SSE-KMS is not supported."));
    }
    update(&call, |bucket| bucket.declares_encryption = true).await
}

pub(super) async fn delete_encryption(
    call: Call,
    _: DeleteBucketEncryptionInput,
) -> S3Result<DeleteBucketEncryptionOutput> {
    update(&call, |bucket| bucket.declares_encryption = false).await
}

pub(super) async fn get_lock(
    call: Call,
    _: GetObjectLockConfigurationInput,
) -> S3Result<GetObjectLockConfigurationOutput> {
    let lock = call.bucket().object_lock.clone();
    let lock = lock.ok_or_else(|| {
        s3_error!(
            ObjectLockConfigurationNotFoundError,
            "The bucket does not have Object Lock enabled."
        )
    })?;
    let rule = lock.default_retention.map(|DefaultRetention { mode, days, years }| {
        let mode = Some(ObjectLockRetentionMode::from_static(mode.name()));
        ObjectLockRule {
            default_retention: Some(dto::DefaultRetention {
                mode,
                days: days.map(Into::into),
                years: years.map(Into::into),
            }),
        }
    });
    let object_lock_enabled = Some(ObjectLockEnabled::from_static(ObjectLockEnabled::ENABLED));
    Ok(GetObjectLockConfigurationOutput {
        object_lock_configuration: Some(ObjectLockConfiguration { object_lock_enabled, rule }),
    })
}

fn default_retention(given: dto::DefaultRetention) -> S3Result<DefaultRetention> {
    let mode = given
        .mode
        .and_then(|mode| LockMode::parse(mode.as_str()))
        .filter(|_| given.days.is_some() != given.years.is_some());
    let mode = mode.ok_or_else(|| {
        s3_error!(MalformedXML, "A default retention has a mode, and either Days or Years.")
    })?;
    let period = |number: Option<i32>, most: u16| {
        let checked = number
            .map(|number| u16::try_from(number).ok().filter(|number| (1..=most).contains(number)));
        let invalid = || {
            custom_error(
                StatusCode::BAD_REQUEST,
                "InvalidRetentionPeriod",
                "A retention lasts from a day to 100 years.".to_owned(),
            )
        };
        checked.map(|number| number.ok_or_else(invalid)).transpose()
    };
    Ok(DefaultRetention {
        mode,
        days: period(given.days, RETENTION_YEARS * 365)?,
        years: period(given.years, RETENTION_YEARS)?,
    })
}

pub(super) async fn put_lock(
    call: Call,
    input: PutObjectLockConfigurationInput,
) -> S3Result<PutObjectLockConfigurationOutput> {
    let given = input.object_lock_configuration.unwrap_or_default();
    if given.object_lock_enabled.is_none_or(|status| status.as_str() != ObjectLockEnabled::ENABLED)
    {
        return Err(s3_error!(MalformedXML, "ObjectLockEnabled must be Enabled."));
    }
    let default_retention =
        given.rule.and_then(|rule| rule.default_retention).map(default_retention).transpose()?;
    let set = |bucket: &mut Bucket| {
        if bucket.versioning != Versioning::Enabled {
            return Err(s3_error!(
                InvalidBucketState,
                "Object Lock needs versioning to be enabled."
            ));
        }
        bucket.object_lock = Some(ObjectLock { default_retention });
        Ok(())
    };
    try_update(&call, set).await
}
