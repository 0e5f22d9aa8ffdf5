//! The URL of a server that the edge calls by itself.

use std::fmt;
use std::str::FromStr;

use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;
use http::{HeaderValue, Uri};

const MAX_BYTES: usize = 2048;

/// An `http://` or `https://` URL. Its user, password and query may be secrets, so they are never shown.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct EndpointUrl {
    /// The URL without its user and password.
    pub(crate) uri: Uri,
    /// The `Authorization` header that its user and password stand for.
    pub(crate) authorization: Option<HeaderValue>,
}

/// The text is not an [`EndpointUrl`]. The error does not quote it, since it may hold a password.
#[derive(Debug, thiserror::Error)]
#[error("write a URL that starts with http:// or https://, of up to {MAX_BYTES} bytes")]
pub struct InvalidEndpointUrl;

/// Returns the `Authorization` header for `USER:PASSWORD`.
pub(crate) fn basic_authorization(login: &[u8]) -> Option<HeaderValue> {
    format!("Basic {}", BASE64.encode(login)).parse().ok()
}

impl EndpointUrl {
    fn parse(text: &str) -> Option<Self> {
        let (scheme, rest) = text.split_once("://").filter(|_| text.len() <= MAX_BYTES)?;
        let authority = rest.split(['/', '?', '#']).next()?;
        let login = authority.rsplit_once('@').map(|(login, _)| login);
        let rest = &rest[login.map_or(0, |login| login.len() + 1)..];
        let uri: Uri = format!("{scheme}://{rest}").parse().ok()?;
        let has_bad_port = uri.port_u16().is_none() && uri.authority()?.as_str() != uri.host()?;
        if !["http", "https"].contains(&scheme) || has_bad_port || uri.host()?.is_empty() {
            return None;
        }
        let authorization = match login {
            Some(login) => basic_authorization(&towline_proxy::path::decode(login)?),
            None => None,
        };
        Some(Self { uri, authorization })
    }

    /// Returns whether the URL has a user or a password.
    pub fn has_login(&self) -> bool {
        self.authorization.is_some()
    }

    pub(crate) fn is_https(&self) -> bool {
        self.uri.scheme_str() == Some("https")
    }

    /// Returns the host, without the brackets of an IPv6 address.
    pub(crate) fn host(&self) -> &str {
        self.uri.host().unwrap_or_default().trim_matches(['[', ']'])
    }

    pub(crate) fn port(&self) -> u16 {
        self.uri.port_u16().unwrap_or(if self.is_https() { 443 } else { 80 })
    }

    pub(crate) fn origin(&self) -> String {
        let authority = self.uri.authority().map_or("", |authority| authority.as_str());
        format!("{}://{authority}", self.uri.scheme_str().unwrap_or_default())
    }

    /// Appends `rest`, which starts with a slash and may have a query, to the URL's path.
    pub(crate) fn join(&self, rest: &str) -> Self {
        let joined = format!("{}{}{rest}", self.origin(), self.uri.path().trim_end_matches('/'));
        Self { uri: joined.parse().unwrap_or_else(|_| self.uri.clone()), ..self.clone() }
    }

    /// Returns the URL that a redirect leads to. It refuses to leave HTTPS, and keeps the login only
    /// for the same server.
    pub(crate) fn redirected(&self, location: &str) -> Option<Self> {
        let origin = self.origin();
        let folder = self.uri.path().rsplit_once('/').map_or("", |(folder, _)| folder);
        let mut next = Self::parse(&match location {
            _ if location.starts_with("//") => format!("{}:{location}", self.uri.scheme_str()?),
            _ if location.starts_with('/') => format!("{origin}{location}"),
            _ if location.split('?').next()?.contains("://") => location.to_owned(),
            _ => format!("{origin}{folder}/{location}"),
        })?;
        if next.origin() == origin {
            next.authorization.clone_from(&self.authorization);
        }
        (next.is_https() || !self.is_https()).then_some(next)
    }
}

impl FromStr for EndpointUrl {
    type Err = InvalidEndpointUrl;

    fn from_str(text: &str) -> Result<Self, InvalidEndpointUrl> {
        Self::parse(text).ok_or(InvalidEndpointUrl)
    }
}

impl fmt::Display for EndpointUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.origin(), self.uri.path())
    }
}

impl fmt::Debug for EndpointUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_login_is_never_shown_and_follows_no_redirect_to_another_server() {
        let url: EndpointUrl = "https://ann:p%40ss@a.test/lists/1?key=secret".parse().unwrap();
        assert_eq!(format!("{url} {url:?}"), "https://a.test/lists/1 https://a.test/lists/1");
        assert_eq!(url.authorization, basic_authorization(b"ann:p@ss"));
        let follow = |to| url.redirected(to).map(|next| (next.to_string(), next.has_login()));
        assert_eq!(follow("2"), Some(("https://a.test/lists/2".to_owned(), true)));
        assert_eq!(follow("//b.test/2"), Some(("https://b.test/2".to_owned(), false)));
        assert_eq!([follow("http://a.test/2"), follow("file:///list")], [None, None]);
    }
}
