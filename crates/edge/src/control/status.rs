//! The edge's addresses, in the status of each Ingress that it serves.

use std::collections::HashSet;
use std::convert::Infallible;

use futures_util::{StreamExt, stream};
use http::StatusCode;
use serde_json::json;
use towline_kube::{ObjectKey, Resource};

use super::Control;
use crate::objects::Address;
use crate::snapshot::Snapshot;

const AT_ONCE: usize = 2;
const MAX_IN_A_ROUND: usize = 100;

#[derive(Debug, Clone)]
pub enum Publish {
    Addresses(Vec<Address>),
    /// Those of its load balancer, and its external IPs.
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

/// `served` are those that were served at the last look: one that has since left the class loses the addresses.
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
    // So that some which always fail keep no other waiting.
    fastrand::shuffle(&mut writes);
    writes.truncate(MAX_IN_A_ROUND);
    writes
}

pub(super) async fn keep_publishing(control: &Control, publish: &Publish) -> Infallible {
    let (mut rounds, mut served, ingresses) =
        (control.rounds(), HashSet::new(), Resource::built_in("Ingress"));
    let mut was_known = true;
    loop {
        rounds.next().await;
        let writes = {
            let snapshot = control.mirror.snapshot.lock();
            let own = publish.addresses(&snapshot);
            if let (true, None, Publish::Service(key)) =
                (std::mem::replace(&mut was_known, own.is_some()), &own, publish)
            {
                tracing::warn!("the Service {key} of --publish-service does not exist");
            }
            own.filter(|_| !snapshot.is_changed).map(|own| to_write(&snapshot, &own, &mut served))
        };
        let write = async |(key, addresses): (ObjectKey, Vec<Address>)| {
            let path = format!("{}/status", ingresses.path_of(Some(&key.namespace), &key.name));
            let written = control
                .client()
                .merge(&path, &json!({"status": {"loadBalancer": {"ingress": addresses}}}))
                .await;
            written
                .err()
                .filter(|error| !error.is_status(StatusCode::NOT_FOUND))
                .map(|error| (key, error))
        };
        let outcomes: Vec<_> = stream::iter(writes.into_iter().flatten())
            .map(write)
            .buffer_unordered(AT_ONCE)
            .collect()
            .await;
        if let Some((key, error)) = outcomes.into_iter().flatten().next() {
            tracing::warn!("cannot write the status of the Ingress {key}: {error}");
        }
    }
}
