//! Listing, creating and deleting buckets, and their ACL, which is always private.

use std::sync::Arc;

use s3s::dto::{self, *};
use s3s::{S3Result, s3_error};

use super::owner;
use crate::catalog::buckets;
use crate::index::Transaction;
use crate::names::{BucketName, ClassName};
use crate::protocol::attributes::{check_private, no_acls};
use crate::protocol::authorize::{Call, Caller, denied};
use crate::records::{AccessKey, Bucket, ObjectLock, Records, Versioning};

const DEFAULT_REGION: &str = "us-east-1";

fn reaches(key: &AccessKey, bucket: &Bucket) -> bool {
    key.is_admin || bucket.is_owned_by(key.id) || bucket.grants.contains_key(&key.id)
}

fn region(bucket: &Bucket) -> String {
    bucket.region.as_deref().unwrap_or(DEFAULT_REGION).to_owned()
}

pub(super) async fn list(
    caller: Arc<Caller>,
    input: ListBucketsInput,
) -> S3Result<ListBucketsOutput> {
    let key = caller.key.as_ref().ok_or_else(denied)?;
    let mut span =
        Bucket::all().with_prefix(input.prefix.as_deref().unwrap_or_default().as_bytes());
    input.continuation_token.iter().for_each(|name| span.skip_through(name.as_bytes()));
    let all = caller.storage().index.read(move |view| Ok(view.all(&span)?)).await?;
    let is_wanted = |bucket: &&Bucket| {
        reaches(key, bucket) && input.bucket_region.iter().all(|wanted| *wanted == region(bucket))
    };
    let mut wanted = all.iter().filter(is_wanted);
    let limit =
        input.max_buckets.and_then(|limit| usize::try_from(limit).ok()).unwrap_or(usize::MAX);
    let describe = |bucket: &Bucket| dto::Bucket {
        name: Some(bucket.name.to_string()),
        creation_date: Some(bucket.id.into()),
        bucket_region: Some(region(bucket)),
    };
    let buckets: Vec<dto::Bucket> = wanted.by_ref().take(limit.max(1)).map(describe).collect();
    Ok(ListBucketsOutput {
        continuation_token: wanted.next().and_then(|_| buckets.last()?.name.clone()),
        buckets: Some(buckets),
        owner: owner(key.name.as_str()),
        prefix: input.prefix.clone(),
    })
}

pub(super) async fn create(
    caller: Arc<Caller>,
    input: CreateBucketInput,
) -> S3Result<CreateBucketOutput> {
    let key = caller.key.clone().ok_or_else(denied)?;
    let name: BucketName =
        input.bucket.parse().map_err(|problem| s3_error!(InvalidBucketName, "{problem}"))?;
    check_private(caller.header("x-amz-acl"))?;
    if input
        .object_ownership
        .is_some_and(|ownership| ownership.as_str() != ObjectOwnership::BUCKET_OWNER_ENFORCED)
    {
        return Err(no_acls());
    }
    let configuration = input.create_bucket_configuration.unwrap_or_default();
    if configuration.bucket.is_some() || configuration.location.is_some() {
        return Err(s3_error!(NotImplemented, "Directory buckets are not supported."));
    }
    let region = configuration.location_constraint.map(|region| region.as_str().to_owned());
    let region = region.filter(|region| !region.is_empty() && region != DEFAULT_REGION);
    if region.iter().any(|region| {
        region.len() > 63
            || !region.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
    }) {
        return Err(s3_error!(
            InvalidLocationConstraint,
            "A region has up to 63 letters, digits and '-'."
        ));
    }
    let has_lock = input.object_lock_enabled_for_bucket == Some(true);
    let create = move |transaction: &mut Transaction<'_>| {
        match transaction.get(&Bucket::key(name.as_str()))? {
            // Many clients create their bucket before each upload, which S3 answers with a success too.
            Some(bucket)
                if reaches(&key, &bucket) && (!has_lock || bucket.object_lock.is_some()) =>
            {
                return Ok(());
            }
            Some(bucket) if reaches(&key, &bucket) => {
                return Err(s3_error!(
                    BucketAlreadyOwnedByYou,
                    "The bucket exists, without Object Lock."
                ));
            }
            _ if !(key.is_admin || key.creates_buckets) => {
                return Err(s3_error!(
                    AccessDenied,
                    "The key {} may not create buckets.",
                    key.name
                ));
            }
            _ => {}
        }
        let bucket = Bucket {
            owner: Some(key.identity()),
            region,
            versioning: if has_lock { Versioning::Enabled } else { Versioning::Off },
            object_lock: has_lock.then(ObjectLock::default),
            ..buckets::create(transaction, name, ClassName::default())?
        };
        buckets::save(transaction, &bucket);
        Ok(())
    };
    caller.storage().index.write(create).await?;
    Ok(CreateBucketOutput { location: Some(format!("/{}", input.bucket)) })
}

