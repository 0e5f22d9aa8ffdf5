//! The rules for which headers cross the link. The hub and the agent each apply them, because neither trusts
//! the other, or the client or server on its own side.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use http::header::{self, HeaderMap, HeaderName, HeaderValue};

/// Browsers cannot set `Authorization` on a WebSocket, so they send the token as a subprotocol.
const BEARER_PROTOCOL: &str = "base64url.bearer.authorization.k8s.io.";

/// Makes the hub refuse a request at once, in place of waking its cluster or waiting out an outage.
pub const NO_WAIT: HeaderName = HeaderName::from_static("towline-no-wait");

/// Returns the items of a comma-separated header, from all of the header's lines.
pub fn items<'a>(
    headers: &'a HeaderMap,
    name: &HeaderName,
) -> impl Iterator<Item = &'a str> + use<'a> {
    let lines = headers.get_all(name).into_iter().filter_map(|line| line.to_str().ok());
    lines.flat_map(|line| line.split(',')).map(str::trim).filter(|item| !item.is_empty())
}

/// Removes from a comma-separated header every item that `keep` rejects.
pub fn retain_items(headers: &mut HeaderMap, name: &HeaderName, keep: impl Fn(&str) -> bool) {
    let kept = items(headers, name).filter(|item| keep(item)).collect::<Vec<_>>().join(", ");
    match HeaderValue::try_from(kept) {
        Ok(value) if !value.is_empty() => headers.insert(name, value),
        _ => headers.remove(name),
    };
}

/// Builds the value of a `Warning` header, which kubectl prints.
pub fn warning(text: &str) -> Option<HeaderValue> {
    let text = crate::printable(text, 1000).replace('\\', r"\\").replace('"', "\\\"");
    HeaderValue::try_from(format!("299 - \"{text}\"")).ok()
}

/// Returns the bearer token that a WebSocket client sent among its subprotocols.
pub fn subprotocol_token(headers: &HeaderMap) -> Option<String> {
    let mut protocols = items(headers, &header::SEC_WEBSOCKET_PROTOCOL);
    let encoded = protocols.find_map(|protocol| protocol.strip_prefix(BEARER_PROTOCOL))?;
    String::from_utf8(BASE64.decode(encoded).ok()?).ok()
}

/// Removes the hop-by-hop headers, and those whose names `is_private` accepts.
pub fn remove_for_next_hop(headers: &mut HeaderMap, is_private: impl Fn(&str) -> bool) {
    let named_by_connection =
        items(headers, &header::CONNECTION).filter_map(|name| name.parse().ok());
    let known =
        headers.keys().filter(|name| is_hop_by_hop(name.as_str()) || is_private(name.as_str()));
    for name in known.cloned().chain(named_by_connection).collect::<Vec<HeaderName>>() {
        headers.remove(name);
    }
}

fn is_hop_by_hop(name: &str) -> bool {
    matches!(
        name,
        "connection"
            | "http2-settings"
            | "keep-alive"
            | "te"
            | "trailer"
            | "transfer-encoding"
            | "upgrade"
    ) || name.starts_with("proxy-")
}

/// Removes the hop-by-hop headers, and every header that could assert the caller's identity.
pub fn scrub_request(headers: &mut HeaderMap) {
    remove_for_next_hop(headers, is_private_header);
    if headers.contains_key(header::SEC_WEBSOCKET_PROTOCOL) {
        retain_items(headers, &header::SEC_WEBSOCKET_PROTOCOL, |item| {
            !item.starts_with(BEARER_PROTOCOL)
        });
    }
}

fn is_private_header(name: &str) -> bool {
    matches!(name, "authorization" | "cookie" | "expect" | "host")
        || ["impersonate-", "towline-", "x-remote-"].iter().any(|start| name.starts_with(start))
}

/// Removes every header that is not on an allow list, because all clusters answer under the hub's one origin.
pub fn scrub_response(headers: &mut HeaderMap) {
    let unlisted: Vec<HeaderName> =
        headers.keys().filter(|name| !is_listed(name.as_str())).cloned().collect();
    for name in unlisted {
        headers.remove(name);
    }
}

fn is_listed(name: &str) -> bool {
    matches!(
        name,
        "accept-ranges"
            | "allow"
            | "audit-id"
            | "cache-control"
            | "content-disposition"
            | "content-encoding"
            | "content-language"
            | "content-length"
            | "content-range"
            | "content-type"
            | "date"
            | "etag"
            | "expires"
            | "last-modified"
            | "location"
            | "retry-after"
            | "sec-websocket-accept"
            | "sec-websocket-extensions"
            | "sec-websocket-protocol"
            | "sec-websocket-version"
            | "vary"
            | "warning"
            | "x-accepted-stream-protocol-versions"
            | "x-kubernetes-pf-flowschema-uid"
            | "x-kubernetes-pf-prioritylevel-uid"
            | "x-stream-protocol-version"
    )
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    pub(crate) fn header_map(lines: &[&str]) -> HeaderMap {
        let split = lines.iter().map(|line| line.split_once(": ").unwrap());
        split
            .map(|(name, value)| {
                (name.parse().unwrap(), HeaderValue::from_bytes(value.as_bytes()).unwrap())
            })
            .collect()
    }

    pub(crate) fn pairs(headers: &HeaderMap) -> Vec<String> {
        let text = |value: &HeaderValue| String::from_utf8_lossy(value.as_bytes()).into_owned();
        let mut lines: Vec<_> =
            headers.iter().map(|(name, value)| format!("{name}: {}", text(value))).collect();
        lines.sort();
        lines
    }

    #[test]
    fn a_request_loses_credentials_and_hop_headers() {
        let mut headers = header_map(&[
            "accept: application/json",
            "Authorization: Bearer x",
            "Connection: keep-alive, X-Hop",
            "X-Hop: 1",
            "Cookie: a=b",
            "Impersonate-Group: system:masters",
            "Proxy-Authorization: Basic x",
            "Towline-Identity: x",
            "X-Remote-User: admin",
            "kubectl-command: kubectl get",
        ]);
        scrub_request(&mut headers);
        assert_eq!(pairs(&headers), ["accept: application/json", "kubectl-command: kubectl get"]);
    }

    #[test]
    fn a_token_among_subprotocols_is_read_and_stripped() {
        let line = format!(
            "sec-websocket-protocol: {BEARER_PROTOCOL}{}, v5.channel.k8s.io",
            BASE64.encode("a:b")
        );
        let mut headers = header_map(&[&line]);
        assert_eq!(subprotocol_token(&headers).as_deref(), Some("a:b"));
        scrub_request(&mut headers);
        assert_eq!(pairs(&headers), ["sec-websocket-protocol: v5.channel.k8s.io"]);
    }

    #[test]
    fn a_response_keeps_only_listed_headers() {
        let kept =
            ["audit-id: 1", "retry-after: 2", "warning: 299 - \"a\"", "warning: 299 - \"b\""];
        let dropped = [
            "set-cookie: a=b",
            "access-control-allow-origin: *",
            "x-accel-redirect: /x",
            "refresh: 0",
        ];
        let mut headers = header_map(&[kept, dropped].concat());
        scrub_response(&mut headers);
        assert_eq!(pairs(&headers), kept);
    }
}
