//! DeleteObject and DeleteObjects.

use s3s::dto::*;
use s3s::{S3ErrorCode, S3Result, s3_error};

use crate::catalog::buckets;
use crate::catalog::objects::{self, DeleteCondition, Deletion, VersionId};
use crate::index::Transaction;
use crate::limits;
use crate::names::Time;
use crate::policy::Action;
use crate::protocol::authorize::Call;
use crate::records::Bucket;

struct Request {
    key: String,
    id: Option<VersionId>,
    condition: DeleteCondition,
    bypasses_governance: bool,
}

impl Request {
    fn new(call: &Call, object: &ObjectIdentifier, etag: Option<ETagCondition>) -> S3Result<Self> {
        if !(1..=limits::KEY_BYTES).contains(&object.key.len()) {
            return Err(s3_error!(KeyTooLongError, "A key has 1 to 1,024 bytes."));
        }
        Ok(Self {
            key: object.key.clone(),
            id: object.version_id.as_deref().map(str::parse).transpose()?,
            condition: DeleteCondition {
                etag,
                size: object.size.map(|size| size.try_into().unwrap_or(u64::MAX)),
                modified: object.last_modified_time.as_ref().map(Time::from),
            },
            bypasses_governance: call.bypasses_governance(&object.key),
        })
    }

    fn apply(&self, transaction: &mut Transaction<'_>, bucket: &Bucket) -> S3Result<Deletion> {
        objects::delete(
            transaction,
            bucket,
            &self.key,
            self.id,
            &self.condition,
            self.bypasses_governance,
        )
    }
}

pub(super) async fn one(call: Call, input: DeleteObjectInput) -> S3Result<DeleteObjectOutput> {
    let object = ObjectIdentifier {
        key: input.key,
        version_id: input.version_id,
        size: input.if_match_size,
        last_modified_time: input.if_match_last_modified_time,
        e_tag: None,
    };
    let request = Request::new(&call, &object, input.if_match)?;
    let target = call.target.clone();
    let delete = move |transaction: &mut Transaction<'_>| {
        let bucket = buckets::for_change(transaction, &target.bucket)?;
        request.apply(transaction, &bucket)
    };
    let Deletion { version_id, is_delete_marker } = call.storage().index.write(delete).await?;
    Ok(DeleteObjectOutput {
        delete_marker: is_delete_marker.then_some(true),
        version_id,
        ..Default::default()
    })
}

pub(super) async fn many(call: Call, input: DeleteObjectsInput) -> S3Result<DeleteObjectsOutput> {
    let Delete { objects, quiet } = input.delete;
    if !(1..=limits::PAGE).contains(&objects.len()) {
        return Err(s3_error!(MalformedXML, "A request deletes 1 to 1,000 objects."));
    }
    let admit = |object: &ObjectIdentifier| {
        call.require(
            Action::DELETE_OBJECT.on_version(object.version_id.is_some()),
            Some(&object.key),
        )?;
        let etag = object.e_tag.clone().map(|etag| {
            if etag.value() == "*" { ETagCondition::Any } else { ETagCondition::ETag(etag) }
        });
        Request::new(&call, object, etag)
    };
    let requests: Vec<S3Result<Request>> = objects.iter().map(admit).collect();
    let target = call.target.clone();
    let delete = move |transaction: &mut Transaction<'_>| {
        let bucket = buckets::for_change(transaction, &target.bucket)?;
        let mut outcomes = Vec::new();
        for request in requests {
            match request.and_then(|request| request.apply(transaction, &bucket)) {
                // A refusal comes before any change, but a failure of the index may come half way.
                Err(error) if *error.code() == S3ErrorCode::ServiceUnavailable => {
                    return Err(error);
                }
                outcome => outcomes.push(outcome),
            }
        }
        Ok(outcomes)
    };
    let outcomes = call.storage().index.write(delete).await?;

    let mut deleted = Vec::new();
    let mut errors = Vec::new();
    for (ObjectIdentifier { key, version_id, .. }, outcome) in objects.into_iter().zip(outcomes) {
        match outcome {
            Ok(_) if quiet == Some(true) => {}
            Ok(done) => deleted.push(DeletedObject {
                key: Some(key),
                version_id,
                delete_marker: done.is_delete_marker.then_some(true),
                delete_marker_version_id: done.version_id.filter(|_| done.is_delete_marker),
            }),
            Err(error) => errors.push(Error {
                key: Some(key),
                version_id,
                code: Some(error.code().as_str().to_owned()),
                message: error.message().map(str::to_owned),
            }),
        }
    }
    Ok(DeleteObjectsOutput { deleted: Some(deleted), errors: Some(errors), ..Default::default() })
}
