//! Tells the backend who the client is, and removes what a client must not say about itself.

use http::header::{self, HeaderMap, HeaderName, HeaderValue};

use super::{Exchange, Filter, Step};
use crate::headers::{
    self, CLIENT_CERTIFICATE, FORWARDED_FOR, FORWARDED_HOST, FORWARDED_PORT, FORWARDED_PROTO,
    REAL_IP, REQUEST_ID, address_value,
};

/// Where the value of an extra header comes from. A header that gets no value is removed.
pub enum ValueSource {
    /// The value is `http` or `https`.
    Scheme,
    /// The value is all that the client has sent in this header.
    ClientHeader(HeaderName),
    /// The value is the same for every request.
    Fixed(Option<HeaderValue>),
}

/// Sets `X-Forwarded-For`, `-Proto`, `-Host` and `-Port`, `X-Real-IP` and `X-Request-ID`.
#[derive(Default)]
pub struct ForwardedHeaders {
    /// Whether a header is removed if its name has more than letters, digits and dashes.
    pub has_strict_names: bool,
    /// Later filters set these headers, so a client may not send them spelt with underscores.
    pub reserved: Vec<HeaderName>,
    /// Further headers to set.
    pub extra: Vec<(HeaderName, ValueSource)>,
    /// The value of `X-Forwarded-Host`, in place of the host that the client has named.
    pub forwarded_host: Option<HeaderValue>,
}

fn scheme_value(is_https: bool) -> HeaderValue {
    match is_https {
        true => const { HeaderValue::from_static("https") },
        false => const { HeaderValue::from_static("http") },
    }
}

impl ValueSource {
    fn value(&self, sent: &HeaderMap, is_https: bool) -> Option<HeaderValue> {
        match self {
            Self::Scheme => Some(scheme_value(is_https)),
            Self::ClientHeader(name) => {
                let values = Vec::from_iter(sent.get_all(name).iter().map(HeaderValue::as_bytes));
                HeaderValue::from_bytes(&values.join(&b", "[..])).ok().filter(|all| !all.is_empty())
            }
            Self::Fixed(value) => value.clone(),
        }
    }
}

impl ForwardedHeaders {
    /// Reads the values of the extra headers before their sources are removed.
    fn sanitize_and_add_extra(&self, exchange: &mut Exchange<'_>) {
        let sent = &exchange.request.head.headers;
        let value = |(_, source): &(_, ValueSource)| source.value(sent, exchange.info.is_https);
        let values = Vec::from_iter(self.extra.iter().map(value));
        exchange.sanitize_headers(self.has_strict_names, &self.reserved);
        let headers = &mut exchange.request.head.headers;
        for ((name, _), value) in self.extra.iter().zip(values) {
            match value {
                Some(value) => headers.insert(name, value),
                None => headers.remove(name),
            };
        }
    }
}

impl Filter for ForwardedHeaders {
    fn on_request<'a>(&'a self, exchange: &'a mut Exchange<'_>) -> Step<'a> {
        if self.extra.is_empty() {
            exchange.sanitize_headers(self.has_strict_names, &self.reserved);
        } else {
            self.sanitize_and_add_extra(exchange);
        }
        let Exchange { request, info, stream, downstream, worker, .. } = exchange;
        let headers = &mut request.head.headers;
        let client = if stream.client == downstream.peer {
            downstream.peer_header.clone()
        } else {
            address_value(stream.client)
        };
        let id = match stream.id.take() {
            Some(id) => id,
            None if info.sent.request_id => headers::request_id(headers),
            None => headers::new_request_id(),
        };
        stream.id = (worker.shared.log.is_some() || stream.firewall.is_some()).then(|| id.clone());
        let port = match info.forwarded_port.or(info.port) {
            Some(port) => port.into(),
            None if info.is_https => const { HeaderValue::from_static("443") },
            None => const { HeaderValue::from_static("80") },
        };
        let host = self.forwarded_host.as_ref().or(info.forwarded_authority.as_ref());
        headers.reserve(6);
        headers.insert(FORWARDED_FOR, client.clone());
        headers.insert(REAL_IP, client);
        headers.insert(FORWARDED_PROTO, scheme_value(info.is_https));
        headers.insert(FORWARDED_HOST, host.unwrap_or(&info.authority).clone());
        if let Some(authority) = &info.forwarded_authority {
            headers.insert(header::HOST, authority.clone());
        }
        headers.insert(FORWARDED_PORT, port);
        headers.insert(REQUEST_ID, id);
        if let Some(certificate) = downstream.client_certificate() {
            headers.insert(CLIENT_CERTIFICATE, certificate.clone());
        }
        Step::Continue
    }
}
