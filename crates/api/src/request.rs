//! Classifies a request to the Kubernetes API by its method, path and headers.

use http::header::{self, HeaderMap};
use http::{Method, Uri};
use percent_encoding::percent_decode_str;

use crate::headers::items;

/// Whether the API server will answer with a stream of watch events.
pub fn is_watch(method: &Method, uri: &Uri) -> bool {
    is_watch_at(method, uri.path(), uri.query())
}

/// Like [`is_watch`], for a path and a query that are given separately.
pub fn is_watch_at(method: &Method, path: &str, query: Option<&str>) -> bool {
    if method != Method::GET {
        return false;
    }
    let asks = query.is_some_and(asks_to_watch);
    if !asks && !path.contains("/watch/") {
        return false;
    }
    let segments: Vec<&str> = path.trim_matches('/').split('/').collect();
    let resource = match segments[..] {
        ["api", _, ref rest @ ..] | ["apis", _, _, ref rest @ ..] => rest,
        _ => return false,
    };
    // Anything deeper is one object or a subresource, such as a pod's own server behind `proxy`.
    match resource {
        ["watch", _, ..] => true,
        [_] | ["namespaces", _, _] => asks,
        _ => false,
    }
}

/// Whether the query turns `watch` on. The API server reads every value except `0` and `false` as true.
fn asks_to_watch(query: &str) -> bool {
    let mut pairs = query.split('&').map(|pair| pair.split_once('=').unwrap_or((pair, "")));
    pairs
        .find(|(key, _)| *key == "watch")
        .is_some_and(|(_, value)| value != "0" && !value.eq_ignore_ascii_case("false"))
}

/// Whether kubectl hides the message of an error at this path: in discovery, and in `auth whoami`.
pub fn hides_errors(path: &str) -> bool {
    matches!(path, "/api" | "/apis" | "/version")
        || path.starts_with("/openapi/")
        || path.ends_with("/selfsubjectreviews")
}

/// Whether some server or client would read `segment` as `.` or `..`.
pub fn is_dot_segment(segment: &str) -> bool {
    let decoded: Vec<u8> = percent_decode_str(segment).collect();
    decoded.split(|byte| b"/\\".contains(byte)).any(|part| part == b"." || part == b"..")
}

/// A protocol that exec, attach and port-forward switch to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Upgrade {
    /// WebSocket, which newer clients use.
    WebSocket,
    /// SPDY/3.1, which older clients use.
    Spdy,
}

impl Upgrade {
    /// Reads a protocol's name from an `Upgrade` header, in any case.
    pub fn from_name(name: &str) -> Option<Self> {
        [Self::WebSocket, Self::Spdy]
            .into_iter()
            .find(|known| known.name().eq_ignore_ascii_case(name))
    }

    /// Returns the protocol's name in an `Upgrade` header.
    pub fn name(self) -> &'static str {
        match self {
            Self::WebSocket => "websocket",
            Self::Spdy => "SPDY/3.1",
        }
    }

    /// Returns the protocol that a request asks for, or that a 101 response agrees to.
    pub fn from_headers(headers: &HeaderMap) -> Option<Self> {
        let upgrade = items(headers, &header::UPGRADE).find_map(Self::from_name)?;
        items(headers, &header::CONNECTION)
            .any(|item| item.eq_ignore_ascii_case("upgrade"))
            .then_some(upgrade)
    }

    /// Sets the `Connection` and `Upgrade` headers for this protocol.
    pub fn add_to(self, headers: &mut HeaderMap) {
        headers.insert(header::CONNECTION, header::HeaderValue::from_static("Upgrade"));
        headers.insert(header::UPGRADE, header::HeaderValue::from_static(self.name()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::headers::tests::header_map;

    #[test]
    fn watches_are_distinguished_from_other_requests() {
        for (uri, expected) in [
            ("/api/v1/pods?watch=true", true),
            ("/api/v1/namespaces?limit=1&watch=1", true),
            ("/apis/apps/v1/namespaces/a/deployments?watch=True", true),
            ("/api/v1/watch/namespaces/a/pods/b", true),
            ("/api/v1/pods?watch=false", false),
            ("/api/v1/pods?watch=0", false),
            ("/api/v1/pods?nowatch=1", false),
            ("/api/v1/namespaces/watch/pods", false),
            ("/api/v1/namespaces/a/pods/b?watch=1", false),
            ("/api/v1/namespaces/a/services/b/proxy/watch/x?watch=1", false),
            ("/api/v1/nodes/a/proxy?watch=1", false),
            ("/healthz?watch=1", false),
        ] {
            assert_eq!(is_watch(&Method::GET, &uri.parse().unwrap()), expected, "{uri}");
        }
        assert!(!is_watch(&Method::DELETE, &"/api/v1/pods?watch=1".parse().unwrap()));
    }

    #[test]
    fn dots_are_found_in_any_spelling() {
        for dots in [".", "..", "%2e%2E", ".%2e", "a%2f..", "..%5cb"] {
            assert!(is_dot_segment(dots), "{dots}");
        }
        for name in ["", "...", "a.b", ".hidden"] {
            assert!(!is_dot_segment(name), "{name}");
        }
    }

    #[test]
    fn only_known_protocols_are_upgrades() {
        let upgrade = |lines: &[&str]| Upgrade::from_headers(&header_map(lines));
        assert_eq!(
            upgrade(&["connection: keep-alive, Upgrade", "upgrade: WebSocket"]),
            Some(Upgrade::WebSocket)
        );
        assert_eq!(upgrade(&["connection: upgrade", "upgrade: SPDY/3.1"]), Some(Upgrade::Spdy));
        assert_eq!(upgrade(&["connection: upgrade", "upgrade: h2c"]), None);
        assert_eq!(upgrade(&["upgrade: websocket"]), None);
    }
}
