//! The two languages in which users ask about an object. Each is checked before any waiting.

mod cel;
mod conditions;
mod jsonpath;

use std::fmt;

use towline_api::printable;
use towline_runtime::Failure;

pub(crate) use self::cel::{Cel, Undefined};
pub(crate) use self::jsonpath::JsonPath;

const MAX_BYTES: usize = 4096;
const MAX_DEPTH: usize = 32;
/// Characters that are shown on each side of a fault.
const CONTEXT: usize = 40;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct BadExpression {
    pub problem: String,
    text: String,
    /// In characters.
    at: usize,
}

impl BadExpression {
    /// `at` is in bytes.
    pub(crate) fn new(text: &str, at: usize, problem: impl ToString) -> Self {
        let at = text[..text.floor_char_boundary(at)].chars().count();
        Self { problem: printable(&problem.to_string(), 300), text: text.to_owned(), at }
    }

    /// As a fault in `whole`, where its text comes after `lead`.
    pub(crate) fn within(self, whole: &str, lead: &str) -> Self {
        Self { text: whole.to_owned(), at: self.at + lead.chars().count(), ..self }
    }

    /// `place` says where the expression was given.
    pub fn into_failure(self, place: impl fmt::Display) -> Failure {
        let start = self.at.saturating_sub(CONTEXT);
        let shown: String = self
            .text
            .chars()
            .skip(start)
            .take(2 * CONTEXT)
            .map(|c| if c.is_control() { ' ' } else { c })
            .collect();
        let excerpt = vec![shown, format!("{}^", " ".repeat(self.at - start))];
        Failure { excerpt, ..Failure::input(format!("{place}, {self}")) }
    }
}

impl fmt::Display for BadExpression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "at character {}: {}", self.at + 1, self.problem)
    }
}

impl std::error::Error for BadExpression {}

fn check_size(text: &str) -> Result<(), BadExpression> {
    match text.len() {
        ..=MAX_BYTES => Ok(()),
        _ => Err(BadExpression::new(
            text,
            MAX_BYTES,
            format!("it is over the limit of {MAX_BYTES} bytes"),
        )),
    }
}
