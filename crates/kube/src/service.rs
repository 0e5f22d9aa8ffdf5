//! The names and addresses of a Service whose first port speaks HTTPS.

use serde_json::Value;
use towline_api::{Domain, HubUrl};

#[derive(Clone, Copy)]
pub struct Service<'a>(pub &'a Value);

impl Service<'_> {
    pub fn is_load_balancer(self) -> bool {
        self.0["spec"]["type"] == "LoadBalancer"
    }

    fn url(self, host: &str) -> Option<HubUrl> {
        let host = if host.contains(':') { format!("[{host}]") } else { host.to_owned() };
        format!("https://{host}:{}", self.0["spec"]["ports"][0]["port"]).parse().ok()
    }

    /// With no domain, by the short name that every pod's search list completes.
    pub fn inside(self, domain: Option<&Domain>) -> Option<HubUrl> {
        let (name, namespace) =
            (self.0["metadata"]["name"].as_str()?, self.0["metadata"]["namespace"].as_str()?);
        let domain = domain.map(|domain| format!(".{domain}")).unwrap_or_default();
        self.url(&format!("{name}.{namespace}.svc{domain}"))
    }

    pub fn cluster_ips(self) -> Vec<HubUrl> {
        let all = self.0["spec"]["clusterIPs"].as_array().into_iter().flatten();
        all.filter_map(|ip| self.url(ip.as_str().filter(|ip| *ip != "None")?)).collect()
    }

    /// Those of its load balancer.
    pub fn outside(self) -> Vec<HubUrl> {
        let all = self.0["status"]["loadBalancer"]["ingress"].as_array().into_iter().flatten();
        all.filter_map(|one| self.url(one["hostname"].as_str().or(one["ip"].as_str())?)).collect()
    }

    /// All that a client may know it by.
    pub fn hosts(self, domain: Option<&Domain>) -> Vec<String> {
        let names = [self.inside(None), domain.and_then(|domain| self.inside(Some(domain)))];
        let urls = names.into_iter().flatten().chain(self.cluster_ips()).chain(self.outside());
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
            Service(&service).hosts(Some(&domain)),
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
