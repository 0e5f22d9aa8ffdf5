//! Reads the paths of Ingresses as the proxy's path matches, and ranks them.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::sync::Arc;

use towline_proxy::{PathMatch, path};

use crate::settings::{ValueError, pattern};

/// The kinds of path, in the order in which paths of equal length are tried.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum PathKind {
    Exact,
    /// Matches whole path segments.
    Prefix,
    /// Matches any path that starts with the text.
    Start,
    Pattern,
    /// A location of nginx on a host with patterns.
    Location,
    /// A default backend.
    DefaultBackend,
}

/// Why the path of an Ingress cannot be served.
#[derive(Debug, thiserror::Error)]
pub(super) enum InvalidPath {
    #[error("it does not start with /")]
    NotAbsolute,
    #[error("it has a % that is no escape")]
    BrokenEscape,
    #[error(transparent)]
    Pattern(#[from] ValueError),
}

/// A path of an Ingress: how the proxy matches it, and how it ranks among the paths of its host.
pub(crate) struct Matcher {
    pub(crate) kind: PathKind,
    /// The path, which is decoded unless it is a pattern or a location. A prefix has no final slash.
    pub(crate) text: Arc<[u8]>,
    pub(super) test: PathMatch,
}

const PATTERN_SIGNS: &str = "\\*+?()|[]{}^$";

/// Returns the literal text with which every match of this pattern starts.
pub(crate) fn literal_start(written: &str) -> &str {
    let mut depth = 0_usize;
    let has_choice = written.chars().any(|sign| {
        depth = (depth + usize::from(sign == '(')).saturating_sub(usize::from(sign == ')'));
        sign == '|' && depth == 0
    });
    match written.find(|sign| sign == '.' || PATTERN_SIGNS.contains(sign)) {
        _ if has_choice => "",
        None => written,
        Some(end) if written[end..].starts_with(['*', '?', '{']) => {
            &written[..written.floor_char_boundary(end.saturating_sub(1))]
        }
        Some(end) => &written[..end],
    }
}

impl Matcher {
    pub(super) fn rest() -> Self {
        Self {
            kind: PathKind::DefaultBackend,
            text: Arc::default(),
            test: PathMatch::StartsWith(Arc::default()),
        }
    }

    pub(super) fn looks_like_a_pattern(written: &str) -> bool {
        written.contains(|sign| PATTERN_SIGNS.contains(sign))
    }

    pub(super) fn plain(kind: PathKind, written: &str) -> Result<Self, InvalidPath> {
        let decoded = path::decode(written).ok_or(InvalidPath::BrokenEscape)?;
        let (kind, text) = match kind {
            PathKind::Prefix => (kind, decoded.strip_suffix(b"/").unwrap_or(&decoded)),
            PathKind::Start if written == "/" => (PathKind::Prefix, &[][..]),
            _ => (kind, &decoded[..]),
        };
        let text = Arc::<[u8]>::from(text);
        let test = match kind {
            PathKind::Exact => PathMatch::Exact(text.clone()),
            PathKind::Prefix => PathMatch::Prefix(text.clone()),
            _ => PathMatch::StartsWith(text.clone()),
        };
        Ok(Self { kind, text, test })
    }

    pub(super) fn pattern(written: &str) -> Result<Self, InvalidPath> {
        // The pattern is compiled alone first, so that it cannot close the group around it.
        let anchored = pattern(written).and_then(|_| pattern(&format!("(?s)^(?:{written})")))?;
        Ok(Self {
            kind: PathKind::Pattern,
            text: written.as_bytes().into(),
            test: PathMatch::Regex { regex: Arc::new(anchored), ignores_final_newline: false },
        })
    }

    /// Matches as nginx's `location ~* "^LOCATION"` does, and ranks by the path as it is `written`.
    pub(super) fn location(written: &str, location: &str) -> Result<Self, InvalidPath> {
        let test = match literal_start(location) == location {
            true => PathMatch::StartsWithIgnoringCase(location.as_bytes().into()),
            false => PathMatch::Regex {
                regex: Arc::new(pattern(&format!("^{location}"))?),
                ignores_final_newline: true,
            },
        };
        Ok(Self { kind: PathKind::Location, text: written.as_bytes().into(), test })
    }

    /// Returns a matcher for all paths that a pattern which cannot be compiled might match.
    pub(super) fn in_place_of(written: &str) -> Self {
        let test = PathMatch::StartsWithIgnoringCase(literal_start(written).as_bytes().into());
        Self { kind: PathKind::Location, text: written.as_bytes().into(), test }
    }

    pub(super) fn matches(&self, path: &[u8]) -> bool {
        self.test.matches(path)
    }

    pub(super) fn is_pattern(&self) -> bool {
        matches!(self.test, PathMatch::Regex { .. })
    }

    /// Returns the length of the path before its first character that is special in a pattern.
    pub(super) fn literal_bytes(&self) -> usize {
        self.text.iter().take_while(|byte| !br"\.*+?()[]{}^$|".contains(byte)).count()
    }

    /// Returns whether this matches every path that `other` does, as far as that can be determined.
    pub(super) fn hides(&self, other: &Self) -> bool {
        let is_plain_start = self.kind != PathKind::Exact && !self.is_pattern();
        self.order() == other.order()
            || (is_plain_start || other.kind == PathKind::Exact) && self.matches(&other.text)
    }

    /// Returns the sort key. Of the paths that match, the least is used, and equal keys mean the same
    /// path.
    pub(super) fn order(&self) -> impl Ord + '_ {
        // ingress-nginx sorts paths of one length from z to a.
        let location = (self.kind == PathKind::Location).then_some(Reverse(&self.text));
        (self.kind != PathKind::Exact, Reverse(self.text.len()), self.kind, location, &self.text)
    }

    pub(crate) fn shown(&self) -> Cow<'_, str> {
        match self.kind {
            PathKind::DefaultBackend => "the default backend".into(),
            _ if self.text.is_empty() => "/".into(),
            _ => String::from_utf8_lossy(&self.text),
        }
    }
}
