//! Accepting MetalLB's objects.
//!
//! One replica at a time checks the objects, and stores each valid set in the shared Secret. Every replica
//! takes its configuration from there. So all agree, and one that starts after a bad edit has the last good
//! set too.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::time::Duration;

use futures_util::future::{BoxFuture, select_all};
use http::StatusCode;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use towline_api::Namespace;
use towline_kube::{
    Api, Client, Error, Event, EventPacer, EventRecorder, Mirror, ObjectKey, ReconcileLoop,
    Reconciled, optional,
};

use crate::allocate::{AllocationsError, allocated_addresses};
use crate::config::Config;
use crate::config::metallb::{self, Kind, Object, ObjectId, Problem, Reading};
use crate::context::Context;

/// One `kubectl apply` of several objects is taken as one edit.
const DEBOUNCE: Duration = Duration::from_millis(250);
const RESYNC: Duration = Duration::from_secs(60);
/// The most bytes of a stored set. It must fit a Secret.
const MAX_BYTES: usize = 1_000_000;
const MAX_EVENTS_PER_PASS: usize = 20;
const FORMAT_VERSION: u32 = 1;

#[derive(Deserialize, Serialize)]
struct AcceptedSet {
    version: u32,
    objects: Vec<Object>,
}

/// The objects in the cluster, each with its UID.
type LiveObjects = BTreeMap<ObjectId, (String, Object)>;

/// An Event on one of the objects.
#[derive(Clone, PartialEq, Eq, Hash)]
struct ObjectEvent {
    object: ObjectId,
    reason: &'static str,
    message: String,
}

/// Why a set of objects is not accepted.
#[derive(thiserror::Error, Debug)]
enum Refusal {
    #[error("{}", .0.iter().map(Problem::to_string).collect::<Vec<_>>().join("; "))]
    Invalid(Vec<Problem>),
    #[error(
        "the Service {service} would lose {address}; put that address back in a pool, or first move the Service to another"
    )]
    TakesAddress { service: ObjectKey, address: std::net::IpAddr },
    #[error("the objects have {0} bytes, and the limit is {MAX_BYTES}")]
    TooLarge(usize),
}

/// Reads the objects in `namespace` once. A kind that has no CRD has no objects.
pub fn objects_in<'a>(
    client: &'a Client,
    namespace: &'a Namespace,
) -> BoxFuture<'a, Result<Vec<Object>, Error>> {
    Box::pin(async move {
        let mut objects = Vec::new();
        for kind in Kind::ALL {
            // Secrets come last, and a user need not be allowed to read them if no peer names one.
            if kind == Kind::Secret
                && objects.iter().filter_map(Object::password_secret).next().is_none()
            {
                break;
            }
            let listed = optional(
                Api::<Value>::of_collection(client, kind.collection(namespace)).list().await,
            )?;
            objects.extend(
                listed.iter().flatten().filter_map(|manifest| Object::of_kind(kind, manifest).ok()),
            );
        }
        Ok(objects)
    })
}

/// Takes each set that is accepted as this replica's configuration.
pub(crate) async fn follow_accepted(context: &Context) -> Infallible {
    let mut passes = ReconcileLoop::new(context.secret.subscribe());
    let mut used = None;
    loop {
        if let Some(stored) =
            context.secret.objects().filter(|stored| used.as_ref() != Some(stored))
        {
            let problem =
                read_stored(&context.flags, &stored).map(|config| context.set_config(config)).err();
            let problem = problem.map(|cause| {
                format!("the objects that were last accepted cannot be used: {cause}")
            });
            problem.iter().for_each(|problem| tracing::warn!("{problem}"));
            context.status.lock().config_problem = problem;
            used = Some(stored);
        }
        passes.wait(Reconciled::Done).await;
    }
}

fn read_stored(flags: &Config, stored: &[u8]) -> Result<Config, String> {
    // The decoder's error is left out, as it may quote a password.
    let set = serde_json::from_slice::<AcceptedSet>(stored)
        .ok()
        .filter(|set| set.version == FORMAT_VERSION);
    let set = set.ok_or("they are damaged, or were stored by a later release")?;
    metallb::read(flags, &set.objects)
        .config
        .map_err(|problems| Refusal::Invalid(problems).to_string())
}

/// The work of the replica that checks the objects.
pub(crate) struct Acceptor<'a> {
    context: &'a Context,
    namespace: &'a Namespace,
    live: Mirror<LiveObjects>,
}

impl<'a> Acceptor<'a> {
    pub(crate) fn new(context: &'a Context, namespace: &'a Namespace) -> Self {
        Self { context, namespace, live: Mirror::new(LiveObjects::new(), Kind::ALL.len()) }
    }

    /// Checks each change, and fails only if the objects may not be read.
    pub(crate) async fn run(&self) -> Result<Infallible, Error> {
        tokio::select! {
            (ended, ..) = select_all(Kind::ALL.map(|kind| Box::pin(self.follow(kind)))) => ended,
            never = self.keep_checking() => Ok(never),
        }
    }

    async fn follow(&self, kind: Kind) -> Result<Infallible, Error> {
        let store = |live: &mut LiveObjects, key: ObjectKey, manifest: Option<Value>| {
            let id = ObjectId { kind, name: key.name.to_string() };
            let read = |manifest: Value| {
                let uid = manifest["metadata"]["uid"].as_str()?.to_owned();
                Some((uid, Object::of_kind(kind, &manifest).ok()?))
            };
            match manifest.and_then(read) {
                Some(entry) => live.insert(id, entry.clone()) != Some(entry),
                None => live.remove(&id).is_some(),
            }
        };
        self.live.follow(&self.context.reader, kind.collection(self.namespace), store).await
    }

