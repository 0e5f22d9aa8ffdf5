//! Patterns with PCRE's own defaults, as nginx reads them.

use std::ops::Range;

use super::translate::translate;
use super::{InvalidPattern, MAX_GROUPS, MatchDetail, Pattern};
use crate::budget::{Budget, BudgetExceeded};

/// A pattern in which `.` matches no line break, and `^` and `$` are the ends of the whole text.
pub struct Pcre {
    pattern: Pattern,
    names: Vec<(String, usize)>,
}

impl Pcre {
    /// Compiles a pattern.
    pub fn new(text: &str, ignores_case: bool) -> Result<Self, InvalidPattern> {
        let text = format!("(?-ms){text}");
        let pattern = Pattern::new(text.as_bytes(), ignores_case)?;
        let mut names = translate(text.as_bytes()).map_err(InvalidPattern)?.names;
        names.retain(|(_, number)| *number < MAX_GROUPS);
        Ok(Self { pattern, names })
    }

    /// Returns the names among the first nine groups, each with its group's number.
    pub fn names(&self) -> &[(String, usize)] {
        &self.names
    }

    /// Returns about how much memory the compiled pattern takes.
    pub fn bytes(&self) -> usize {
        self.pattern.bytes()
    }

    /// Returns the span of the first match, followed by the spans of its first nine groups.
    pub fn find(
        &self,
        text: &[u8],
        budget: &mut Budget,
    ) -> Result<Option<Vec<Option<Range<usize>>>>, BudgetExceeded> {
        // `$` also matches before a final line break.
        for text in [text].into_iter().chain(text.strip_suffix(b"\n")) {
            let mut groups = Vec::new();
            if self.pattern.find(text, MatchDetail::Groups, &mut groups, budget)? {
                return Ok(Some(groups));
            }
        }
        Ok(None)
    }
}
