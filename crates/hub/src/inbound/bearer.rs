//! Reading a request's credential, and which cluster and path it is for.

use std::borrow::Cow;

use http::uri::PathAndQuery;
use http::{HeaderMap, Uri, header};
use towline_api::headers::subprotocol_token;
use towline_api::{Status, printable};

/// How far a token is searched for a cluster prefix. This exceeds any cluster's name, and spares a search
/// through a long ID token.
const MAX_PREFIX_BYTES: usize = 256;

/// A request's bearer token, of the form `[CLUSTER:]CREDENTIAL`. Cookies are never read.
pub(crate) struct Bearer<'a> {
    text: Cow<'a, str>,
    colon: Option<usize>,
}

impl<'a> Bearer<'a> {
    pub(crate) fn of(headers: &'a HeaderMap) -> Result<Self, Status> {
        let from_header = || {
            let (scheme, token) =
                headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
            scheme.eq_ignore_ascii_case("bearer").then(|| Cow::Borrowed(token.trim()))
        };
        let found = from_header().or_else(|| subprotocol_token(headers).map(Cow::Owned));
        found.map(Self::new).ok_or_else(|| {
            Status::unauthorized(
                "the request has no bearer token; get a kubeconfig with: towline kubeconfig",
            )
        })
    }

    fn new(text: Cow<'a, str>) -> Self {
        Self { colon: text[..text.floor_char_boundary(MAX_PREFIX_BYTES)].find(':'), text }
    }

    pub(crate) fn credential(&self) -> &str {
        &self.text[self.colon.map_or(0, |at| at + 1)..]
    }

    pub(crate) fn cluster(&self) -> Option<&str> {
        self.colon.map(|at| &self.text[..at])
    }

    /// Returns the cluster's name, and the unaltered path and query for its API server.
    pub(crate) fn address<'b>(&'b self, uri: &'b Uri) -> Result<(&'b str, PathAndQuery), Status> {
        let (by_path, rest) = split_path(uri.path_and_query().map_or("", PathAndQuery::as_str));
        let cluster = match (by_path, self.cluster()) {
            (Some(path), Some(token)) if path != token => {
                let path = printable(path, 63);
                let token = printable(token, 63);
                return Err(Status::bad_request(format!(
                    "the URL names cluster \"{path}\" but the token names \"{token}\""
                )));
            }
            (Some(name), _) | (None, Some(name)) => name,
            (None, None) => {
                return Err(Status::bad_request(
                    "the request names no cluster: start its path with /clusters/NAME, or its token with NAME:",
                ));
            }
        };
        let path = if rest.starts_with('/') { rest.parse() } else { format!("/{rest}").parse() };
        Ok((cluster, path.map_err(Status::bad_request)?))
    }
}

/// Splits a path into the cluster that it names, if any, and the rest.
pub(crate) fn split_path(path: &str) -> (Option<&str>, &str) {
    match path.strip_prefix("/clusters/") {
        Some(named) => {
            let (name, rest) = named.split_at(named.find(['/', '?']).unwrap_or(named.len()));
            (Some(name), rest)
        }
        None => (None, path),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn address(bearer: &str, uri: &str) -> Result<String, u16> {
        let bearer = Bearer::new(bearer.into());
        let uri = uri.parse().unwrap();
        assert_eq!(bearer.credential(), "t");
        bearer
            .address(&uri)
            .map(|(name, path)| format!("{name} {path}"))
            .map_err(|status| status.code.as_u16())
    }

    #[test]
    fn a_cluster_is_named_by_path_or_token_or_both() {
        for (bearer, uri, expected) in [
            ("t", "/clusters/a/api/v1", Ok("a /api/v1")),
            ("a:t", "/api/v1", Ok("a /api/v1")),
            ("a:t", "/clusters/a", Ok("a /")),
            ("a:t", "/clusters/a?x=1", Ok("a /?x=1")),
            ("a:t", "/clusters/a//x/../%2F?q=a+b%20&q", Ok("a //x/../%2F?q=a+b%20&q")),
            ("a:t", "/clusters/b/api", Err(400)),
            ("t", "/api", Err(400)),
        ] {
            assert_eq!(address(bearer, uri), expected.map(String::from), "{bearer} {uri}");
        }
    }
}
