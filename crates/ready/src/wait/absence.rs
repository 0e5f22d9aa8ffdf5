//! Waiting until a cluster has none of something.

use std::collections::{BTreeMap, HashSet};
use std::net::IpAddr;

use ipnet::IpNet;
use serde_json::Value;
use towline_kube::{Collection, Resource};

use super::tracker::{Change, ObjectKey};
use crate::condition::Absence;
use crate::report::ObjectReport;
use crate::view::{EndpointSlice, Endpoints, Service};

const EXAMPLES: usize = 3;

pub(super) struct RemainingObjects {
    absence: Absence,
    namespace: Option<String>,
    /// The remaining objects, by kind and key. An endpoint's value is its address and its Service.
    left: BTreeMap<(String, ObjectKey), Option<(IpAddr, ObjectKey)>>,
    /// The Services with no selector. Users manage their endpoints, so no controller will remove those.
    without_selector: HashSet<ObjectKey>,
}

fn address_in(networks: &[IpNet], object: &Value) -> Option<IpAddr> {
    let of_endpoints = Endpoints(object)
        .subsets()
        .flat_map(|subset| subset.addresses().chain(subset.not_ready_addresses()))
        .map(|address| address.ip());
    let of_slice = EndpointSlice(object).endpoints().flat_map(|endpoint| endpoint.addresses());
    let mut addresses =
        of_endpoints.chain(of_slice).filter_map(|address| address.parse::<IpAddr>().ok());
    addresses.find(|address| {
        networks
            .iter()
            .any(|network| network.contains(address) || network.contains(&address.to_canonical()))
    })
}

impl RemainingObjects {
    /// Returns the empty state, and the collections that must be watched for this absence.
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

    pub(super) fn apply(&mut self, kind: &str, change: Change) {
        let (key, object) = match change {
            Change::Put(key, object) => (key, Some(object)),
            Change::Remove(key) => (key, None),
            Change::Listed => return,
        };
        if kind == "Service" {
            let lacks = object.is_some_and(|service| {
                Service(&service).selector().as_object().is_none_or(serde_json::Map::is_empty)
            });
            let _ = if lacks {
                self.without_selector.insert(key)
            } else {
                self.without_selector.remove(&key)
            };
            return;
        }
        let remaining = object.and_then(|object| match &self.absence {
            Absence::PodEndpoints(networks) => {
                let name = if kind == "Endpoints" {
                    &key.name
                } else {
                    EndpointSlice(&object).service_name()
                };
                address_in(networks, &object).map(|address| {
                    Some((
                        address,
                        ObjectKey { namespace: key.namespace.clone(), name: name.to_owned() },
                    ))
                })
            }
            _ => Some(None),
        });
        match remaining {
            Some(detail) => self.left.insert((kind.to_owned(), key), detail),
            None => self.left.remove(&(kind.to_owned(), key)),
        };
    }

    fn counted(
        &self,
    ) -> impl Iterator<Item = (&(String, ObjectKey), &Option<(IpAddr, ObjectKey)>)> {
        self.left.iter().filter(|(_, detail)| {
            detail.as_ref().is_none_or(|(_, service)| !self.without_selector.contains(service))
        })
    }

    pub(super) fn is_empty(&self) -> bool {
        self.counted().next().is_none()
    }

    pub(super) fn report(&self, was_listed: bool) -> ObjectReport {
        let (kind, what) = match self.absence {
            Absence::Nodes => ("Node", "left"),
            Absence::RunningPods => ("Pod", "running"),
            Absence::PodEndpoints(_) => ("Endpoints", "with an address in the pod network"),
        };
        let example = |((kind, ObjectKey { namespace, name }), detail): (
            &(String, ObjectKey),
            &Option<(IpAddr, ObjectKey)>,
        )| {
            let prefix =
                namespace.as_ref().map(|namespace| format!("{namespace}/")).unwrap_or_default();
            detail.as_ref().map_or(format!("{prefix}{name}"), |(address, _)| {
                format!("{kind} {prefix}{name} at {address}")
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
        ObjectReport {
            kind: kind.to_owned(),
            namespace: self.namespace.clone(),
            reason,
            met: Some(was_listed && self.is_empty()),
            ..ObjectReport::default()
        }
    }
}
