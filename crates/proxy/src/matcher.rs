//! Which requests a rule matches: by path, method, headers and query.

use std::sync::Arc;

use http::request::Parts;
use http::{HeaderName, Method};
use regex::bytes::{Captures, Regex};

/// A test of a decoded path.
#[derive(Debug, Clone)]
pub enum PathMatch {
    /// Matches only this path.
    Exact(Arc<[u8]>),
    /// Matches whole segments. The prefix has no final slash, so the empty one matches every path.
    Prefix(Arc<[u8]>),
    /// Matches any path that starts with these bytes.
    StartsWith(Arc<[u8]>),
    /// Matches any path that starts with these bytes, without regard to ASCII case.
    StartsWithIgnoringCase(Arc<[u8]>),
    /// Matches by a regular expression, whose groups a rewrite can use.
    Regex {
        /// The expression, which matches anywhere in the path unless it is anchored.
        regex: Arc<Regex>,
        /// Whether `$` also matches before a final line break, as it does in PCRE.
        ignores_final_newline: bool,
    },
}

/// Returns the forms of `path` that a regular expression is tried on.
fn subjects(path: &[u8], ignores_final_newline: bool) -> impl Iterator<Item = &[u8]> {
    [path].into_iter().chain(path.strip_suffix(b"\n").filter(|_| ignores_final_newline))
}

impl PathMatch {
    /// Returns whether the decoded `path` matches.
    pub fn matches(&self, path: &[u8]) -> bool {
        match self {
            Self::Exact(text) => *path == **text,
            Self::Prefix(text) => matches!(path.strip_prefix(&**text), Some([] | [b'/', ..])),
            Self::StartsWith(text) => path.starts_with(text),
            Self::StartsWithIgnoringCase(text) => {
                path.get(..text.len()).is_some_and(|start| start.eq_ignore_ascii_case(text))
            }
            Self::Regex { regex, ignores_final_newline } => {
                subjects(path, *ignores_final_newline).any(|path| regex.is_match(path))
            }
        }
    }

    /// Returns the groups that a regular expression captures in `path`.
    pub(crate) fn captures<'a>(&self, path: &'a [u8]) -> Option<Captures<'a>> {
        let Self::Regex { regex, ignores_final_newline } = self else { return None };
        subjects(path, *ignores_final_newline).find_map(|path| regex.captures(path))
    }
}

/// A test of the value of a header or of a query parameter.
#[derive(Debug, Clone)]
pub enum ValueMatch {
    /// Matches only these bytes.
    Exact(Box<[u8]>),
    /// Matches anywhere in the value, unless the expression is anchored.
    Regex(Regex),
}

impl ValueMatch {
    pub(crate) fn matches(&self, value: &[u8]) -> bool {
        match self {
            Self::Exact(wanted) => *value == **wanted,
            Self::Regex(regex) => regex.is_match(value),
        }
    }
}

/// A test of a header. The values of a repeated header are joined by commas first.
#[derive(Debug, Clone)]
pub struct HeaderMatch {
    /// The header's name. A request without the header does not match.
    pub name: HeaderName,
    /// The test of the header's value.
    pub value: ValueMatch,
}

impl HeaderMatch {
    fn matches(&self, head: &Parts) -> bool {
        let mut values = head.headers.get_all(&self.name).iter().map(|value| value.as_bytes());
        let Some(first) = values.next() else {
            // HTTP/2 carries the host in the request's target.
            let host = head.uri.authority().filter(|_| self.name == http::header::HOST);
            return host.is_some_and(|host| self.value.matches(host.as_str().as_bytes()));
        };
        let Some(second) = values.next() else { return self.value.matches(first) };
        self.value.matches(&Vec::from_iter([first, second].into_iter().chain(values)).join(&b','))
    }
}

/// A test of the first query parameter with this name, after decoding.
#[derive(Debug, Clone)]
pub struct QueryMatch {
    /// The parameter's name, which is case-sensitive.
    pub name: String,
    /// The test of the parameter's value.
    pub value: ValueMatch,
}

