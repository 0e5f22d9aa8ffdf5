//! Why a call to PostgreSQL failed.

use crate::ConnectError;

/// Why a call to PostgreSQL failed. Each message completes a sentence that names the database.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The server reported an error, or the connection to it broke.
    #[error("{}", crate::connect::describe(.0))]
    Statement(tokio_postgres::Error),
    /// No usable connection could be made.
    #[error(transparent)]
    Connect(#[from] ConnectError),
    /// Every connection stayed in use for too long.
    #[error("no connection to it could be had in time")]
    Busy,
}

impl From<tokio_postgres::Error> for Error {
    fn from(error: tokio_postgres::Error) -> Self {
        Self::Statement(error)
    }
}

impl Error {
    /// Whether the server could not be reached, or is starting or stopping.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Connect(_) | Self::Busy => true,
            // Class 08 is a broken connection, and class 57P is an operator's intervention.
            Self::Statement(error) => error.code().is_none_or(|state| {
                ["08", "57P"].iter().any(|class| state.code().starts_with(class))
            }),
        }
    }
}
