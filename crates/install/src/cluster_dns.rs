//! Finds a cluster's DNS domain, and checks which host names its pods can resolve.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::Service;
use towline_kube::{Api, Client, ClusterDomain, RetryingReader, cluster_domain};

const DOMAIN_TIMEOUT: Duration = Duration::from_secs(20);

/// Asks the cluster itself for its domain.
pub(crate) async fn discover_domain(client: &Arc<Client>) -> Option<ClusterDomain> {
    tokio::time::timeout(DOMAIN_TIMEOUT, cluster_domain(&RetryingReader::new(client.clone()), None))
        .await
        .ok()
        .flatten()
}

/// The parts of a host name that belongs to a Service.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct ServiceHost<'a> {
    pub(crate) name: &'a str,
    pub(crate) namespace: &'a str,
    pub(crate) domain: Option<&'a str>,
}

pub(crate) fn service_host(host: &str) -> Option<ServiceHost<'_>> {
    let (start, domain) = match host.split_once(".svc.") {
        Some((start, domain)) => (start, Some(domain.trim_end_matches('.'))),
        None => (host.strip_suffix(".svc")?, None),
    };
    let mut labels = start.rsplit('.');
    let namespace = labels.next()?;
    let name = labels.next()?;
    Some(ServiceHost { name, namespace, domain })
}

/// Says why no pod of a cluster could resolve a host name.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Unresolvable {
    #[error("{host} is in the domain {domain}, but this cluster's is {actual}")]
    OtherDomain { host: String, domain: String, actual: ClusterDomain },
    #[error("{host} is a name inside a cluster, and this one has no Service {name} in {namespace}")]
    NoService { host: String, name: String, namespace: String },
}

impl Unresolvable {
    pub(crate) fn fix(&self) -> String {
        match self {
            Self::OtherDomain { host, domain, .. } => {
                let short =
                    host.trim_end_matches('.').trim_end_matches(domain).trim_end_matches('.');
                format!("write it as {short}, which needs no domain")
            }
            Self::NoService { .. } => "use an address that this cluster can reach".to_owned(),
        }
    }
}

/// Fails only if it is certain that no pod of this cluster could resolve `host`.
pub(crate) async fn check_resolvable(
    client: &Client,
    host: &str,
    actual: Option<&ClusterDomain>,
) -> Result<(), Unresolvable> {
    let Some(ServiceHost { name, namespace, domain }) = service_host(host) else { return Ok(()) };
    let exists = Api::<Service>::namespaced(client, namespace).exists(name).await.ok();
    let host = host.to_owned();
    match domain.zip(actual).filter(|(domain, actual)| *domain != actual.value.as_str()) {
        Some((domain, actual)) if exists == Some(true) || domain == "cluster.local" => {
            Err(Unresolvable::OtherDomain {
                host,
                domain: domain.to_owned(),
                actual: actual.clone(),
            })
        }
        None if exists == Some(false) => Err(Unresolvable::NoService {
            host,
            name: name.to_owned(),
            namespace: namespace.to_owned(),
        }),
        // A name in any other domain may be in public DNS, or another cluster's.
        _ => Ok(()),
    }
}

pub(crate) fn is_loopback(host: &str) -> bool {
    host == "localhost"
        || host.parse::<std::net::IpAddr>().is_ok_and(|ip| ip.is_loopback() || ip.is_unspecified())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_services_name_is_taken_for_one() {
        for (host, expected) in [
            ("hub.ops.svc", Some(("hub", "ops", None))),
            ("db-0.db.ops.svc.corp.example.", Some(("db", "ops", Some("corp.example")))),
            ("hub.svc.example.com", None),
            ("hub.example.com", None),
        ] {
            let expected =
                expected.map(|(name, namespace, domain)| ServiceHost { name, namespace, domain });
            assert_eq!(service_host(host), expected, "{host}");
        }
    }
}
