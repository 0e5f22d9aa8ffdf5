//! The tags, the lock and the ACL of a version.

use s3s::dto::*;
use s3s::{S3Result, s3_error};

use super::bucket::{check_acl, private_grants};
use super::owner;
use crate::catalog::{buckets, objects};
use crate::index::Transaction;
use crate::limits;
use crate::names::Time;
use crate::protocol::attributes::{legal_hold_name, parse_legal_hold, tag_set, tags_of_set};
use crate::protocol::authorize::Call;
use crate::records::{Attributes, LockMode, Retention, Tags, Version};

async fn attributes(call: &Call, key: &str) -> S3Result<Attributes> {
    let version = call.find(key).await?.version;
    call.tell_version_id(&version);
    Ok(version.attributes)
}

/// Changes the attributes of the version that the request names. `change` is also given the time.
async fn update(
    call: &Call,
    key: String,
    change: impl FnOnce(&mut Attributes, Time) -> S3Result + Send + 'static,
) -> S3Result {
    let id = call.caller.version_id()?;
    let target = call.target.clone();
    let update = move |transaction: &mut Transaction<'_>| {
        let bucket = buckets::for_change(transaction, &target.bucket)?;
        let mut version = match objects::find(transaction, &bucket, &key, id)? {
            Some(version) if !version.is_delete_marker => version,
            Some(_) if id.is_some() => {
                return Err(s3_error!(MethodNotAllowed, "The version is a delete marker."));
            }
            None if id.is_some() => {
                return Err(s3_error!(NoSuchVersion, "The object has no such version."));
            }
            _ => return Err(objects::no_such_key()),
        };
        change(&mut version.attributes, transaction.now())?;
        transaction.put(Version::key(bucket.id, &key, version.time), &version);
        Ok(version)
    };
    call.storage().index.write(update).await.map(|version| call.tell_version_id(&version))
}

async fn set_tags(call: &Call, key: String, tags: Tags) -> S3Result {
    let set = |attributes: &mut Attributes, _| {
        attributes.tags = tags;
        Ok(())
    };
    update(call, key, set).await
}

pub(super) async fn get_tags(
    call: Call,
    input: GetObjectTaggingInput,
) -> S3Result<GetObjectTaggingOutput> {
    Ok(GetObjectTaggingOutput {
        tag_set: tag_set(attributes(&call, &input.key).await?.tags),
        version_id: None,
    })
}

pub(super) async fn put_tags(
    call: Call,
    input: PutObjectTaggingInput,
) -> S3Result<PutObjectTaggingOutput> {
    set_tags(&call, input.key, tags_of_set(input.tagging.tag_set, limits::OBJECT_TAGS)?)
        .await
        .map(|()| Default::default())
}

pub(super) async fn delete_tags(
    call: Call,
    input: DeleteObjectTaggingInput,
) -> S3Result<DeleteObjectTaggingOutput> {
    set_tags(&call, input.key, Tags::new()).await.map(|()| Default::default())
}

pub(super) async fn get_retention(
    call: Call,
    input: GetObjectRetentionInput,
) -> S3Result<GetObjectRetentionOutput> {
    call.check_object_lock()?;
    let retention = attributes(&call, &input.key).await?.retention;
    let Retention { mode, until } = retention
        .ok_or_else(|| s3_error!(NoSuchObjectLockConfiguration, "The version has no retention."))?;
    let mode = Some(ObjectLockRetentionMode::from_static(mode.name()));
    Ok(GetObjectRetentionOutput {
        retention: Some(ObjectLockRetention { mode, retain_until_date: Some(until.into()) }),
    })
}

pub(super) async fn put_retention(
    call: Call,
    input: PutObjectRetentionInput,
) -> S3Result<PutObjectRetentionOutput> {
    call.check_object_lock()?;
    let given = input.retention.unwrap_or_default();
    let mode = given.mode.map(|mode| LockMode::parse(mode.as_str()));
    let new = match (mode, given.retain_until_date.as_ref().map(Time::from)) {
        (None, None) => None,
        (Some(Some(_)), Some(until)) if until <= Time::now() => {
            return Err(s3_error!(InvalidArgument, "The retention must end in the future."));
        }
        (Some(Some(mode)), Some(until)) => Some(Retention { mode, until }),
        _ => {
            return Err(s3_error!(
                MalformedXML,
                "A retention has the mode GOVERNANCE or COMPLIANCE, and a date."
            ));
        }
    };
    let bypasses = call.bypasses_governance(&input.key);
    let set = move |attributes: &mut Attributes, now| {
        let binding = attributes
            .retention
            .filter(|old| old.until > now && !(old.mode == LockMode::Governance && bypasses));
        // S3's dates have milliseconds, so a client that repeats the date may have lost the rest.
        let extends = |old: Retention| {
            new.is_some_and(|new| new.mode == old.mode && new.until.0 / 1000 >= old.until.0 / 1000)
        };
        if !binding.is_none_or(extends) {
            return Err(s3_error!(AccessDenied, "The version's retention can only be extended."));
        }
        attributes.retention = new;
        Ok(())
    };
    update(&call, input.key, set).await.map(|()| Default::default())
}

pub(super) async fn get_legal_hold(
    call: Call,
    input: GetObjectLegalHoldInput,
) -> S3Result<GetObjectLegalHoldOutput> {
    call.check_object_lock()?;
    let hold = attributes(&call, &input.key).await?.legal_hold;
    let is_on = hold.ok_or_else(|| {
        s3_error!(NoSuchObjectLockConfiguration, "The version has no legal hold.")
    })?;
    let status = Some(ObjectLockLegalHoldStatus::from_static(legal_hold_name(is_on)));
    Ok(GetObjectLegalHoldOutput { legal_hold: Some(ObjectLockLegalHold { status }) })
}

pub(super) async fn put_legal_hold(
    call: Call,
    input: PutObjectLegalHoldInput,
) -> S3Result<PutObjectLegalHoldOutput> {
    call.check_object_lock()?;
    let is_on = input.legal_hold.and_then(|hold| parse_legal_hold(hold.status?.as_str()));
    let is_on = is_on.ok_or_else(|| s3_error!(MalformedXML, "A legal hold is ON or OFF."))?;
    let set = move |attributes: &mut Attributes, _| {
        attributes.legal_hold = Some(is_on);
        Ok(())
    };
    update(&call, input.key, set).await.map(|()| Default::default())
}

pub(super) async fn get_acl(call: Call, input: GetObjectAclInput) -> S3Result<GetObjectAclOutput> {
    call.find(&input.key).await?;
    Ok(GetObjectAclOutput {
        grants: private_grants(&call),
        owner: owner(call.target.owner_name()),
        ..Default::default()
    })
}

pub(super) async fn put_acl(call: Call, input: PutObjectAclInput) -> S3Result<PutObjectAclOutput> {
    call.find(&input.key).await?;
    check_acl(&call, input.access_control_policy).map(|()| Default::default())
}