pub(super) async fn head(call: Call, _: HeadBucketInput) -> S3Result<HeadBucketOutput> {
    Ok(HeadBucketOutput { bucket_region: Some(region(call.bucket())), ..Default::default() })
}

pub(super) async fn location(
    call: Call,
    _: GetBucketLocationInput,
) -> S3Result<GetBucketLocationOutput> {
    Ok(GetBucketLocationOutput {
        location_constraint: call.bucket().region.clone().map(Into::into),
    })
}

pub(super) async fn delete(call: Call, _: DeleteBucketInput) -> S3Result<DeleteBucketOutput> {
    loop {
        let target = call.target.clone();
        let delete = move |transaction: &mut Transaction<'_>| {
            let bucket = buckets::for_change(transaction, &target.bucket)?;
            buckets::delete(transaction, &bucket)
        };
        if call.storage().index.write(delete).await? {
            return Ok(DeleteBucketOutput::default());
        }
    }
}

pub(super) fn private_grants(call: &Call) -> Option<Vec<Grant>> {
    let name = Some(call.target.owner_name().to_owned());
    let grantee = Grantee {
        display_name: name.clone(),
        id: name,
        type_: Type::from_static(Type::CANONICAL_USER),
        email_address: None,
        uri: None,
    };
    Some(vec![Grant {
        grantee: Some(grantee),
        permission: Some(Permission::from_static(Permission::FULL_CONTROL)),
    }])
}

/// Fails unless the request sets the ACL that everything already has.
pub(super) fn check_acl(call: &Call, document: Option<AccessControlPolicy>) -> S3Result {
    check_private(call.caller.header("x-amz-acl"))?;
    let is_owners = |grant: &Grant| {
        grant
            .grantee
            .as_ref()
            .is_some_and(|grantee| grantee.id.as_deref() == Some(call.target.owner_name()))
            && grant
                .permission
                .as_ref()
                .is_some_and(|permission| permission.as_str() == Permission::FULL_CONTROL)
    };
    match document.map(|document| document.grants.unwrap_or_default()) {
        Some(grants) if grants.is_empty() || !grants.iter().all(is_owners) => Err(no_acls()),
        _ => Ok(()),
    }
}

pub(super) async fn get_acl(call: Call, _: GetBucketAclInput) -> S3Result<GetBucketAclOutput> {
    Ok(GetBucketAclOutput { grants: private_grants(&call), owner: owner(call.target.owner_name()) })
}

pub(super) async fn put_acl(call: Call, input: PutBucketAclInput) -> S3Result<PutBucketAclOutput> {
    check_acl(&call, input.access_control_policy).map(|()| Default::default())
}

pub(super) async fn ownership(
    _: Call,
    _: GetBucketOwnershipControlsInput,
) -> S3Result<GetBucketOwnershipControlsOutput> {
    let rule = OwnershipControlsRule {
        object_ownership: ObjectOwnership::from_static(ObjectOwnership::BUCKET_OWNER_ENFORCED),
    };
    Ok(GetBucketOwnershipControlsOutput {
        ownership_controls: Some(OwnershipControls { rules: vec![rule] }),
    })
}
