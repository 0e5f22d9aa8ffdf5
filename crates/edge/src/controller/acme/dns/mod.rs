//! The DNS challenge: TXT records that the operator's provider publishes.

mod rfc2136;
mod webhook;

use std::str::FromStr;

use http::Uri;
use towline_api::Period;

use self::rfc2136::{Rfc2136, UpdateError};
use self::webhook::Webhook;
use crate::dns_zones::{ZoneGrant, base_of};
use crate::endpoint_url::EndpointUrl;
use crate::outbound::OutboundError;

const DNS_PORT: u16 = 53;

/// The value of `--acme-dns-provider`.
#[derive(Debug, Clone)]
pub enum DnsProviderUrl {
    /// The host and the port of a primary server that takes signed updates.
    Rfc2136(String, u16),
    /// The URL below which `/present` and `/cleanup` are called.
    Webhook(EndpointUrl),
}

/// Why the provider cannot be used. It quotes no key.
#[derive(Debug, thiserror::Error)]
pub enum InvalidDnsProvider {
    /// The URL is malformed, or holds a password.
    #[error("write rfc2136://HOST[:PORT], or a webhook's http:// or https:// URL with no password")]
    Url,
    /// The TSIG key is missing or malformed.
    #[error(
        "write the TSIG key as ALGORITHM:NAME:BASE64, with hmac-sha256, hmac-sha384 or hmac-sha512"
    )]
    TsigKey,
    /// The webhook's key cannot stand in a header.
    #[error("write the webhook's key on one line, as a token or as USER:PASSWORD")]
    WebhookKey,
}

impl FromStr for DnsProviderUrl {
    type Err = InvalidDnsProvider;

    fn from_str(text: &str) -> Result<Self, InvalidDnsProvider> {
        let parsed = if text.starts_with("rfc2136://") {
            let uri =
                text.parse::<Uri>().ok().filter(|uri| uri.path().len() <= 1 && !text.contains('@'));
            uri.and_then(|uri| {
                let host = uri.host()?.trim_matches(['[', ']']).to_owned();
                Some(Self::Rfc2136(host, uri.port_u16().unwrap_or(DNS_PORT)))
            })
        } else {
            text.parse().ok().filter(|url: &EndpointUrl| !url.has_login()).map(Self::Webhook)
        };
        parsed.ok_or(InvalidDnsProvider::Url)
    }
}

enum Provider {
    Rfc2136(Rfc2136),
    Webhook(Webhook),
}

/// How the DNS challenge is answered, and for whom.
pub struct DnsOptions {
    provider: Provider,
    pub(crate) zones: Vec<ZoneGrant>,
    /// The time that a record gets to reach all of its zone's servers.
    pub(super) wait: Period,
}

/// The TXT record that answers one challenge.
pub(super) struct TxtRecord {
    /// The record's name, with a final dot.
    name: String,
    value: String,
}

impl TxtRecord {
    pub(super) fn new(host: &str, value: String) -> Self {
        Self { name: format!("_acme-challenge.{}.", base_of(host)), value }
    }
}

#[derive(Clone, Copy)]
pub(super) enum Change {
    Add,
    Remove,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum DnsError {
    #[error("cannot update {name} by RFC 2136: {cause}")]
    Update { name: String, cause: UpdateError },
    #[error("cannot update {name} by the webhook: {cause}")]
    Webhook { name: String, cause: OutboundError },
}

impl DnsOptions {
    /// `key` is the TSIG key, or the webhook's token or login.
    pub fn new(
        url: DnsProviderUrl,
        key: Option<&str>,
        zones: Vec<ZoneGrant>,
        wait: Period,
    ) -> Result<Self, InvalidDnsProvider> {
        let key = key.map(str::trim);
        let provider = match url {
            DnsProviderUrl::Rfc2136(host, port) => {
                let server = key.and_then(|key| Rfc2136::new(host, port, key));
                Provider::Rfc2136(server.ok_or(InvalidDnsProvider::TsigKey)?)
            }
            DnsProviderUrl::Webhook(url) => {
                Provider::Webhook(Webhook::new(url, key).ok_or(InvalidDnsProvider::WebhookKey)?)
            }
        };
        Ok(Self { provider, zones, wait })
    }

    /// Adds or removes one value. The name's other values stay, since other orders may need them.
    pub(super) async fn change(&self, change: Change, record: &TxtRecord) -> Result<(), DnsError> {
        let name = record.name.clone();
        match &self.provider {
            Provider::Rfc2136(server) => server
                .update(change, record)
                .await
                .map_err(|cause| DnsError::Update { name, cause }),
            Provider::Webhook(webhook) => webhook
                .call(change, record)
                .await
                .map_err(|cause| DnsError::Webhook { name, cause }),
        }
    }
}
