//! Finding a cluster's DNS domain. It is never guessed.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::Duration;

use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};
use towline_api::Domain;

use crate::error::Error;
use crate::manifest;
use crate::reader::RetryingReader;

const SERVICE: &str = "kubernetes.default.svc.";
const LOOKUP_TIME: Duration = Duration::from_secs(3);

/// Where a cluster's DNS domain was found. The sources are tried in this order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum DomainSource {
    /// The flag `--cluster-domain`.
    Flag,
    /// The search list in the pod's `/etc/resolv.conf`, confirmed by a DNS lookup.
    ResolvConf,
    /// The ConfigMap `kubeadm-config` in `kube-system`.
    Kubeadm,
    /// The ConfigMap `kubelet-config` in `kube-system`.
    Kubelet,
    /// The Corefile in the ConfigMap `coredns` in `kube-system`.
    CoreDns,
    /// The names in the API server's certificate.
    Certificate,
}

/// A cluster's DNS domain, with its source.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct ClusterDomain {
    /// The domain, such as `cluster.local`.
    pub value: Domain,
    /// Where the domain was found.
    pub source: DomainSource,
}

impl fmt::Display for ClusterDomain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let source = match self.source {
            DomainSource::Flag => "--cluster-domain",
            DomainSource::ResolvConf => "the pod's resolv.conf",
            DomainSource::Kubeadm => "the ConfigMap kubeadm-config",
            DomainSource::Kubelet => "the ConfigMap kubelet-config",
            DomainSource::CoreDns => "the ConfigMap coredns",
            DomainSource::Certificate => "the API server's certificate",
        };
        write!(f, "{}, from {source}", self.value)
    }
}

fn domain(text: &str) -> Option<Domain> {
    text.trim_end_matches('.').to_lowercase().parse().ok()
}

fn search_domains(resolv_conf: &str) -> Vec<Domain> {
    let list = resolv_conf.lines().rev().find_map(|line| line.trim().strip_prefix("search"));
    list.unwrap_or_default()
        .split_whitespace()
        .filter_map(|name| domain(name.strip_prefix("svc.")?))
        .collect()
}

/// Returns the first forward zone of the `kubernetes` plugin or, if the plugin names no zone, of its server
/// block.
fn corefile_zone(corefile: &str) -> Option<Domain> {
    let is_forward = |zone: &Domain| !zone.as_str().ends_with(".arpa");
    let mut block = None;
    let mut depth = 0_usize;
    for line in corefile.lines().filter_map(|line| line.split('#').next()) {
        let mut words = line.split_whitespace().take_while(|word| *word != "{").peekable();
        if depth == 0 && words.peek().is_some() {
            block = words.filter_map(|word| domain(word.split(':').next()?)).find(is_forward);
        } else if words.next() == Some("kubernetes") {
            return if words.peek().is_none() {
                block
            } else {
                words.filter_map(domain).find(is_forward)
            };
        }
        depth = (depth + line.matches('{').count()).saturating_sub(line.matches('}').count());
    }
    None
}

/// Returns the domain in a certificate's names, or `None` if they hold several domains.
fn certificate_domain(names: &[String]) -> Option<Domain> {
    let mut all: BTreeSet<Domain> =
        names.iter().filter_map(|name| domain(name.strip_prefix(SERVICE)?)).collect();
    all.pop_first().filter(|_| all.is_empty())
}

async fn pod_domain() -> Option<Domain> {
    for candidate in search_domains(&std::fs::read_to_string("/etc/resolv.conf").ok()?) {
        let lookup = tokio::net::lookup_host((format!("{SERVICE}{candidate}."), 443));
        if matches!(tokio::time::timeout(LOOKUP_TIME, lookup).await, Ok(Ok(_))) {
            return Some(candidate);
        }
    }
    None
}

