//! Why an operator cannot be compiled.

use crate::diagnostic::Quoted;
use crate::keyword::KeywordError;
use crate::macro_string::MacroError;
use crate::pattern::InvalidPattern;

/// An operator is unknown, or its argument is refused.
#[derive(Debug, thiserror::Error)]
pub(crate) enum OperatorError {
    #[error(transparent)]
    Keyword(#[from] KeywordError),
    #[error("{name}: {cause}")]
    Argument { name: String, cause: ArgumentError },
}

/// Why an operator's argument is refused.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ArgumentError {
    #[error(transparent)]
    Macro(#[from] MacroError),
    #[error(transparent)]
    Pattern(#[from] InvalidPattern),
    #[error(transparent)]
    PhraseMatch(#[from] aho_corasick::BuildError),
    #[error("{range} is not a range within 0-255")]
    InvalidByteRange { range: Quoted },
    #[error("{word} is neither an address nor a network")]
    InvalidNetwork { word: Quoted },
    #[error("{text} is not a whole number")]
    NotAnInteger { text: Quoted },
    #[error("it takes no argument")]
    Unexpected,
    #[error("its argument is missing")]
    Missing,
}
