//! Why a directive, or one of its actions, cannot be parsed.

use crate::diagnostic::Quoted;
use crate::keyword::KeywordError;
use crate::macro_string::MacroError;
use crate::operator::OperatorError;
use crate::rule_id::InvalidRuleId;
use crate::target::TargetError;

/// What is wrong with a directive, taken by itself.
#[derive(Debug, thiserror::Error)]
pub(crate) enum SyntaxError {
    #[error(transparent)]
    Keyword(#[from] KeywordError),
    #[error(transparent)]
    Macro(#[from] MacroError),
    #[error(transparent)]
    Operator(#[from] OperatorError),
    #[error(transparent)]
    RuleId(#[from] InvalidRuleId),
    #[error(transparent)]
    Target(#[from] TargetError),
    #[error("{text} is not a whole number, or is too large")]
    InvalidNumber { text: Quoted },
    #[error("{name} must begin with tx., ip., global., session., user. or resource.")]
    UnknownCollection { name: Quoted },
    #[error("write it as ip.NAME=SECONDS")]
    MalformedExpireVar,
    #[error("write it as ip=KEY")]
    MalformedInitCol,
    #[error("{text} is not from 200 to 599")]
    InvalidStatus { text: Quoted },
    #[error("the action {name} takes no value")]
    UnexpectedValue { name: String },
    #[error("the action {name} needs a value, as in {name}:VALUE")]
    MissingValue { name: String },
    #[error("{name}: {cause}")]
    InvalidValue { name: String, cause: Box<SyntaxError> },
    #[error("a ' is never closed: {text}")]
    UnclosedQuote { text: Quoted },
    #[error("a comma must come before {text}")]
    MissingComma { text: Quoted },
    #[error("there are over {max} actions")]
    TooManyActions { max: usize },
    #[error("the range {word} ends before it begins")]
    ReversedIdRange { word: Quoted },
    #[error("a rule's id is missing")]
    MissingRuleId,
    #[error("a ; and a variable must follow, as in =942100;ARGS:q")]
    MissingTarget,
    #[error("write it as ctl:NAME=VALUE")]
    MalformedCtl,
    #[error("{text} is not supported, only {supported}")]
    UnsupportedValue { text: Quoted, supported: &'static str },
    #[error("the file has no code page {page}")]
    UnknownCodePage { page: Quoted },
    #[error("{name} is no directive; the line before it may lack a \\ at its end")]
    MissingContinuation { name: Quoted },
    #[error("{name} has {count} arguments; write {name} {usage}")]
    WrongArgumentCount { name: String, count: usize, usage: &'static str },
}