    /// Returns the objects, with only those Secrets that a peer names.
    fn objects(&self) -> Vec<Object> {
        let live = self.live.lock();
        let all = || live.values().map(|(_, object)| object);
        let named: BTreeSet<_> = all().filter_map(Object::password_secret).collect();
        all()
            .filter(|one| one.id.kind != Kind::Secret || named.contains(one.id.name.as_str()))
            .cloned()
            .collect()
    }

    async fn keep_checking(&self) -> Infallible {
        self.live.synced().await;
        let mut passes =
            ReconcileLoop::new(self.live.subscribe()).debounce(DEBOUNCE).resync_every(RESYNC);
        let mut pacer = EventPacer::default();
        loop {
            let objects = self.objects();
            let Reading { config, warnings } = metallb::read(&self.context.flags, &objects);
            let outcome = match self.store(config, objects).await {
                Ok(refusal) => {
                    self.report(refusal.as_ref(), &warnings, &mut pacer).await;
                    // This refusal ends when a Service goes or moves, which the objects do not show.
                    let may_end = matches!(refusal, Some(Refusal::TakesAddress { .. }));
                    if may_end { Reconciled::Requeue } else { Reconciled::Done }
                }
                Err(AllocationsError::Api(error)) if error.is_status(StatusCode::CONFLICT) => {
                    Reconciled::Failed
                }
                Err(error) => {
                    tracing::warn!("cannot accept MetalLB's objects: {error}");
                    Reconciled::Failed
                }
            };
            passes.wait(outcome).await;
        }
    }

    /// Stores the objects, or returns why they are refused.
    async fn store(
        &self,
        config: Result<Config, Vec<Problem>>,
        objects: Vec<Object>,
    ) -> Result<Option<Refusal>, AllocationsError> {
        let Context { reader, namespace, classes, secret, .. } = self.context;
        let config = match config {
            Ok(config) => config,
            Err(problems) => return Ok(Some(Refusal::Invalid(problems))),
        };
        let stored = serde_json::json!(AcceptedSet { version: FORMAT_VERSION, objects })
            .to_string()
            .into_bytes();
        if stored.len() > MAX_BYTES {
            return Ok(Some(Refusal::TooLarge(stored.len())));
        }
        if secret.objects().as_ref() == Some(&stored) {
            return Ok(None);
        }
        let allocated = allocated_addresses(reader.client(), namespace, classes).await?;
        if let Some((address, service)) =
            allocated.into_iter().find(|(address, _)| !config.pools.contains(*address))
        {
            return Ok(Some(Refusal::TakesAddress { service, address }));
        }
        secret.write(reader.client(), Some(stored)).await?;
        Ok(None)
    }

    fn refusal_events(&self, refusal: &Refusal) -> Vec<ObjectEvent> {
        let event = |object, message| ObjectEvent { object, reason: "Refused", message };
        match refusal {
            Refusal::Invalid(problems) => {
                problems.iter().map(|one| event(one.object.clone(), one.to_string())).collect()
            }
            Refusal::TakesAddress { address, .. } => {
                let config = self.context.config().unwrap_or_default();
                let pool = config.pools.holding(*address).map(|pool| pool.name.to_string());
                Vec::from_iter(pool.map(|name| {
                    event(ObjectId { kind: Kind::IPAddressPool, name }, refusal.to_string())
                }))
            }
            Refusal::TooLarge(_) => Vec::new(),
        }
    }

    async fn report(
        &self,
        refusal: Option<&Refusal>,
        warnings: &[Problem],
        pacer: &mut EventPacer<ObjectEvent>,
    ) {
        let Context { reader, status, metrics, .. } = self.context;
        let refused = refusal.map(|refusal| {
            let cause = towline_api::printable(&refusal.to_string(), 2000);
            format!(
                "the objects in {} are refused, and the last good set stays in force: {cause}",
                self.namespace
            )
        });
        let texts: Vec<_> = warnings.iter().map(Problem::to_string).collect();
        {
            let mut status = status.lock();
            let earlier: Vec<_> = status.refusal.iter().chain(&status.object_warnings).collect();
            refused
                .iter()
                .chain(&texts)
                .filter(|one| !earlier.contains(one))
                .for_each(|one| tracing::warn!("{one}"));
            status.refusal = refused;
            status.object_warnings = texts;
        }
        metrics.are_objects_refused.set(refusal.is_some().into());

        let warnings = warnings.iter().map(|one| ObjectEvent {
            object: one.object.clone(),
            reason: "NoEffect",
            message: one.to_string(),
        });
        let events =
            refusal.into_iter().flat_map(|refusal| self.refusal_events(refusal)).chain(warnings);
        let recorder = EventRecorder::new(reader.client(), "towline-balancer");
        for due in pacer.due(events).into_iter().take(MAX_EVENTS_PER_PASS) {
            let Some(uid) = self.live.lock().get(&due.object).map(|(uid, _)| uid.clone()) else {
                continue;
            };
            let event = Event {
                resource: &due.object.kind.resource(),
                namespace: Some(self.namespace.as_str()),
                name: &due.object.name,
                uid: &uid,
                is_warning: true,
                reason: due.reason,
                message: &due.message,
            };
            match recorder.record(&event).await {
                Ok(()) => pacer.recorded(due),
                Err(_) => pacer.failed(due),
            }
        }
    }
}

impl Drop for Acceptor<'_> {
    fn drop(&mut self) {
        let mut status = self.context.status.lock();
        status.refusal = None;
        status.object_warnings.clear();
        self.context.metrics.are_objects_refused.set(0);
    }
}
