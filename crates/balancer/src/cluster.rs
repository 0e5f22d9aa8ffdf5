//! Watching the Services and their endpoints, and finding the addresses that this node can serve.

use std::collections::{BTreeMap, HashMap};
use std::convert::Infallible;
use std::net::IpAddr;

use k8s_openapi::api::core::v1;
use k8s_openapi::api::discovery;
use serde::Deserialize;
use towline_api::ObjectName;
use towline_kube::{Collection, Error, Mirror, ObjectKey, Resource, RetryingReader};

use crate::class::ClassFilter;
use crate::pool::{Family, Pools};
use crate::service::{Service, Services};

const SERVICE_LABEL: &str = "kubernetes.io/service-name";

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
pub(crate) struct SliceSummary {
    service: ObjectKey,
    family: Family,
    is_ready_here: bool,
    is_terminating_here: bool,
    is_ready_anywhere: bool,
}

/// The summary of each EndpointSlice, by the slice's namespace and name.
pub(crate) type SliceSummaries = HashMap<ObjectKey, SliceSummary>;

impl EndpointSlice {
    fn summary(&self, namespace: &str, node: &ObjectName) -> Option<SliceSummary> {
        let all = || self.endpoints.iter().flatten();
        let here = || all().filter(|one| one.node_name.as_deref() == Some(node.as_str()));
        let is_ready = |one: &Endpoint| one.conditions.ready != Some(false);
        let is_terminating = |Endpoint { conditions, .. }: &Endpoint| {
            conditions.serving != Some(false) && conditions.terminating == Some(true)
        };
        Some(SliceSummary {
            service: ObjectKey::new(namespace, self.metadata.labels.get(SERVICE_LABEL)?),
            family: serde_json::from_value(self.address_type.as_str().into()).ok()?,
            is_ready_here: here().any(is_ready),
            is_terminating_here: here().any(is_terminating),
            is_ready_anywhere: all().any(is_ready),
        })
    }
}

pub(crate) async fn follow_services(
    reader: &RetryingReader,
    mirror: &Mirror<Services>,
) -> Result<Infallible, Error> {
    let collection = Collection::of(Resource::of::<v1::Service>(), None);
    let store = |services: &mut Services, key, service: Option<Service>| match service
        .filter(Service::is_relevant)
    {
        Some(service) => {
            services.insert(key, service);
            true
        }
        None => services.remove(&key).is_some(),
    };
    mirror.follow(reader, collection, store).await
}

pub(crate) async fn follow_endpoints(
    reader: &RetryingReader,
    node: &ObjectName,
    mirror: &Mirror<SliceSummaries>,
) -> Result<Infallible, Error> {
    let collection = Collection {
        labels: Some(format!("{SERVICE_LABEL},!service.kubernetes.io/headless")),
        ..Collection::of(Resource::of::<discovery::v1::EndpointSlice>(), None)
    };
    let store =
        |summaries: &mut SliceSummaries, key: ObjectKey, slice: Option<EndpointSlice>| match slice
            .and_then(|slice| slice.summary(&key.namespace, node))
        {
            Some(summary) => summaries.insert(key, summary.clone()) != Some(summary),
            None => summaries.remove(&key).is_some(),
        };
    mirror.follow(reader, collection, store).await
}

/// Returns the addresses whose traffic this node can take, each with its Service.
pub(crate) fn servable(
    pools: &Pools,
    classes: &ClassFilter,
    services: &Services,
    summaries: &SliceSummaries,
) -> BTreeMap<IpAddr, ObjectKey> {
    let mut slices: HashMap<&ObjectKey, Vec<&SliceSummary>> = HashMap::new();
    for summary in summaries.values().filter(|one| services.contains_key(&one.service)) {
        slices.entry(&summary.service).or_default().push(summary);
    }
    // kube-proxy still uses a pod that is shutting down, if no pod is ready anywhere.
    let has_a_pod = |service: &Service, family| {
        let any = |holds: fn(&SliceSummary) -> bool| {
            let mut all = slices.get(service.key()).into_iter().flatten();
            all.any(|one| one.family == family && holds(one))
        };
        any(|one| one.is_ready_here)
            || any(|one| one.is_terminating_here) && !any(|one| one.is_ready_anywhere)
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
        let summaries = endpoints.iter().enumerate().map(|(index, endpoint)| {
            let slice = json!({"metadata": {"labels": {SERVICE_LABEL: "web"}}, "addressType": "IPv4", "endpoints": [endpoint]});
            let slice: EndpointSlice = serde_json::from_value(slice).unwrap();
            let summary = slice.summary("shop", &"here".parse().unwrap()).unwrap();
            (ObjectKey::new("shop", &index.to_string()), summary)
        });
        let pools = pools("192.0.2.0/28,2001:db8::/64").unwrap();
        !servable(
            &pools,
            &ClassFilter::default(),
            &[(service.key().clone(), service)].into(),
            &summaries.collect(),
        )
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
