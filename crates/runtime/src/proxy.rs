//! Choosing an HTTP or SOCKS5 proxy, and asking it for a tunnel.

use std::io;
use std::net::IpAddr;

use http::{HeaderValue, Uri};
use hyper_util::client::proxy::matcher::Matcher;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use tokio_socks::tcp::Socks5Stream;

use crate::socket::Io;

const MAX_REPLY_BYTES: usize = 16 << 10;

/// Whether `HTTPS_PROXY` covers this machine's own addresses.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Loopback {
    /// Loopback addresses never use the proxy, as with kubectl.
    Direct,
    /// Loopback addresses use the proxy unless `NO_PROXY` lists them, as with curl.
    Proxied,
}

/// A proxy setting is not a valid URL. The message leaves the value out, since it may hold a password.
#[derive(Debug, thiserror::Error)]
#[error(
    "{0} must look like http://[USER:PASSWORD@]HOST:PORT or the same with https:// or socks5://, with the password percent-encoded"
)]
pub struct ProxyError(&'static str);

#[derive(Debug, Clone)]
pub(crate) struct Proxy {
    pub(crate) host: String,
    pub(crate) port: u16,
    pub(crate) tls: bool,
    protocol: Protocol,
}

#[derive(Clone)]
enum Protocol {
    Http { authorization: Option<HeaderValue> },
    Socks { login: Option<(String, String)> },
}

impl std::fmt::Debug for Protocol {
    /// Prints only the protocol's name, so that the password is left out.
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(if matches!(self, Self::Http { .. }) { "Http" } else { "Socks" })
    }
}

impl Proxy {
    pub(crate) fn from_env(host: &str, loopback: Loopback) -> Result<Option<Self>, ProxyError> {
        let variable = |names: [&str; 2]| {
            names.iter().find_map(|name| std::env::var(name).ok().filter(|v| !v.is_empty()))
        };
        let is_loopback =
            host == "localhost" || host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback());
        match variable(["HTTPS_PROXY", "https_proxy"]) {
            Some(url) if !is_loopback || loopback == Loopback::Proxied => Self::choose(
                "HTTPS_PROXY",
                &url,
                &variable(["NO_PROXY", "no_proxy"]).unwrap_or_default(),
                host,
            ),
            _ => Ok(None),
        }
    }

    pub(crate) fn choose(
        setting: &'static str,
        url: &str,
        exempt: &str,
        host: &str,
    ) -> Result<Option<Self>, ProxyError> {
        let target: Uri =
            format!("https://{}", authority(host, 443)).parse().map_err(|_| ProxyError(setting))?;
        let intercept = |url: &str| {
            Matcher::builder()
                .https(url.to_owned())
                .no(exempt.to_owned())
                .build()
                .intercept(&target)
        };
        // The matcher applies a lone `*` to names only, so that case is handled here. It also returns no
        // proxy for a URL that it cannot parse, so the exemption is tested with a valid stand-in.
        if exempt.split(',').any(|entry| entry.trim() == "*") || intercept("any").is_none() {
            return Ok(None);
        }
        // An unescaped `/`, `#` or `?` in a password would turn the user's name into the proxy's host.
        let url = url.trim().trim_end_matches('/');
        if url.split_once("://").map_or(url, |(_, rest)| rest).contains(['/', '#', '?']) {
            return Err(ProxyError(setting));
        }
        let found = intercept(url).ok_or(ProxyError(setting))?;
        let http = Protocol::Http { authorization: found.basic_auth().cloned() };
        let (protocol, tls, default_port) = match found.uri().scheme_str() {
            Some("http") => (http, false, 80),
            Some("https") => (http, true, 443),
            Some("socks5" | "socks5h") => {
                let login = found.raw_auth().map(|(user, password)| (user.into(), password.into()));
                (Protocol::Socks { login }, false, 1080)
            }
            _ => return Err(ProxyError(setting)),
        };
        Ok(Some(Self {
            host: found
                .uri()
                .host()
                .ok_or(ProxyError(setting))?
                .trim_matches(['[', ']'])
                .to_owned(),
            port: found.uri().port_u16().unwrap_or(default_port),
            tls,
            protocol,
        }))
    }

    /// Asks for a tunnel on a connection to this proxy. As with kubectl, the proxy resolves the host's name.
    pub(crate) async fn open_tunnel(
        &self,
        io: &mut Box<dyn Io>,
        host: &str,
        port: u16,
    ) -> io::Result<()> {
        let opened = match &self.protocol {
            Protocol::Http { authorization } => {
                return Self::connect(io, &authority(host, port), authorization.as_ref()).await;
            }
            Protocol::Socks { login: None } => {
                Socks5Stream::connect_with_socket(io, (host, port)).await
            }
            Protocol::Socks { login: Some((user, password)) } => {
                Socks5Stream::connect_with_password_and_socket(io, (host, port), user, password)
                    .await
            }
        };
        opened.map(drop).map_err(io::Error::other)
    }

    async fn connect(
        io: &mut Box<dyn Io>,
        target: &str,
        authorization: Option<&HeaderValue>,
    ) -> io::Result<()> {
        let mut request = format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n").into_bytes();
        if let Some(authorization) = authorization {
            request.extend([b"Proxy-Authorization: ", authorization.as_bytes(), b"\r\n"].concat());
        }
        request.extend(b"\r\n");
        io.write_all(&request).await?;
        io.flush().await?;

        // A TLS server never speaks first, so every byte that arrives here is from the proxy.
        let mut reply = Vec::new();
        while reply.len() < MAX_REPLY_BYTES && io.read_buf(&mut reply).await? > 0 {
            let mut headers = [httparse::EMPTY_HEADER; 64];
            let mut parsed = httparse::Response::new(&mut headers);
            match (parsed.parse(&reply), parsed.code) {
                (Ok(httparse::Status::Partial), _) => {}
                (Ok(_), Some(200..300)) => return Ok(()),
                (Ok(_), Some(401 | 407)) => {
                    return Err(io::Error::other("it wants a valid user name and password"));
                }
                (Ok(_), Some(code)) => return Err(io::Error::other(format!("it answered {code}"))),
                _ => break,
            }
        }
        Err(io::Error::other("it did not answer as an HTTP proxy"))
    }
}

pub(crate) fn authority(host: &str, port: u16) -> String {
    if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_proxy_takes_names_suffixes_and_networks() {
        for (exempt, host, proxied) in [
            ("", "hub.example.com", true),
            ("example.com", "hub.example.com", false),
            ("a.test, .example.com", "hub.example.com", false),
            ("ample.com", "hub.example.com", true),
            ("10.0.0.0/8", "10.1.2.3", false),
            ("::1", "::1", false),
            ("*", "10.1.2.3", false),
        ] {
            let chosen = Proxy::choose("HTTPS_PROXY", "proxy:3128", exempt, host).unwrap();
            assert_eq!(chosen.is_some(), proxied, "{exempt} {host}");
        }
    }

    #[test]
    fn a_bad_proxy_is_refused_without_its_password() {
        for url in [
            "socks4://me:hunter2@proxy:1080",
            "ftp://me:hunter2@proxy",
            "http://me:1/hunter2#@proxy",
            "http://me:hunter2@ proxy",
        ] {
            let error = Proxy::choose("HTTPS_PROXY", url, "", "hub").unwrap_err().to_string();
            assert!(error.starts_with("HTTPS_PROXY must") && !error.contains("hunter2"), "{error}");
        }
    }
}
