//! Changes parts of a request's URL, either for the backend or in a redirect.

use http::{HeaderValue, StatusCode, header};

use super::{Exchange, Filter, LocalReply, Step};
use crate::matcher::PathMatch;
use crate::path::with_query;

/// A change to a path. Each text is percent-encoded, as it will be sent.
pub enum PathChange {
    /// Replaces the whole path.
    Full(String),
    /// Replaces the prefix that the rule has matched.
    Prefix(String),
}

impl PathChange {
    fn apply(&self, matched: &PathMatch, path: &str) -> String {
        let (new, prefix) = match (self, matched) {
            (Self::Prefix(new), PathMatch::Prefix(prefix)) => (new, prefix),
            (Self::Full(new) | Self::Prefix(new), _) => return new.clone(),
        };
        // The prefix is decoded and the path is not, but decoding keeps every segment in its place.
        let segments = prefix.iter().filter(|byte| **byte == b'/').count();
        let rest = path.match_indices('/').nth(segments).map_or("", |(at, _)| &path[at..]);
        match (new.trim_end_matches('/'), rest) {
            ("", "") => "/".to_owned(),
            (new, rest) => format!("{new}{rest}"),
        }
    }

    /// Returns the request's target with the changed path.
    fn target(&self, exchange: &Exchange<'_>) -> String {
        let uri = &exchange.request.head.uri;
        with_query(self.apply(exchange.path_match, uri.path()), uri)
    }
}

/// Gives the backend another host or path.
pub struct UrlRewrite {
    /// The new `Host` header.
    pub host: Option<HeaderValue>,
    /// The change to the path.
    pub path: Option<PathChange>,
}

impl Filter for UrlRewrite {
    fn describe(&self) -> Option<String> {
        Some("rewrites the URL".to_owned())
    }

    fn on_request<'a>(&'a self, exchange: &'a mut Exchange<'_>) -> Step<'a> {
        if let Some(change) = &self.path {
            exchange.rewritten_target = Some(change.target(exchange));
        }
        if let Some(host) = &self.host {
            exchange.request.head.headers.insert(header::HOST, host.clone());
        }
        Step::Continue
    }
}

/// Redirects to the request's own URL, with some parts replaced.
pub struct UrlRedirect {
    /// Whether the new scheme is `https`. If this is set, the port defaults to that scheme's.
    pub is_https: Option<bool>,
    /// The new host name.
    pub host: Option<String>,
    /// The new port. It defaults to the listener's.
    pub port: Option<u16>,
    /// The change to the path.
    pub path: Option<PathChange>,
    /// The status of the redirect.
    pub status: StatusCode,
}

impl Filter for UrlRedirect {
    fn describe(&self) -> Option<String> {
        Some("redirects".to_owned())
    }

    fn on_request<'a>(&'a self, exchange: &'a mut Exchange<'_>) -> Step<'a> {
        let Exchange { info, downstream, .. } = &*exchange;
        let (scheme, usual_port) = match self.is_https.unwrap_or(info.is_https) {
            true => ("https", 443),
            false => ("http", 80),
        };
        // Behind a proxy that has ended TLS, the listener's port is not the one that the client has used.
        let keeps_port = self.is_https.is_none() && info.is_https == downstream.is_tls;
        let listeners = downstream.port.as_ref().filter(|_| keeps_port).map(|port| port.number);
        let port = self.port.or(listeners).filter(|port| *port != usual_port);
        let port = port.map(|port| format!(":{port}")).unwrap_or_default();
        let target = match &self.path {
            Some(change) => change.target(exchange),
            None => exchange.original_target().to_owned(),
        };
        let host = self.host.as_deref().unwrap_or(info.name());
        if host.is_empty() {
            return Step::Respond(LocalReply::new(
                StatusCode::BAD_REQUEST,
                "the request has no host",
            ));
        }
        let location = format!("{scheme}://{host}{port}{target}");
        Step::Respond(LocalReply::redirect(self.status, "it has moved", location))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_prefix_is_replaced_segment_by_segment_and_the_rest_stays_as_it_came() {
        for (prefix, new, path, expected) in [
            ("/a", "/x", "/a/b", "/x/b"),
            ("/a", "/x/", "/a", "/x"),
            ("/a", "/x", "/a/", "/x/"),
            ("/a", "", "/a", "/"),
            ("/a", "/", "/a/b", "/b"),
            ("", "/x", "/b", "/x/b"),
            ("/a b/c", "/x", "/%61%20b/c/d%2Fe", "/x/d%2Fe"),
        ] {
            let matched = PathMatch::Prefix(prefix.as_bytes().into());
            assert_eq!(PathChange::Prefix(new.to_owned()).apply(&matched, path), expected);
        }
    }
}