async fn system_config_map(reader: &RetryingReader, name: &str, key: &str) -> String {
    #[derive(Default, Deserialize)]
    struct ConfigMap {
        data: BTreeMap<String, String>,
    }
    let body = reader
        .get_with_retries(&format!("/api/v1/namespaces/kube-system/configmaps/{name}"), None)
        .await;
    let mut map: ConfigMap = serde_json::from_slice(&body.unwrap_or_default()).unwrap_or_default();
    map.data.remove(key).unwrap_or_default()
}

fn yaml_domain(yaml: &str, pointer: &str) -> Option<Domain> {
    domain(manifest::values("", yaml).ok()?.first()?.pointer(pointer)?.as_str()?)
}

/// Returns the domain from the first [`DomainSource`] that has one. It waits for an API server that is
/// unreachable, so that a transient fault never lets a later source answer in place of an earlier one.
pub fn cluster_domain<'a>(
    reader: &'a RetryingReader,
    flag: Option<&'a Domain>,
) -> BoxFuture<'a, Option<ClusterDomain>> {
    Box::pin(async move {
        let found = |value, source| Some(ClusterDomain { value, source });
        if let Some(value) = flag {
            return found(value.clone(), DomainSource::Flag);
        }
        if reader.client().is_in_cluster()
            && let Some(value) = pod_domain().await
        {
            return found(value, DomainSource::ResolvConf);
        }
        if let Some(value) = yaml_domain(
            &system_config_map(reader, "kubeadm-config", "ClusterConfiguration").await,
            "/networking/dnsDomain",
        ) {
            return found(value, DomainSource::Kubeadm);
        }
        if let Some(value) = yaml_domain(
            &system_config_map(reader, "kubelet-config", "kubelet").await,
            "/clusterDomain",
        ) {
            return found(value, DomainSource::Kubelet);
        }
        if let Some(value) = corefile_zone(&system_config_map(reader, "coredns", "Corefile").await)
        {
            return found(value, DomainSource::CoreDns);
        }
        loop {
            match reader.client().certificate_names().await {
                Err(error @ Error::Unreachable { .. }) if error.is_transient() => {
                    tokio::time::sleep(Duration::from_secs(1)).await
                }
                names => {
                    return found(certificate_domain(&names.ok()?)?, DomainSource::Certificate);
                }
            }
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(domain: Option<Domain>) -> String {
        domain.map(|domain| domain.to_string()).unwrap_or_default()
    }

    #[test]
    fn only_the_last_search_list_and_its_service_domains_count() {
        let text = "search svc.old\nnameserver 10.0.0.1\nsearch shop.svc.Corp.example. svc.Corp.example. corp.example\n";
        assert_eq!(search_domains(text), ["corp.example".parse().unwrap()]);
        assert_eq!(search_domains("search example.com"), []);
    }

    #[test]
    fn a_corefile_gives_its_forward_zone() {
        for (corefile, expected) in [
            (
                ".:53 {\n health {\n lameduck 5s\n }\n kubernetes in-addr.arpa corp.example. ip6.arpa {\n }\n}",
                "corp.example",
            ),
            (
                "corp.example:53 in-addr.arpa {\n kubernetes {\n pods insecure\n }\n}",
                "corp.example",
            ),
            ("a.example {\n forward . x\n}\n.:53 {\n kubernetes\n}", ""),
            (".:53 {\n # kubernetes cluster.local\n kubernetes {$DOMAIN} in-addr.arpa\n}", ""),
            ("", ""),
        ] {
            assert_eq!(shown(corefile_zone(corefile)), expected, "{corefile}");
        }
    }

    #[test]
    fn a_certificate_with_two_domains_gives_none() {
        let names = [
            "kubernetes.default.svc",
            "kubernetes.default.svc.a.example",
            "kubernetes.default.svc.cluster.local",
        ]
        .map(String::from);
        assert_eq!(
            [1, 2, 3].map(|count| shown(certificate_domain(&names[..count]))),
            ["", "a.example", ""]
        );
    }
}
