//! Why a pattern cannot be compiled.

use regex_syntax::{ast, hir};

/// A pattern cannot be compiled.
#[derive(Debug, thiserror::Error)]
#[error("the pattern cannot be used: {0}")]
pub struct InvalidPattern(pub(super) PatternError);

/// What is wrong with a pattern.
#[derive(Debug, thiserror::Error)]
pub(super) enum PatternError {
    #[error("a ) closes nothing")]
    UnopenedGroup,
    #[error("a comment is not closed")]
    UnclosedComment,
    #[error("recursion, conditions and this kind of group are not supported")]
    UnsupportedGroup,
    #[error("a group's name is malformed")]
    MalformedGroupName,
    #[error("a reference names no earlier group")]
    UnknownGroup,
    #[error("patterns match bytes, so no escape can be over \\xff")]
    EscapeOverByte,
    #[error("it ends with a backslash")]
    TrailingBackslash,
    #[error("a \\x{{ is malformed")]
    MalformedHexEscape,
    #[error("the escape \\{letter} is not supported")]
    UnsupportedEscape { letter: char },
    #[error("a [ is not closed")]
    UnclosedClass,
    #[error("a range ends in a class")]
    RangeEndsInClass,
    #[error("it is too large")]
    TooManyInstructions,
    #[error("a look-behind is over 255 bytes long")]
    LongLookBehind,
    #[error("it is malformed")]
    Malformed,
    #[error("it is over {max_kib} KiB long")]
    TooLong { max_kib: usize },
    #[error("it compiles to over {max_mib} MiB")]
    TooLarge { max_mib: usize },
    #[error("{0}")]
    Parse(ast::ErrorKind),
    #[error("{0}")]
    Translate(hir::ErrorKind),
}
