//! Splits a file into statements, and each statement into words.

use std::sync::Arc;

use crate::diagnostic::{Diagnostic, Location};

/// Why a statement cannot be split into words.
#[derive(Debug, thiserror::Error)]
enum LexError {
    #[error("a {quote} is never closed; to go on in the next line, end this one with \\")]
    UnclosedQuote { quote: char },
    #[error("{quote} is no quote here; use \"")]
    TypographicQuote { quote: char },
}

/// A directive with its arguments, from one line or from several that end in a backslash.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Statement {
    pub(crate) location: Location,
    /// The statement as it was written, joined into one line.
    pub(crate) text: String,
    /// The directive's name and its arguments. There is at least one word.
    pub(crate) words: Vec<String>,
}

/// Returns the text up to the first `quote` that no backslash escapes, and the text after that quote.
pub(crate) fn until_quote(text: &str, quote: char) -> Option<(String, &str)> {
    let mut word = String::new();
    let mut rest = text.chars();
    loop {
        match rest.next()? {
            '\\' => match rest.next()? {
                next if next == quote => word.push(next),
                next => word.extend(['\\', next]),
            },
            next if next == quote => return Some((word, rest.as_str())),
            next => word.push(next),
        }
    }
}

fn words(text: &str) -> Result<Vec<String>, LexError> {
    let mut words = Vec::new();
    let mut rest = text.trim_ascii_start();
    while let Some(first) = rest.chars().next().filter(|first| *first != '#') {
        let (word, after) = match first {
            '"' | '\'' => {
                until_quote(&rest[1..], first).ok_or(LexError::UnclosedQuote { quote: first })?
            }
            '\u{201c}' | '\u{201d}' => return Err(LexError::TypographicQuote { quote: first }),
            _ => {
                let end = rest.find(|next: char| next.is_ascii_whitespace()).unwrap_or(rest.len());
                (rest[..end].to_owned(), &rest[end..])
            }
        };
        words.push(word);
        rest = after.trim_ascii_start();
    }
    Ok(words)
}

/// Returns whether a comment is a disabled rule. Such a comment includes its continuation lines, because a
/// rule is often turned off by a `#` before its first line alone.
fn is_disabled_rule(comment: &str) -> bool {
    let text = comment.trim_start_matches(['#', ' ', '\t']);
    text.starts_with("SecRule") || text.starts_with("SecAction")
}

pub(crate) fn statements(file: &Arc<str>, text: &str) -> Vec<Result<Statement, Diagnostic>> {
    // Concatenated files can have a byte-order mark in the middle.
    let lines = text.lines().map(|line| line.trim_start_matches('\u{feff}').trim_ascii_end());
    let mut found = Vec::new();
    let mut lines = lines.zip(1..);
    while let Some((first, line)) = lines.next() {
        let mut text = first.trim_ascii_start().to_owned();
        if text.starts_with('#') && !is_disabled_rule(&text) {
            continue;
        }
        while text.ends_with('\\') {
            text.pop();
            let Some((more, _)) = lines.next() else { break };
            text.push_str(more);
        }
        let location = Location { file: file.clone(), line };
        match words(&text) {
            Ok(words) if words.is_empty() => {}
            Ok(words) => found.push(Ok(Statement { location, text, words })),
            Err(cause) => found.push(Err(location.diagnostic(cause))),
        }
    }
    found
}
