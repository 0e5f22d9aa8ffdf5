//! One path of one host, and all that serving it takes.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::sync::Arc;

use regex::bytes::Regex;
use towline_kube::ObjectKey;

use crate::backend::Backend;
use crate::firewall::Shield;
use crate::host::Host;
use crate::limits::Scope;
use crate::metrics::Tally;
use crate::passwords::Passwords;
use crate::path;
use crate::settings::{Settings, pattern};

/// One Ingress on one host.
pub(crate) struct Site {
    pub(crate) ingress: ObjectKey,
    pub(crate) host: Host,
    pub(crate) settings: Settings,
    pub(crate) is_closed: bool,
    pub(crate) passwords: Option<Arc<Passwords>>,
    pub(crate) shield: Option<Shield>,
    pub(crate) tally: Arc<Tally>,
    /// What requests are counted under, and what a ban covers.
    pub(crate) rate_scope: Scope,
    pub(crate) ban_scope: Scope,
}

impl Site {
    pub(crate) fn is_guarded(&self) -> bool {
        let (access, limits) = (&self.settings.access, &self.settings.limits);
        let has_auth = access.basic.is_on || access.external.url.is_some();
        let has_lists = access.allow.is_on || access.deny.is_on || !access.methods.is_empty();
        self.is_closed || has_auth || has_lists || limits.has_rates || limits.bans.is_on
    }
}

pub(crate) struct Route {
    pub(crate) site: Arc<Site>,
    pub(crate) matcher: Matcher,
    /// None for a backend that is no Service.
    pub(crate) backend: Option<Arc<Backend>>,
}

/// In the order in which they are tried, where their paths are as long.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    Exact,
    /// Whole elements.
    Prefix,
    /// Any text that starts so.
    Start,
    Pattern,
    /// A default backend.
    Rest,
}

pub(crate) struct Matcher {
    pub(crate) kind: Kind,
    /// Decoded. A prefix has no closing slash.
    pub(crate) text: Box<[u8]>,
    pattern: Option<Regex>,
}

impl Matcher {
    pub(crate) fn rest() -> Self {
        Self { kind: Kind::Rest, text: Box::default(), pattern: None }
    }

    pub(crate) fn looks_like_a_pattern(written: &str, path_type: &str) -> bool {
        path_type != "Exact" && written.contains(|c| "\\*+?()|[]{}^$".contains(c))
    }

    pub(crate) fn new(
        written: &str,
        path_type: &str,
        allows_patterns: bool,
    ) -> Result<Self, String> {
        let written = if written.is_empty() { "/" } else { written };
        if !written.starts_with('/') {
            return Err("it does not start with /".to_owned());
        }
        if allows_patterns && Self::looks_like_a_pattern(written, path_type) {
            // Alone first, so that it cannot close the group around it.
            let anchored =
                pattern(written).and_then(|_| pattern(&format!("(?s)^(?:{written})")))?;
            return Ok(Self {
                kind: Kind::Pattern,
                text: written.as_bytes().into(),
                pattern: Some(anchored),
            });
        }
        let decoded = path::decode(written).ok_or("it has a % that is no escape")?;
        let (kind, text) = match path_type {
            "Exact" => (Kind::Exact, &decoded[..]),
            "Prefix" => (Kind::Prefix, decoded.strip_suffix(b"/").unwrap_or(&decoded)),
            _ if written == "/" => (Kind::Prefix, &[][..]),
            _ => (Kind::Start, &decoded[..]),
        };
        Ok(Self { kind, text: text.into(), pattern: None })
    }

    pub(crate) fn matches(&self, path: &[u8]) -> bool {
        match self.kind {
            Kind::Exact => *path == *self.text,
            Kind::Prefix => matches!(path.strip_prefix(&*self.text), Some([] | [b'/', ..])),
            Kind::Start | Kind::Rest => path.starts_with(&self.text),
            Kind::Pattern => self.pattern.as_ref().is_some_and(|pattern| pattern.is_match(path)),
        }
    }

    /// Whether this matches all that `other` does, as far as that can be seen.
    pub(crate) fn hides(&self, other: &Self) -> bool {
        let is_plain_start = matches!(self.kind, Kind::Prefix | Kind::Start | Kind::Rest);
        self.order() == other.order()
            || (is_plain_start || other.kind == Kind::Exact) && self.matches(&other.text)
    }

    /// Of those that match, the least is used. Two that are equal are the same path.
    pub(crate) fn order(&self) -> impl Ord + '_ {
        (self.kind != Kind::Exact, Reverse(self.text.len()), self.kind, &self.text)
    }

    /// `template`, with what the pattern has caught in `path`.
    pub(crate) fn rewrite(&self, template: &str, path: &[u8]) -> String {
        let caught = self.pattern.as_ref().and_then(|pattern| pattern.captures(path));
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
