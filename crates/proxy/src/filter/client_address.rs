//! Reads the client's address and scheme from the headers of a trusted proxy.

use std::net::IpAddr;

use http::HeaderName;

use super::{Exchange, Filter, Step};
use crate::headers::{self, FORWARDED_HOST, FORWARDED_PORT, FORWARDED_PROTO};
use crate::networks::Networks;
use crate::request::split_authority;

/// Finds the client behind trusted proxies. It belongs before all filters that look at the client.
pub struct ClientAddress {
    /// The proxies that are trusted. If this is unset, [`crate::ProxyOptions::trusted_proxies`] applies.
    pub trusted: Option<Networks>,
    /// Whether private IPv4 addresses are trusted too.
    pub trusts_private: bool,
    /// Whether a trusted proxy is also believed about the host and port that the client has named.
    pub takes_forwarded_host: bool,
    /// The header that lists the addresses.
    pub header: HeaderName,
}

impl Filter for ClientAddress {
    fn on_request<'a>(&'a self, exchange: &'a mut Exchange<'_>) -> Step<'a> {
        let peer = exchange.downstream.peer;
        let trusted =
            self.trusted.as_ref().unwrap_or(&exchange.worker.shared.options.trusted_proxies);
        let is_trusted = |address: IpAddr| {
            trusted.contains(address)
                || self.trusts_private && matches!(address, IpAddr::V4(ip) if ip.is_private())
        };
        if !is_trusted(peer) {
            return Step::Continue;
        }
        let sent = &exchange.request.head.headers;
        exchange.stream.client = headers::client_address(sent, &self.header, is_trusted, peer);
        let info = &mut exchange.info;
        info.is_from_trusted_proxy = true;
        if let Some(scheme) = headers::tokens(sent, &FORWARDED_PROTO).next_back() {
            info.is_https = scheme.eq_ignore_ascii_case("https");
        }
        if self.takes_forwarded_host {
            let first = |name| headers::tokens(sent, &name).next();
            let has_name =
                |text: &&str| split_authority(text.as_bytes()).is_some_and(|(bytes, _)| bytes > 0);
            info.forwarded_authority =
                first(FORWARDED_HOST).filter(has_name).and_then(|text| text.parse().ok());
            info.forwarded_port = first(FORWARDED_PORT).and_then(|text| text.parse().ok());
        }
        Step::Continue
    }
}
