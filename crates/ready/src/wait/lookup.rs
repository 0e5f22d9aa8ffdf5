//! Verdicts that an object's own fields do not settle, and the requests that settle them.

use std::time::Duration;

use http::StatusCode;
use serde_json::Value;
use tokio::time::{Instant, sleep, timeout};
use towline_kube::{Collection, Direct, Error, Resource};

use crate::judge::workload::{blamed_replica_set, pod_labels, revision_number};
use crate::object::{Fields, controller, group, has_status, reason_and_message};
use crate::{Readiness, State};

/// What is asked for may have been created a moment ago, so it is asked for again after this time.
const INTERVAL: Duration = Duration::from_millis(500);
/// The time that a wait with no timeout gives a lookup.
const ONE_LOOK: Duration = Duration::from_secs(2);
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
    IsCurrentSet(BlamedSet),
    /// Did this Job, which is gone, complete?
    JobOutcome { namespace: Option<String>, name: String, uid: Option<String> },
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct BlamedSet {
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

async fn get(way: &Direct, path: &str) -> Result<Value, Error> {
    Ok(serde_json::from_slice(&way.get_surely(path, None).await?).unwrap_or_default())
}

/// Waits for a document to exist, and returns none if it cannot be read.
async fn get_once_there(way: &Direct, path: &str) -> Option<Value> {
    loop {
        match get(way, path).await {
            Err(error) if error.is_status(StatusCode::NOT_FOUND) => sleep(INTERVAL).await,
            found => return found.ok(),
        }
    }
}

/// Every user may read discovery and OpenAPI, which few may do with a CRD.
async fn has_no_status(way: &Direct, resource: &Resource) -> Option<bool> {
    let api_version = resource.api_version();
    let served = get_once_there(way, &format!("/apis/{api_version}")).await?;
    let subresource = format!("{}/status", resource.plural);
    if served["resources"].items().iter().any(|one| one["name"] == subresource.as_str()) {
        return Some(false);
    }
    let is_of_the_kind = |schema: &&Value| {
        let kinds = schema["x-kubernetes-group-version-kind"].items();
        kinds.iter().any(|one| one["kind"] == *resource.kind && one["group"] == *resource.group)
    };
    loop {
        let document = get_once_there(way, &format!("/openapi/v3/apis/{api_version}")).await?;
        match document["components"]["schemas"].as_object()?.values().find(is_of_the_kind) {
            Some(schema) => return Some(schema["properties"]["status"].is_null()),
            None => sleep(INTERVAL).await,
        }
    }
}

async fn waits_for_consumer(way: &Direct, class: &str) -> Option<bool> {
    let path = Resource::built_in("StorageClass").path_of(None, class);
    Some(get_once_there(way, &path).await?["volumeBindingMode"] == "WaitForFirstConsumer")
}

/// The controller numbers a ReplicaSet before it writes the status, so a fresh list has the number.
async fn is_current_set(way: &Direct, blamed: &BlamedSet) -> Option<bool> {
    let all = Collection::of(Resource::built_in("ReplicaSet"), blamed.namespace.as_deref());
    let sets =
        get(way, &Collection { labels: blamed.labels.clone(), ..all }.path(&[])).await.ok()?;
    let own =
        sets["items"].items().iter().filter(|set| controller(set) == Some(&blamed.deployment_uid));
    Some(own.max_by_key(|set| revision_number(set))?["metadata"]["name"] == *blamed.name)
}

async fn job_outcome(
    way: &Direct,
    namespace: Option<&str>,
    name: &str,
    uid: Option<&str>,
) -> Answer {
    let events = Collection::of(Resource::built_in("Event"), namespace)
        .with_field("involvedObject.kind", "Job")
        .with_field("involvedObject.name", name);
    let began = Instant::now();
    while let Ok(list) = get(way, &events.path(&[])).await {
        let all = list["items"].items();
        let newest = all.iter().max_by_key(|event| event["lastTimestamp"].text());
        let uid = uid.or(newest.and_then(|event| event["involvedObject"]["uid"].as_str()));
        for event in all.iter().filter(|event| event["involvedObject"]["uid"].as_str() == uid) {
            match event["reason"].text() {
                "Completed" => return Answer::Yes,
                reason if JOB_FAILURES.contains(&reason) => {
                    return Answer::JobFailed(reason_and_message(event));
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
    /// The lookup that could change this verdict. `is_deployed` says that a manifest names the object.
    pub(super) fn for_object(
        resource: &Resource,
        object: &Value,
        judged: &Readiness,
        is_deployed: bool,
    ) -> Option<Self> {
        let metadata = &object["metadata"];
        match (group(object), object["kind"].text(), judged.state) {
            ("apps", "Deployment", State::Failed) => Some(Self::IsCurrentSet(BlamedSet {
                name: blamed_replica_set(object)?.to_owned(),
                namespace: metadata["namespace"].as_str().map(str::to_owned),
                labels: pod_labels(object),
                deployment_uid: metadata["uid"].text().to_owned(),
                generation: metadata["generation"].count(),
            })),
            ("", "PersistentVolumeClaim", State::Progressing) if is_deployed => {
                let has_consumer =
                    metadata["annotations"]["volume.kubernetes.io/selected-node"].is_string();
                let is_unclaimed = object["status"]["phase"] == "Pending"
                    && object["spec"]["volumeName"].text().is_empty()
                    && !has_consumer;
                let class = object["spec"]["storageClassName"].text();
                (is_unclaimed && !class.is_empty())
                    .then(|| Self::WaitsForConsumer(class.to_owned()))
            }
            (group, _, State::Unknown) if !group.is_empty() && !has_status(object) => {
                Some(Self::HasNoStatus(resource.clone()))
            }
            _ => None,
        }
    }

    /// The readiness of an object that was `judged` by its fields, given this answer or none yet.
    pub(super) fn readiness(&self, judged: &Readiness, answer: Option<&Answer>) -> Readiness {
        match (self, answer) {
            (Self::HasNoStatus(_), Some(Answer::Yes)) => {
                State::Ready.because("it exists, and its kind has no status")
            }
            (Self::WaitsForConsumer(_), Some(Answer::Yes)) => {
                State::Ready.because("it is bound when its first pod starts")
            }
            (Self::IsCurrentSet(_), None) => State::Progressing.because(&judged.reason),
            (Self::IsCurrentSet(_), Some(Answer::No)) => State::Progressing.because(format!(
                "it is rolling back, and this is of the revision before: {}",
                judged.reason
            )),
            _ => judged.clone(),
        }
    }

    /// A wait that looks only once is not patient, and gives up on what does not exist yet.
    pub(super) async fn ask(&self, way: &Direct, is_patient: bool) -> Answer {
        if is_patient || matches!(self, Self::IsCurrentSet(_)) {
            return self.find_out(way).await;
        }
        timeout(ONE_LOOK, self.find_out(way)).await.unwrap_or(Answer::No)
    }

    async fn find_out(&self, way: &Direct) -> Answer {
        let holds = match self {
            Self::HasNoStatus(resource) => has_no_status(way, resource).await.unwrap_or(false),
            Self::WaitsForConsumer(class) => waits_for_consumer(way, class).await.unwrap_or(false),
            // If the ReplicaSets cannot be read, the Deployment's own word stands.
            Self::IsCurrentSet(blamed) => is_current_set(way, blamed).await.unwrap_or(true),
            Self::JobOutcome { namespace, name, uid } => {
                return job_outcome(way, namespace.as_deref(), name, uid.as_deref()).await;
            }
        };
        if holds { Answer::Yes } else { Answer::No }
    }
}
