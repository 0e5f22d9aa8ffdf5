//! Many regular expressions, which are searched for in one pass.

use regex_automata::meta::Regex;
use regex_automata::nfa::thompson::WhichCaptures;
use regex_syntax::hir::Hir;

use super::error::EntryError;

const MAX_PATTERN_BYTES: usize = 2048;
/// The limit on the states that each thread caches for one set.
const CACHE_BYTES: usize = 1 << 20;

/// A set of regular expressions. They match bytes anywhere in a text, and heed case.
pub struct Patterns {
    regex: Regex,
    /// Whether one of them has a literal question mark, and so is meant for a path with its query.
    pub(super) names_query: bool,
}

fn parse(pattern: &str) -> Result<Hir, EntryError> {
    let invalid = |cause: String| EntryError::Pattern { pattern: pattern.to_owned(), cause };
    if pattern.len() > MAX_PATTERN_BYTES {
        return Err(EntryError::LongPattern { limit: MAX_PATTERN_BYTES });
    }
    let mut parser = regex_syntax::ParserBuilder::new().unicode(false).utf8(false).build();
    parser.parse(pattern).map_err(|error| match error {
        regex_syntax::Error::Parse(error) => invalid(error.kind().to_string()),
        regex_syntax::Error::Translate(error) => invalid(error.kind().to_string()),
        _ => invalid("it is malformed".to_owned()),
    })
}

impl Patterns {
    /// Compiles the patterns into at most `max_bytes`. `reject` decides whether an invalid one is skipped.
    pub(super) fn compile(
        patterns: impl Iterator<Item = impl AsRef<str>>,
        max_bytes: usize,
        mut reject: impl FnMut(EntryError) -> Result<(), EntryError>,
    ) -> Result<Self, EntryError> {
        let too_large = EntryError::LargePatterns { limit_kib: max_bytes >> 10 };
        let mut parsed = Vec::new();
        let mut names_query = false;
        let mut text_bytes = 0;
        for pattern in patterns {
            let pattern = pattern.as_ref();
            // A parsed pattern takes many times the memory of its text.
            text_bytes += pattern.len();
            if text_bytes > max_bytes / 8 {
                return Err(too_large);
            }
            names_query |= pattern.contains(r"\?");
            match parse(pattern) {
                Ok(tree) => parsed.push(tree),
                Err(error) => reject(error)?,
            }
        }
        let config = Regex::config()
            .utf8_empty(false)
            .which_captures(WhichCaptures::Implicit)
            .nfa_size_limit(Some(max_bytes))
            .hybrid_cache_capacity(CACHE_BYTES.max(max_bytes));
        let built = Regex::builder().configure(config).build_from_hir(&Hir::alternation(parsed));
        Ok(Self { regex: built.map_err(|_| too_large)?, names_query })
    }

    pub(super) fn is_match(&self, text: &[u8]) -> bool {
        self.regex.is_match(text)
    }

    pub(super) fn memory_bytes(&self) -> usize {
        self.regex.memory_usage() + CACHE_BYTES
    }
}
