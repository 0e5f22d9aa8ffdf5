//! Binds and releases the claims of one cluster.

mod binding;

use std::collections::{BTreeSet, HashMap};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use k8s_openapi::api::storage::v1 as storage;
use towline_kube::{
    Client, Collection, ConfigSource, Error, Mirror, ObjectKey, PartialObject, ReconcileLoop,
    Reconciled, Resource, RetryingReader,
};

use self::binding::{Binder, BindingError};
use super::objects::{Claim, LABEL, ObjectBucket, StorageClass};
use super::{Claims, Notice, definitions};
use crate::records::{AccessKey, Bucket, ClaimRef, Records};

/// How often the claims are compared with the service, whose keys and classes no watch reports.
const RESYNC_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Default)]
struct Objects {
    claims: HashMap<ObjectKey, Claim>,
    buckets: HashMap<ObjectKey, ObjectBucket>,
    classes: HashMap<ObjectKey, StorageClass>,
    config_maps: HashMap<ObjectKey, PartialObject>,
    secrets: HashMap<ObjectKey, PartialObject>,
}

/// Returns the function with which a mirror keeps the objects of one kind.
fn keep<T>(
    field: fn(&mut Objects) -> &mut HashMap<ObjectKey, T>,
) -> impl Fn(&mut Objects, ObjectKey, Option<T>) -> bool {
    move |objects, key, object| {
        match object {
            Some(object) => field(objects).insert(key, object),
            None => field(objects).remove(&key),
        };
        true
    }
}

/// A claim of this service, or what is left of one.
struct Task {
    identity: ClaimRef,
    claim: Option<Claim>,
    bucket: Option<ObjectBucket>,
    class: Option<StorageClass>,
    /// The versions of all that the binding depends on. While they stay the same, there is nothing to do.
    versions: Vec<String>,
}

impl Objects {
    fn tasks(&self, binder: &Binder<'_>) -> Vec<Task> {
        let mut buckets: HashMap<&str, &ObjectBucket> = self
            .buckets
            .values()
            .map(|bucket| (bucket.spec.claim_ref.uid.as_str(), bucket))
            .collect();
        let mut tasks = Vec::new();
        for (key, claim) in &self.claims {
            let bucket = buckets.remove(claim.metadata.uid.as_str());
            let class = self.classes.get(&ObjectKey::new("", &claim.spec.storage_class_name));
            let class =
                class.filter(|class| class.provisioner == binder.claims.options.provisioner);
            // Once a claim is bound, its ObjectBucket says whose it is.
            if !bucket.map_or(class.is_some(), |bucket| binder.owns(bucket)) {
                continue;
            }
            let outputs = [&self.config_maps, &self.secrets]
                .map(|all| all.get(key).map(|object| &object.metadata));
            let related = [
                Some(&claim.metadata),
                bucket.map(|one| &one.metadata),
                class.map(|one| &one.metadata),
            ];
            let versions = related
                .into_iter()
                .chain(outputs)
                .map(|one| one.map(|one| one.resource_version.clone()).unwrap_or_default());
            tasks.push(Task {
                identity: binder.identity(&claim.reference()),
                claim: Some(claim.clone()),
                bucket: bucket.cloned(),
                class: class.cloned(),
                versions: versions.collect(),
            });
        }
        let orphans =
            buckets.into_values().filter(|bucket| binder.owns(bucket)).map(|bucket| Task {
                identity: binder.identity(&bucket.spec.claim_ref),
                claim: None,
                bucket: Some(bucket.clone()),
                class: None,
                versions: Vec::new(),
            });
        // What is left of a claim goes before a new claim of the same name is bound.
        orphans.chain(tasks).collect()
    }
}

struct Controller<'a> {
    binder: Binder<'a>,
    mirror: &'a Mirror<Objects>,
    /// For each claim's UID, the versions with which it was last found to be in order.
    settled: HashMap<String, Vec<String>>,
}

