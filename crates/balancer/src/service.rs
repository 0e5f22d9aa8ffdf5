//! A view of a Service that has only the fields that the balancer reads.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize};
use towline_kube::ObjectKey;

use crate::pool::Family;
use crate::selectors::Labels;

/// The Services that have an outside address or may want one.
pub(crate) type Services = BTreeMap<ObjectKey, Service>;

/// The prefixes of the annotations that may be meant for a balancer.
pub(crate) const PREFIXES: [&str; 3] = ["towline.dev/", "metallb.io/", "metallb.universe.tf/"];

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize, Serialize)]
pub(crate) struct Uid(pub(crate) String);

#[derive(Debug, Clone, PartialEq, Eq, Deserialize, Serialize)]
pub(crate) struct ResourceVersion(String);

#[derive(Debug, Clone, PartialEq, Deserialize)]
pub(crate) struct Service {
    pub(crate) metadata: Metadata,
    pub(crate) spec: Spec,
    #[serde(default)]
    status: Status,
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Metadata {
    #[serde(flatten)]
    pub(crate) key: ObjectKey,
    pub(crate) uid: Uid,
    pub(crate) resource_version: ResourceVersion,
    pub(crate) creation_timestamp: Option<Timestamp>,
    #[serde(default, deserialize_with = "with_known_prefixes")]
    pub(crate) annotations: BTreeMap<String, String>,
    #[serde(default)]
    pub(crate) labels: Labels,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Spec {
    r#type: String,
    pub(crate) load_balancer_class: Option<String>,
    #[serde(rename = "loadBalancerIP")]
    pub(crate) load_balancer_ip: Option<String>,
    pub(crate) ip_families: Vec<Family>,
    ip_family_policy: String,
    external_traffic_policy: String,
    #[serde(rename = "externalIPs")]
    external_ips: Vec<String>,
    pub(crate) ports: BTreeSet<Port>,
    pub(crate) selector: Labels,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
pub(crate) struct Port {
    #[serde(default)]
    protocol: Protocol,
    port: u16,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
enum Protocol {
    #[default]
    Tcp,
    Udp,
    Sctp,
}

impl std::fmt::Display for Port {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", self.port, format!("{:?}", self.protocol).to_uppercase())
    }
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    load_balancer: LoadBalancer,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
struct LoadBalancer {
    ingress: Vec<Ingress>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
struct Ingress {
    ip: String,
    hostname: String,
}

fn with_known_prefixes<'de, D: Deserializer<'de>>(
    from: D,
) -> Result<BTreeMap<String, String>, D::Error> {
    let mut all = BTreeMap::<String, String>::deserialize(from)?;
    all.retain(|key, _| PREFIXES.iter().any(|prefix| key.starts_with(prefix)));
    Ok(all)
}

impl Service {
    pub(crate) fn key(&self) -> &ObjectKey {
        &self.metadata.key
    }

    pub(crate) fn uid(&self) -> &Uid {
        &self.metadata.uid
    }

    pub(crate) fn is_load_balancer(&self) -> bool {
        self.spec.r#type == "LoadBalancer"
    }

    /// Returns whether only nodes that run one of the Service's pods take its traffic.
    pub(crate) fn is_local(&self) -> bool {
        self.spec.external_traffic_policy == "Local"
    }

    pub(crate) fn requires_dual_stack(&self) -> bool {
        self.spec.ip_family_policy == "RequireDualStack"
    }

    /// Returns whether the Service has an outside address, or may want one.
    pub(crate) fn is_relevant(&self) -> bool {
        self.is_load_balancer() || self.occupied_addresses().next().is_some()
    }

    /// Returns the addresses in the Service's status.
    pub(crate) fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.status.load_balancer.ingress.iter().filter_map(|one| one.ip.parse().ok())
    }

    /// Returns the addresses in the Service's status and in `spec.externalIPs`.
    pub(crate) fn occupied_addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.addresses().chain(self.spec.external_ips.iter().filter_map(|ip| ip.parse().ok()))
    }

    /// Returns the hostname of a status entry that has no IP address, and so is another balancer's.
    pub(crate) fn hostname(&self) -> Option<&str> {
        let mut all = self.status.load_balancer.ingress.iter();
        all.find(|one| one.ip.parse::<IpAddr>().is_err()).map(|one| one.hostname.as_str())
    }
}

#[cfg(test)]
impl Service {
    /// Returns an IPv4 LoadBalancer Service, with `fields` merged into it.
    pub(crate) fn sample(name: &str, fields: serde_json::Value) -> Self {
        let mut service = serde_json::json!({
            "metadata": {"namespace": "shop", "name": name, "uid": name, "resourceVersion": "1"},
            "spec": {"type": "LoadBalancer", "ipFamilies": ["IPv4"]},
        });
        for (part, fields) in fields.as_object().unwrap() {
            for (field, value) in fields.as_object().unwrap() {
                service[part][field] = value.clone();
            }
        }
        serde_json::from_value(service).unwrap()
    }

    pub(crate) fn with_addresses(mut self, addresses: &[IpAddr]) -> Self {
        let entry = |ip: &IpAddr| Ingress { ip: ip.to_string(), hostname: String::new() };
        self.status.load_balancer.ingress = addresses.iter().map(entry).collect();
        self
    }
}
