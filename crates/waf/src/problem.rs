//! What is wrong with a rule set, and where.

use std::fmt;
use std::sync::Arc;

use serde::Serialize;

/// Loading stops after this many.
pub(crate) const MAX_PROBLEMS: usize = 20;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Place {
    pub file: Arc<str>,
    /// Where the directive begins, or 0 for the file as a whole.
    pub line: u32,
}

impl Place {
    pub(crate) fn problem(&self, text: impl Into<String>) -> Problem {
        Problem { place: self.clone(), text: text.into() }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            0 => f.write_str(&self.file),
            line => write!(f, "{}:{line}", self.file),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Problem {
    #[serde(flatten)]
    pub place: Place,
    pub text: String,
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.place, self.text)
    }
}

/// Why a rule set is refused. There is at least one.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Problems(pub Vec<Problem>);

impl Problems {
    pub(crate) fn unless_empty(mut problems: Vec<Problem>) -> Result<(), Self> {
        problems.truncate(MAX_PROBLEMS);
        if problems.is_empty() { Ok(()) } else { Err(Self(problems)) }
    }

    /// The first, and a count of the rest, on one line.
    pub fn brief(&self) -> String {
        match self.0.as_slice() {
            [] => String::new(),
            [only] => only.to_string(),
            [first, rest @ ..] => format!("{first} (and {} more)", rest.len()),
        }
    }
}

impl fmt::Display for Problems {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.iter().map(Problem::to_string).collect::<Vec<_>>().join("\n"))
    }
}

impl std::error::Error for Problems {}

/// A user's text inside a message.
pub(crate) fn quoted(text: &str) -> String {
    let start: String = text.chars().take(60).collect();
    format!("{start:?}{}", if start.len() < text.len() { "..." } else { "" })
}

/// For a name that is not among `known`.
pub(crate) fn unsupported<'a>(
    kind: &str,
    name: &str,
    known: impl IntoIterator<Item = &'a str>,
) -> String {
    let lower: String = name.to_ascii_lowercase().chars().take(60).collect();
    let distance = |known: &str| strsim::osa_distance(&lower, &known.to_ascii_lowercase());
    let hint = known
        .into_iter()
        .min_by_key(|known| distance(known))
        .filter(|known| distance(known) <= (lower.len() / 4).clamp(1, 2))
        .map(|known| format!("; did you mean {known}?"));
    format!("the {kind} {} is not supported{}", quoted(name), hint.unwrap_or_default())
}

/// Looks `name` up in a table, whatever its case.
pub(crate) fn named<T: Copy>(kind: &str, name: &str, table: &[(&str, T)]) -> Result<T, String> {
    let found = table.iter().find(|(known, _)| known.eq_ignore_ascii_case(name));
    found.map(|row| row.1).ok_or_else(|| unsupported(kind, name, table.iter().map(|row| row.0)))
}

/// As [`named`], for a table that is short enough to be listed.
pub(crate) fn one_of<T: Copy>(text: &str, table: &[(&str, T)]) -> Result<T, String> {
    named("", text, table).map_err(|_| {
        let names: Vec<_> = table.iter().map(|row| row.0).collect();
        format!("{} is not one of {}", quoted(text), names.join(", "))
    })
}
