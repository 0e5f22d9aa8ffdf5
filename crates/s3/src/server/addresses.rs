//! The names and addresses by which clients reach a replica.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;

use towline_kube::{Client, ConfigSource, RetryingReader, cluster_domain};
use towline_runtime::{Failure, files};

use super::{Options, Tls};
use crate::endpoint::Endpoint;

pub(super) struct Addresses {
    /// The URL that is logged, and that goes with new keys.
    pub(super) public: Endpoint,
    pub(super) for_admin: Endpoint,
    pub(super) for_own_pods: Endpoint,
    pub(super) for_other_pods: Endpoint,
    /// The domains under which a host name may begin with a bucket's name.
    pub(super) domains: Vec<String>,
    /// The names and addresses that the service's own certificate covers.
    pub(super) hosts: Vec<String>,
}

/// Returns the addresses of this machine at which a socket that is bound to `bound` can be reached.
fn own_addresses(bound: IpAddr) -> Vec<IpAddr> {
    if !bound.is_unspecified() {
        return vec![bound];
    }
    let interfaces =
        nix::ifaddrs::getifaddrs().into_iter().flatten().filter_map(|interface| interface.address);
    let addresses = interfaces.filter_map(|address| {
        let v4 = address.as_sockaddr_in().map(|address| IpAddr::from(address.ip()));
        v4.or(address
            .as_sockaddr_in6()
            .map(|address| address.ip().into())
            .filter(|_| bound.is_ipv6()))
    });
    let mut all: Vec<IpAddr> = addresses.collect();
    all.sort_by_key(|address| (address.is_loopback(), address.is_ipv6()));
    all
}

/// Returns the names of the Service in front of this pod. The first works on any cluster domain.
async fn service_names(name: &str) -> Result<Vec<String>, Failure> {
    let client = Client::as_kubeconfig_user(ConfigSource::Pod).await?;
    let within = format!("{name}.{}", client.namespace());
    let domain = cluster_domain(&RetryingReader::new(Arc::new(client)), None).await;
    let full = domain.map(|domain| format!("{within}.svc.{}", domain.value));
    Ok([format!("{within}.svc")].into_iter().chain(full).chain([within, name.to_owned()]).collect())
}

impl Addresses {
    pub(super) async fn find(options: &Options, bound: SocketAddr) -> Result<Self, Failure> {
        let is_https = !matches!(options.tls, Tls::Off);
        let own = own_addresses(bound.ip());
        let at = |address: IpAddr| Endpoint::at((address, bound.port()).into(), is_https);
        let local =
            at(if bound.ip().is_unspecified() { Ipv4Addr::LOCALHOST.into() } else { bound.ip() });
        let names = match &options.service {
            Some(name) => service_names(name.as_str()).await?,
            None => Vec::new(),
        };
        let service = names.first().map(|host| Endpoint {
            is_https,
            host: host.clone(),
            port: if is_https { 443 } else { 80 },
        });
        let given = options.endpoint.clone();
        let is_own_certificate = !matches!(options.tls, Tls::Files { .. });
        // A certificate of the user's own may not cover the Service's name.
        let inside = service.clone().filter(|_| is_own_certificate || given.is_none());
        let outside = given
            .clone()
            .or(service.clone())
            .unwrap_or_else(|| own.first().map_or(local.clone(), |first| at(*first)));
        let for_own_pods = inside.clone().unwrap_or(outside.clone());
        if options.claims.own.is_some()
            && for_own_pods.host.parse().is_ok_and(|host: IpAddr| host.is_loopback())
        {
            tracing::warn!(
                "claims get the address {for_own_pods}, which no pod can reach; give --endpoint-url"
            );
        }

        let named =
            given.iter().map(|endpoint| endpoint.host.clone()).chain(names.iter().take(2).cloned());
        let mut domains: Vec<String> =
            named.filter(|host| host.parse::<IpAddr>().is_err()).collect();
        domains.extend(
            options.domains.iter().map(ToString::to_string).chain(["localhost".to_owned()]),
        );
        let host_name = files::read_text("/proc/sys/kernel/hostname".as_ref())
            .map(|name| name.trim().to_lowercase());
        let mut hosts: Vec<String> =
            domains.iter().flat_map(|domain| [domain.clone(), format!("*.{domain}")]).collect();
        hosts.extend(
            names
                .into_iter()
                .chain(host_name.ok().filter(|name| name.parse::<towline_api::Domain>().is_ok())),
        );
        hosts.extend(
            own.iter().map(ToString::to_string).chain([local.host.clone(), outside.host.clone()]),
        );
        hosts.sort();
        hosts.dedup();
        let public = given.or(service).unwrap_or(local.clone());
        Ok(Self {
            for_admin: if inside.is_some() && is_own_certificate { local } else { public.clone() },
            public,
            for_own_pods,
            for_other_pods: outside,
            domains,
            hosts,
        })
    }
}
