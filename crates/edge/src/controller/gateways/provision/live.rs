//! The Services, EndpointSlices and Deployments that the leader has made or copies from, and writes to them.

use std::collections::{BTreeMap, HashSet};
use std::convert::Infallible;
use std::sync::Arc;

use futures_util::future::select_all;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::Service;
use k8s_openapi::api::discovery::v1::{Endpoint, EndpointSlice};
use serde::Deserialize;
use serde_json::Value;
use towline_kube::{Api, Client, Collection, Error, Mirror, ObjectKey, Resource, RetryingReader};

use crate::condition::ConditionReason::NoResources;
use crate::condition::Problem;
use crate::controller::COMPONENT;
use crate::controller::gateways::manifests::{EDGE_LABEL, SERVICE_NAME_LABEL};

/// A digest of what was applied, by which a field that is no longer wanted is noticed.
const DIGEST_ANNOTATION: &str = "edge.towline.dev/digest";

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum LiveKind {
    Service,
    Slice,
    Deployment,
}

impl LiveKind {
    fn resource(self) -> Resource {
        match self {
            Self::Service => Resource::of::<Service>(),
            Self::Slice => Resource::of::<EndpointSlice>(),
            Self::Deployment => Resource::of::<Deployment>(),
        }
    }
}

/// Each kind is watched in the edge's own namespace. The first two are also watched elsewhere, by their label.
const WATCHES: [(LiveKind, bool); 5] = [
    (LiveKind::Service, true),
    (LiveKind::Slice, true),
    (LiveKind::Service, false),
    (LiveKind::Slice, false),
    (LiveKind::Deployment, false),
];

#[derive(Default)]
pub(super) struct Live(BTreeMap<(LiveKind, ObjectKey), Arc<Value>>);

impl Live {
    pub(super) fn mirror() -> Mirror<Self> {
        Mirror::new(Self::default(), WATCHES.len())
    }

    pub(super) async fn follow(
        mirror: &Mirror<Self>,
        reader: &RetryingReader,
        namespace: &str,
        edge: &str,
    ) -> Result<Infallible, Error> {
        let watches = WATCHES.map(|(kind, is_elsewhere)| {
            let mut collection =
                Collection::of(kind.resource(), Some(namespace).filter(|_| !is_elsewhere));
            if is_elsewhere {
                collection.labels = Some(format!("{EDGE_LABEL}={edge}"));
                collection.fields = Some(format!("metadata.namespace!={namespace}"));
            }
            Box::pin(mirror.follow(
                reader,
                collection,
                move |live: &mut Self, key, object: Option<Value>| {
                    match object {
                        Some(mut object) => {
                            object["metadata"]["managedFields"].take();
                            live.0.insert((kind, key), Arc::new(object))
                        }
                        None => live.0.remove(&(kind, key)),
                    };
                    true
                },
            ))
        });
        select_all(watches).await.0
    }
}

fn owners(object: &Value) -> impl Iterator<Item = &str> {
    object["metadata"]["ownerReferences"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(|owner| owner["uid"].as_str())
}

pub(super) fn is_owned_by(object: &Value, uid: &str) -> bool {
    owners(object).any(|owner| owner == uid)
}

/// Returns whether `live` has every field of `wanted`. The API server adds others.
fn contains(live: &Value, wanted: &Value) -> bool {
    match (live, wanted) {
        (_, Value::Object(fields)) => {
            fields.iter().all(|(name, value)| contains(&live[name], value))
        }
        (Value::Array(live), Value::Array(wanted)) => {
            live.len() == wanted.len() && live.iter().zip(wanted).all(|(a, b)| contains(a, b))
        }
        (Value::Null, Value::Array(wanted)) => wanted.is_empty(),
        _ => live == wanted,
    }
}

/// Writes the objects of one pass.
pub(super) struct Writer<'a> {
    client: &'a Client,
    mirror: &'a Mirror<Live>,
    wanted: HashSet<(LiveKind, ObjectKey)>,
    pub(super) has_failed: bool,
}

impl<'a> Writer<'a> {
    pub(super) fn new(client: &'a Client, mirror: &'a Mirror<Live>) -> Self {
        Self { client, mirror, wanted: HashSet::new(), has_failed: false }
    }

