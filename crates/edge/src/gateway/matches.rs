//! Reads the matches of HTTPRoutes and GRPCRoutes, and ranks them.

use std::cmp::Reverse;
use std::sync::{Arc, LazyLock};

use http::header::CONTENT_TYPE;
use regex::bytes::Regex;
use towline_proxy::{HeaderMatch, PathMatch, QueryMatch, RequestMatch, ValueMatch, path};

use super::kinds::Kind;
use super::objects::{GrpcMethod, MethodMatch, RouteMatch, TextMatch};
use crate::ingress::literal_start;
use crate::settings::{ValueError, pattern};

const REGULAR_EXPRESSION: &str = "RegularExpression";
/// What stands before and after an expression, so that it is case-sensitive and must match the whole text.
const ANCHORS: (&str, &str) = ("(?s-i)^(?:", ")$");

/// Orders paths: exact paths first, then the longest, and a prefix before an expression of its length.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum PathRank {
    Exact,
    Other { length: Reverse<usize>, is_pattern: bool },
}

impl PathRank {
    pub(crate) fn of_prefix(length: usize) -> Self {
        Self::Other { length: Reverse(length), is_pattern: false }
    }
}

/// Ranks an expression by its length, less the parts that only widen it. So `/api.*` ranks as `/api` does.
pub(crate) fn pattern_rank(text: &str) -> PathRank {
    let text = text.trim_start_matches("(?i)").trim_start_matches('^').trim_end_matches('$');
    let text = text.strip_suffix(".*").unwrap_or(text);
    PathRank::Other { length: Reverse(text.len()), is_pattern: true }
}

/// Of the matches that a request meets, the least is used.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rank {
    path: PathRank,
    lacks_method: bool,
    headers: Reverse<usize>,
    query: Reverse<usize>,
}

impl Rank {
    pub(super) fn is_pattern(self) -> bool {
        matches!(self.path, PathRank::Other { is_pattern: true, .. })
    }
}

