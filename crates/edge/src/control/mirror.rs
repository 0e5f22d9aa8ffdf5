//! Keeps a snapshot true, by watches that outlast cuts.

use std::convert::Infallible;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::sync::{Notify, watch};
use towline_kube::{Client, Collection, Direct, ObjectKey, Resource, Update, inform};
use towline_runtime::Failure;

use crate::snapshot::{Selection, Snapshot};

const KINDS: usize = 6;
/// These are many and large, and never hold what the edge needs.
const SECRETS: &str = "type!=helm.sh/release.v1,type!=kubernetes.io/service-account-token,type!=kubernetes.io/dockerconfigjson";

pub(crate) struct Mirror {
    pub(crate) way: Direct,
    pub(crate) snapshot: Mutex<Snapshot>,
    pub(crate) changed: Notify,
    listed: watch::Sender<usize>,
}

impl Mirror {
    pub(crate) fn new(client: Arc<Client>, selection: Selection) -> Self {
        Self {
            way: Direct::new(client),
            snapshot: Mutex::new(Snapshot::new(selection)),
            changed: Notify::new(),
            listed: watch::Sender::new(0),
        }
    }

    async fn follow_kind<T: DeserializeOwned>(
        &self,
        kind: &'static str,
        set: fn(&mut Snapshot, ObjectKey, Option<T>),
    ) -> Result<Infallible, Failure> {
        let mut collection = Collection::of(Resource::built_in(kind), None);
        collection.fields = (kind == "Secret").then(|| SECRETS.to_owned());
        let mut is_listed = false;
        let report = |update| {
            match update {
                Update::Put(key, object) => set(&mut self.snapshot.lock(), key, Some(object)),
                Update::Gone(key) => set(&mut self.snapshot.lock(), key, None),
                Update::Synced => self.listed.send_modify(|count| {
                    *count += usize::from(!std::mem::replace(&mut is_listed, true))
                }),
            }
            self.changed.notify_one();
        };
        Ok(inform(&self.way, collection, report).await?)
    }

    /// It fails only if it is refused a kind's first list.
    pub(crate) async fn follow(&self) -> Result<Infallible, Failure> {
        tokio::select! {
            ended = self.follow_kind("Ingress", Snapshot::set_ingress) => ended,
            ended = self.follow_kind("IngressClass", |snapshot, key, class| snapshot.set_class(&key, class)) => ended,
            ended = self.follow_kind("Secret", Snapshot::set_secret) => ended,
            ended = self.follow_kind("ConfigMap", Snapshot::set_config_map) => ended,
            ended = self.follow_kind("Service", |snapshot, key, service| snapshot.cluster.set_service(key, service)) => ended,
            ended = self.follow_kind("EndpointSlice", |snapshot, key, slice| snapshot.cluster.set_slice(key, slice)) => ended,
        }
    }

    pub(crate) async fn synced(&self) {
        let _ = self.listed.subscribe().wait_for(|count| *count == KINDS).await;
    }
}