impl QueryMatch {
    fn matches(&self, head: &Parts) -> bool {
        form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes())
            .find(|(name, _)| *name == self.name)
            .is_some_and(|(_, value)| self.value.matches(value.as_bytes()))
    }
}

/// The tests that a request must all pass. For alternatives, a translator makes several rules.
#[derive(Debug, Clone)]
pub struct RequestMatch {
    /// The test of the path.
    pub path: PathMatch,
    /// The required method. `None` matches every method.
    pub method: Option<Method>,
    /// The tests of headers.
    pub headers: Box<[HeaderMatch]>,
    /// The tests of query parameters.
    pub query: Box<[QueryMatch]>,
}

impl From<PathMatch> for RequestMatch {
    fn from(path: PathMatch) -> Self {
        Self { path, method: None, headers: Box::default(), query: Box::default() }
    }
}

impl RequestMatch {
    /// Returns whether a request passes all tests. `path` is decoded, and replaces the path in `head`.
    pub(crate) fn matches(&self, path: &[u8], head: &Parts) -> bool {
        self.path.matches(path)
            && self.method.as_ref().is_none_or(|method| *method == head.method)
            && self.headers.iter().all(|header| header.matches(head))
            && self.query.iter().all(|parameter| parameter.matches(head))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn under(prefix: &str) -> RequestMatch {
        PathMatch::Prefix(prefix.as_bytes().into()).into()
    }

    fn exact(value: &str) -> ValueMatch {
        ValueMatch::Exact(value.as_bytes().into())
    }

    fn is_match(wanted: &RequestMatch, line: &str, headers: &[(&str, &str)]) -> bool {
        let (method, target) = line.split_once(' ').unwrap();
        let request = http::Request::builder().method(method).uri(target);
        let request = headers.iter().fold(request, |all, (name, value)| all.header(*name, *value));
        let (head, ()) = request.body(()).unwrap().into_parts();
        wanted.matches(head.uri.path().as_bytes(), &head)
    }

    #[test]
    fn a_method_match_needs_the_path_too() {
        let wanted = RequestMatch { method: Some(Method::POST), ..under("/a") };
        let lines = ["POST /a/b", "GET /a/b", "POST /ab"];
        assert_eq!(lines.map(|line| is_match(&wanted, line, &[])), [true, false, false]);
    }

    #[test]
    fn every_header_must_match_and_a_repeated_one_is_joined() {
        let header = |name: &str, value| HeaderMatch { name: name.parse().unwrap(), value };
        let version = ValueMatch::Regex(Regex::new("^v[0-9]$").unwrap());
        let headers = [header("colour", exact("red,blue")), header("version", version)].into();
        let wanted = RequestMatch { headers, ..under("") };
        for (sent, expected) in [
            (&[("Colour", "red,blue"), ("version", "v1")][..], true),
            (&[("colour", "red"), ("colour", "blue"), ("version", "v2")], true),
            (&[("colour", "RED,blue"), ("version", "v1")], false),
            (&[("colour", "red,blue"), ("version", "v10")], false),
            (&[("colour", "red,blue")], false),
        ] {
            assert_eq!(is_match(&wanted, "GET /", sent), expected, "{sent:?}");
        }
    }

    #[test]
    fn a_query_match_takes_the_first_value_after_decoding() {
        let query = [QueryMatch { name: "q".to_owned(), value: exact("a b") }].into();
        let wanted = RequestMatch { query, ..under("") };
        for (line, expected) in [
            ("GET /?x=1&q=a%20b", true),
            ("GET /?q=a+b&q=c", true),
            ("GET /?q=c&q=a+b", false),
            ("GET /?Q=a+b", false),
            ("GET /", false),
        ] {
            assert_eq!(is_match(&wanted, line, &[]), expected, "{line}");
        }
    }
}
