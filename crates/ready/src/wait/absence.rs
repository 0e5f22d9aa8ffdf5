//! Waiting until a cluster has none of something.

use std::collections::{BTreeMap, HashSet};
use std::net::IpAddr;

use ipnet::IpNet;
use serde_json::Value;
use towline_kube::{Collection, Resource};

use super::tracker::{Key, Update};
use crate::object::Fields;
use crate::{Absence, Finding};

const EXAMPLES: usize = 3;

pub(super) struct Remains {
    absence: Absence,
    namespace: Option<String>,
    /// By kind and key. An endpoint has its address and its Service.
    left: BTreeMap<(String, Key), Option<(IpAddr, Key)>>,
    /// Their endpoints are their owner's business, and no controller will remove them.
    without_selector: HashSet<Key>,
}

fn address_in(networks: &[IpNet], object: &Value) -> Option<IpAddr> {
    let of_endpoints = object["subsets"]
        .items()
        .iter()
        .flat_map(|subset| [&subset["addresses"], &subset["notReadyAddresses"]])
        .flat_map(Fields::items)
        .map(|address| &address["ip"]);
    let of_slice =
        object["endpoints"].items().iter().flat_map(|endpoint| endpoint["addresses"].items());
    let mut addresses =
        of_endpoints.chain(of_slice).filter_map(|address| address.text().parse::<IpAddr>().ok());
    addresses.find(|address| {
        networks
            .iter()
            .any(|network| network.contains(address) || network.contains(&address.to_canonical()))
    })
}

impl Remains {
    /// With what must be watched for it.
    pub(super) fn new(
        absence: Absence,
        namespace: Option<&str>,
        labels: Option<&String>,
    ) -> (Self, Vec<Collection>) {
        let all = |kind| Collection {
            labels: labels.cloned(),
            ..Collection::of(Resource::built_in(kind), namespace)
        };
        let collections = match absence {
            Absence::Nodes => vec![Collection { only_metadata: true, ..all("Node") }],
            Absence::RunningPods => vec![Collection {
                only_metadata: true,
                ..all("Pod").with_field("status.phase", "Running")
            }],
            Absence::PodEndpoints(_) => vec![
                all("Endpoints"),
                all("EndpointSlice"),
                Collection { labels: None, ..all("Service") },
            ],
        };
        let namespace = collections[0].namespace.clone();
        (
            Self { absence, namespace, left: BTreeMap::new(), without_selector: HashSet::new() },
            collections,
        )
    }

    pub(super) fn apply(&mut self, kind: &str, update: Update) {
        let (key, object) = match update {
            Update::Put(key, object) => (key, Some(object)),
            Update::Remove(key) => (key, None),
            Update::Listed => return,
        };
        if kind == "Service" {
            let lacks = object.is_some_and(|service| {
                service["spec"]["selector"].as_object().is_none_or(serde_json::Map::is_empty)
            });
            let _ = if lacks {
                self.without_selector.insert(key)
            } else {
                self.without_selector.remove(&key)
            };
            return;
        }
        let remains = object.and_then(|object| match &self.absence {
            Absence::PodEndpoints(networks) => {
                let name = if kind == "Endpoints" {
                    &key.name
                } else {
                    object["metadata"]["labels"]["kubernetes.io/service-name"].text()
                };
                address_in(networks, &object).map(|address| {
                    Some((address, Key { namespace: key.namespace.clone(), name: name.to_owned() }))
                })
            }
            _ => Some(None),
        });
        match remains {
            Some(detail) => self.left.insert((kind.to_owned(), key), detail),
            None => self.left.remove(&(kind.to_owned(), key)),
        };
    }

    fn counted(&self) -> impl Iterator<Item = (&(String, Key), &Option<(IpAddr, Key)>)> {
        self.left.iter().filter(|(_, detail)| {
            detail.as_ref().is_none_or(|(_, service)| !self.without_selector.contains(service))
        })
    }

    pub(super) fn is_empty(&self) -> bool {
        self.counted().next().is_none()
    }

    pub(super) fn finding(&self, was_listed: bool) -> Finding {
        let (kind, what) = match self.absence {
            Absence::Nodes => ("Node", "left"),
            Absence::RunningPods => ("Pod", "running"),
            Absence::PodEndpoints(_) => ("Endpoints", "with an address in the pod network"),
        };
        let example = |((kind, Key { namespace, name }), detail): (
            &(String, Key),
            &Option<(IpAddr, Key)>,
        )| {
            let place =
                namespace.as_ref().map(|namespace| format!("{namespace}/")).unwrap_or_default();
            detail.as_ref().map_or(format!("{place}{name}"), |(address, _)| {
                format!("{kind} {place}{name} at {address}")
            })
        };
        let examples = self.counted().take(EXAMPLES).map(example).collect::<Vec<_>>().join(", ");
        let reason = match self.counted().count() {
            _ if !was_listed => "they have not been read yet".to_owned(),
            0 => format!("none {what}"),
            count => {
                format!("{count} {what}: {examples}{}", if count > EXAMPLES { ", …" } else { "" })
            }
        };
        Finding {
            kind: kind.to_owned(),
            namespace: self.namespace.clone(),
            reason,
            met: Some(was_listed && self.is_empty()),
            ..Finding::default()
        }
    }
}
