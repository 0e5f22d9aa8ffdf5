//! Reads an operator and compiles its argument.

use std::cmp::Ordering;
use std::net::IpAddr;
use std::sync::Arc;

use aho_corasick::{AhoCorasick, AhoCorasickKind};
use ipnet::IpNet;
use parking_lot::Mutex;

use super::error::{ArgumentError, OperatorError};
use super::simple::{byte_ranges, contains, contains_word, has_bad_escape};
use super::{Operator, OperatorCall, Relation};
use crate::diagnostic::quoted;
use crate::keyword::named;
use crate::macro_string::MacroString;
use crate::pattern::{Clause, Pattern, clause};

type Compiled = Result<(Operator, Vec<Clause>), ArgumentError>;

fn pattern(text: &str) -> Compiled {
    let template = MacroString::parse(text)?;
    match template.constant() {
        Some(text) => {
            let (pattern, clauses) = Pattern::with_clauses(text)?;
            Ok((Operator::Pattern(pattern), clauses))
        }
        None => Ok((Operator::MacroPattern(template, Mutex::default()), Vec::new())),
    }
}

fn phrases<'a>(phrases: impl Iterator<Item = &'a str>) -> Compiled {
    let phrases = phrases.collect::<Vec<_>>();
    let mut builder = AhoCorasick::builder();
    builder.ascii_case_insensitive(true).kind(Some(AhoCorasickKind::ContiguousNFA));
    let automaton = builder.build(&phrases)?;
    Ok((Operator::PhraseMatch(automaton), vec![clause(phrases)]))
}

fn entries(data: &str) -> impl Iterator<Item = &str> {
    data.lines().filter(|line| !line.trim().is_empty() && !line.trim_start().starts_with('#'))
}

fn networks<'a>(lines: impl Iterator<Item = &'a str>) -> Compiled {
    let network = |word: &str| {
        let network = word.parse().or_else(|_| word.parse::<IpAddr>().map(IpNet::from));
        network.map_err(|_| ArgumentError::InvalidNetwork { word: quoted(word) })
    };
    let lines = lines.flat_map(|line| line.split('#').next());
    let words = lines.flat_map(|line| line.split([',', ' ', '\t'])).filter(|word| !word.is_empty());
    // Aggregation sorts the networks and removes overlaps, which allows a binary search.
    plain(Operator::IpMatch(IpNet::aggregate(&words.map(network).collect::<Result<_, _>>()?)))
}

fn plain(operator: Operator) -> Compiled {
    Ok((operator, Vec::new()))
}

fn number(holds: fn(Ordering) -> bool, text: &str) -> Compiled {
    let template = MacroString::parse(text)?;
    if template.constant().is_some() && text.trim().parse::<i64>().is_err() {
        return Err(ArgumentError::NotAnInteger { text: quoted(text) });
    }
    plain(Operator::Number(holds, template))
}

fn text(relation: Relation, argument: &str) -> Compiled {
    plain(Operator::Text(relation, MacroString::parse(argument)?))
}

#[derive(Clone, Copy)]
enum Arity {
    NoArgument(fn() -> Compiled),
    Argument(fn(&str) -> Compiled),
    /// The operator takes the text of the files that its argument names.
    Files(fn(&str) -> Compiled),
}

const OPERATORS: &[(&str, Arity)] = &[
    ("@beginsWith", Arity::Argument(|it| text(<[u8]>::starts_with, it))),
    ("@contains", Arity::Argument(|it| text(contains, it))),
    ("@containsWord", Arity::Argument(|it| text(contains_word, it))),
    ("@detectSQLi", Arity::NoArgument(|| plain(Operator::DetectSqli))),
    ("@detectXSS", Arity::NoArgument(|| Ok((Operator::DetectXss, vec![clause(["<", "="])])))),
    ("@endsWith", Arity::Argument(|it| text(<[u8]>::ends_with, it))),
    ("@eq", Arity::Argument(|it| number(Ordering::is_eq, it))),
    ("@ge", Arity::Argument(|it| number(Ordering::is_ge, it))),
    ("@geoLookup", Arity::NoArgument(|| plain(Operator::Lookup("@geoLookup")))),
    ("@gt", Arity::Argument(|it| number(Ordering::is_gt, it))),
    ("@ipMatch", Arity::Argument(|it| networks(it.lines()))),
    ("@ipMatchF", Arity::Files(|data| networks(entries(data)))),
    ("@ipMatchFromFile", Arity::Files(|data| networks(entries(data)))),
    ("@le", Arity::Argument(|it| number(Ordering::is_le, it))),
    ("@lt", Arity::Argument(|it| number(Ordering::is_lt, it))),
    ("@noMatch", Arity::NoArgument(|| plain(Operator::Check(|_| false)))),
    ("@pm", Arity::Argument(|it| phrases(it.split_ascii_whitespace()))),
    ("@pmf", Arity::Files(|data| phrases(entries(data)))),
    ("@pmFromFile", Arity::Files(|data| phrases(entries(data)))),
    ("@rbl", Arity::Argument(|_| plain(Operator::Lookup("@rbl")))),
    ("@rx", Arity::Argument(pattern)),
    ("@streq", Arity::Argument(|it| text(|value, other| value == other, it))),
    ("@strmatch", Arity::Argument(|it| text(contains, it))),
    ("@unconditionalMatch", Arity::NoArgument(|| plain(Operator::Check(|_| true)))),
    (
        "@validateByteRange",
        Arity::Argument(|it| plain(Operator::ValidateByteRange(byte_ranges(it)?))),
    ),
    ("@validateUrlEncoding", Arity::NoArgument(|| plain(Operator::Check(has_bad_escape)))),
    (
        "@validateUtf8Encoding",
        Arity::NoArgument(|| plain(Operator::Check(|value| str::from_utf8(value).is_err()))),
    ),
    ("@within", Arity::Argument(|it| text(|value, list| contains(list, value), it))),
];

/// Splits an operator into whether it is negated, its name, and its argument.
fn split(text: &str) -> (bool, &str, &str) {
    let rest = text.strip_prefix('!').unwrap_or(text);
    let (name, argument) = match rest.trim_start() {
        named if named.starts_with('@') => named.split_once([' ', '\t']).unwrap_or((named, "")),
        _ => ("@rx", rest),
    };
    (text.starts_with('!'), name, argument.trim_start_matches([' ', '\t']))
}

pub(crate) fn files_named(operator: &str) -> Vec<&str> {
    let (_, name, argument) = split(operator);
    let takes_files =
        |row: &(&str, Arity)| matches!(row.1, Arity::Files(_)) && row.0.eq_ignore_ascii_case(name);
    if OPERATORS.iter().any(takes_files) {
        argument.split_whitespace().collect()
    } else {
        Vec::new()
    }
}

impl OperatorCall {
    pub(crate) fn parse(text: &str, data: &str) -> Result<Self, OperatorError> {
        let (is_negated, name, argument) = split(text);
        let compiled = match named("operator", name, OPERATORS)? {
            Arity::NoArgument(make) if argument.trim().is_empty() => make(),
            Arity::NoArgument(_) => Err(ArgumentError::Unexpected),
            _ if argument.is_empty() => Err(ArgumentError::Missing),
            Arity::Argument(make) => make(argument),
            Arity::Files(make) => make(data),
        };
        let (operator, clauses) =
            compiled.map_err(|cause| OperatorError::Argument { name: name.to_owned(), cause })?;
        Ok(Self { operator: Arc::new(operator), is_negated, clauses, id: None })
    }
}
