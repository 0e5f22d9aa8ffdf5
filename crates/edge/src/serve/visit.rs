//! Who asks, and for which host, once the request is known to be sound.

use std::borrow::Cow;
use std::net::IpAddr;

use http::header::{self, HeaderMap, HeaderName, HeaderValue};
use http::request::Parts;
use http::{Method, StatusCode, Version};
use towline_http1::MAX_HEAD_BYTES;

use super::connection::Connection;
use super::headers::{
    self, FORWARDED_FOR, FORWARDED_HOST, FORWARDED_PORT, FORWARDED_PROTO, ORIGINAL_URL, REAL_IP,
    REQUEST_ID, address_value,
};
use super::record::Record;
use super::reply::Reply;
use crate::settings::Product;
use crate::table::{Route, Site};

pub(super) struct Visit {
    /// As it came, with any port.
    pub(super) authority: HeaderValue,
    name_bytes: usize,
    port: Option<u16>,
    /// By the connection, or by a trusted proxy's word.
    pub(super) is_https: bool,
    is_from_proxy: bool,
    /// The authority and the port that a trusted proxy says the client has named.
    forwarded: (Option<HeaderValue>, Option<u16>),
    /// Whether its `X-Original-URL` may reach the backend.
    pub(super) keeps_original_url: bool,
}

fn bad(cause: &'static str) -> Reply {
    Reply::closing(StatusCode::BAD_REQUEST, cause)
}

fn check_framing(connection: &Connection, head: &Parts) -> Result<(), Reply> {
    let mut codings = head.headers.get_all(header::TRANSFER_ENCODING).into_iter();
    let Some(first) = codings.next() else { return Ok(()) };
    if codings.next().is_some() || !first.as_bytes().eq_ignore_ascii_case(b"chunked") {
        return Err(bad("the only Transfer-Encoding that the edge takes is chunked"));
    }
    match connection.activity.lock().framing.is_ambiguous {
        true => Err(bad("the request has both a Content-Length and a Transfer-Encoding")),
        false => Ok(()),
    }
}

/// The length of the name, and the port.
fn split(authority: &[u8]) -> Option<(usize, Option<u16>)> {
    let name_bytes = match authority {
        [b'[', rest @ ..] => {
            let inner = rest
                .iter()
                .take_while(|byte| byte.is_ascii_hexdigit() || b":.".contains(byte))
                .count();
            (rest.get(inner) == Some(&b']')).then_some(inner + 2)?
        }
        _ => authority
            .iter()
            .take_while(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'.' | b'-' | b'_'))
            .count(),
    };
    match &authority[name_bytes..] {
        [] | [b':'] => Some((name_bytes, None)),
        [b':', digits @ ..] if digits[0] != b'+' => {
            Some((name_bytes, Some(str::from_utf8(digits).ok()?.parse().ok()?)))
        }
        _ => None,
    }
}

impl Visit {
    /// It leaves the host in the `Host` header, and the URI with no more than a path and a query.
    pub(super) fn read(connection: &Connection, head: &mut Parts) -> Result<Self, Reply> {
        check_framing(connection, head)?;
        // hyper's own limit is that of a buffer, which may have grown past it.
        let lines = head.headers.iter().map(|(name, value)| name.as_str().len() + value.len() + 4);
        if lines.sum::<usize>()
            + head.uri.path_and_query().map_or(0, |target| target.as_str().len())
            > MAX_HEAD_BYTES as usize
        {
            return Err(Reply::closing(
                StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE,
                "the head is over the limit of 64 KiB",
            ));
        }
        if head.method == Method::CONNECT {
            return Err(Reply::closing(
                StatusCode::METHOD_NOT_ALLOWED,
                "the edge is no forward proxy",
            ));
        }
        let mut hosts = head.headers.get_all(header::HOST).into_iter();
        let authority = match (head.uri.authority(), hosts.next(), hosts.next()) {
            (.., Some(_)) => return Err(bad("the request has two Host headers")),
            (None, Some(host), _) => host.clone(),
            (None, None, _) if head.version == Version::HTTP_10 => HeaderValue::from_static(""),
            (None, None, _) => return Err(bad("the request has no Host header")),
            (Some(authority), ..) => {
                let authority = headers::value_of(authority.to_string());
                head.headers.insert(header::HOST, authority.clone());
                head.uri = head.uri.path_and_query().cloned().map(Into::into).unwrap_or_default();
                authority
            }
        };
        let (name_bytes, port) =
            split(authority.as_bytes()).ok_or_else(|| bad("the request's host is malformed"))?;
        Ok(Self {
            authority,
            name_bytes,
            port,
            is_https: connection.is_tls,
            is_from_proxy: false,
            forwarded: (None, None),
            keeps_original_url: false,
        })
    }

    pub(super) fn name(&self) -> &str {
        str::from_utf8(&self.authority.as_bytes()[..self.name_bytes]).unwrap_or_default()
    }