#[derive(Debug, thiserror::Error)]
pub(super) enum MatchError {
    #[error("the type {0:?} of a match is not supported")]
    Type(Box<str>),
    #[error("the path {0:?} does not start with /, or has a % that is no escape")]
    Path(Box<str>),
    #[error("the expression {0:?}: {1}")]
    Pattern(Box<str>, ValueError),
    #[error("{0:?} is not a valid {1}")]
    Name(Box<str>, &'static str),
}

pub(super) struct ParsedMatch {
    pub(super) rank: Rank,
    /// If there is an error, this leaves out the invalid parts, and so covers all that the author may have meant.
    pub(super) test: RequestMatch,
    pub(super) error: Option<MatchError>,
}

/// Compiles a case-sensitive expression that must match the whole text.
fn whole(text: &str) -> Result<Regex, MatchError> {
    // The expression is compiled alone first, so that it cannot close the group around it.
    let anchored = pattern(text).and_then(|_| pattern(&[ANCHORS.0, text, ANCHORS.1].concat()));
    anchored.map_err(|cause| MatchError::Pattern(text.into(), cause))
}

/// Returns the text with which every path that matches starts.
pub(super) fn literal_start_of(path: &PathMatch) -> &[u8] {
    match path {
        PathMatch::Exact(text)
        | PathMatch::Prefix(text)
        | PathMatch::StartsWith(text)
        | PathMatch::StartsWithIgnoringCase(text) => text,
        PathMatch::Regex { regex, .. } => {
            let written = regex.as_str().strip_prefix(ANCHORS.0);
            let written = written.and_then(|rest| rest.strip_suffix(ANCHORS.1)).unwrap_or_default();
            literal_start(written.trim_start_matches('^')).as_bytes()
        }
    }
}

fn path_pattern(text: &str) -> Result<(PathMatch, PathRank), MatchError> {
    Ok((
        PathMatch::Regex { regex: Arc::new(whole(text)?), ignores_final_newline: false },
        pattern_rank(text),
    ))
}

fn path_match(kind: Option<&str>, text: &str) -> Result<(PathMatch, PathRank), MatchError> {
    let decoded = || {
        path::decode(text)
            .filter(|_| text.starts_with('/'))
            .ok_or_else(|| MatchError::Path(text.into()))
    };
    match kind.unwrap_or("PathPrefix") {
        "Exact" => Ok((PathMatch::Exact(decoded()?.into()), PathRank::Exact)),
        "PathPrefix" => {
            let decoded = decoded()?;
            let prefix = decoded.strip_suffix(b"/").unwrap_or(&decoded);
            Ok((PathMatch::Prefix(prefix.into()), PathRank::of_prefix(prefix.len())))
        }
        REGULAR_EXPRESSION => path_pattern(text),
        other => Err(MatchError::Type(other.into())),
    }
}

fn grpc_path(
    GrpcMethod { kind, service, method }: &GrpcMethod,
) -> Result<(PathMatch, PathRank), MatchError> {
    let test = match (kind.as_deref().unwrap_or("Exact"), &**service, &**method) {
        (_, "", "") => return path_match(None, "/"),
        ("Exact", _, "") => return path_match(None, &format!("/{service}")),
        ("Exact", "", _) => path_pattern(&format!("/[^/]+/{}", regex::escape(method)))?.0,
        ("Exact", ..) => return path_match(Some("Exact"), &format!("/{service}/{method}")),
        (REGULAR_EXPRESSION, ..) => {
            let part = |text: &str| match text.trim_start_matches('^').trim_end_matches('$') {
                "" => Ok("[^/]+".to_owned()),
                text => whole(text).map(|_| format!("(?:{text})")),
            };
            path_pattern(&format!("/{}/{}", part(service)?, part(method)?))?.0
        }
        (other, ..) => return Err(MatchError::Type(other.into())),
    };
    // A longer service comes first, and a method counts only between services of one length.
    let length =
        Reverse(service.len() + 1 + usize::from(!service.is_empty() && !method.is_empty()));
    Ok((test, PathRank::Other { length, is_pattern: true }))
}

fn value_match(spec: &TextMatch) -> Result<ValueMatch, MatchError> {
    let value = spec.value.as_deref().unwrap_or_default();
    match spec.kind.as_deref().unwrap_or("Exact") {
        "Exact" => Ok(ValueMatch::Exact(value.as_bytes().into())),
        REGULAR_EXPRESSION => whole(value).map(ValueMatch::Regex),
        other => Err(MatchError::Type(other.into())),
    }
}

/// Keeps the first error, and returns the value if there is one.
fn valid<T>(result: Result<T, MatchError>, first: &mut Option<MatchError>) -> Option<T> {
    result.map_err(|error| _ = first.get_or_insert(error)).ok()
}

impl ParsedMatch {
    pub(super) fn read(kind: Kind, spec: &RouteMatch) -> Self {
        /// A GRPCRoute leaves the other requests for its hosts to HTTPRoutes.
        static GRPC: LazyLock<Regex> =
            LazyLock::new(|| pattern("^application/grpc").expect("it is valid"));

        let mut error = None;
        let written = spec.path.value.as_deref().unwrap_or("/");
        let path = match &spec.method {
            Some(MethodMatch::Grpc(method)) => grpc_path(method),
            _ => path_match(spec.path.kind.as_deref(), written),
        };
        let (path, path_rank) = valid(path, &mut error).unwrap_or_else(|| {
            let start = literal_start(written.trim_start_matches("(?i)").trim_start_matches('^'));
            (PathMatch::StartsWithIgnoringCase(start.as_bytes().into()), pattern_rank(written))
        });
        let method = match &spec.method {
            Some(MethodMatch::Http(name)) => valid(
                name.parse().map_err(|_| MatchError::Name(name.clone(), "method")),
                &mut error,
            ),
            _ => None,
        };
        // Of several tests of one name, only the first counts.
        let mut headers: Vec<HeaderMatch> = Vec::new();
        for header in &spec.headers {
            let name = header
                .name
                .parse()
                .map_err(|_| MatchError::Name(header.name.clone(), "header name"));
            let test = valid(
                name.and_then(|name| Ok(HeaderMatch { name, value: value_match(header)? })),
                &mut error,
            );
            headers.extend(
                test.filter(|test| headers.iter().all(|earlier| earlier.name != test.name)),
            );
        }
        if kind == Kind::GrpcRoute {
            headers
                .push(HeaderMatch { name: CONTENT_TYPE, value: ValueMatch::Regex(GRPC.clone()) });
        }
        let mut query: Vec<QueryMatch> = Vec::new();
        for parameter in &spec.query_params {
            let value = valid(value_match(parameter), &mut error);
            let test = value.map(|value| QueryMatch { name: parameter.name.to_string(), value });
            query.extend(test.filter(|test| query.iter().all(|earlier| earlier.name != test.name)));
        }
        let rank = Rank {
            path: path_rank,
            lacks_method: method.is_none(),
            headers: Reverse(headers.len()),
            query: Reverse(query.len()),
        };
        Self {
            rank,
            test: RequestMatch { path, method, headers: headers.into(), query: query.into() },
            error,
        }
    }
}
