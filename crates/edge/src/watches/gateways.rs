//! Watches Gateway API's kinds. A cluster need not serve them, and an edge for Ingresses need not see them.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use futures_util::future::select_all;
use k8s_openapi::api::core::v1::Namespace;
use serde_json::value::RawValue;
use tokio::time::sleep;
use towline_kube::{
    Collection, Error, InformerEvent, PartialObject, Resource, RetryingReader, inform,
    inform_versions,
};

use super::Watches;
use crate::gateway::Kind;
use crate::objects::CONTROLLER;

/// How long the edge waits before it asks again for kinds that it was refused.
const RETRY_INTERVAL: Duration = Duration::from_secs(30);

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Listing {
    Pending,
    /// There is no GatewayClass for towline, so no other kind is watched.
    Unused,
    /// A kind cannot be read. Nothing is served, since that kind might hold a guard or withhold a grant.
    Refused(String),
    Complete,
}

#[derive(Debug, Default)]
pub(crate) struct GatewayWatch {
    /// For each kind that has been listed, whether the cluster serves it.
    kinds: BTreeMap<Kind, bool>,
    has_namespaces: bool,
    is_used: bool,
    refusal: Option<String>,
}

impl GatewayWatch {
    pub(crate) fn listing(&self) -> Listing {
        match &self.refusal {
            _ if self.has_namespaces && self.kinds.len() == Kind::ALL.len() => Listing::Complete,
            Some(cause) => Listing::Refused(cause.clone()),
            None if !self.is_used
                && [Kind::GatewayClass, Kind::ReferenceGrant]
                    .iter()
                    .all(|kind| self.kinds.contains_key(kind)) =>
            {
                Listing::Unused
            }
            None => Listing::Pending,
        }
    }

    pub(crate) fn is_served(&self, kind: Kind) -> bool {
        self.kinds.get(&kind) == Some(&true)
    }
}

impl Watches {
    fn store(&self, kind: Kind, event: InformerEvent<Box<RawValue>>) {
        let mut snapshot = self.snapshot.lock();
        let takes_any_class = snapshot.selection.takes_any_class;
        let objects = &mut snapshot.gateway_objects;
        let mut listed = None;
        match event {
            InformerEvent::Applied(key, text) => {
                if let Err(cause) = objects.set(kind, key.clone(), Some(&*text)) {
                    tracing::warn!(
                        "cannot read the {kind} {key}, so it counts as deleted: {cause}"
                    );
                    let _ = objects.set(kind, key, None::<&RawValue>);
                }
            }
            InformerEvent::Deleted(key) => _ = objects.set(kind, key, None::<&RawValue>),
            InformerEvent::Synced { is_served } => listed = Some(is_served),
        }
        let is_used =
            objects.classes.values().any(|class| class.spec.controller_name == CONTROLLER)
                || takes_any_class && listed == Some(true) && kind != Kind::ReferenceGrant;
        if kind == Kind::ReferenceGrant {
            snapshot.note_grants();
        }
        drop(snapshot);
        self.gateways.send_if_modified(|state| {
            let is_newly_used = is_used && !std::mem::replace(&mut state.is_used, true);
            if listed.is_some() && !state.is_used && kind == Kind::GatewayClass {
                state.refusal = None;
            }
            listed.is_some_and(|is_served| state.kinds.insert(kind, is_served) != Some(is_served))
                || is_newly_used
        });
        self.snapshot.notify();
    }

    async fn follow_gateway_kind(
        &self,
        reader: &RetryingReader,
        kind: Kind,
    ) -> Result<Infallible, Error> {
        // Ingresses need ReferenceGrants too.
        if !matches!(kind, Kind::GatewayClass | Kind::ReferenceGrant) {
            let _ = self.gateways.subscribe().wait_for(|state| state.is_used).await;
        }
        let collection = Collection::of(kind.resource(), None);
        inform_versions(reader, collection, kind.versions(), |event| self.store(kind, event)).await
    }

    async fn follow_namespaces(&self, reader: &RetryingReader) -> Result<Infallible, Error> {
        let _ = self.gateways.subscribe().wait_for(|state| state.is_used).await;
        let collection =
            Collection { only_metadata: true, ..Collection::of(Resource::of::<Namespace>(), None) };
        let store = |event| {
            let (key, labels) = match event {
                InformerEvent::Applied(key, PartialObject { metadata }) => {
                    (key, Some(metadata.labels))
                }
                InformerEvent::Deleted(key) => (key, None),
                InformerEvent::Synced { .. } => {
                    return self.gateways.send_modify(|state| state.has_namespaces = true);
                }
            };
            self.snapshot.lock().gateway_objects.set_namespace(key.name, labels);
            self.snapshot.notify();
        };
        inform(reader, collection, store).await
    }

    pub(super) async fn follow_gateways(&self) -> Infallible {
        // A refusal of these watches is no outage of the API server.
        let reader = self.reader.with_own_health();
        loop {
            let kinds =
                select_all(Kind::ALL.map(|kind| Box::pin(self.follow_gateway_kind(&reader, kind))));
            let Err(error) = tokio::select! {
                (ended, ..) = kinds => ended,
                ended = self.follow_namespaces(&reader) => ended,
            };
            let refusal = Some(error.to_string());
            if self
                .gateways
                .send_replace(GatewayWatch { refusal, ..GatewayWatch::default() })
                .refusal
                .is_none()
            {
                tracing::warn!(
                    "no Gateway is served until the edge may read Gateway API's objects: {error}"
                );
            }
            self.snapshot.lock().gateway_objects.clear();
            self.snapshot.lock().note_grants();
            self.snapshot.notify();
            sleep(RETRY_INTERVAL).await;
        }
    }
}