    pub(super) fn get(&self, kind: LiveKind, key: &ObjectKey) -> Option<Arc<Value>> {
        self.mirror.lock().0.get(&(kind, key.clone())).cloned()
    }

    /// Returns the endpoints of a Service, by their type of address.
    pub(super) fn endpoints(
        &self,
        namespace: &str,
        service: &str,
    ) -> BTreeMap<String, Vec<Endpoint>> {
        let live = self.mirror.lock();
        let slices = live.0.range((LiveKind::Slice, ObjectKey::new(namespace, ""))..);
        let slices = slices.take_while(|((kind, key), _)| {
            *kind == LiveKind::Slice && *key.namespace == *namespace
        });
        let mut all: BTreeMap<String, Vec<Endpoint>> = BTreeMap::new();
        for (_, slice) in
            slices.filter(|(_, slice)| slice["metadata"]["labels"][SERVICE_NAME_LABEL] == service)
        {
            let endpoints = all
                .entry(slice["addressType"].as_str().unwrap_or_default().to_owned())
                .or_default();
            endpoints.extend(Vec::deserialize(&slice["endpoints"]).unwrap_or_default());
            endpoints.sort_by(|a: &Endpoint, b| a.addresses.cmp(&b.addresses));
        }
        all
    }

    /// Applies an object if it differs, unless one of its name exists that has another owner.
    pub(super) async fn ensure(
        &mut self,
        kind: LiveKind,
        mut wanted: Value,
    ) -> Result<(), Problem> {
        let key = ObjectKey::deserialize(&wanted["metadata"]).expect("every manifest has a name");
        wanted["metadata"]["annotations"][DIGEST_ANNOTATION] =
            towline_pki::fingerprint(wanted.to_string().as_bytes()).to_string().into();
        self.wanted.insert((kind, key.clone()));
        let known = self.get(kind, &key);
        if known.as_ref().is_some_and(|live| contains(live, &wanted)) {
            return Ok(());
        }
        let resource = kind.resource();
        let named = format!("the {} {key}", resource.kind);
        let api = Api::<Arc<Value>>::new(self.client, resource, Some(&key.namespace));
        let failed = |error: Error| NoResources.because(format!("cannot write {named}: {error}"));
        let written = async {
            // The watches do not show an object that lacks the edge's label.
            let live = match known {
                Some(live) => Some(live),
                None => api.get_optional(&key.name).await.map_err(failed)?,
            };
            if let Some(live) = live {
                if !owners(&wanted).all(|owner| is_owned_by(&live, owner)) {
                    return Err(NoResources.because(format!("{named} exists, and is not this Gateway's; delete it, or rename the Gateway")));
                }
                wanted["metadata"]["uid"] = live["metadata"]["uid"].clone();
            }
            api.apply(&key.name, COMPONENT, &wanted).await.map(drop).map_err(failed)
        };
        let written = written.await;
        self.has_failed |= written.is_err();
        written
    }

    /// Deletes the edge's objects that this pass has not asked for, if one of `owners` owns them. Those whose
    /// names start with one of `spared` stay.
    pub(super) async fn delete_unused(
        &mut self,
        edge: &str,
        owners: &HashSet<Box<str>>,
        spared: &[String],
    ) {
        let is_unused = |(id, object): &(&(LiveKind, ObjectKey), &Arc<Value>)| {
            object["metadata"]["labels"][EDGE_LABEL] == edge
                && !self.wanted.contains(id)
                && self::owners(object).any(|owner| owners.contains(owner))
                && !spared.iter().any(|start| id.1.name.starts_with(start))
        };
        let unused =
            Vec::from_iter(self.mirror.lock().0.iter().filter(is_unused).map(|(id, _)| id.clone()));
        for (kind, key) in unused {
            let resource = kind.resource();
            if let Err(error) = Api::<()>::new(self.client, resource.clone(), Some(&key.namespace))
                .delete(&key.name)
                .await
            {
                tracing::warn!("cannot delete the {} {key}: {error}", resource.kind);
                self.has_failed = true;
            }
        }
    }
}