    /// As rules have it.
    pub(super) fn plain_name(&self) -> Cow<'_, str> {
        let name = self.name().strip_suffix('.').unwrap_or(self.name());
        if name.bytes().any(|byte| byte.is_ascii_uppercase()) {
            name.to_ascii_lowercase().into()
        } else {
            name.into()
        }
    }

    pub(super) fn scheme(&self) -> &'static str {
        if self.is_https { "https" } else { "http" }
    }

    /// A client that has named the edge's own HTTP port reaches the edge directly, and is sent to its HTTPS port.
    pub(super) fn https_origin(&self, connection: &Connection) -> String {
        if let Some(authority) = &self.forwarded.0 {
            let name_bytes = split(authority.as_bytes()).map_or(0, |(bytes, _)| bytes);
            return format!("https://{}", &authority.to_str().unwrap_or_default()[..name_bytes]);
        }
        match self.port == Some(connection.ports.http) && connection.ports.https != 443 {
            true => format!("https://{}:{}", self.name(), connection.ports.https),
            false => format!("https://{}", self.name()),
        }
    }

    /// Takes a trusted proxy's word for the client's address and scheme.
    pub(super) fn look_past_proxies(&mut self, site: &Site, head: &Parts, record: &mut Record) {
        let (settings, peer) = (&site.settings.real_address, record.connection.peer);
        let trusted = settings
            .trusted
            .as_ref()
            .unwrap_or(&record.connection.worker.shared.traffic.trusted_proxies);
        let trusts_private = settings.trusts_private && settings.trusted.is_none();
        let is_trusted = |address: IpAddr| {
            trusted.contains(address)
                || trusts_private && matches!(address, IpAddr::V4(its) if its.is_private())
        };
        self.is_from_proxy = settings.is_on != Some(false) && is_trusted(peer);
        if self.is_from_proxy {
            record.client =
                headers::client_address(&head.headers, &settings.header, is_trusted, peer);
            let scheme = headers::tokens(&head.headers, &FORWARDED_PROTO).next_back();
            self.is_https =
                scheme.map_or(self.is_https, |scheme| scheme.eq_ignore_ascii_case("https"));
            let first = |name| {
                headers::tokens(&head.headers, &name)
                    .next()
                    .filter(|_| settings.takes_forwarded_host)
            };
            let authority = first(FORWARDED_HOST)
                .filter(|its| split(its.as_bytes()).is_some_and(|(bytes, _)| bytes > 0));
            self.forwarded = (
                authority.and_then(|its| its.parse().ok()),
                first(FORWARDED_PORT).and_then(|its| its.parse().ok()),
            );
        }
    }

    /// What the product that the Ingress was written for tells a backend, beyond what towline does.
    fn headers_of_product(
        &self,
        route: &Route,
        sent: &HeaderMap,
    ) -> Vec<(&'static str, Option<HeaderValue>)> {
        let scheme = || Some(HeaderValue::from_static(self.scheme()));
        let as_sent = |name| {
            let values = Vec::from_iter(sent.get_all(name).iter().map(HeaderValue::as_bytes));
            HeaderValue::from_bytes(&values.join(&b", "[..])).ok().filter(|all| !all.is_empty())
        };
        match route.site.settings.written_for {
            Some(Product::Nginx) => vec![
                ("x-forwarded-scheme", scheme()),
                ("x-scheme", scheme()),
                ("x-original-forwarded-for", as_sent(FORWARDED_FOR)),
                ("x-original-forwarded-host", as_sent(FORWARDED_HOST)),
            ],
            Some(Product::BunkerWeb) => {
                let path = Some(&route.matcher.text).filter(|_| !route.matcher.is_pattern());
                let prefix = path.map(|path| if path.is_empty() { b"/" } else { &path[..] });
                let prefix = prefix.and_then(|path| HeaderValue::from_bytes(path).ok());
                vec![("x-forwarded-protocol", scheme()), ("x-forwarded-prefix", prefix)]
            }
            Some(Product::Towline) | None => Vec::new(),
        }
    }

    /// Removes what must not reach the backend, and tells it who asks.
    pub(super) fn introduce(&self, route: &Route, head: &mut Parts, record: &mut Record) {
        let (headers, connection) = (&mut head.headers, &record.connection);
        let of_product = self.headers_of_product(route, headers);
        headers::clean_request(headers, &route.site.settings, |name| {
            self.is_from_proxy || self.keeps_original_url && name == ORIGINAL_URL
        });
        for (name, value) in of_product {
            match value {
                Some(value) => headers.insert(HeaderName::from_static(name), value),
                None => headers.remove(name),
            };
        }
        if head.version == Version::HTTP_2 {
            headers::join_cookies(headers);
        }
        let client = if record.client == connection.peer {
            connection.peer_value.clone()
        } else {
            address_value(record.client)
        };
        let id = record.id.take().unwrap_or_else(|| headers::request_id(headers));
        record.id =
            (connection.worker.shared.log.is_some() || record.case.is_some()).then(|| id.clone());
        let port = self.forwarded.1.or(self.port).map_or(
            HeaderValue::from_static(if self.is_https { "443" } else { "80" }),
            HeaderValue::from,
        );
        headers.reserve(6);
        headers.insert(FORWARDED_FOR, client.clone());
        headers.insert(REAL_IP, client);
        headers.insert(FORWARDED_PROTO, HeaderValue::from_static(self.scheme()));
        let settings = &route.site.settings;
        let custom = settings
            .upstream
            .host
            .as_ref()
            .filter(|_| settings.written_for == Some(Product::BunkerWeb));
        headers.insert(
            FORWARDED_HOST,
            custom.or(self.forwarded.0.as_ref()).unwrap_or(&self.authority).clone(),
        );
        if let Some(authority) = &self.forwarded.0 {
            headers.insert(header::HOST, authority.clone());
        }
        headers.insert(FORWARDED_PORT, port);
        headers.insert(REQUEST_ID, id);
    }
}
