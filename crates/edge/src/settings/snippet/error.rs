//! Why a snippet cannot be translated. No message quotes an argument, which may be a credential.

use towline_proxy::script::{InvalidPattern, InvalidTemplate};

/// A snippet has a directive that is malformed, or that the edge does not translate.
#[derive(Debug, thiserror::Error)]
#[error("line {line}: {cause}")]
pub struct SnippetError {
    /// The line of the snippet, counted from 1.
    pub line: usize,
    pub(super) cause: Cause,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Cause {
    #[error("{0}")]
    Syntax(&'static str),
    #[error("{0}")]
    OverLimit(&'static str),
    #[error("{name} is not supported{advice}")]
    Unsupported { name: String, advice: String },
    #[error("{name} is not supported {place}")]
    Misplaced { name: String, place: &'static str },
    #[error("write {name} {usage}")]
    Usage { name: String, usage: &'static str },
    #[error("${0} cannot be set")]
    ReadOnly(String),
    #[error(transparent)]
    Pattern(#[from] InvalidPattern),
    #[error(transparent)]
    Template(#[from] InvalidTemplate),
}

impl Cause {
    pub(super) fn at(self, line: usize) -> SnippetError {
        SnippetError { line, cause: self }
    }

    pub(super) fn unsupported(name: &str, advice: &str) -> Self {
        Self::Unsupported {
            name: towline_api::printable(name, 40).to_string(),
            advice: advice.to_owned(),
        }
    }
}
