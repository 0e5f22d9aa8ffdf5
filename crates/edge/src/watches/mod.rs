//! Watches the kinds that the edge reads, and keeps a snapshot of them up to date.

mod gateways;

use std::convert::Infallible;
use std::sync::Arc;

use k8s_openapi::api::{core, discovery, networking};
use serde::de::DeserializeOwned;
use tokio::sync::watch;
use towline_kube::{Client, Collection, Error, Mirror, ObjectKey, Resource, RetryingReader};
use towline_runtime::Failure;

pub(crate) use self::gateways::{GatewayWatch, Listing};
use crate::snapshot::{Selection, Snapshot};

const KINDS: usize = 6;
/// The field selector that skips Secrets which are many and large, and never hold what the edge needs.
const SECRETS: &str = "type!=helm.sh/release.v1,type!=kubernetes.io/service-account-token,type!=kubernetes.io/dockerconfigjson";

pub(crate) struct Watches {
    pub(crate) reader: RetryingReader,
    pub(crate) snapshot: Mirror<Snapshot>,
    pub(crate) gateways: watch::Sender<GatewayWatch>,
}

impl Watches {
    pub(crate) fn new(client: Arc<Client>, selection: Selection) -> Self {
        Self {
            reader: RetryingReader::new(client),
            snapshot: Mirror::new(Snapshot::new(selection), KINDS),
            gateways: watch::Sender::default(),
        }
    }

    async fn follow_kind<T: DeserializeOwned>(
        &self,
        resource: Resource,
        store: fn(&mut Snapshot, ObjectKey, Option<T>),
    ) -> Result<Infallible, Error> {
        let fields = (resource.kind == "Secret").then(|| SECRETS.to_owned());
        let mut collection = Collection::of(resource, None);
        collection.fields = fields;
        // Status, Events and ACME also depend on changes that leave the route table as it is.
        let store = |snapshot: &mut Snapshot, key, object| {
            store(snapshot, key, object);
            true
        };
        self.snapshot.follow(&self.reader, collection, store).await
    }

    /// Runs all watches. It fails only if the first list of a kind that Ingresses need is refused.
    pub(crate) async fn follow(&self) -> Result<Infallible, Failure> {
        let Err(error) = tokio::select! {
            never = self.follow_gateways() => match never {},
            ended = self.follow_kind(Resource::of::<networking::v1::Ingress>(), Snapshot::set_ingress) => ended,
            ended = self.follow_kind(Resource::of::<networking::v1::IngressClass>(), |snapshot, key, class| snapshot.set_class(&key, class)) => ended,
            ended = self.follow_kind(Resource::of::<core::v1::Secret>(), Snapshot::set_secret) => ended,
            ended = self.follow_kind(Resource::of::<core::v1::ConfigMap>(), Snapshot::set_config_map) => ended,
            ended = self.follow_kind(Resource::of::<core::v1::Service>(), Snapshot::set_service) => ended,
            ended = self.follow_kind(Resource::of::<discovery::v1::EndpointSlice>(), |snapshot, key, slice| snapshot.cluster.set_slice(key, slice)) => ended,
        };
        Err(error.into())
    }
}
