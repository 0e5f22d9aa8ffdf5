//! What is known of the cluster. While the API server is away, it stays as it was last seen.

use std::collections::{BTreeMap, HashMap};
use std::convert::Infallible;
use std::net::IpAddr;

use serde::Deserialize;
use tokio::sync::watch;
use towline_api::ObjectName;
use towline_kube::{Collection, Direct, Error, ObjectKey, Resource, Update, inform};

use crate::pool::Family;
use crate::service::Service;
use crate::{Classes, Pools};

const SERVICE_LABEL: &str = "kubernetes.io/service-name";

/// Only those that [matter](Service::matters).
pub(crate) type Services = BTreeMap<ObjectKey, Service>;

#[derive(Default)]
pub(crate) struct Seen<T> {
    pub(crate) all: T,
    pub(crate) is_synced: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct EndpointSlice {
    metadata: SliceMetadata,
    address_type: String,
    endpoints: Option<Vec<Endpoint>>,
}

#[derive(Deserialize)]
struct SliceMetadata {
    #[serde(default)]
    labels: HashMap<String, String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Endpoint {
    node_name: Option<String>,
    #[serde(default)]
    conditions: Conditions,
}

#[derive(Default, Deserialize)]
struct Conditions {
    ready: Option<bool>,
    serving: Option<bool>,
    terminating: Option<bool>,
}

/// What one EndpointSlice says of this node.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Presence {
    service: ObjectKey,
    family: Family,
    is_ready_here: bool,
    is_leaving_here: bool,
    is_ready_anywhere: bool,
}

/// By the slice's name.
pub(crate) type Presences = HashMap<ObjectKey, Presence>;

impl EndpointSlice {
    fn presence(&self, namespace: &str, node: &ObjectName) -> Option<Presence> {
        let all = || self.endpoints.iter().flatten();
        let here = || all().filter(|one| one.node_name.as_deref() == Some(node.as_str()));
        let is_ready = |one: &Endpoint| one.conditions.ready != Some(false);
        let is_leaving = |Endpoint { conditions, .. }: &Endpoint| {
            conditions.serving != Some(false) && conditions.terminating == Some(true)
        };
        Some(Presence {
            service: ObjectKey::new(namespace, self.metadata.labels.get(SERVICE_LABEL)?),
            family: serde_json::from_value(self.address_type.as_str().into()).ok()?,
            is_ready_here: here().any(is_ready),
            is_leaving_here: here().any(is_leaving),
            is_ready_anywhere: all().any(is_ready),
        })
    }
}

pub(crate) async fn follow_services(
    way: &Direct,
    to: &watch::Sender<Seen<Services>>,
) -> Result<Infallible, Error> {
    let collection = Collection::of(Resource::built_in("Service"), None);
    inform(way, collection, |update: Update<Service>| {
        to.send_if_modified(|seen| match update {
            Update::Put(key, service) if service.matters() => {
                seen.all.insert(key, service);
                seen.is_synced
            }
            Update::Put(key, _) | Update::Gone(key) => seen.all.remove(&key).is_some(),
            Update::Synced => !std::mem::replace(&mut seen.is_synced, true),
        });
    })
    .await
}

pub(crate) async fn follow_endpoints(
    way: &Direct,
    node: &ObjectName,
    to: &watch::Sender<Seen<Presences>>,
) -> Result<Infallible, Error> {
    let collection = Collection {
        labels: Some(format!("{SERVICE_LABEL},!service.kubernetes.io/headless")),
        ..Collection::of(Resource::built_in("EndpointSlice"), None)
    };
    inform(way, collection, |update: Update<EndpointSlice>| {
        to.send_if_modified(|seen| match update {
            Update::Put(key, slice) => match slice.presence(&key.namespace, node) {
                Some(now) => seen.all.insert(key, now.clone()) != Some(now) && seen.is_synced,
                None => seen.all.remove(&key).is_some(),
            },
            Update::Gone(key) => seen.all.remove(&key).is_some(),
            Update::Synced => !std::mem::replace(&mut seen.is_synced, true),
        });
    })
    .await
}

/// The addresses whose traffic this node can take, each with its Service.
pub(crate) fn servable(
    (pools, classes): (&Pools, &Classes),
    services: &Services,
    presences: &Presences,
) -> BTreeMap<IpAddr, ObjectKey> {
    let mut slices: HashMap<&ObjectKey, Vec<&Presence>> = HashMap::new();
    for presence in presences.values().filter(|one| services.contains_key(&one.service)) {
        slices.entry(&presence.service).or_default().push(presence);
    }
    // kube-proxy still uses a pod that is shutting down, which beats none at all.
    let has_a_pod = |service: &Service, family| {
        let any = |holds: fn(&Presence) -> bool| {
            let mut all = slices.get(service.key()).into_iter().flatten();
            all.any(|one| one.family == family && holds(one))
        };
        any(|one| one.is_ready_here)
            || any(|one| one.is_leaving_here) && !any(|one| one.is_ready_anywhere)
    };
    let ours = services.values().filter(|service| classes.serves(service));
    ours.flat_map(|service| service.addresses().map(move |address| (address, service)))
        .filter(|(address, _)| pools.contains(*address))
        .filter(|(address, service)| {
            !service.is_local() || has_a_pod(service, Family::of(*address))
        })
        .map(|(address, service)| (address, service.key().clone()))
        .collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::pool::tests::pools;

    fn is_served(policy: &str, address: &str, endpoints: &[Value]) -> bool {
        let service = Service::sample("web", json!({"spec": {"externalTrafficPolicy": policy}}))
            .with_addresses(&[address.parse().unwrap()]);
        let presences = endpoints.iter().enumerate().map(|(index, endpoint)| {
            let slice = json!({"metadata": {"labels": {SERVICE_LABEL: "web"}}, "addressType": "IPv4", "endpoints": [endpoint]});
            let slice: EndpointSlice = serde_json::from_value(slice).unwrap();
            let presence = slice.presence("shop", &"here".parse().unwrap()).unwrap();
            (ObjectKey::new("shop", &index.to_string()), presence)
        });
        let settings = (&pools("192.0.2.0/28,2001:db8::/64").unwrap(), &Classes::default());
        !servable(settings, &[(service.key().clone(), service)].into(), &presences.collect())
            .is_empty()
    }

    #[test]
    fn a_local_service_is_served_only_beside_a_pod() {
        let ready = |node| json!({"nodeName": node});
        let unready = json!({"nodeName": "here", "conditions": {"ready": false, "serving": false}});
        let leaving = json!({"nodeName": "here", "conditions": {"ready": false, "serving": true, "terminating": true}});
        for (policy, address, endpoints, expected) in [
            ("Cluster", "192.0.2.1", vec![], true),
            ("Cluster", "198.51.100.1", vec![], false),
            ("Local", "192.0.2.1", vec![], false),
            ("Local", "192.0.2.1", vec![ready("there")], false),
            ("Local", "192.0.2.1", vec![ready("there"), ready("here")], true),
            ("Local", "2001:db8::1", vec![ready("here")], false),
            ("Local", "192.0.2.1", vec![unready], false),
            ("Local", "192.0.2.1", vec![leaving.clone()], true),
            ("Local", "192.0.2.1", vec![leaving, ready("there")], false),
        ] {
            assert_eq!(is_served(policy, address, &endpoints), expected, "{policy} {endpoints:?}");
        }
    }
}
