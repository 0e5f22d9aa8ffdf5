//! Chooses among locations as nginx does: an exact path, then the first pattern, then the longest prefix.

use std::sync::Arc;

use percent_encoding::percent_decode;
use towline_waf::Pcre;

use super::state::ScriptState;
use crate::matcher::PathMatch;
use crate::table::Rule;

/// The paths that a [`Location`] is for.
#[derive(Clone)]
pub enum LocationMatch {
    /// Only this path.
    Exact(Arc<[u8]>),
    /// The paths that start with these bytes.
    Prefix {
        /// The start of the paths.
        text: Arc<[u8]>,
        /// Whether no pattern is tried if this is the longest prefix.
        skips_patterns: bool,
    },
    /// The paths that a pattern matches.
    Pattern(Arc<Pcre>),
    /// No path. An error page leads here by this name, which starts with `@`.
    Named(Arc<str>),
}

/// A rule that a script adds to a host, or to another location.
#[derive(Clone)]
pub struct Location {
    /// The paths that the rule serves. The rule's own match is not used.
    pub matches: LocationMatch,
    /// Whether the location refuses some requests.
    pub refuses: bool,
    /// The location as an explanation shows it.
    pub shown: Arc<str>,
    /// The rule.
    pub rule: Arc<Rule>,
}

/// The host's own rule for a path, as a rival of the script's locations.
pub(super) struct Rival<'a, 'p> {
    pub(super) rule: &'a Arc<Rule>,
    /// The path as the rule has matched it.
    pub(super) routed_path: &'p [u8],
}

enum Rank {
    Exact,
    Prefix(usize),
    Pattern,
}

impl Rival<'_, '_> {
    fn rank(&self) -> Rank {
        match &self.rule.matches.path {
            _ if self.rule.script.as_ref().is_some_and(|script| script.is_pattern) => Rank::Pattern,
            PathMatch::Exact(_) => Rank::Exact,
            PathMatch::Prefix(text) if **text == *self.routed_path => Rank::Exact,
            PathMatch::Prefix(text) => Rank::Prefix(text.len() + 1),
            PathMatch::StartsWith(text) => Rank::Prefix(text.len()),
            PathMatch::StartsWithIgnoringCase(_) | PathMatch::Regex { .. } => Rank::Pattern,
        }
    }

    fn keep_groups(&self, state: &mut ScriptState) {
        let captures = self.rule.matches.path.captures(self.routed_path);
        let groups = captures.iter().flat_map(|all| all.iter());
        let decoded = |text: &[u8]| percent_decode(text).collect();
        state.groups = groups.map(|group| decoded(group.map_or(&[], |it| it.as_bytes()))).collect();
    }
}

/// The location that has been chosen.
pub(super) struct Found<'a> {
    pub(super) rule: &'a Arc<Rule>,
    pub(super) shown: Option<&'a str>,
    /// Whether the host's own rule is this location, or contains it.
    pub(super) is_in_rival: bool,
    /// Whether an exact path or a pattern has matched, so that no further pattern is tried.
    pub(super) is_final: bool,
}

impl<'a> Found<'a> {
    fn of(location: &'a Location, is_final: bool) -> Self {
        Self { rule: &location.rule, shown: Some(&location.shown), is_in_rival: false, is_final }
    }

    fn of_rival(rival: &Rival<'a, '_>, is_final: bool) -> Self {
        Self { rule: rival.rule, shown: None, is_in_rival: true, is_final }
    }

    /// Returns the location inside this one that has the path, or else this one.
    fn descend(self, path: &[u8], state: &mut ScriptState) -> Self {
        let nested = self.rule.script.as_ref().map_or(&[][..], |script| &script.nested);
        let Some(inner) = find(nested, None, path, state) else { return self };
        Self { is_in_rival: self.is_in_rival, is_final: self.is_final || inner.is_final, ..inner }
    }
}

/// Returns the location of a path that is wholly decoded. A location wins a tie with the rival.
pub(super) fn find<'a>(
    locations: &'a [Location],
    rival: Option<&Rival<'a, '_>>,
    path: &[u8],
    state: &mut ScriptState,
) -> Option<Found<'a>> {
    let is_exact =
        |one: &&Location| matches!(&one.matches, LocationMatch::Exact(text) if **text == *path);
    if let Some(exact) = locations.iter().find(is_exact) {
        return Some(Found::of(exact, true));
    }
    let prefixes = locations.iter().rev().filter_map(|location| match &location.matches {
        LocationMatch::Prefix { text, skips_patterns } if path.starts_with(text) => {
            Some((text.len(), *skips_patterns, Found::of(location, false)))
        }
        _ => None,
    });
    let of_rival = match rival.map(|rival| (rival, rival.rank())) {
        Some((rival, Rank::Exact)) => {
            return Some(Found::of_rival(rival, true).descend(path, state));
        }
        Some((rival, Rank::Prefix(length))) => Some((length, false, Found::of_rival(rival, false))),
        Some((_, Rank::Pattern)) | None => None,
    };
    let longest = of_rival.into_iter().chain(prefixes).max_by_key(|(length, ..)| *length);
    let skips_patterns = longest.as_ref().is_some_and(|(_, skips_patterns, _)| *skips_patterns);
    let longest = longest.map(|(.., found)| found.descend(path, state));
    if skips_patterns || longest.as_ref().is_some_and(|found| found.is_final) {
        return longest;
    }
    for location in locations {
        if let LocationMatch::Pattern(pattern) = &location.matches
            && state.matches(pattern, path)
        {
            return Some(Found::of(location, true).descend(path, state));
        }
    }
    let Some(rival) = rival.filter(|rival| matches!(rival.rank(), Rank::Pattern)) else {
        return longest;
    };
    // In nginx, a host's patterns would silently switch off a `deny` in every location with a prefix.
    let rival_bytes = rival.rule.script.as_ref().map_or(0, |script| script.literal_bytes);
    let guards = |location: &Location| {
        matches!(&location.matches, LocationMatch::Prefix { text, .. }
            if location.refuses && text.len() >= rival_bytes && path.starts_with(text))
    };
    if locations.iter().any(guards) {
        return longest;
    }
    rival.keep_groups(state);
    Some(Found::of_rival(rival, true).descend(path, state))
}

/// Returns the location that proxies the path with a final slash, if nginx would redirect the path there.
pub(super) fn folder<'a>(locations: &'a [Location], path: &[u8]) -> Option<&'a Location> {
    fn text(location: &Location) -> Option<&[u8]> {
        match &location.matches {
            LocationMatch::Exact(text) | LocationMatch::Prefix { text, .. } => Some(text),
            LocationMatch::Pattern(_) | LocationMatch::Named(_) => None,
        }
    }
    let is_folder = |location: &&Location| {
        !location.rule.backends.weighted.is_empty()
            && text(location).and_then(|text| text.strip_suffix(b"/")) == Some(path)
    };
    locations
        .iter()
        .find(is_folder)
        .filter(|_| !locations.iter().any(|one| text(one) == Some(path)))
}
