//! Patterns as libmodsecurity reads them: PCRE over bytes, with DOTALL and MULTILINE.
//!
//! Patterns are matched in linear time. A pattern that needs backtracking is first matched without the
//! parts that need it. Only a text that passes is searched again with backtracking, on a budget.

mod backtrack;
mod error;
mod literals;
mod pcre;
#[cfg(test)]
mod tests;
mod translate;

use std::ops::Range;

use regex_automata::meta::Regex;
use regex_automata::util::primitives::NonMaxUsize;
use regex_automata::{Anchored, Input};
use regex_syntax::hir::{Capture, Dot, Hir, HirKind, Look, Repetition};

use self::backtrack::Backtracker;
pub use self::error::InvalidPattern;
use self::error::PatternError;
pub(crate) use self::literals::{Clause, MAX_CLAUSES, clause};
pub use self::pcre::Pcre;
use self::translate::{Marker, translate};
use crate::budget::{Budget, BudgetExceeded};

const MAX_PATTERN_BYTES: usize = 64 << 10;
const MAX_COMPILED_BYTES: usize = 4 << 20;
const MAX_NESTING: u32 = 150;
/// The number of capture groups that are kept, as `TX:0` to `TX:9`.
pub(crate) const MAX_GROUPS: usize = 10;

/// The span of the whole match, followed by the spans of its groups.
pub(crate) type Groups = Vec<Option<Range<usize>>>;

/// How much detail of a match the caller needs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum MatchDetail {
    Nothing,
    Groups,
}

pub(crate) struct Pattern {
    linear: Regex,
    exact: Option<Backtracker>,
    begins_at_a_line: bool,
    /// For each byte, whether a match can begin with it. This is known only for a pattern that begins at a line.
    first_bytes: Option<Box<[bool; 256]>>,
}

/// Returns an expression without backtracking that matches at least what `hir` matches. Without
/// `is_loose`, the two match the same texts.
fn linear(hir: &Hir, is_loose: bool) -> Hir {
    let inner = |hir: &Hir| linear(hir, is_loose);
    match hir.kind() {
        HirKind::Capture(group) => match Marker::of(group.name.as_deref()) {
            Marker::Group(number) if !is_loose && number < MAX_GROUPS => Hir::capture(Capture {
                index: group.index,
                name: None,
                sub: inner(&group.sub).into(),
            }),
            Marker::Group(_) | Marker::Atomic => inner(&group.sub),
            Marker::Ahead { .. } | Marker::Behind { .. } => Hir::empty(),
            Marker::Reference { .. } => Hir::repetition(Repetition {
                min: 0,
                max: None,
                greedy: false,
                sub: Hir::dot(Dot::AnyByte).into(),
            }),
        },
        HirKind::Repetition(repetition) => Hir::repetition(repetition.with(inner(&repetition.sub))),
        HirKind::Concat(parts) => Hir::concat(parts.iter().map(inner).collect()),
        HirKind::Alternation(branches) => Hir::alternation(branches.iter().map(inner).collect()),
        _ => hir.clone(),
    }
}

fn parse(text: &str, ignores_case: bool) -> Result<Hir, PatternError> {
    let mut parser = regex_syntax::ParserBuilder::new();
    parser.unicode(false).utf8(false).dot_matches_new_line(true).multi_line(true);
    let parsed = parser.case_insensitive(ignores_case).nest_limit(MAX_NESTING).build().parse(text);
    // The parser's own message would quote the translated pattern, which the user has not written.
    parsed.map_err(|error| match error {
        regex_syntax::Error::Parse(error) => PatternError::Parse(error.kind().clone()),
        regex_syntax::Error::Translate(error) => PatternError::Translate(error.kind().clone()),
        _ => PatternError::Malformed,
    })
}

impl Pattern {
    pub(crate) fn new(pattern: &[u8], ignores_case: bool) -> Result<Self, InvalidPattern> {
        Self::with(pattern, ignores_case, |_| ()).map(|made| made.0)
    }

    /// Compiles a pattern, and also returns the clauses that hold for every text that it matches.
    pub(crate) fn with_clauses(pattern: &[u8]) -> Result<(Self, Vec<Clause>), InvalidPattern> {
        Self::with(pattern, false, literals::required)
    }

    fn with<T>(
        pattern: &[u8],
        ignores_case: bool,
        analyse: fn(&Hir) -> T,
    ) -> Result<(Self, T), InvalidPattern> {
        let compile = || {
            if pattern.len() > MAX_PATTERN_BYTES {
                return Err(PatternError::TooLong { max_kib: MAX_PATTERN_BYTES >> 10 });
            }
            let translation = translate(pattern)?;
            let hir = parse(&translation.text, ignores_case)?;
            let exact =
                translation.needs_backtracking.then(|| Backtracker::new(&hir, translation.groups));
            let exact = exact.transpose()?;
            let hir = linear(&hir, translation.needs_backtracking);
            let config = Regex::config().utf8_empty(false).nfa_size_limit(Some(MAX_COMPILED_BYTES));
            let linear = Regex::builder().configure(config).build_from_hir(&hir);
            let linear =
                linear.map_err(|_| PatternError::TooLarge { max_mib: MAX_COMPILED_BYTES >> 20 })?;
            let begins_at_a_line = hir.properties().look_set_prefix().contains(Look::StartLF);
            let first_bytes = begins_at_a_line.then(|| literals::first_bytes(&hir)).flatten();
            Ok((Self { linear, exact, begins_at_a_line, first_bytes }, analyse(&hir)))
        };
        compile().map_err(InvalidPattern)
    }

    pub(crate) fn bytes(&self) -> usize {
        self.linear.memory_usage()
    }

    pub(crate) fn is_match(
        &self,
        text: &[u8],
        budget: &mut Budget,
    ) -> Result<bool, BudgetExceeded> {
        self.find(text, MatchDetail::Nothing, &mut Groups::new(), budget)
    }

    /// Returns whether the pattern matches. After a match, `groups` has at least the requested detail.
    pub(crate) fn find(
        &self,
        text: &[u8],
        detail: MatchDetail,
        groups: &mut Groups,
        budget: &mut Budget,
    ) -> Result<bool, BudgetExceeded> {
        budget.read(text.len())?;
        // This spares the engine's start for most names that a pattern such as `^header_name_` is tried on.
        if let Some(first_bytes) = &self.first_bytes
            && text.first().is_none_or(|byte| !first_bytes[usize::from(*byte)])
            && memchr::memchr(b'\n', text).is_none()
        {
            return Ok(false);
        }
        // For PCRE, no line begins after the last line end.
        let has_false_line = self.begins_at_a_line && text.ends_with(b"\n");
        if detail == MatchDetail::Nothing && self.exact.is_none() && !has_false_line {
            return Ok(self.linear.is_match(text));
        }
        let Some(found) = self.linear.find(text) else { return Ok(false) };
        if let Some(exact) = &self.exact {
            return exact.find(text, found.start(), groups, budget);
        }
        if has_false_line && found.start() == text.len() {
            return Ok(false);
        }
        groups.push(Some(found.range()));
        let count = self.linear.captures_len().min(MAX_GROUPS);
        if detail == MatchDetail::Groups && count > 1 {
            let mut slots = [None::<NonMaxUsize>; 2 * MAX_GROUPS];
            let input = Input::new(text).span(found.span()).anchored(Anchored::Yes);
            self.linear.search_slots(&input, &mut slots[..2 * count]);
            let spans = slots.as_chunks().0[1..count].iter();
            groups.extend(spans.map(|&[start, end]| Some(start?.get()..end?.get())));
        }
        Ok(true)
    }
}
