//! Keeps fresh what the proxy judges clients by: lists, databases, CrowdSec's decisions and the challenge's key.

mod challenge_key;
mod crowdsec;
mod geoip;
mod lists;

use std::convert::Infallible;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::Path;
use std::sync::Arc;

use towline_api::Period;
use towline_proxy::Proxy;
use towline_proxy::reputation::{List, ListKind};
use towline_runtime::files;

pub(super) use self::challenge_key::create as create_challenge_key;
pub use self::crowdsec::CrowdSec;
pub use self::geoip::GeoFiles;
use super::{AcmeOptions, Controller};
use crate::sources::Capabilities;

const DNS_PORT: u16 = 53;

/// Where the edge learns about clients.
pub struct ProtectionOptions {
    /// The databases of countries and ASNs.
    pub geoip: GeoFiles,
    /// How often each list is fetched.
    pub list_refresh: Period,
    /// The servers for DNS block lists and reverse DNS. If this is empty, the system's are used.
    pub dns_resolvers: Vec<SocketAddr>,
    /// The CrowdSec whose decisions routes can ask for.
    pub crowdsec: Option<CrowdSec>,
}

fn system_resolvers() -> Vec<SocketAddr> {
    let text = files::read_text(Path::new("/etc/resolv.conf")).unwrap_or_default();
    let named =
        text.lines().filter_map(|line| line.strip_prefix("nameserver")?.split_whitespace().next());
    let mut servers: Vec<IpAddr> = named.flat_map(str::parse).collect();
    // The C library falls back to this address too.
    servers.extend(servers.is_empty().then_some(IpAddr::from(Ipv4Addr::LOCALHOST)));
    servers.into_iter().map(|address| SocketAddr::new(address, DNS_PORT)).collect()
}

impl ProtectionOptions {
    /// Tells the translators and the proxy what the edge has, and returns the work that keeps it fresh.
    pub(crate) fn start<'a>(
        self,
        controller: &'a Controller,
        proxy: &'a Proxy,
        acme: &AcmeOptions,
    ) -> impl Future<Output = Infallible> + use<'a> {
        let Self { geoip, list_refresh, dns_resolvers, crowdsec } = self;
        let decisions = Arc::new(List::pending(ListKind::Addresses));
        controller.watches.snapshot.lock().cluster.sources.capabilities = Some(Capabilities {
            decisions: crowdsec.is_some().then(|| decisions.clone()),
            dns_zones: acme.dns.as_ref().map(|dns| dns.zones.clone()).unwrap_or_default(),
            ..Capabilities::default()
        });
        geoip.install(controller, proxy);
        let servers = if dns_resolvers.is_empty() { system_resolvers() } else { dns_resolvers };
        proxy.reputation().resolver.set_servers(servers);
        let refresh = list_refresh.duration();
        async move {
            tokio::select! {
                never = geoip.follow(controller, proxy) => never,
                never = lists::refresh(controller, refresh) => never,
                never = crowdsec::follow(crowdsec, &decisions, refresh, &controller.metrics) => never,
                never = challenge_key::follow(controller, proxy) => never,
            }
        }
    }
}
