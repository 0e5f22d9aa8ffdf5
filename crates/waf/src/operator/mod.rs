//! Operators, the tests that a rule applies to a value: `@rx ^a`, `!@within GET PUT`.

mod error;
mod injection;
mod parse;
mod plain_text;
mod simple;

use std::cmp::Ordering;
use std::collections::VecDeque;
use std::net::IpAddr;
use std::sync::Arc;

use aho_corasick::AhoCorasick;
use ipnet::IpNet;
use parking_lot::Mutex;

pub(crate) use self::error::OperatorError;
pub(crate) use self::parse::files_named;
use crate::budget::{Budget, BudgetExceeded};
use crate::macro_string::MacroString;
use crate::pattern::{Clause, Groups, MatchDetail, Pattern};
use crate::prefilter::OperatorId;

/// How many compiled expansions of a pattern with macros are cached. The next constant is the cost of
/// compiling one.
const CACHED_PATTERNS: usize = 8;
const UNITS_PER_PATTERN: usize = 2_000_000;
const MAX_EXPANDED_PATTERN_BYTES: usize = 4096;

/// A comparison of a value, which comes first, with the operator's argument.
type Relation = fn(&[u8], &[u8]) -> bool;
type PatternCache = Mutex<VecDeque<(Vec<u8>, Arc<Pattern>)>>;

pub(crate) enum Operator {
    Pattern(Pattern),
    MacroPattern(MacroString, PatternCache),
    PhraseMatch(AhoCorasick),
    Number(fn(Ordering) -> bool, MacroString),
    Text(Relation, MacroString),
    IpMatch(Vec<IpNet>),
    DetectSqli,
    Check(fn(&[u8]) -> bool),
    DetectXss,
    /// The bytes that are allowed.
    ValidateByteRange(Box<[bool; 256]>),
    /// An operator that needs the network or a database. It is rejected wherever a request can reach it.
    Lookup(&'static str),
}

#[derive(Clone)]
pub(crate) struct OperatorCall {
    pub(crate) operator: Arc<Operator>,
    pub(crate) is_negated: bool,
    /// The literals that every matching value contains. The prefilter takes them, and assigns `id` in
    /// return.
    pub(crate) clauses: Vec<Clause>,
    pub(crate) id: Option<OperatorId>,
}

/// What `capture` keeps of a match.
#[derive(Default)]
pub(crate) struct Captured {
    pub(crate) groups: Groups,
    pub(crate) fingerprint: Option<String>,
}

/// Parses an integer as C's `atoll` does: from the digits that the text begins with, or else 0.
pub(crate) fn integer(text: &[u8]) -> i64 {
    let (sign, digits) = match text.trim_ascii_start() {
        [b'-', digits @ ..] => (-1, digits),
        [b'+', digits @ ..] | digits => (1, digits),
    };
    let digits = digits.iter().take_while(|byte| byte.is_ascii_digit());
    digits.fold(0, |sum: i64, digit| {
        sum.saturating_mul(10).saturating_add(sign * i64::from(digit - b'0'))
    })
}

/// Compiles an expanded pattern, or takes it from the cache. Returns `None` for an invalid pattern, which
/// then matches nothing.
fn expanded_pattern(
    cache: &PatternCache,
    text: &[u8],
    budget: &mut Budget,
) -> Result<Option<Arc<Pattern>>, BudgetExceeded> {
    if let Some((_, pattern)) = cache.lock().iter().find(|compiled| compiled.0 == text) {
        return Ok(Some(pattern.clone()));
    }
    if text.len() > MAX_EXPANDED_PATTERN_BYTES {
        return Err(BudgetExceeded);
    }
    budget.read(UNITS_PER_PATTERN)?;
    let Ok(pattern) = Pattern::new(text, false).map(Arc::new) else { return Ok(None) };
    let mut cache = cache.lock();
    cache.truncate(CACHED_PATTERNS - 1);
    cache.push_front((text.to_vec(), pattern.clone()));
    Ok(Some(pattern))
}

fn is_among(networks: &[IpNet], value: &[u8]) -> bool {
    let address = str::from_utf8(value).ok().and_then(|text| text.parse::<IpAddr>().ok());
    address.is_some_and(|address| {
        let after = networks.partition_point(|network| network.network() <= address);
        networks[..after].last().is_some_and(|network| network.contains(&address))
    })
}

impl Operator {
    /// Returns the argument that the caller must expand and pass to [`Self::matches`].
    pub(crate) fn argument(&self) -> Option<&MacroString> {
        match self {
            Self::MacroPattern(template, _)
            | Self::Number(_, template)
            | Self::Text(_, template) => Some(template),
            _ => None,
        }
    }

    pub(crate) fn bytes(&self) -> usize {
        match self {
            Self::Pattern(pattern) => pattern.bytes(),
            Self::MacroPattern(..) => 1 << 20,
            Self::PhraseMatch(automaton) => automaton.memory_usage(),
            Self::IpMatch(networks) => size_of_val(networks.as_slice()),
            _ => 0,
        }
    }

    pub(crate) fn matches(
        &self,
        value: &[u8],
        argument: &[u8],
        detail: MatchDetail,
        captured: &mut Captured,
        budget: &mut Budget,
    ) -> Result<bool, BudgetExceeded> {
        captured.groups.clear();
        captured.fingerprint = None;
        if let Self::Pattern(pattern) = self {
            return pattern.find(value, detail, &mut captured.groups, budget);
        }
        budget.read(value.len() + argument.len())?;
        let span = match self {
            Self::Pattern(_) | Self::Lookup(_) => None,
            Self::MacroPattern(_, cache) => {
                let pattern = expanded_pattern(cache, argument, budget)?;
                return pattern
                    .map_or(Ok(false), |it| it.find(value, detail, &mut captured.groups, budget));
            }
            Self::PhraseMatch(automaton) => automaton.find(value).map(|found| found.range()),
            Self::DetectXss => injection::is_xss(value, budget)?.then_some(0..value.len()),
            Self::Text(relation, _) => return Ok(relation(value, argument)),
            Self::Number(holds, _) => return Ok(holds(integer(value).cmp(&integer(argument)))),
            Self::IpMatch(networks) => return Ok(is_among(networks, value)),
            Self::Check(check) => return Ok(check(value)),
            Self::ValidateByteRange(allowed) => {
                return Ok(value.iter().any(|byte| !allowed[usize::from(*byte)]));
            }
            Self::DetectSqli => {
                captured.fingerprint = injection::sql_fingerprint(value, budget)?;
                return Ok(captured.fingerprint.is_some());
            }
        };
        captured.groups.extend(span.clone().map(Some));
        Ok(span.is_some())
    }
}
