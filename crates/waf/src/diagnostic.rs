//! What is wrong with a rule set, and where.

use std::fmt;
use std::sync::Arc;

use serde::Serialize;

/// Loading stops after this many.
pub(crate) const MAX_DIAGNOSTICS: usize = 20;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Location {
    pub file: Arc<str>,
    /// Where the directive begins, or 0 for the file as a whole.
    pub line: u32,
}

impl Location {
    /// Turns an error or a note into the text that is reported for this location.
    pub(crate) fn diagnostic(&self, cause: impl fmt::Display) -> Diagnostic {
        Diagnostic { location: self.clone(), text: cause.to_string() }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            0 => f.write_str(&self.file),
            line => write!(f, "{}:{line}", self.file),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Diagnostic {
    #[serde(flatten)]
    pub location: Location,
    pub text: String,
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.location, self.text)
    }
}

/// Why a rule set is refused. There is at least one.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Diagnostics(pub Vec<Diagnostic>);

impl Diagnostics {
    pub(crate) fn unless_empty(mut problems: Vec<Diagnostic>) -> Result<(), Self> {
        problems.truncate(MAX_DIAGNOSTICS);
        if problems.is_empty() { Ok(()) } else { Err(Self(problems)) }
    }

    /// The first, and a count of the rest, on one line.
    pub fn summary(&self) -> String {
        match self.0.as_slice() {
            [] => String::new(),
            [only] => only.to_string(),
            [first, rest @ ..] => format!("{first} (and {} more)", rest.len()),
        }
    }
}

impl fmt::Display for Diagnostics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.iter().map(Diagnostic::to_string).collect::<Vec<_>>().join("\n"))
    }
}

impl std::error::Error for Diagnostics {}

/// A user's text inside a message. It is shown in quotes, and cut if it is long.
#[derive(Debug)]
pub(crate) struct Quoted {
    start: String,
    is_cut: bool,
}

pub(crate) fn quoted(text: &str) -> Quoted {
    let start: String = text.chars().take(60).collect();
    Quoted { is_cut: start.len() < text.len(), start }
}

impl fmt::Display for Quoted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}{}", self.start, if self.is_cut { "..." } else { "" })
    }
}
