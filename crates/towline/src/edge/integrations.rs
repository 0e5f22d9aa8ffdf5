//! The flags of `towline edge` that name its databases, CrowdSec, DNS provider and collector.

use std::fmt::Display;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::str::FromStr;

use towline_api::Period;
use towline_edge::{
    Collector, CrowdSec, DnsOptions, EndpointUrl, GeoFiles, ProtectionOptions, TraceOptions,
    ZoneGrant, otlp_headers,
};
use towline_runtime::{Failure, env_var};

/// These secrets have no flags, because a flag's value shows in process lists.
pub(crate) const CROWDSEC_KEY: &str = "TOWLINE_CROWDSEC_KEY";
pub(crate) const ACME_DNS_KEY: &str = "TOWLINE_ACME_DNS_KEY";
pub(crate) const OTLP_HEADERS: &str = "TOWLINE_OTLP_HEADERS";

#[derive(clap::Args)]
pub(super) struct Integrations {
    /// Databases of countries and ASNs in MaxMind's format: files, or directories of .mmdb files. They are
    /// loaded again when they change
    #[arg(long, env = "TOWLINE_GEOIP", value_name = "PATH", num_args = 1.., value_delimiter = ',')]
    geoip: Vec<PathBuf>,
    /// How often the lists that routes name by URL are fetched
    #[arg(long, env = "TOWLINE_LIST_REFRESH", value_name = "DURATION", default_value = "1h")]
    list_refresh: Period,
    /// The DNS servers that are asked about DNS block lists and reverse names [default: those of
    /// /etc/resolv.conf]
    #[arg(long, env = "TOWLINE_DNS_RESOLVERS", value_name = "IP[:PORT],...", value_delimiter = ',', value_parser = dns_server)]
    dns_resolvers: Vec<SocketAddr>,
    /// The URL of CrowdSec's local API; put a bouncer's key in TOWLINE_CROWDSEC_KEY
    #[arg(long, env = "TOWLINE_CROWDSEC", value_name = "URL", hide_env_values = true)]
    crowdsec: Option<String>,
    /// What publishes the records of ACME's DNS challenge: rfc2136://HOST[:PORT], or a webhook's URL; put its
    /// key in TOWLINE_ACME_DNS_KEY
    #[arg(
        long,
        env = "TOWLINE_ACME_DNS_PROVIDER",
        value_name = "URL",
        requires = "acme_dns_zones",
        hide_env_values = true
    )]
    acme_dns_provider: Option<String>,
    /// Lets a namespace, or * for all, use the DNS challenge for a domain and the names under it
    #[arg(
        long,
        env = "TOWLINE_ACME_DNS_ZONES",
        value_name = "DOMAIN=NAMESPACE,...",
        value_delimiter = ',',
        requires = "acme_dns_provider"
    )]
    acme_dns_zones: Vec<ZoneGrant>,
    /// How long a challenge's record gets to reach all servers of its zone
    #[arg(long, env = "TOWLINE_ACME_DNS_WAIT", value_name = "DURATION", default_value = "1m")]
    acme_dns_wait: Period,
    /// The OpenTelemetry collector for traces: grpc://HOST:PORT, grpcs://HOST:PORT, or the URL of OTLP over
    /// HTTP; put any headers for it in TOWLINE_OTLP_HEADERS [default: that of ingress-nginx's ConfigMap]
    #[arg(long, env = "TOWLINE_OTLP_ENDPOINT", value_name = "URL")]
    otlp_endpoint: Option<Collector>,
    /// The service.name of the edge's spans [default: towline-edge]
    #[arg(long, env = "TOWLINE_OTLP_SERVICE_NAME", value_name = "NAME")]
    otlp_service_name: Option<String>,
}

fn dns_server(text: &str) -> Result<SocketAddr, std::net::AddrParseError> {
    text.parse::<IpAddr>().map(|address| SocketAddr::new(address, 53)).or_else(|_| text.parse())
}

/// Parses a URL here, because clap's error would print it with any password.
fn parse_url<T: FromStr<Err: Display>>(
    flag: &str,
    text: Option<&str>,
) -> Result<Option<T>, Failure> {
    let parsed = text.map(|text| text.trim().parse()).transpose();
    parsed.map_err(|rule| Failure::input(format!("{flag}: {rule}")))
}

impl Integrations {
    pub(super) fn protection(&self) -> Result<ProtectionOptions, Failure> {
        let crowdsec = |url: EndpointUrl| {
            let key = env_var(CROWDSEC_KEY).and_then(|key| key.trim().parse().ok());
            match key {
                _ if url.has_login() => {
                    Err(Failure::input("--crowdsec: its URL cannot hold a password"))
                }
                Some(key) => Ok(CrowdSec { url, key }),
                None => Err(Failure::input(format!(
                    "--crowdsec needs a key in {CROWDSEC_KEY}; make one with: cscli bouncers add towline"
                ))),
            }
        };
        Ok(ProtectionOptions {
            geoip: GeoFiles::load(self.geoip.clone())
                .map_err(|cause| Failure::input(format!("--geoip: {cause}")))?,
            list_refresh: self.list_refresh.max(Period::from_secs(1)),
            dns_resolvers: self.dns_resolvers.clone(),
            crowdsec: parse_url("--crowdsec", self.crowdsec.as_deref())?
                .map(crowdsec)
                .transpose()?,
        })
    }

    pub(super) fn acme_dns(&self) -> Result<Option<DnsOptions>, Failure> {
        let key = env_var(ACME_DNS_KEY);
        let options = |url| {
            DnsOptions::new(url, key.as_deref(), self.acme_dns_zones.clone(), self.acme_dns_wait)
        };
        let options = parse_url("--acme-dns-provider", self.acme_dns_provider.as_deref())?
            .map(options)
            .transpose();
        options.map_err(|rule| Failure::input(format!("{ACME_DNS_KEY}: {rule}")))
    }

    pub(super) fn traces(&self) -> Result<TraceOptions, Failure> {
        let headers = otlp_headers(&env_var(OTLP_HEADERS).unwrap_or_default());
        Ok(TraceOptions {
            collector: self.otlp_endpoint.clone(),
            headers: headers.ok_or_else(|| {
                Failure::input(format!("{OTLP_HEADERS}: write it as NAME=VALUE,..."))
            })?,
            service_name: self.otlp_service_name.clone(),
        })
    }
}
