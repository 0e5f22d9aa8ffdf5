//! Reads, cleans and edits the headers of requests and responses.

use std::net::{IpAddr, SocketAddr};

use bytes::Bytes;
use http::header::{self, HeaderMap, HeaderName, HeaderValue};
use towline_http1::{frames_the_message, is_hop_by_hop};

/// Each header is set to its value, and a header with no value is removed.
pub type HeaderEdits = Vec<(HeaderName, Option<HeaderValue>)>;

/// The header `X-Forwarded-For`.
pub const FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
/// The header `X-Forwarded-Host`.
pub const FORWARDED_HOST: HeaderName = HeaderName::from_static("x-forwarded-host");
pub(crate) const CLIENT_CERTIFICATE: HeaderName =
    HeaderName::from_static("x-forwarded-client-cert");
pub(crate) const FORWARDED_PORT: HeaderName = HeaderName::from_static("x-forwarded-port");
pub(crate) const FORWARDED_PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");
pub(crate) const ORIGINAL_URL: HeaderName = HeaderName::from_static("x-original-url");
pub(crate) const REAL_IP: HeaderName = HeaderName::from_static("x-real-ip");
pub(crate) const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");

const MAX_REQUEST_ID_BYTES: usize = 128;

/// Returns whether a header describes the client. Backends trust these, so only a trusted proxy may send
/// them.
fn is_forwarding_header(name: &str) -> bool {
    name.starts_with("x-forwarded-")
        || matches!(
            name,
            "forwarded" | "x-real-ip" | "x-scheme" | "x-original-url" | "x-rewrite-url" | "proxy"
        )
}

pub(crate) fn tokens<'a>(
    headers: &'a HeaderMap,
    name: &HeaderName,
) -> impl DoubleEndedIterator<Item = &'a str> + use<'a> {
    headers
        .get_all(name)
        .into_iter()
        .flat_map(|value| value.to_str().unwrap_or("?").split(','))
        .map(str::trim)
}

pub(crate) fn has_token(headers: &HeaderMap, name: &HeaderName, token: &str) -> bool {
    tokens(headers, name).any(|item| item.eq_ignore_ascii_case(token))
}

/// Removes the unwanted headers, which must include `Connection`, and the headers that `Connection`
/// names.
fn remove_where(headers: &mut HeaderMap, is_unwanted: impl Fn(&HeaderName) -> bool) {
    let unwanted = Vec::from_iter(headers.keys().filter(|name| is_unwanted(name)).cloned());
    if unwanted.contains(&header::CONNECTION)
        && headers.get_all(header::CONNECTION).iter().any(|named| named != "keep-alive")
    {
        let named: Vec<HeaderName> =
            tokens(headers, &header::CONNECTION).flat_map(str::parse).collect();
        for name in named.iter().filter(|name| !frames_the_message(name)) {
            headers.remove(name);
        }
    }
    for name in unwanted {
        headers.remove(name);
    }
}

/// Removes the headers that must not reach a backend.
///
/// With `is_strict`, a name may have only letters, digits and dashes. The names in `reserved` are
/// removed where they are spelt with underscores. `is_trusted` says which forwarding headers this peer
/// may send.
pub(crate) fn clean_request(
    headers: &mut HeaderMap,
    is_strict: bool,
    reserved: &[HeaderName],
    is_trusted: impl Fn(&HeaderName) -> bool,
) {
    remove_where(headers, |name| {
        let text = name.as_str();
        if is_strict && !text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-') {
            return true;
        }
        // Many backends read `_` as `-`.
        if text.contains('_') {
            let dashed = text.replace('_', "-");
            return is_hop_by_hop(&dashed)
                || is_forwarding_header(&dashed)
                || reserved.iter().any(|item| item.as_str().replace('_', "-") == dashed);
        }
        is_hop_by_hop(text) || is_forwarding_header(text) && !is_trusted(name)
    });
}

pub(crate) fn edit(headers: &mut HeaderMap, edits: &HeaderEdits) {
    for (name, value) in edits {
        match value {
            Some(value) => headers.insert(name, value.clone()),
            None => headers.remove(name),
        };
    }
}

/// Converts `text` to a header value, which is empty if the text is not valid in a header.
pub(crate) fn value_of(text: String) -> HeaderValue {
    HeaderValue::from_maybe_shared(Bytes::from(text)).unwrap_or(HeaderValue::from_static(""))
}

/// Returns the type in `Content-Type`, in lower case and without its parameters.
pub(crate) fn media_type(headers: &HeaderMap) -> String {
    let value = headers.get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok());
    value.and_then(|value| value.split(';').next()).unwrap_or_default().trim().to_ascii_lowercase()
}

/// Marks the `ETag` as weak, for a body whose bytes are changed.
pub(crate) fn weaken_etag(headers: &mut HeaderMap) {
    let strong = headers.get(header::ETAG).filter(|tag| tag.as_bytes().starts_with(b"\""));
    let weak =
        strong.and_then(|tag| HeaderValue::from_bytes(&[b"W/", tag.as_bytes()].concat()).ok());
    if let Some(weak) = weak {
        headers.insert(header::ETAG, weak);
    }
}