impl Controller<'_> {
    /// Adds the id of each claim's credential to its versions, if that still reaches its bucket. A rotation then
    /// reaches the claim's Secret, and the loss of the bucket its status.
    async fn add_credentials(&self, mut tasks: Vec<Task>) -> s3s::S3Result<Vec<Task>> {
        let read = move |view: &mut dyn crate::database::View| {
            for task in &mut tasks {
                let key = view.get(&AccessKey::key(&task.identity.key_name()))?;
                let name = task.bucket.as_ref().map(|bucket| &bucket.spec.endpoint.bucket_name);
                let bucket = name.map(|name| view.get(&Bucket::key(name))).transpose()?.flatten();
                let key = key
                    .filter(|key| bucket.is_some_and(|bucket| bucket.grants.contains_key(&key.id)));
                task.versions.extend(key.map(|key| key.newest_id().to_owned()));
            }
            Ok(tasks)
        };
        self.binder.claims.storage.index.read(read).await
    }

    async fn pass(&mut self) -> Result<Reconciled, BindingError> {
        let tasks = self.mirror.lock().tasks(&self.binder);
        let tasks = self.add_credentials(tasks).await?;
        let mut before = std::mem::take(&mut self.settled);
        let mut outcome = Ok(Reconciled::Done);
        for task in tasks {
            let uid = task.identity.uid.clone();
            if before.remove(&uid).as_ref() == Some(&task.versions) {
                self.settled.insert(uid, task.versions);
                continue;
            }
            match self.binder.reconcile(&task).await {
                Ok(binding::Progress::Settled) => drop(self.settled.insert(uid, task.versions)),
                Ok(binding::Progress::Waiting) => {}
                Ok(binding::Progress::Unfinished) => outcome = outcome.and(Ok(Reconciled::Partly)),
                // The watch brings the newer version, and with it another pass.
                Err(error) if error.is_conflict() => {
                    outcome = outcome.map(|done| {
                        if done == Reconciled::Done { Reconciled::Requeue } else { done }
                    })
                }
                Err(error) => outcome = Err(error),
            }
        }
        self.binder.record_events().await;
        outcome
    }

    /// Returns a name under which claims of this cluster were bound, and under which it is no longer served.
    fn former_name(&self) -> Option<String> {
        let objects = self.mirror.lock();
        let names = objects.buckets.values().filter_map(|bucket| self.binder.other_name(bucket));
        let names: BTreeSet<String> = names.map(str::to_owned).collect();
        drop(objects);
        names.into_iter().find(|name| !self.binder.claims.serves(name))
    }

    async fn run(&mut self, reader: &RetryingReader, notice: &Notice<'_>) -> Infallible {
        self.mirror.synced().await;
        let mut passes =
            ReconcileLoop::new(self.mirror.subscribe()).resync_every(RESYNC_INTERVAL).throttled();
        loop {
            let outcome = self.pass().await;
            match (
                &outcome,
                reader.outage().filter(|outage| outage.since.elapsed() > RESYNC_INTERVAL),
            ) {
                (Err(error), _) => notice.raise(error),
                (_, Some(outage)) => notice.raise(outage.cause),
                _ => match self.former_name().as_deref() {
                    Some("") => notice.raise_with(
                        "some were bound as those of the service's own cluster",
                        "serve that cluster with --claims".to_owned(),
                    ),
                    Some(name) => notice.raise_with(
                        format_args!("some were bound under the cluster name {name}"),
                        format!("give the cluster's context in --fleet-kubeconfig the name {name}"),
                    ),
                    None => notice.clear(),
                },
            }
            passes.wait(outcome.unwrap_or(Reconciled::Requeue)).await;
        }
    }
}

/// Serves a cluster until it cannot be watched. `cluster` is `None` for the service's own.
pub(super) async fn run(
    claims: &Claims,
    cluster: Option<&str>,
    source: ConfigSource,
    notice: &Notice<'_>,
) -> Result<Infallible, Error> {
    let reader = RetryingReader::new(Arc::new(Client::as_kubeconfig_user(source).await?));
    definitions::ensure(reader.client(), &claims.options).await?;
    let mirror = Mirror::new(Objects::default(), 5);
    let binder = Binder::new(claims, cluster, reader.client());
    let labelled = |resource| Collection {
        labels: Some(format!("{LABEL}={}", binder.label())),
        only_metadata: true,
        ..Collection::of(resource, None)
    };
    let [config_maps, secrets] =
        [Resource::of::<ConfigMap>(), Resource::of::<Secret>()].map(labelled);
    let all = |resource| Collection::of(resource, None);
    let mut controller = Controller { binder, mirror: &mirror, settled: HashMap::new() };
    tokio::select! {
        ended = mirror.follow(&reader, all(Claim::resource()), keep(|objects| &mut objects.claims)) => ended,
        ended = mirror.follow(&reader, all(ObjectBucket::resource()), keep(|objects| &mut objects.buckets)) => ended,
        ended = mirror.follow(&reader, all(Resource::of::<storage::StorageClass>()), keep(|objects| &mut objects.classes)) => ended,
        ended = mirror.follow(&reader, config_maps, keep(|objects| &mut objects.config_maps)) => ended,
        ended = mirror.follow(&reader, secrets, keep(|objects| &mut objects.secrets)) => ended,
        never = controller.run(&reader, notice) => Ok(never),
    }
}
