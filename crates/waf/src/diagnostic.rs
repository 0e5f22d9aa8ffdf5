//! Errors and notes about a rule set, with their locations.

use std::fmt;
use std::sync::Arc;

use serde::Serialize;

/// The number of diagnostics after which loading stops.
pub(crate) const MAX_DIAGNOSTICS: usize = 20;

/// A line in a file of rules, or in a sample request.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Location {
    /// The file's path, or the name under which the text was added.
    pub file: Arc<str>,
    /// The line on which the directive begins, counted from 1, or 0 for the file as a whole.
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

/// An error or a note about a rule set or a sample request. It is displayed as `FILE:LINE: TEXT`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Diagnostic {
    /// The place that the message is about.
    #[serde(flatten)]
    pub location: Location,
    /// The message, without the location.
    pub text: String,
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.location, self.text)
    }
}

/// The errors for which a rule set is rejected. There is at least one.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Diagnostics(pub Vec<Diagnostic>);

impl Diagnostics {
    pub(crate) fn unless_empty(mut diagnostics: Vec<Diagnostic>) -> Result<(), Self> {
        diagnostics.truncate(MAX_DIAGNOSTICS);
        if diagnostics.is_empty() { Ok(()) } else { Err(Self(diagnostics)) }
    }

    /// Returns the first error and a count of the others, on one line.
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

/// A user's text inside a message. It is shown in quotes, and truncated if it is long.
#[derive(Debug)]
pub(crate) struct Quoted {
    start: String,
    is_truncated: bool,
}

pub(crate) fn quoted(text: &str) -> Quoted {
    let start: String = text.chars().take(60).collect();
    Quoted { is_truncated: start.len() < text.len(), start }
}

impl fmt::Display for Quoted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}{}", self.start, if self.is_truncated { "..." } else { "" })
    }
}
