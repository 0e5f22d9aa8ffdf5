//! The record of which address was given to whom.
//!
//! An address is entered before a Service gets it, by a write that fails if the record has changed.
//! So not even two replicas that both think they lead can give one address twice.

use std::collections::BTreeMap;
use std::net::IpAddr;

use http::{HeaderMap, Method, StatusCode};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use towline_api::Namespace;
use towline_kube::{Client, Error, ObjectKey, Resource};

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

pub(super) type Entries = BTreeMap<IpAddr, Owner>;

/// As it was read.
pub(super) struct Ledger {
    pub(super) entries: Entries,
    /// With no `resourceVersion` if there is none yet.
    object: Value,
}

impl Ledger {
    pub(super) async fn read(client: &Client, home: &Namespace, name: &str) -> Result<Self, Error> {
        let path = Resource::built_in("ConfigMap").path_of(Some(home.as_str()), name);
        let object = match client.get(&path).await {
            Err(error) if error.is_status(StatusCode::NOT_FOUND) => {
                let labels = json!({"app.kubernetes.io/part-of": "towline"});
                json!({"metadata": {"namespace": home, "name": name, "labels": labels}})
            }
            found => found?,
        };
        let entries =
            serde_json::from_str(object["data"][KEY].as_str().unwrap_or("{}")).map_err(|error| {
                Error::Config(format!(
                    "cannot read the ConfigMap {home}/{name}: {error}; delete it, and it is made again from the Services"
                ))
            })?;
        Ok(Self { entries, object })
    }

    /// It is a conflict if another has written since this was read.
    pub(super) async fn replace(self, client: &Client, entries: &Entries) -> Result<(), Error> {
        let (mut object, resource) = (self.object, Resource::built_in("ConfigMap"));
        object["data"] = json!({KEY: json!(entries).to_string()});
        let metadata = &object["metadata"];
        let (home, name) = (metadata["namespace"].as_str(), metadata["name"].as_str());
        let (method, path) = match metadata["resourceVersion"] {
            Value::Null => (Method::POST, resource.path(home)),
            _ => (Method::PUT, resource.path_of(home, name.unwrap_or_default())),
        };
        client.call(method, &path, HeaderMap::new(), Some(&object)).await.map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_ledger_fits_a_config_map() {
        let name = "n".repeat(63);
        let owner = Owner { key: ObjectKey::new(&name, &name), uid: Uid("u".repeat(36)) };
        let longest = |n: usize| std::net::Ipv6Addr::from_bits(u128::MAX - n as u128).into();
        let entries: Entries =
            (0..crate::MAX_ADDRESSES).map(|n| (longest(n), owner.clone())).collect();
        let text = json!(entries).to_string();
        assert!(text.len() < 1 << 20, "{}", text.len());
        assert_eq!(serde_json::from_str::<Entries>(&text).unwrap(), entries);
    }
}
