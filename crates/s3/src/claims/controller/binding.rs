//! The steps of binding one claim, and of releasing it. Each can be repeated after a crash.

use http::StatusCode;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use s3s::{S3Error, S3ErrorCode};
use serde::Serialize;
use serde_json::json;
use towline_kube::{Api, Client, Error, Event, EventPacer, EventRecorder, object_meta};

use super::Task;
use crate::catalog::claims::{self, Wanted};
use crate::claims::Claims;
use crate::claims::objects::{
    API_VERSION, BucketEndpoint, BucketSpec, BucketState, Claim, ClaimStatus, FINALIZER, LABEL,
    ObjectBucket, Phase, ReclaimPolicy, Reference, Settings,
};
use crate::claims::outputs::{Output, set_finalizer};
use crate::claims::request::{self, RequestError};
use crate::maintenance::describe;
use crate::names::BucketName;
use crate::records::ClaimRef;

const REGION: &str = "us-east-1";
/// How many steps of erasing a bucket are taken before the other claims get their turn.
const ERASE_STEPS: usize = 20;

#[derive(Debug, thiserror::Error)]
pub(super) enum BindingError {
    #[error(transparent)]
    Cluster(#[from] Error),
    #[error("{}", describe(.0))]
    Service(#[from] S3Error),
    #[error(transparent)]
    Request(#[from] RequestError),
    #[error("a {0} of the same name exists, and is not this claim's")]
    Taken(String),
}

impl BindingError {
    pub(super) fn is_conflict(&self) -> bool {
        matches!(self, Self::Cluster(error) if error.is_status(StatusCode::CONFLICT))
    }

    /// Returns whether the fault is in the claim, so that its owner should be told.
    fn is_claims_own(&self) -> bool {
        match self {
            // A ResourceQuota or an admission policy may refuse one namespace's objects.
            Self::Cluster(error) => {
                error.is_status(StatusCode::FORBIDDEN)
                    || error.is_status(StatusCode::UNPROCESSABLE_ENTITY)
            }
            Self::Service(error) => {
                error.status_code().is_some_and(|status| status.is_client_error())
            }
            Self::Request(_) | Self::Taken(_) => true,
        }
    }
}

pub(super) enum Progress {
    Settled,
    /// The claim cannot go on for now, and is tried again at the next pass.
    Waiting,
    /// A bucket is being erased, and the next pass should follow at once.
    Unfinished,
}

/// An ObjectBucket, as it is created.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct NewBucket<'a> {
    api_version: &'a str,
    kind: &'a str,
    metadata: ObjectMeta,
    spec: &'a BucketSpec,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Warning {
    namespace: String,
    name: String,
    uid: String,
    message: String,
}

pub(super) struct Binder<'a> {
    pub(super) claims: &'a Claims,
    cluster: Option<&'a str>,
    client: &'a Client,
    service: String,
    /// What this pass has found wrong.
    warnings: Vec<Warning>,
    pacer: EventPacer<Warning>,
}

impl<'a> Binder<'a> {
    pub(super) fn new(claims: &'a Claims, cluster: Option<&'a str>, client: &'a Client) -> Self {
        let service = claims.storage.key.service_id();
        Self {
            claims,
            cluster,
            client,
            service,
            warnings: Vec::new(),
            pacer: EventPacer::default(),
        }
    }

    pub(super) fn label(&self) -> String {
        self.claims.options.provisioner.replace('/', "-")
    }

    /// Returns whether this controller made a binding. If a cluster is in the kubeconfig twice, only one does.
    pub(super) fn owns(&self, bucket: &ObjectBucket) -> bool {
        let state = &bucket.spec.additional_state;
        state.service == self.service && state.cluster == self.cluster.unwrap_or_default()
    }

