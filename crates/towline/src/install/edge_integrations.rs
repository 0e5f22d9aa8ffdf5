//! The flags of `towline install edge` that name its databases, CrowdSec, DNS provider and collector.

use serde::Serialize;
use towline_api::{ObjectName, Period};
use towline_install::Part;
use towline_runtime::Failure;

use super::env;

#[derive(clap::Args, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct EdgeIntegrations {
    /// A PersistentVolumeClaim that all pods can mount, whose .mmdb files are the databases of countries and
    /// ASNs
    #[arg(long, value_name = "NAME")]
    geoip_claim: Option<ObjectName>,
    /// How often the lists that routes name by URL are fetched [default: 1h]
    #[arg(long, value_name = "DURATION")]
    list_refresh: Option<Period>,
    /// The DNS servers that are asked about DNS block lists and reverse names [default: the cluster's]
    #[arg(long, value_name = "IP[:PORT],...", value_delimiter = ',')]
    dns_resolvers: Option<Vec<String>>,
    /// A Secret whose keys "url" and "key" hold the URL of CrowdSec's local API and a bouncer's key
    #[arg(long, value_name = "NAME")]
    crowdsec_secret: Option<ObjectName>,
    /// A Secret whose keys "provider" and "key" say what publishes the records of ACME's DNS challenge, as
    /// --acme-dns-provider of towline edge does
    #[arg(long, value_name = "NAME")]
    acme_dns_secret: Option<ObjectName>,
    /// Lets a namespace, or * for all, use the DNS challenge for a domain and the names under it
    #[arg(long, value_name = "DOMAIN=NAMESPACE,...", value_delimiter = ',')]
    acme_dns_zones: Option<Vec<String>>,
    /// How long a challenge's record gets to reach all servers of its zone [default: 1m]
    #[arg(long, value_name = "DURATION")]
    acme_dns_wait: Option<Period>,
    /// The OpenTelemetry collector for traces: grpc://HOST:PORT, grpcs://HOST:PORT, or the URL of OTLP over
    /// HTTP [default: that of ingress-nginx's ConfigMap]
    #[arg(long, value_name = "URL")]
    otlp_endpoint: Option<String>,
    /// A Secret whose key "headers" holds headers for the collector, as NAME=VALUE,...
    #[arg(long, value_name = "NAME")]
    otlp_secret: Option<ObjectName>,
    /// The service.name of the edge's spans [default: towline-edge]
    #[arg(long, value_name = "NAME")]
    otlp_service_name: Option<String>,
}

impl EdgeIntegrations {
    /// Checks the values that are passed on as text.
    pub(super) fn check(&self) -> Result<(), Failure> {
        env::check_flag(
            Part::Edge,
            "dns-resolvers",
            self.dns_resolvers.as_deref().unwrap_or_default(),
        )?;
        env::check_flag(
            Part::Edge,
            "acme-dns-zones",
            self.acme_dns_zones.as_deref().unwrap_or_default(),
        )?;
        env::check_flag(Part::Edge, "otlp-endpoint", self.otlp_endpoint.as_slice())
    }
}
