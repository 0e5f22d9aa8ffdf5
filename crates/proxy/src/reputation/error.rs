//! The error of a list whose entries cannot be used.

/// Why a list cannot be used. The errors of a whole file quote nothing of it.
#[derive(Debug, thiserror::Error)]
pub enum EntryError {
    /// An entry is not of the list's kind.
    #[error("{entry:?} is not {expected}")]
    Malformed {
        /// The entry as it was written.
        entry: String,
        /// What it should be, with its article.
        expected: &'static str,
    },
    /// A regular expression is malformed, or uses a feature that needs backtracking.
    #[error("{pattern:?} is no pattern that towline can use: {cause}")]
    Pattern {
        /// The pattern as it was written.
        pattern: String,
        /// What is wrong with it.
        cause: String,
    },
    /// One regular expression is too long.
    #[error("a pattern is over the limit of {limit} bytes")]
    LongPattern {
        /// The limit on its text.
        limit: usize,
    },
    /// The regular expressions together are too large.
    #[error("its patterns compile to over the limit of {limit_kib} KiB")]
    LargePatterns {
        /// The limit on their automaton.
        limit_kib: usize,
    },
    /// The list has too many entries.
    #[error("it has over {limit} entries, which is the limit")]
    TooMany {
        /// The limit for a list of its kind.
        limit: usize,
    },
    /// The file is something else, such as an error page.
    #[error("most of its lines are not entries of such a list")]
    NotAList,
}
