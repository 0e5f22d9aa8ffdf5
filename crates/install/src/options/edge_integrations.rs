//! The edge's options that name its databases, CrowdSec, DNS provider and collector.

use serde::{Deserialize, Serialize};
use towline_api::ObjectName;

/// Those that are plain strings are passed on unchanged, and the edge validates them.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct EdgeIntegrations {
    pub(crate) geoip_claim: Option<ObjectName>,
    pub(crate) list_refresh: Option<String>,
    pub(crate) dns_resolvers: Option<Vec<String>>,
    pub(crate) crowdsec_secret: Option<ObjectName>,
    pub(crate) acme_dns_secret: Option<ObjectName>,
    pub(crate) acme_dns_zones: Option<Vec<String>>,
    pub(crate) acme_dns_wait: Option<String>,
    pub(crate) otlp_endpoint: Option<String>,
    pub(crate) otlp_secret: Option<ObjectName>,
    pub(crate) otlp_service_name: Option<String>,
}

/// One key of a Secret that an option names, and the variable that the edge reads it from.
pub(crate) struct SecretVariable<'a> {
    pub(crate) flag: &'static str,
    pub(crate) secret: &'a ObjectName,
    pub(crate) key: &'static str,
    pub(crate) variable: &'static str,
    pub(crate) is_optional: bool,
}

impl EdgeIntegrations {
    pub(crate) fn secret_variables(&self) -> impl Iterator<Item = SecretVariable<'_>> {
        let all = [
            ("--crowdsec-secret", &self.crowdsec_secret, "url", "TOWLINE_CROWDSEC", false),
            ("--crowdsec-secret", &self.crowdsec_secret, "key", "TOWLINE_CROWDSEC_KEY", false),
            (
                "--acme-dns-secret",
                &self.acme_dns_secret,
                "provider",
                "TOWLINE_ACME_DNS_PROVIDER",
                false,
            ),
            ("--acme-dns-secret", &self.acme_dns_secret, "key", "TOWLINE_ACME_DNS_KEY", true),
            ("--otlp-secret", &self.otlp_secret, "headers", "TOWLINE_OTLP_HEADERS", false),
        ];
        all.into_iter().filter_map(|(flag, secret, key, variable, is_optional)| {
            Some(SecretVariable { flag, secret: secret.as_ref()?, key, variable, is_optional })
        })
    }
}
