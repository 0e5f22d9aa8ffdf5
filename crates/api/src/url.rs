//! The addresses of a hub, and of other servers.

use std::fmt;
use std::net::SocketAddr;
use std::str::FromStr;

use http::Uri;

use crate::text::{ParseError, serde_as_text};

/// A registry redirects to URLs whose signatures take several KiB.
const MAX_WEB_URL_BYTES: usize = 8192;

/// `https://HOST[:PORT]`, with no path and no credentials.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct HubUrl {
    /// The host in lower case, without the brackets of an IPv6 address.
    host: String,
    port: u16,
}

impl HubUrl {
    /// Returns `https://localhost:PORT`.
    pub fn localhost(port: u16) -> Self {
        Self { host: "localhost".to_owned(), port }
    }

    /// Returns the host in lower case, without the brackets of an IPv6 address.
    pub fn host(&self) -> &str {
        &self.host
    }

    /// Returns the port, which is 443 if the URL names none.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// Returns the value for a `Host` header.
    pub fn authority(&self) -> String {
        let host =
            if self.host.contains(':') { format!("[{}]", self.host) } else { self.host.clone() };
        if self.port == 443 { host } else { format!("{host}:{}", self.port) }
    }
}

impl From<SocketAddr> for HubUrl {
    fn from(address: SocketAddr) -> Self {
        Self { host: address.ip().to_string(), port: address.port() }
    }
}

impl FromStr for HubUrl {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        if text.contains('@') {
            return Err(ParseError::new("a hub URL cannot hold a user name or password"));
        }
        let bad = |rule: &str| ParseError::value("hub URL", text, rule);
        let form = "write it as https://HOST or https://HOST:PORT";
        let uri: Uri = text.parse().map_err(|_| bad(form))?;
        let (Some("https"), Some(authority)) = (uri.scheme_str(), uri.authority()) else {
            return Err(bad(form));
        };
        if uri.path() != "/" || text.contains(['?', '#']) {
            return Err(bad("a hub needs a host of its own, with no path or query"));
        }
        let port = match authority.port_u16() {
            None if authority.as_str() == authority.host() => 443,
            Some(port) if port != 0 => port,
            _ => return Err(bad("the port must be from 1 to 65535")),
        };
        let host = authority.host().trim_matches(['[', ']']).to_ascii_lowercase();
        let is_name =
            crate::names::is_word(&host, 253, |b| crate::names::is_dns_byte(b) || b == b'_');
        if !is_name && host.parse::<std::net::Ipv6Addr>().is_err() {
            return Err(bad("the host must be a DNS name or an IP address"));
        }
        Ok(Self { host, port })
    }
}

impl fmt::Display for HubUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "https://{}", self.authority())
    }
}

serde_as_text!(HubUrl);

/// An `https://` URL, or an `http://` URL on a loopback host. It has no credentials and no fragment.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct WebUrl {
    text: String,
    uri: Uri,
}

impl WebUrl {
    /// Returns the URL as it was written.
    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// Returns the parsed URL.
    pub fn uri(&self) -> &Uri {
        &self.uri
    }

    /// Whether the scheme is `https`.
    pub fn is_https(&self) -> bool {
        self.uri.scheme_str() == Some("https")
    }

    /// Returns the host, without the brackets of an IPv6 address.
    pub fn host(&self) -> &str {
        self.uri.host().unwrap_or_default().trim_matches(['[', ']'])
    }

    /// Returns the port, or the scheme's default port.
    pub fn port(&self) -> u16 {
        self.uri.port_u16().unwrap_or(if self.is_https() { 443 } else { 80 })
    }

    /// Returns the URL with these parameters appended to its query.
    #[must_use]
    pub fn with_query(&self, pairs: &[(&str, &str)]) -> Self {
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish();
        let text =
            format!("{}{}{query}", self.text, if self.uri.query().is_some() { '&' } else { '?' });
        Self { uri: text.parse().unwrap_or_else(|_| self.uri.clone()), text }
    }
}

impl FromStr for WebUrl {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let bad = |rule: &str| ParseError::value("URL", text, rule);
        let form = "write it as https://HOST[:PORT][/PATH]";
        let uri: Uri = text.parse().map_err(|_| bad(form))?;
        let authority = uri.authority().ok_or_else(|| bad(form))?;
        if authority.as_str().contains('@') {
            return Err(ParseError::new("a URL cannot hold a user name or password"));
        }
        let has_bad_port = authority.port_u16().is_none() && authority.as_str() != authority.host();
        if has_bad_port
            || authority.host().is_empty()
            || text.contains('#')
            || text.len() > MAX_WEB_URL_BYTES
        {
            return Err(bad(form));
        }
        let url = Self { text: text.to_owned(), uri };
        let is_local = url.host() == "localhost"
            || url.host().parse().is_ok_and(|ip: std::net::IpAddr| ip.is_loopback());
        match url.uri.scheme_str() {
            Some("https") => Ok(url),
            Some("http") if is_local => Ok(url),
            _ => Err(bad(form)),
        }
    }
}

impl fmt::Display for WebUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

serde_as_text!(WebUrl);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_has_one_spelling() {
        for (typed, kept) in [
            ("https://Hub.Example.com:443/", "https://hub.example.com"),
            ("https://127.0.0.1:8443", "https://127.0.0.1:8443"),
            ("https://[::1]:8443", "https://[::1]:8443"),
        ] {
            assert_eq!(typed.parse::<HubUrl>().unwrap().to_string(), kept);
        }
    }

    #[test]
    fn anything_but_an_https_origin_is_refused() {
        for bad in [
            "hub",
            "hub:443",
            "http://hub",
            "https://",
            "https://h/x",
            "https://h?x",
            "https://h:0",
            "https://h:99999",
            "https://*.h",
        ] {
            assert!(bad.parse::<HubUrl>().is_err(), "{bad}");
        }
    }

    #[test]
    fn a_password_is_not_repeated() {
        let error = "https://me:hunter2@hub".parse::<HubUrl>().unwrap_err();
        assert!(!error.to_string().contains("hunter2"));
    }
}
