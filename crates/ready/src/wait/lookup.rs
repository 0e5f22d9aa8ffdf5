//! Verdicts that an object's own fields do not settle, and the requests that settle them.

use std::time::Duration;

use http::StatusCode;
use serde_json::Value;
use tokio::time::{Instant, sleep, timeout};
use towline_kube::{Collection, Error, Resource, RetryingReader};

use crate::judge::revision::{pod_labels, revision_number};
use crate::judge::workload::timed_out_replica_set;
use crate::judge::{Readiness, ReadinessState};
use crate::object::{group, has_status, reason_and_message};
use crate::view::{
    self, ApiResourceList, Object, ObjectList, OpenApiDocument, PersistentVolumeClaim, Schema,
    StorageClass,
};

/// The time between two requests for something that may be about to be created.
const INTERVAL: Duration = Duration::from_millis(500);
/// The time limit of a lookup in a wait that checks only once.
const SINGLE_CHECK_TIMEOUT: Duration = Duration::from_secs(2);
/// The Job controller records its last Event a moment after the Job has ended.
const EVENT_DELAY: Duration = Duration::from_secs(5);
/// The reasons of the Events with which a Job fails.
const JOB_FAILURES: [&str; 5] = [
    "BackoffLimitExceeded",
    "DeadlineExceeded",
    "FailedIndexes",
    "MaxFailedIndexesExceeded",
    "PodFailurePolicy",
];

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Lookup {
    /// Does this kind never have a status?
    HasNoStatus(Resource),
    /// Does the storage class of this name bind a claim only once a pod uses it?
    WaitsForConsumer(String),
    /// Is the ReplicaSet that passed a Deployment's deadline still the newest one?
    IsCurrentSet(TimedOutReplicaSet),
    /// Did this Job, which is gone, complete?
    JobOutcome { namespace: Option<String>, name: String, uid: Option<String> },
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct TimedOutReplicaSet {
    name: String,
    namespace: Option<String>,
    labels: Option<String>,
    deployment_uid: String,
    /// An answer holds for one generation of the Deployment.
    generation: i64,
}

/// The answer to a lookup.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Answer {
    Yes,
    /// The answer is no, or the caller may not find it out.
    No,
    /// The Job failed; the string says why.
    JobFailed(String),
}

async fn get(reader: &RetryingReader, path: &str) -> Result<Value, Error> {
    Ok(serde_json::from_slice(&reader.get_with_retries(path, None).await?).unwrap_or_default())
}

/// Waits for a document to exist. Returns `None` if the document cannot be read.
async fn get_once_there(reader: &RetryingReader, path: &str) -> Option<Value> {
    loop {
        match get(reader, path).await {
            Err(error) if error.is_status(StatusCode::NOT_FOUND) => sleep(INTERVAL).await,
            found => return found.ok(),
        }
    }
}

/// Whether a kind has no status, according to discovery and OpenAPI. Every user may read those, unlike a CRD.
async fn has_no_status(reader: &RetryingReader, resource: &Resource) -> Option<bool> {
    let api_version = resource.api_version();
    let served = get_once_there(reader, &format!("/apis/{api_version}")).await?;
    let subresource = format!("{}/status", resource.plural);
    if ApiResourceList(&served).resources().any(|one| one.name() == subresource) {
        return Some(false);
    }
    let is_of_the_kind = |schema: &&Value| {
        Schema(schema)
            .kinds()
            .any(|one| one.kind() == resource.kind && one.group() == resource.group)
    };
    loop {
        let document = get_once_there(reader, &format!("/openapi/v3/apis/{api_version}")).await?;
        match OpenApiDocument(&document).schemas().as_object()?.values().find(is_of_the_kind) {
            Some(schema) => return Some(Schema(schema).status().is_null()),
            None => sleep(INTERVAL).await,
        }
    }
}

async fn waits_for_consumer(reader: &RetryingReader, class: &str) -> Option<bool> {
    let path = Resource::built_in("StorageClass").path_of(None, class);
    Some(
        StorageClass(&get_once_there(reader, &path).await?).volume_binding_mode()
            == "WaitForFirstConsumer",
    )
}

/// The controller numbers a ReplicaSet before it writes the status, so a fresh list has the number.
async fn is_current_set(reader: &RetryingReader, timed_out: &TimedOutReplicaSet) -> Option<bool> {
    let all = Collection::of(Resource::built_in("ReplicaSet"), timed_out.namespace.as_deref());
    let sets = get(reader, &Collection { labels: timed_out.labels.clone(), ..all }.path(&[]))
        .await
        .ok()?;
    let own = ObjectList(&sets)
        .items()
        .filter(|set| Object(set).controller() == Some(&timed_out.deployment_uid));
    Some(Object(own.max_by_key(|set| revision_number(set))?).name() == timed_out.name)
}

