//! Checks a request's head in one pass over its headers, and keeps what later steps need of it.

use std::borrow::Cow;

use http::header::{self, HeaderValue};
use http::request::Parts;
use http::{Method, StatusCode, Version};
use towline_http1::MAX_HEAD_BYTES;

use crate::headers;
use crate::reply::LocalReply;

/// The ports of an HTTP listener and of the HTTPS listener that serves the same hosts.
#[derive(Debug, Clone, Copy)]
pub struct PortPair {
    /// The port for plain HTTP.
    pub http: u16,
    /// The port for HTTPS.
    pub https: u16,
}

/// Which of a few rare headers the client has sent. It spares most requests a look-up for each.
#[derive(Clone, Copy, Default)]
pub(crate) struct SentHeaders {
    pub(crate) upgrade: bool,
    pub(crate) original_url: bool,
    pub(crate) request_id: bool,
}

/// The host and scheme that a request is for.
#[derive(Clone)]
pub(crate) struct RequestInfo {
    /// The authority as it came, with any port.
    pub(crate) authority: HeaderValue,
    name_bytes: usize,
    pub(crate) port: Option<u16>,
    pub(crate) sent: SentHeaders,
    /// Whether the client uses TLS, either on this connection or according to a trusted proxy.
    pub(crate) is_https: bool,
    pub(crate) is_from_trusted_proxy: bool,
    /// The authority that a trusted proxy says the client has named.
    pub(crate) forwarded_authority: Option<HeaderValue>,
    /// The port that a trusted proxy says the client has named.
    pub(crate) forwarded_port: Option<u16>,
    /// Whether the client's `X-Original-URL` may reach the backend.
    pub(crate) keeps_original_url: bool,
}

fn bad(cause: &'static str) -> LocalReply {
    LocalReply::closing(StatusCode::BAD_REQUEST, cause)
}

fn check_framing(head: &Parts, is_ambiguous: impl FnOnce() -> bool) -> Result<(), LocalReply> {
    let mut codings = head.headers.get_all(header::TRANSFER_ENCODING).into_iter();
    let Some(first) = codings.next() else { return Ok(()) };
    if codings.next().is_some() || !first.as_bytes().eq_ignore_ascii_case(b"chunked") {
        return Err(bad("the only Transfer-Encoding that the edge takes is chunked"));
    }
    match is_ambiguous() {
        true => Err(bad("the request has both a Content-Length and a Transfer-Encoding")),
        false => Ok(()),
    }
}

/// Returns the length of the authority's name and its port, or `None` if the authority is malformed.
pub(crate) fn split_authority(authority: &[u8]) -> Option<(usize, Option<u16>)> {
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

pub(crate) fn is_grpc(head: &Parts) -> bool {
    let media_type = || head.headers.get(header::CONTENT_TYPE);
    head.version >= Version::HTTP_2
        && media_type().is_some_and(|media| media.as_bytes().starts_with(b"application/grpc"))
}

impl RequestInfo {
    /// Validates a request's head. It leaves the host in the `Host` header, and only a path and a query
    /// in the URI.
    ///
    /// `is_ambiguous` says whether the connection has seen a request with two lengths.
    pub(crate) fn read(
        head: &mut Parts,
        is_tls: bool,
        is_ambiguous: impl FnOnce() -> bool,
    ) -> Result<Self, LocalReply> {
        let mut sent = SentHeaders::default();
        let mut head_bytes = head.uri.path_and_query().map_or(0, |target| target.as_str().len());
        let mut host = None;
        let mut has_two_hosts = false;
        let mut has_transfer_encoding = false;
        for (name, value) in &head.headers {
            let name = name.as_str();
            head_bytes += name.len() + value.len() + 4;
            match name {
                "host" => has_two_hosts |= host.replace(value).is_some(),
                "transfer-encoding" => has_transfer_encoding = true,
                "upgrade" => sent.upgrade = true,
                "x-original-url" => sent.original_url = true,
                "x-request-id" => sent.request_id = true,
                _ => {}
            }
        }
        if has_transfer_encoding {
            check_framing(head, is_ambiguous)?;
        }
        // hyper's own limit is that of a buffer, which may have grown past it.
        if head_bytes > MAX_HEAD_BYTES as usize {
            return Err(LocalReply::closing(
                StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE,
                "the head is over the limit of 64 KiB",
            ));
        }
        if head.method == Method::CONNECT {
            return Err(LocalReply::closing(
                StatusCode::METHOD_NOT_ALLOWED,
                "the edge is no forward proxy",
            ));
        }
        let authority = match (head.uri.authority(), host) {
            _ if has_two_hosts => return Err(bad("the request has two Host headers")),
            (None, Some(host)) => host.clone(),
            (None, None) if head.version == Version::HTTP_10 => HeaderValue::from_static(""),
            (None, None) => return Err(bad("the request has no Host header")),
            (Some(authority), ..) => {
                let authority = headers::value_of(authority.to_string());
                head.headers.insert(header::HOST, authority.clone());
                head.uri = head.uri.path_and_query().cloned().map(Into::into).unwrap_or_default();
                authority
            }
        };
        let (name_bytes, port) = split_authority(authority.as_bytes())
            .ok_or_else(|| bad("the request's host is malformed"))?;
        Ok(Self {
            authority,
            name_bytes,
            port,
            sent,
            is_https: is_tls,
            is_from_trusted_proxy: false,
            forwarded_authority: None,
            forwarded_port: None,
            keeps_original_url: false,
        })
    }

    /// Returns the host as the client spelt it, without the port.
    pub(crate) fn name(&self) -> &str {
        str::from_utf8(&self.authority.as_bytes()[..self.name_bytes]).unwrap_or_default()
    }

    /// Returns the host in lower case and with no final dot, as a route table has it.
    pub(crate) fn normalized_name(&self) -> Cow<'_, str> {
        let name = self.name();
        let name = name.strip_suffix('.').unwrap_or(name);
        if name.bytes().any(|byte| byte.is_ascii_uppercase()) {
            name.to_ascii_lowercase().into()
        } else {
            name.into()
        }
    }

    pub(crate) fn scheme(&self) -> &'static str {
        if self.is_https { "https" } else { "http" }
    }
}
