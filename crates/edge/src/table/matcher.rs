//! Which paths a route matches, and what a pattern catches in one.

use std::borrow::Cow;
use std::cmp::Reverse;

use regex::bytes::Regex;

use crate::path;
use crate::settings::pattern;

/// In the order in which they are tried, where their paths are as long.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    Exact,
    /// Whole elements.
    Prefix,
    /// Any text that starts so.
    Start,
    Pattern,
    /// A location of nginx on a host with patterns.
    Location,
    /// A default backend.
    Rest,
}

enum Test {
    /// `Matcher::text` decides, by its kind.
    Text,
    /// The path starts with this, whatever the case.
    Start(Box<[u8]>),
    Pattern(Regex),
}

pub(crate) struct Matcher {
    pub(crate) kind: Kind,
    /// Decoded, unless it is a pattern or a location. A prefix has no closing slash.
    pub(crate) text: Box<[u8]>,
    test: Test,
}

const PATTERN_SIGNS: &str = "\\*+?()|[]{}^$";

/// What every path starts with that this pattern matches.
fn literal_start(written: &str) -> &str {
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
        Self { kind: Kind::Rest, text: Box::default(), test: Test::Text }
    }

    pub(super) fn looks_like_a_pattern(written: &str) -> bool {
        written.contains(|sign| PATTERN_SIGNS.contains(sign))
    }

    pub(super) fn plain(kind: Kind, written: &str) -> Result<Self, String> {
        let decoded = path::decode(written).ok_or("it has a % that is no escape")?;
        let (kind, text) = match kind {
            Kind::Prefix => (kind, decoded.strip_suffix(b"/").unwrap_or(&decoded)),
            Kind::Start if written == "/" => (Kind::Prefix, &[][..]),
            _ => (kind, &decoded[..]),
        };
        Ok(Self { kind, text: text.into(), test: Test::Text })
    }

    pub(super) fn pattern(written: &str) -> Result<Self, String> {
        // Alone first, so that it cannot close the group around it.
        let anchored = pattern(written).and_then(|_| pattern(&format!("(?s)^(?:{written})")))?;
        Ok(Self {
            kind: Kind::Pattern,
            text: written.as_bytes().into(),
            test: Test::Pattern(anchored),
        })
    }

    /// nginx's `location ~* "^LOCATION"`, which is tried in the order of the path as it is `written`.
    pub(super) fn location(written: &str, location: &str) -> Result<Self, String> {
        let test = match literal_start(location) == location {
            true => Test::Start(location.as_bytes().into()),
            false => Test::Pattern(pattern(&format!("^{location}"))?),
        };
        Ok(Self { kind: Kind::Location, text: written.as_bytes().into(), test })
    }

    /// It matches all that a pattern which cannot be compiled might match.
    pub(super) fn in_place_of(written: &str) -> Self {
        let test = Test::Start(literal_start(written).as_bytes().into());
        Self { kind: Kind::Location, text: written.as_bytes().into(), test }
    }

    /// In nginx's patterns, `$` also matches before a last line break.
    fn subjects<'a>(&self, path: &'a [u8]) -> impl Iterator<Item = &'a [u8]> {
        let shortened = path.strip_suffix(b"\n").filter(|_| self.kind == Kind::Location);
        [path].into_iter().chain(shortened)
    }

    pub(crate) fn matches(&self, path: &[u8]) -> bool {
        match (&self.test, self.kind) {
            (Test::Text, Kind::Exact) => *path == *self.text,
            (Test::Text, Kind::Prefix) => {
                matches!(path.strip_prefix(&*self.text), Some([] | [b'/', ..]))
            }
            (Test::Text, _) => path.starts_with(&self.text),
            (Test::Start(start), _) => {
                path.get(..start.len()).is_some_and(|its| its.eq_ignore_ascii_case(start))
            }
            (Test::Pattern(pattern), _) => self.subjects(path).any(|path| pattern.is_match(path)),
        }
    }

    pub(crate) fn is_pattern(&self) -> bool {
        matches!(self.test, Test::Pattern(_))
    }

    /// Whether this matches all that `other` does, as far as that can be seen.
    pub(super) fn hides(&self, other: &Self) -> bool {
        let is_plain_start = self.kind != Kind::Exact && !self.is_pattern();
        self.order() == other.order()
            || (is_plain_start || other.kind == Kind::Exact) && self.matches(&other.text)
    }

    /// Of those that match, the least is used. Two that are equal are the same path.
    pub(super) fn order(&self) -> impl Ord + '_ {
        // ingress-nginx sorts paths of one length from z to a.
        let location = (self.kind == Kind::Location).then_some(Reverse(&self.text));
        (self.kind != Kind::Exact, Reverse(self.text.len()), self.kind, location, &self.text)
    }

    /// `template`, with what the pattern has caught in `path`.
    pub(crate) fn rewrite(&self, template: &str, path: &[u8]) -> String {
        let caught = match &self.test {
            Test::Pattern(pattern) => self.subjects(path).find_map(|path| pattern.captures(path)),
            Test::Text | Test::Start(_) => None,
        };
        let mut pieces = template.split('$');
        let mut target = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces {
            let (digit, rest) = piece.split_at_checked(1).unwrap_or_default();
            let group = digit.parse().ok().and_then(|number| caught.as_ref()?.get(number));
            target.extend(path::encode(
                group.map_or(&[], |group| group.as_bytes()),
                target.contains('?'),
            ));
            target += rest;
        }
        if target.starts_with('/') { target } else { format!("/{target}") }
    }

    pub(crate) fn shown(&self) -> Cow<'_, str> {
        match self.kind {
            Kind::Rest => "the default backend".into(),
            _ if self.text.is_empty() => "/".into(),
            _ => String::from_utf8_lossy(&self.text),
        }
    }
}
