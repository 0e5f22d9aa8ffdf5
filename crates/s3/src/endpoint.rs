//! The URL at which clients reach the service.

use std::fmt;
use std::net::SocketAddr;
use std::str::FromStr;

use towline_api::{HubUrl, ParseError, serde_as_text};

/// `https://HOST[:PORT]` or `http://HOST[:PORT]`, with no path and no credentials.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Endpoint {
    pub(crate) is_https: bool,
    /// The host in lower case, without the brackets of an IPv6 address.
    pub(crate) host: String,
    pub(crate) port: u16,
}

impl Endpoint {
    pub(crate) fn at(address: SocketAddr, is_https: bool) -> Self {
        Self { is_https, host: address.ip().to_string(), port: address.port() }
    }

    /// Returns the host as a URL writes it.
    pub(crate) fn url_host(&self) -> String {
        if self.host.contains(':') { format!("[{}]", self.host) } else { self.host.clone() }
    }

    /// Returns the value for a `Host` header.
    pub(crate) fn authority(&self) -> String {
        match (self.is_https, self.port) {
            (true, 443) | (false, 80) => self.url_host(),
            (_, port) => format!("{}:{port}", self.url_host()),
        }
    }
}

impl FromStr for Endpoint {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let invalid =
            || ParseError::new("write it as https://HOST[:PORT], with no path and no credentials");
        let lower = text.trim().to_lowercase();
        let (scheme, rest) = lower
            .split_once("://")
            .filter(|(scheme, _)| ["http", "https"].contains(scheme))
            .ok_or_else(invalid)?;
        let url: HubUrl = format!("https://{rest}").parse().map_err(|_| invalid())?;
        let is_https = scheme == "https";
        let has_port = rest.trim_end_matches('/').ends_with(&format!(":{}", url.port()));
        Ok(Self {
            is_https,
            host: url.host().to_owned(),
            port: if is_https || has_port { url.port() } else { 80 },
        })
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}", if self.is_https { "https" } else { "http" }, self.authority())
    }
}

serde_as_text!(Endpoint);
