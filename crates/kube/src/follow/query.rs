//! A request's path and query, with some parameters changed and all others kept byte for byte.

use std::borrow::Cow;
use std::fmt::{Display, Write};

use http::Uri;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use super::machine::UpstreamRequest;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

#[derive(Debug, Clone)]
pub(super) struct Query(String);

fn key(pair: &str) -> Cow<'_, str> {
    percent_decode_str(pair.split_once('=').map_or(pair, |(key, _)| key)).decode_utf8_lossy()
}

impl Query {
    pub(super) fn of(uri: &Uri) -> Self {
        Self(format!("{}?{}", uri.path(), uri.query().unwrap_or_default()))
    }

    fn split(&self) -> (&str, impl Iterator<Item = &str>) {
        let (path, query) = self.0.split_once('?').unwrap_or((&self.0, ""));
        (path, query.split('&').filter(|pair| !pair.is_empty()))
    }

    pub(super) fn path(&self) -> &str {
        self.split().0
    }

    /// Returns the first value of a parameter, which is the value that the API server reads.
    pub(super) fn get(&self, name: &str) -> Option<Cow<'_, str>> {
        let pair = self.split().1.find(|pair| key(pair) == name)?;
        Some(
            percent_decode_str(pair.split_once('=').map_or("", |(_, value)| value))
                .decode_utf8_lossy(),
        )
    }

    /// Returns a boolean parameter. The API server reads every value but `0` and `false` as true.
    pub(super) fn flag(&self, name: &str) -> Option<bool> {
        self.get(name).map(|value| value != "0" && !value.eq_ignore_ascii_case("false"))
    }

    /// Returns the same parameters at another path.
    #[must_use]
    pub(super) fn at(&self, path: &str) -> Self {
        Self(format!("{path}{}", &self.0[self.path().len()..]))
    }

    #[must_use]
    pub(super) fn without(&self, names: &[&str]) -> Self {
        let (path, pairs) = self.split();
        let kept: Vec<&str> = pairs.filter(|pair| !names.contains(&&*key(pair))).collect();
        Self(format!("{path}?{}", kept.join("&")))
    }

    #[must_use]
    pub(super) fn with(&self, name: &str, value: impl Display) -> Self {
        let Self(mut text) = self.without(&[name]);
        let separator =
            if text.split_once('?').is_some_and(|(_, query)| query.is_empty()) { "" } else { "&" };
        let _ =
            write!(text, "{separator}{name}={}", utf8_percent_encode(&value.to_string(), ESCAPED));
        Self(text)
    }

    pub(super) fn into_request(self) -> UpstreamRequest {
        UpstreamRequest { path: self.0, accept: None }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_from_a_cluster_stays_one_value_and_the_rest_is_untouched() {
        let query = Query::of(&Uri::from_static("/a%2Fb?x=a+b%20&%79=1&y=2&flag"));
        assert_eq!((query.get("y").as_deref(), query.flag("flag")), (Some("1"), Some(true)));
        assert_eq!(query.with("y", "1&z=#").0, "/a%2Fb?x=a+b%20&flag&y=1%26z%3D%23");
    }
}
