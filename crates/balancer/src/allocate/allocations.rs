//! The ledger, which is a ConfigMap that records the Services of each allocated address.
//!
//! An address is recorded before a Service gets it, by a write that fails if the ledger has changed. So not
//! even two replicas that both think they lead can allocate one address twice.

use std::collections::BTreeMap;
use std::net::IpAddr;

use k8s_openapi::api::core::v1::ConfigMap;
use serde::{Deserialize, Serialize};
use towline_api::Namespace;
use towline_kube::{Api, Client, ObjectKey, object_meta};
use towline_runtime::Failure;

use crate::service::{Service, Uid};

const KEY: &str = "addresses.json";

#[derive(Debug, Clone, PartialEq, Eq, Deserialize, Serialize)]
pub(super) struct Owner {
    #[serde(flatten)]
    pub(super) key: ObjectKey,
    pub(super) uid: Uid,
}

impl From<&Service> for Owner {
    fn from(service: &Service) -> Self {
        Self { key: service.key().clone(), uid: service.uid().clone() }
    }
}

/// The Services that have each address, in the order in which they got it. No list is empty.
pub(super) type Entries = BTreeMap<IpAddr, Vec<Owner>>;

/// An entry as it is stored.
#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct StoredEntry {
    #[serde(flatten)]
    first: Owner,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    shared_with: Vec<Owner>,
}

/// Why the ledger, or a Service in it, cannot be read or written.
#[derive(Debug, thiserror::Error)]
pub enum AllocationsError {
    /// A request to the API server failed.
    #[error(transparent)]
    Api(#[from] towline_kube::Error),
    /// The ConfigMap does not hold a valid ledger.
    #[error(
        "cannot read the ConfigMap {config_map}: {cause}; delete it, and it is made again from the Services"
    )]
    Corrupt {
        /// The ledger's ConfigMap.
        config_map: ObjectKey,
        /// The decoding error.
        cause: serde_json::Error,
    },
    /// A Service does not have the form that the balancer knows.
    #[error("cannot read the Service {service}: {cause}")]
    UnreadableService {
        /// The Service that was read.
        service: ObjectKey,
        /// The decoding error.
        cause: serde_json::Error,
    },
}

impl From<AllocationsError> for Failure {
    fn from(error: AllocationsError) -> Self {
        match error {
            AllocationsError::Api(error) => error.into(),
            other => Self::input(other),
        }
    }
}

/// The ledger as it was read.
pub(super) struct Allocations<'a> {
    pub(super) entries: Entries,
    config_maps: Api<'a, ConfigMap>,
    name: String,
    /// The ConfigMap as it was read. It has no `resourceVersion` if it does not exist yet.
    config_map: ConfigMap,
}

impl<'a> Allocations<'a> {
    pub(super) async fn read(
        client: &'a Client,
        namespace: &Namespace,
        name: String,
    ) -> Result<Self, AllocationsError> {
        let config_maps = Api::<ConfigMap>::namespaced(client, namespace.as_str());
        let config_map = config_maps.get_optional(&name).await?.unwrap_or_else(|| {
            let mut metadata = object_meta(Some(namespace.as_str()), &name);
            metadata.labels = Some([("app.kubernetes.io/part-of".into(), "towline".into())].into());
            ConfigMap { metadata, ..ConfigMap::default() }
        });
        let text = config_map.data.as_ref().and_then(|data| data.get(KEY));
        let entries = decode(text.map_or("{}", String::as_str)).map_err(|cause| {
            AllocationsError::Corrupt {
                config_map: ObjectKey::new(namespace.as_str(), &name),
                cause,
            }
        })?;
        Ok(Self { entries, config_maps, name, config_map })
    }

    /// Writes `entries`. It fails with a conflict if another replica has written since this ledger was read.
    pub(super) async fn replace(self, entries: &Entries) -> Result<(), towline_kube::Error> {
        let Self { config_maps, name, mut config_map, .. } = self;
        config_map.data = Some([(KEY.to_owned(), encode(entries))].into());
        let written = match config_map.metadata.resource_version {
            None => config_maps.create(&config_map).await,
            Some(_) => config_maps.replace(&name, &config_map).await,
        };
        written.map(drop)
    }
}

fn decode(text: &str) -> serde_json::Result<Entries> {
    let stored: BTreeMap<IpAddr, StoredEntry> = serde_json::from_str(text)?;
    let owners = |entry: StoredEntry| [entry.first].into_iter().chain(entry.shared_with).collect();
    Ok(stored.into_iter().map(|(address, entry)| (address, owners(entry))).collect())
}

fn encode(entries: &Entries) -> String {
    let stored = entries.iter().filter_map(|(address, owners)| {
        let (first, others) = owners.split_first()?;
        Some((address, StoredEntry { first: first.clone(), shared_with: others.to_vec() }))
    });
    serde_json::to_string(&stored.collect::<BTreeMap<_, _>>()).expect("an address is a valid key")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_ledger_fits_a_config_map() {
        let name = "n".repeat(63);
        let owner = Owner { key: ObjectKey::new(&name, &name), uid: Uid("u".repeat(36)) };
        let longest = |n: usize| std::net::Ipv6Addr::from_bits(u128::MAX - n as u128).into();
        for sharers in [1, 2] {
            let entry = |n| (longest(n), vec![owner.clone(); sharers]);
            let entries: Entries = (0..crate::pool::MAX_ADDRESSES / sharers).map(entry).collect();
            let text = encode(&entries);
            assert!(text.len() < 1 << 20, "{}", text.len());
            assert_eq!(decode(&text).unwrap(), entries);
        }
    }

    #[test]
    fn a_ledger_of_format_version_1_opens() {
        let entries =
            decode(r#"{"192.0.2.1":{"name":"web","namespace":"shop","uid":"u"}}"#).unwrap();
        let owner = Owner { key: ObjectKey::new("shop", "web"), uid: Uid("u".into()) };
        assert_eq!(entries, [([192, 0, 2, 1].into(), vec![owner])].into());
    }
}