pub(crate) fn http_date(time: jiff::Timestamp) -> HeaderValue {
    value_of(time.strftime("%a, %d %b %Y %H:%M:%S GMT").to_string())
}

pub(crate) fn address_value(address: IpAddr) -> HeaderValue {
    value_of(address.to_string())
}

/// Returns the nearest hop that is not a trusted proxy. The client could have forged any hop before
/// that.
pub(crate) fn client_address(
    headers: &HeaderMap,
    name: &HeaderName,
    is_trusted: impl Fn(IpAddr) -> bool,
    peer: IpAddr,
) -> IpAddr {
    let mut client = peer;
    for hop in tokens(headers, name).rev() {
        match hop.parse().or_else(|_| hop.parse().map(|address: SocketAddr| address.ip())) {
            Ok(address) if is_trusted(client) => client = IpAddr::to_canonical(&address),
            _ => break,
        }
    }
    client
}

/// Returns the id that came with the request if it is safe to log, or else a new id.
pub(crate) fn request_id(headers: &HeaderMap) -> HeaderValue {
    let is_loggable = |id: &&HeaderValue| {
        (1..=MAX_REQUEST_ID_BYTES).contains(&id.len())
            && id.as_bytes().iter().all(u8::is_ascii_graphic)
    };
    headers.get(REQUEST_ID).filter(is_loggable).cloned().unwrap_or_else(new_request_id)
}

/// Makes a random id of 32 hexadecimal digits.
pub(crate) fn new_request_id() -> HeaderValue {
    let mut digits = [0; 32];
    for (pair, byte) in digits.chunks_exact_mut(2).zip(fastrand::u128(..).to_le_bytes()) {
        pair[0] = b"0123456789abcdef"[usize::from(byte & 15)];
        pair[1] = b"0123456789abcdef"[usize::from(byte >> 4)];
    }
    HeaderValue::from_bytes(&digits).unwrap_or(const { HeaderValue::from_static("-") })
}

/// Returns the values of a cookie. A browser sends a cookie once for each path that it was set with.
pub(crate) fn cookies<'a>(headers: &'a HeaderMap, name: &'a str) -> impl Iterator<Item = &'a [u8]> {
    let pairs = headers
        .get_all(header::COOKIE)
        .into_iter()
        .flat_map(|value| value.as_bytes().split(|byte| *byte == b';'));
    pairs.filter_map(|pair| pair.trim_ascii().strip_prefix(name.as_bytes())?.strip_prefix(b"="))
}

/// Joins all `Cookie` headers. HTTP/2 may send cookies separately, and HTTP/1 allows only one line.
pub(crate) fn join_cookies(headers: &mut HeaderMap) {
    let all = headers.get_all(header::COOKIE);
    if all.iter().nth(1).is_some()
        && let Ok(joined) = HeaderValue::from_bytes(
            &Vec::from_iter(all.iter().map(HeaderValue::as_bytes)).join(&b"; "[..]),
        )
    {
        headers.insert(header::COOKIE, joined);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn map(pairs: &[(&'static str, &'static str)]) -> HeaderMap {
        pairs.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect()
    }

    #[test]
    fn a_client_is_believed_no_further_than_the_trusted_proxies_reach() {
        let trusted: crate::networks::Networks = "10.0.0.0/8".parse().unwrap();
        for (peer, chain, client) in [
            ("192.0.2.1", "1.1.1.1", "192.0.2.1"),
            ("10.0.0.1", "1.1.1.1, 192.0.2.1, 10.0.0.2", "192.0.2.1"),
            ("10.0.0.1", "1.1.1.1, junk", "10.0.0.1"),
            ("10.0.0.1", "[2001:db8::1]:443", "2001:db8::1"),
            ("10.0.0.1", "::ffff:192.0.2.1", "192.0.2.1"),
        ] {
            let found = client_address(
                &map(&[("x-forwarded-for", chain)]),
                &FORWARDED_FOR,
                |address| trusted.contains(address),
                peer.parse().unwrap(),
            );
            assert_eq!(found.to_string(), client);
        }
    }

    #[test]
    fn a_client_cannot_send_what_only_the_edge_or_an_auth_server_may() {
        let kept = [("x_own", "1"), ("content-length", "1")];
        let sent = [
            ("connection", "x-gone, content-length"),
            ("x-gone", "1"),
            ("x_forwarded_for", "1"),
            ("forwarded", "1"),
            ("x_user", "1"),
            ("x_team", "1"),
        ];
        let mut headers = map(&[&sent[..], &kept].concat());
        let reserved = ["x-user", "x-team"].map(HeaderName::from_static);
        clean_request(&mut headers, false, &reserved, |_| false);
        assert_eq!(headers, map(&kept));
    }
}
