//! The names and addresses of a Service whose first port speaks HTTPS.

use serde::Deserialize;
use serde_json::Value;
use towline_api::{Domain, HubUrl};

use crate::metadata::{Metadata, null_as_default};

/// A view of a Service that has its names and addresses.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct ServiceAddresses {
    metadata: Metadata,
    spec: Spec,
    status: Status,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
struct Spec {
    r#type: String,
    #[serde(deserialize_with = "null_as_default")]
    ports: Vec<Port>,
    #[serde(rename = "clusterIPs", deserialize_with = "null_as_default")]
    cluster_ips: Vec<String>,
}

#[derive(Debug, Clone, Deserialize)]
struct Port {
    port: u16,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    load_balancer: LoadBalancer,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
struct LoadBalancer {
    #[serde(deserialize_with = "null_as_default")]
    ingress: Vec<Ingress>,
}

#[derive(Debug, Clone, Deserialize)]
struct Ingress {
    hostname: Option<String>,
    ip: Option<String>,
}

/// JSON that is not a Service gives a view with no address.
impl From<&Value> for ServiceAddresses {
    fn from(object: &Value) -> Self {
        Self::deserialize(object).unwrap_or_default()
    }
}

impl ServiceAddresses {
    /// Returns whether the Service's type is `LoadBalancer`.
    pub fn is_load_balancer(&self) -> bool {
        self.spec.r#type == "LoadBalancer"
    }

    fn url(&self, host: &str) -> Option<HubUrl> {
        let host = if host.contains(':') { format!("[{host}]") } else { host.to_owned() };
        format!("https://{host}:{}", self.spec.ports.first()?.port).parse().ok()
    }

    /// Returns the Service's URL in the cluster. With no domain, the URL has the short name that a pod's
    /// search list completes.
    pub fn dns_url(&self, domain: Option<&Domain>) -> Option<HubUrl> {
        let namespace = self.metadata.namespace.as_ref()?;
        let domain = domain.map(|domain| format!(".{domain}")).unwrap_or_default();
        self.url(&format!("{}.{namespace}.svc{domain}", self.metadata.name))
    }

    /// Returns a URL for each of the Service's cluster IPs.
    pub fn cluster_ips(&self) -> Vec<HubUrl> {
        let addresses = self.spec.cluster_ips.iter().filter(|ip| *ip != "None");
        addresses.filter_map(|ip| self.url(ip)).collect()
    }

    /// Returns a URL for each name or address of the Service's load balancer.
    pub fn load_balancer_urls(&self) -> Vec<HubUrl> {
        let entries = self.status.load_balancer.ingress.iter();
        entries
            .filter_map(|entry| self.url(entry.hostname.as_ref().or(entry.ip.as_ref())?))
            .collect()
    }

    /// Returns every name and address by which a client may reach the Service.
    pub fn hosts(&self, domain: Option<&Domain>) -> Vec<String> {
        let names = [self.dns_url(None), domain.and_then(|domain| self.dns_url(Some(domain)))];
        let urls =
            names.into_iter().flatten().chain(self.cluster_ips()).chain(self.load_balancer_urls());
        urls.map(|url| url.host().to_owned()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_service_is_known_by_its_names_and_every_address() {
        let service = serde_json::json!({
            "metadata": {"name": "hub", "namespace": "ops"},
            "spec": {"ports": [{"port": 443}], "clusterIPs": ["10.96.0.9", "fd00::9"]},
            "status": {"loadBalancer": {"ingress": [{"hostname": "lb.example"}, {"ip": "192.0.2.1"}]}},
        });
        let domain = "corp.example".parse().unwrap();
        assert_eq!(
            ServiceAddresses::from(&service).hosts(Some(&domain)),
            [
                "hub.ops.svc",
                "hub.ops.svc.corp.example",
                "10.96.0.9",
                "fd00::9",
                "lb.example",
                "192.0.2.1"
            ]
        );
    }
}
