//! Reads an operator and compiles its argument.

use std::cmp::Ordering;
use std::net::IpAddr;
use std::sync::Arc;

use aho_corasick::{AhoCorasick, AhoCorasickKind};
use ipnet::IpNet;
use parking_lot::Mutex;

use super::simple::{byte_ranges, contains, contains_word, has_bad_escape};
use super::{Operator, Relation, Test};
use crate::pattern::{Clause, Pattern, clause};
use crate::problem::{named, quoted};
use crate::syntax::Template;

type Made = Result<(Operator, Vec<Clause>), String>;

fn pattern(text: &str) -> Made {
    let template = Template::parse(text)?;
    match template.constant() {
        Some(text) => Pattern::with_clauses(text)
            .map(|(pattern, clauses)| (Operator::Pattern(pattern), clauses)),
        None => Ok((Operator::MadePattern(template, Mutex::default()), Vec::new())),
    }
}

fn phrases<'a>(phrases: impl Iterator<Item = &'a str>) -> Made {
    let (phrases, mut builder) = (phrases.collect::<Vec<_>>(), AhoCorasick::builder());
    builder.ascii_case_insensitive(true).kind(Some(AhoCorasickKind::ContiguousNFA));
    let automaton = builder.build(&phrases).map_err(|error| error.to_string())?;
    Ok((Operator::Phrases(automaton), vec![clause(phrases)]))
}

fn entries(data: &str) -> impl Iterator<Item = &str> {
    data.lines().filter(|line| !line.trim().is_empty() && !line.trim_start().starts_with('#'))
}

fn networks<'a>(lines: impl Iterator<Item = &'a str>) -> Made {
    let network = |word: &str| {
        let network = word.parse().or_else(|_| word.parse::<IpAddr>().map(IpNet::from));
        network.map_err(|_| format!("{} is neither an address nor a network", quoted(word)))
    };
    let lines = lines.flat_map(|line| line.split('#').next());
    let words = lines.flat_map(|line| line.split([',', ' ', '\t'])).filter(|word| !word.is_empty());
    // Sorted and apart, they can be searched by halves.
    plain(Operator::Networks(IpNet::aggregate(&words.map(network).collect::<Result<_, _>>()?)))
}

fn plain(operator: Operator) -> Made {
    Ok((operator, Vec::new()))
}

fn number(holds: fn(Ordering) -> bool, text: &str) -> Made {
    let template = Template::parse(text)?;
    if template.constant().is_some() && text.trim().parse::<i64>().is_err() {
        return Err(format!("{} is not a whole number", quoted(text)));
    }
    plain(Operator::Number(holds, template))
}

fn text(relation: Relation, argument: &str) -> Made {
    plain(Operator::Text(relation, Template::parse(argument)?))
}

#[derive(Clone, Copy)]
enum Form {
    Bare(fn() -> Made),
    Argument(fn(&str) -> Made),
    /// It takes the text of the files that its argument names.
    Files(fn(&str) -> Made),
}

const OPERATORS: &[(&str, Form)] = &[
    ("@beginsWith", Form::Argument(|it| text(<[u8]>::starts_with, it))),
    ("@contains", Form::Argument(|it| text(contains, it))),
    ("@containsWord", Form::Argument(|it| text(contains_word, it))),
    ("@detectSQLi", Form::Bare(|| plain(Operator::Sql))),
    ("@detectXSS", Form::Bare(|| Ok((Operator::Xss, vec![clause(["<", "="])])))),
    ("@endsWith", Form::Argument(|it| text(<[u8]>::ends_with, it))),
    ("@eq", Form::Argument(|it| number(Ordering::is_eq, it))),
    ("@ge", Form::Argument(|it| number(Ordering::is_ge, it))),
    ("@geoLookup", Form::Bare(|| plain(Operator::Lookup("@geoLookup")))),
    ("@gt", Form::Argument(|it| number(Ordering::is_gt, it))),
    ("@ipMatch", Form::Argument(|it| networks(it.lines()))),
    ("@ipMatchF", Form::Files(|data| networks(entries(data)))),
    ("@ipMatchFromFile", Form::Files(|data| networks(entries(data)))),
    ("@le", Form::Argument(|it| number(Ordering::is_le, it))),
    ("@lt", Form::Argument(|it| number(Ordering::is_lt, it))),
    ("@noMatch", Form::Bare(|| plain(Operator::Check(|_| false)))),
    ("@pm", Form::Argument(|it| phrases(it.split_ascii_whitespace()))),
    ("@pmf", Form::Files(|data| phrases(entries(data)))),
    ("@pmFromFile", Form::Files(|data| phrases(entries(data)))),
    ("@rbl", Form::Argument(|_| plain(Operator::Lookup("@rbl")))),
    ("@rx", Form::Argument(pattern)),
    ("@streq", Form::Argument(|it| text(|value, other| value == other, it))),
    ("@strmatch", Form::Argument(|it| text(contains, it))),
    ("@unconditionalMatch", Form::Bare(|| plain(Operator::Check(|_| true)))),
    ("@validateByteRange", Form::Argument(|it| plain(Operator::Bytes(byte_ranges(it)?)))),
    ("@validateUrlEncoding", Form::Bare(|| plain(Operator::Check(has_bad_escape)))),
    (
        "@validateUtf8Encoding",
        Form::Bare(|| plain(Operator::Check(|value| str::from_utf8(value).is_err()))),
    ),
    ("@within", Form::Argument(|it| text(|value, list| contains(list, value), it))),
];

/// Whether it is negated, its name, and its argument.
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
        |row: &(&str, Form)| matches!(row.1, Form::Files(_)) && row.0.eq_ignore_ascii_case(name);
    if OPERATORS.iter().any(takes_files) {
        argument.split_whitespace().collect()
    } else {
        Vec::new()
    }
}

impl Test {
    pub(crate) fn parse(text: &str, data: &str) -> Result<Self, String> {
        let (is_negated, name, argument) = split(text);
        let made = match named("operator", name, OPERATORS)? {
            Form::Bare(make) if argument.trim().is_empty() => make(),
            Form::Bare(_) => Err("it takes no argument".to_owned()),
            _ if argument.is_empty() => Err("its argument is missing".to_owned()),
            Form::Argument(make) => make(argument),
            Form::Files(make) => make(data),
        };
        let (operator, clauses) = made.map_err(|cause| format!("{name}: {cause}"))?;
        Ok(Self { operator: Arc::new(operator), is_negated, clauses, id: None })
    }
}