async fn job_outcome(
    reader: &RetryingReader,
    namespace: Option<&str>,
    name: &str,
    uid: Option<&str>,
) -> Answer {
    let events = Collection::of(Resource::built_in("Event"), namespace)
        .with_field("involvedObject.kind", "Job")
        .with_field("involvedObject.name", name);
    let began = Instant::now();
    while let Ok(list) = get(reader, &events.path(&[])).await {
        let all = || ObjectList(&list).items().map(view::Event);
        let newest = all().max_by_key(|event| event.last_timestamp());
        let uid = uid.or(newest.and_then(view::Event::involved_uid));
        for event in all().filter(|event| event.involved_uid() == uid) {
            match event.reason() {
                "Completed" => return Answer::Yes,
                reason if JOB_FAILURES.contains(&reason) => {
                    return Answer::JobFailed(reason_and_message(event.0));
                }
                _ => {}
            }
        }
        if began.elapsed() >= EVENT_DELAY {
            break;
        }
        sleep(INTERVAL).await;
    }
    Answer::No
}

impl Lookup {
    /// Returns the lookup that could change this verdict. `is_deployed` says that a manifest names the object.
    pub(super) fn for_object(
        resource: &Resource,
        object: &Value,
        judged: &Readiness,
        is_deployed: bool,
    ) -> Option<Self> {
        let metadata = Object(object);
        match (group(object), metadata.kind(), judged.state) {
            ("apps", "Deployment", ReadinessState::Failed) => {
                Some(Self::IsCurrentSet(TimedOutReplicaSet {
                    name: timed_out_replica_set(object)?.to_owned(),
                    namespace: metadata.namespace().map(str::to_owned),
                    labels: pod_labels(object),
                    deployment_uid: metadata.uid().to_owned(),
                    generation: metadata.generation(),
                }))
            }
            ("", "PersistentVolumeClaim", ReadinessState::Progressing) if is_deployed => {
                let claim = PersistentVolumeClaim(object);
                let is_unclaimed = claim.phase() == "Pending"
                    && claim.volume_name().is_empty()
                    && claim.selected_node().is_none();
                let class = claim.storage_class_name();
                (is_unclaimed && !class.is_empty())
                    .then(|| Self::WaitsForConsumer(class.to_owned()))
            }
            (group, _, ReadinessState::Unknown) if !group.is_empty() && !has_status(object) => {
                Some(Self::HasNoStatus(resource.clone()))
            }
            _ => None,
        }
    }

    /// Returns the readiness of an object that was `judged` by its fields, given this answer or none yet.
    pub(super) fn readiness(&self, judged: &Readiness, answer: Option<&Answer>) -> Readiness {
        match (self, answer) {
            (Self::HasNoStatus(_), Some(Answer::Yes)) => {
                ReadinessState::Ready.because("it exists, and its kind has no status")
            }
            (Self::WaitsForConsumer(_), Some(Answer::Yes)) => {
                ReadinessState::Ready.because("it is bound when its first pod starts")
            }
            (Self::IsCurrentSet(_), None) => ReadinessState::Progressing.because(&judged.reason),
            (Self::IsCurrentSet(_), Some(Answer::No)) => {
                ReadinessState::Progressing.because(format!(
                    "it is rolling back, and this is of the revision before: {}",
                    judged.reason
                ))
            }
            _ => judged.clone(),
        }
    }

    /// Runs the lookup. Without `may_wait`, it soon gives up on something that does not exist yet.
    pub(super) async fn ask(&self, reader: &RetryingReader, may_wait: bool) -> Answer {
        if may_wait || matches!(self, Self::IsCurrentSet(_)) {
            return self.resolve(reader).await;
        }
        timeout(SINGLE_CHECK_TIMEOUT, self.resolve(reader)).await.unwrap_or(Answer::No)
    }

    async fn resolve(&self, reader: &RetryingReader) -> Answer {
        let holds = match self {
            Self::HasNoStatus(resource) => has_no_status(reader, resource).await.unwrap_or(false),
            Self::WaitsForConsumer(class) => {
                waits_for_consumer(reader, class).await.unwrap_or(false)
            }
            // If the ReplicaSets cannot be read, the Deployment's own condition is trusted.
            Self::IsCurrentSet(timed_out) => {
                is_current_set(reader, timed_out).await.unwrap_or(true)
            }
            Self::JobOutcome { namespace, name, uid } => {
                return job_outcome(reader, namespace.as_deref(), name, uid.as_deref()).await;
            }
        };
        if holds { Answer::Yes } else { Answer::No }
    }
}
