//! Where the pods of each Service are, as far as it matters to this node.

use std::collections::HashMap;
use std::convert::Infallible;

use k8s_openapi::api::discovery;
use serde::Deserialize;
use towline_api::ObjectName;
use towline_kube::{Collection, Error, Mirror, ObjectKey, Resource, RetryingReader};

use crate::pool::Family;
use crate::service::Services;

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

/// The pods of one Service in one family. A terminating pod counts only while it still serves.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) struct Pods {
    is_ready_here: bool,
    is_terminating_here: bool,
    is_ready_anywhere: bool,
    is_terminating_anywhere: bool,
}

impl Pods {
    /// Returns whether this node should take the traffic of a Local Service. kube-proxy still uses a pod that
    /// is shutting down, if no pod is ready anywhere.
    pub(crate) fn is_served_here(self) -> bool {
        self.is_ready_here || self.is_terminating_here && !self.is_ready_anywhere
    }

    pub(crate) fn is_any_serving(self) -> bool {
        self.is_ready_anywhere || self.is_terminating_anywhere
    }

    fn add(&mut self, other: Self) {
        self.is_ready_here |= other.is_ready_here;
        self.is_terminating_here |= other.is_terminating_here;
        self.is_ready_anywhere |= other.is_ready_anywhere;
        self.is_terminating_anywhere |= other.is_terminating_anywhere;
    }
}

/// What one EndpointSlice says of this node.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct SliceSummary {
    service: ObjectKey,
    family: Family,
    pods: Pods,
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
            pods: Pods {
                is_ready_here: here().any(is_ready),
                is_terminating_here: here().any(is_terminating),
                is_ready_anywhere: all().any(is_ready),
                is_terminating_anywhere: all().any(is_terminating),
            },
        })
    }
}

pub(crate) async fn follow(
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

/// Sums up the slices of each of `services` that has any.
pub(crate) fn pods_by_service<'a>(
    slices: &'a SliceSummaries,
    services: &Services,
) -> HashMap<(&'a ObjectKey, Family), Pods> {
    let mut all = HashMap::<_, Pods>::new();
    for slice in slices.values().filter(|slice| services.contains_key(&slice.service)) {
        all.entry((&slice.service, slice.family)).or_default().add(slice.pods);
    }
    all
}

/// Returns an IPv4 slice for each endpoint of a named Service, as the node `here` sees it.
#[cfg(test)]
pub(crate) fn sample_slices(endpoints: &[(&str, serde_json::Value)]) -> SliceSummaries {
    let each = endpoints.iter().enumerate().map(|(index, (service, endpoint))| {
        let metadata = serde_json::json!({"labels": {SERVICE_LABEL: service}});
        let slice = serde_json::json!({"metadata": metadata, "addressType": "IPv4", "endpoints": [endpoint]});
        let slice: EndpointSlice = serde_json::from_value(slice).unwrap();
        (ObjectKey::new("shop", &index.to_string()), slice.summary("shop", &"here".parse().unwrap()).unwrap())
    });
    each.collect()
}
