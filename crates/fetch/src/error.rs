//! Why a source could not be fetched.

use towline_api::printable;
use towline_runtime::Failure;

/// A failure to fetch. Its text may come from the server, and is printable.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The server is away or slow, refuses the login, or lacks the version. Trying again may help.
    #[error("{0}")]
    Unavailable(String),
    /// This version cannot be used, however often it is fetched.
    #[error("{0}")]
    Invalid(String),
}

const MAX_CHARS: usize = 1000;

impl Error {
    pub(crate) fn unavailable(text: impl ToString) -> Self {
        Self::Unavailable(printable(&text.to_string(), MAX_CHARS))
    }

    pub(crate) fn invalid(text: impl ToString) -> Self {
        Self::Invalid(printable(&text.to_string(), MAX_CHARS))
    }

    /// Puts what was being done before the message.
    pub(crate) fn context(self, what: impl std::fmt::Display) -> Self {
        match self {
            Self::Unavailable(text) => Self::Unavailable(format!("{what}: {text}")),
            Self::Invalid(text) => Self::Invalid(format!("{what}: {text}")),
        }
    }
}

/// The local disk has failed, which is no fault of the source.
impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::unavailable(format!("cannot keep it in a temporary directory: {error}"))
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error {
            Error::Unavailable(text) => Self::access(text),
            Error::Invalid(text) => Self::input(text),
        }
    }
}
