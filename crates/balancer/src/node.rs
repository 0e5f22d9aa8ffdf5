//! The Node that a replica runs on, whether it is fit to take traffic, and the addresses of all Nodes.

use std::collections::HashMap;
use std::convert::Infallible;
use std::net::IpAddr;

use k8s_openapi::api::core::v1;
use serde::Deserialize;
use towline_api::ObjectName;
use towline_kube::{
    Collection, Error, Metadata, Mirror, ObjectKey, Resource, RetryingReader, null_as_default,
};

use crate::selectors::Labels;

/// The label that keeps load balancers from sending traffic to a node.
pub const EXCLUDE_LABEL: &str = "node.kubernetes.io/exclude-from-external-load-balancers";

/// Why a node announces nothing.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Unfitness {
    #[error("it is not Ready")]
    NotReady,
    #[error("its network is unavailable")]
    NetworkUnavailable,
    #[error("it has the label {EXCLUDE_LABEL}")]
    Excluded,
    #[error("it was deleted")]
    Deleted,
}

/// This node. All is empty if the cluster has never had a Node of its name.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Node {
    pub(crate) uid: Option<String>,
    pub(crate) labels: Labels,
    pub(crate) addresses: Vec<IpAddr>,
    pub(crate) unfit: Option<Unfitness>,
}

#[derive(Deserialize)]
struct NodeObject {
    metadata: Metadata,
    #[serde(default)]
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    #[serde(deserialize_with = "null_as_default")]
    addresses: Vec<v1::NodeAddress>,
    #[serde(deserialize_with = "null_as_default")]
    conditions: Vec<v1::NodeCondition>,
}

impl NodeObject {
    fn into_node(self, ignores_exclude_label: bool) -> Node {
        let Self { metadata, status } = self;
        let failing = status.conditions.iter().find_map(|one| {
            match (one.type_.as_str(), one.status.as_str()) {
                ("Ready", "False" | "Unknown") => Some(Unfitness::NotReady),
                ("NetworkUnavailable", "True") => Some(Unfitness::NetworkUnavailable),
                _ => None,
            }
        });
        let is_excluded = !ignores_exclude_label && metadata.labels.contains_key(EXCLUDE_LABEL);
        Node {
            uid: Some(metadata.uid),
            labels: metadata.labels,
            addresses: status.addresses.iter().filter_map(|one| one.address.parse().ok()).collect(),
            unfit: failing.or(is_excluded.then_some(Unfitness::Excluded)),
        }
    }
}

pub(crate) async fn follow(
    reader: &RetryingReader,
    name: &ObjectName,
    ignores_exclude_label: bool,
    mirror: &Mirror<Node>,
) -> Result<Infallible, Error> {
    let collection =
        Collection::of(Resource::of::<v1::Node>(), None).with_field("metadata.name", name.as_str());
    let store = |node: &mut Node, _, object: Option<NodeObject>| {
        let next = match object {
            Some(object) => object.into_node(ignores_exclude_label),
            None => Node { uid: None, unfit: Some(Unfitness::Deleted), ..node.clone() },
        };
        match next.unfit {
            _ if next.unfit == node.unfit => {}
            Some(cause) => tracing::warn!("the node {name} announces nothing, since {cause}"),
            None => tracing::info!("the node {name} announces again"),
        }
        std::mem::replace(node, next) != *node
    };
    let warn_if_missing = async {
        mirror.synced().await;
        if mirror.lock().uid.is_none() {
            tracing::warn!(
                "the cluster has no node {name}, so no Service with externalTrafficPolicy: Local has a pod here; check --node-name"
            );
        }
        std::future::pending().await
    };
    tokio::select! {
        ended = mirror.follow(reader, collection, store) => ended,
        never = warn_if_missing => never,
    }
}

/// The internal addresses of each Node, by its name.
pub(crate) type NodeAddresses = HashMap<String, Vec<IpAddr>>;

/// Follows the addresses of all Nodes, and calls `changed` when some change.
pub(crate) async fn follow_addresses(
    reader: &RetryingReader,
    mirror: &Mirror<NodeAddresses>,
    changed: impl Fn(),
) -> Result<Infallible, Error> {
    let store = |all: &mut NodeAddresses, key: ObjectKey, node: Option<NodeObject>| {
        let internal = |node: NodeObject| {
            let internal =
                node.status.addresses.into_iter().filter(|one| one.type_ == "InternalIP");
            Vec::from_iter(internal.filter_map(|one| one.address.parse().ok()))
        };
        let has_changed = match node.map(internal) {
            Some(addresses) => {
                all.insert(key.name.to_string(), addresses.clone()) != Some(addresses)
            }
            None => all.remove(&*key.name).is_some(),
        };
        if has_changed {
            changed();
        }
        has_changed
    };
    mirror.follow(reader, Collection::of(Resource::of::<v1::Node>(), None), store).await
}
