//! Writes the edge's addresses to the status of each Ingress that it serves.

use std::collections::HashSet;
use std::convert::Infallible;

use futures_util::{StreamExt, stream};
use k8s_openapi::api::networking::v1::{
    Ingress, IngressLoadBalancerIngress, IngressLoadBalancerStatus, IngressStatus,
};
use serde::Serialize;
use towline_kube::{Api, ObjectKey, Reconciled, optional};

use super::Controller;
use crate::objects::Address;
use crate::snapshot::Snapshot;

const CONCURRENCY: usize = 2;
const MAX_IN_A_ROUND: usize = 100;

/// The source of the addresses that are written to the status of Ingresses.
#[derive(Debug, Clone)]
pub enum Publish {
    /// A fixed list of addresses.
    Addresses(Vec<Address>),
    /// The load balancer addresses and external IPs of this Service.
    Service(ObjectKey),
}

impl Publish {
    fn addresses(&self, snapshot: &Snapshot) -> Option<Vec<Address>> {
        let service = match self {
            Self::Addresses(addresses) => return Some(addresses.clone()),
            Self::Service(key) => snapshot.cluster.services.get(key)?,
        };
        let external = service.spec.external_ips.iter().flat_map(|ip| ip.parse());
        Some(service.status.load_balancer.ingress.iter().cloned().chain(external).collect())
    }
}

/// Returns the status updates that are due. `served` holds the Ingresses that were served in the last
/// pass, so that an Ingress which has since left the class loses the addresses.
fn to_write(
    snapshot: &Snapshot,
    own: &[Address],
    served: &mut HashSet<ObjectKey>,
) -> Vec<(ObjectKey, Vec<Address>)> {
    let shown = |key: &ObjectKey| {
        snapshot.ingresses.get(key).map(|known| &known.ingress.status.load_balancer.ingress)
    };
    served.retain(|key| shown(key).is_some_and(|shown| shown == own && !own.is_empty()));
    let left = served
        .iter()
        .filter(|key| snapshot.ingresses.get(key).is_some_and(|known| known.compiled.is_none()));
    let mut writes = Vec::from_iter(left.map(|key| (key.clone(), Vec::new())));
    for (key, ..) in snapshot.served() {
        served.insert(key.clone());
        writes.extend(
            (shown(key).is_some_and(|shown| shown != own)).then(|| (key.clone(), own.to_vec())),
        );
    }
    // The order is random, so that writes which always fail do not starve the others.
    fastrand::shuffle(&mut writes);
    writes.truncate(MAX_IN_A_ROUND);
    writes
}

#[derive(Serialize)]
struct StatusPatch {
    status: IngressStatus,
}

impl StatusPatch {
    fn new(addresses: Vec<Address>) -> Self {
        let entry =
            |Address { ip, hostname }| IngressLoadBalancerIngress { ip, hostname, ports: None };
        let ingress = Some(addresses.into_iter().map(entry).collect());
        Self {
            status: IngressStatus { load_balancer: Some(IngressLoadBalancerStatus { ingress }) },
        }
    }
}

pub(super) async fn publish_addresses(controller: &Controller, publish: &Publish) -> Infallible {
    let mut passes = controller.leader_loop();
    let mut served = HashSet::new();
    let mut was_known = true;
    passes.wait(Reconciled::Partly).await;
    loop {
        let writes = {
            let snapshot = controller.watches.snapshot.lock();
            let own = publish.addresses(&snapshot);
            if let (true, None, Publish::Service(key)) =
                (std::mem::replace(&mut was_known, own.is_some()), &own, publish)
            {
                tracing::warn!("the Service {key} of --publish-service does not exist");
            }
            own.filter(|_| !snapshot.is_changed).map(|own| to_write(&snapshot, &own, &mut served))
        };
        let write = async |(key, addresses): (ObjectKey, Vec<Address>)| {
            let api = Api::<Ingress>::namespaced(controller.client(), &key.namespace)
                .subresource("status");
            let written = api.patch(&key.name, &StatusPatch::new(addresses)).await;
            optional(written).err().map(|error| (key, error))
        };
        let outcomes: Vec<_> = stream::iter(writes.into_iter().flatten())
            .map(write)
            .buffer_unordered(CONCURRENCY)
            .collect()
            .await;
        if let Some((key, error)) = outcomes.into_iter().flatten().next() {
            tracing::warn!("cannot write the status of the Ingress {key}: {error}");
        }
        passes.wait(Reconciled::Done).await;
    }
}