    /// Returns the cluster's name under which this service made a binding, if that is not its present name.
    pub(super) fn other_name<'b>(&self, bucket: &'b ObjectBucket) -> Option<&'b str> {
        let state = &bucket.spec.additional_state;
        (state.service == self.service && !self.owns(bucket)).then_some(&state.cluster)
    }

    pub(super) fn identity(&self, claim: &Reference) -> ClaimRef {
        let Reference { namespace, name, uid, .. } = claim.clone();
        ClaimRef { cluster: self.cluster.map(str::to_owned), namespace, name, uid }
    }

    fn claims_in(&self, namespace: &str) -> Api<'a, Claim> {
        Api::new(self.client, Claim::resource(), Some(namespace))
    }

    fn buckets(&self) -> Api<'a, ObjectBucket> {
        Api::new(self.client, ObjectBucket::resource(), None)
    }

    async fn set_status(
        &self,
        claim: &Claim,
        phase: Phase,
        message: Option<String>,
    ) -> Result<(), Error> {
        let status = ClaimStatus { phase: Some(phase), message };
        if claim.status != status {
            let api = self
                .claims_in(claim.metadata.namespace.as_deref().unwrap_or_default())
                .subresource("status");
            api.patch(
                &claim.metadata.name,
                &json!({"metadata": {"uid": claim.metadata.uid}, "status": status}),
            )
            .await?;
        }
        Ok(())
    }

    /// Returns the claim's ObjectBucket, and creates it if it is missing.
    async fn record(
        &self,
        identity: &ClaimRef,
        spec: &BucketSpec,
    ) -> Result<ObjectBucket, BindingError> {
        let usual = format!("obc-{}-{}", identity.namespace, identity.name);
        // The claim c in a-b and the claim b-c in a have the same usual name.
        let unique = format!(
            "{}-{}",
            usual[..usual.len().min(220)].trim_end_matches(['.', '-']),
            identity.digest()
        );
        for name in [usual, unique].into_iter().filter(|name| name.len() <= 253) {
            match self.buckets().get_optional(&name).await? {
                Some(found) if found.spec.claim_ref.uid != identity.uid => {}
                Some(found) if self.owns(&found) => return Ok(found),
                Some(_) => break,
                None => {
                    let metadata = ObjectMeta {
                        labels: Some([(LABEL.to_owned(), self.label())].into()),
                        finalizers: Some(vec![FINALIZER.to_owned()]),
                        ..object_meta(None, &name)
                    };
                    let new = NewBucket {
                        api_version: API_VERSION,
                        kind: "ObjectBucket",
                        metadata,
                        spec,
                    };
                    return Ok(self.buckets().create(&new).await?.decode()?);
                }
            }
        }
        Err(BindingError::Taken("ObjectBucket".to_owned()))
    }

    /// Returns what a claim asks for, and the spec of its ObjectBucket.
    fn plan(&self, task: &Task, claim: &Claim) -> Result<(Wanted, BucketSpec), RequestError> {
        let class = task.class.clone().unwrap_or_default();
        let mut spec =
            task.bucket.as_ref().map(|bucket| bucket.spec.clone()).unwrap_or_else(|| BucketSpec {
                storage_class_name: class.metadata.name,
                reclaim_policy: class.reclaim_policy,
                claim_ref: claim.reference(),
                endpoint: BucketEndpoint::default(),
                additional_state: BucketState {
                    service: self.service.clone(),
                    cluster: self.cluster.unwrap_or_default().to_owned(),
                    parameters: json!(class.parameters).to_string(),
                },
            });
        if spec.storage_class_name != claim.spec.storage_class_name {
            return Err(RequestError::ChangedClass(spec.storage_class_name));
        }
        let parameters: Settings =
            serde_json::from_str(&spec.additional_state.parameters).unwrap_or_default();
        let bound_to = task.bucket.as_ref().map(|bucket| bucket.spec.endpoint.bucket_name.as_str());
        let wanted = request::wanted(&claim.spec, &claim.metadata.uid, &parameters, bound_to)?;
        let endpoint = if self.cluster.is_some() {
            &self.claims.fleet_endpoint
        } else {
            &self.claims.own_endpoint
        };
        spec.endpoint = BucketEndpoint {
            bucket_host: endpoint.url_host(),
            bucket_port: endpoint.port,
            bucket_name: wanted.name().to_string(),
            region: REGION.to_owned(),
            sub_region: String::new(),
        };
        Ok((wanted, spec))
    }

    async fn bind(&self, task: &Task, claim: &Claim) -> Result<Progress, BindingError> {
        let reference = claim.reference();
        let (wanted, spec) = self.plan(task, claim)?;
        let [config_map, secret] = Output::read(self.client, &reference).await?;
        if let Some(taken) = [&config_map, &secret].into_iter().find(|output| output.is_taken()) {
            return Err(BindingError::Taken(taken.kind.clone()));
        }
        let api = self.claims_in(&reference.namespace);
        set_finalizer(&api, &claim.metadata, true).await?;
        let identity = task.identity.clone();
        let storage = &self.claims.storage;
        let key = storage
            .index
            .write(move |transaction| claims::bind(transaction, &identity, wanted))
            .await?;

        let bucket = match &task.bucket {
            Some(bucket) => bucket.clone(),
            None => self.record(&task.identity, &spec).await?,
        };
        let name = &bucket.metadata.name;
        if bucket.spec.endpoint != spec.endpoint {
            self.buckets().patch(name, &json!({"spec": {"endpoint": spec.endpoint}})).await?;
        }
        if bucket.status.phase != Some(Phase::Bound) {
            self.buckets()
                .subresource("status")
                .patch(name, &json!({"status": {"phase": Phase::Bound}}))
                .await?;
        }
        config_map
            .write_config_map(&self.label(), &spec.endpoint, self.claims.ca.as_deref())
            .await?;
        secret
            .write_secret(&self.label(), key.newest_id(), &storage.key.secret_of(key.newest_id()))
            .await?;
        if claim.spec.object_bucket_name != *name
            || claim.spec.bucket_name != spec.endpoint.bucket_name
        {
            let names = json!({"objectBucketName": name, "bucketName": spec.endpoint.bucket_name});
            api.patch(&reference.name, &json!({"metadata": {"uid": reference.uid}, "spec": names}))
                .await?;
        }
        self.set_status(claim, Phase::Bound, None).await?;
        Ok(Progress::Settled)
    }

    async fn release(&self, task: &Task, reference: &Reference) -> Result<Progress, BindingError> {
        // An administrator may just have changed the policy to Retain, and the watch may lag.
        let bucket = match &task.bucket {
            Some(seen) => self
                .buckets()
                .get_optional(&seen.metadata.name)
                .await?
                .filter(|now| now.metadata.uid == seen.metadata.uid),
            None => None,
        };
        let planned = task
            .claim
            .as_ref()
            .filter(|_| task.bucket.is_none())
            .and_then(|claim| self.plan(task, claim).ok());
        let spec =
            bucket.as_ref().map(|bucket| bucket.spec.clone()).or(planned.map(|(_, spec)| spec));
        let name: Option<BucketName> =
            spec.as_ref().and_then(|spec| spec.endpoint.bucket_name.parse().ok());
        // Data is erased only for a claim that is seen being deleted. A claim can also vanish by accident.
        // Whoever has edited its StorageClass may believe that it now has another policy.
        let erases = task.claim.as_ref().zip(bucket.as_ref()).is_some_and(|(claim, bucket)| {
            bucket.spec.reclaim_policy == ReclaimPolicy::Delete
                && bucket.spec.storage_class_name == claim.spec.storage_class_name
        });
        for step in 1.. {
            let identity = task.identity.clone();
            let name = name.clone();
            if self
                .claims
                .storage
                .index
                .write(move |transaction| {
                    claims::release(transaction, &identity, name.as_ref(), erases)
                })
                .await?
            {
                break;
            }
            if step == ERASE_STEPS {
                return Ok(Progress::Unfinished);
            }
        }
        for output in Output::read(self.client, reference).await? {
            output.delete().await?;
        }
        if let Some(bucket) = bucket {
            set_finalizer(&self.buckets(), &bucket.metadata, false).await?;
            self.buckets().delete(&bucket.metadata.name).await?;
        }
        if let Some(claim) = &task.claim {
            set_finalizer(&self.claims_in(&reference.namespace), &claim.metadata, false).await?;
        }
        Ok(Progress::Settled)
    }

    /// Releases a binding whose claim has gone without its finalizer's consent.
    async fn release_orphan(
        &self,
        task: &Task,
        reference: &Reference,
    ) -> Result<Progress, BindingError> {
        match self.claims_in(&reference.namespace).get_optional(&reference.name).await? {
            Some(claim) if claim.metadata.uid == reference.uid => Ok(Progress::Waiting),
            _ => self.release(task, reference).await,
        }
    }

    pub(super) async fn reconcile(&mut self, task: &Task) -> Result<Progress, BindingError> {
        let claim = match (&task.claim, &task.bucket) {
            (Some(claim), _) => claim,
            (None, Some(bucket)) => return self.release_orphan(task, &bucket.spec.claim_ref).await,
            (None, None) => return Ok(Progress::Settled),
        };
        let outcome = match claim.metadata.deletion_timestamp {
            Some(_) => self.release(task, &claim.reference()).await,
            None => self.bind(task, claim).await,
        };
        let error = match outcome {
            Err(error) if error.is_claims_own() => error,
            other => return other,
        };
        let message = error.to_string();
        let has_bucket = !matches!(&error, BindingError::Service(cause) if *cause.code() == S3ErrorCode::NoSuchBucket);
        // A bad edit takes nothing away from a claim that is bound.
        let phase = if has_bucket && claim.status.phase == Some(Phase::Bound) {
            Phase::Bound
        } else {
            Phase::Failed
        };
        self.set_status(claim, phase, Some(message.clone())).await?;
        let ClaimRef { namespace, name, uid, .. } = task.identity.clone();
        self.warnings.push(Warning { namespace, name, uid, message });
        Ok(Progress::Waiting)
    }

    /// Records the warnings of a pass as Events.
    pub(super) async fn record_events(&mut self) {
        let recorder = EventRecorder::new(self.client, "towline-s3");
        let resource = Claim::resource();
        for warning in self.pacer.due(std::mem::take(&mut self.warnings)) {
            let Warning { namespace, name, uid, message } = &warning;
            let event = Event {
                resource: &resource,
                namespace: Some(namespace),
                name,
                uid,
                is_warning: true,
                reason: "ClaimFailed",
                message,
            };
            match recorder.record(&event).await {
                Ok(()) => self.pacer.recorded(warning),
                Err(_) => self.pacer.failed(warning),
            }
        }
    }
}
