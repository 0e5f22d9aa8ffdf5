//! Why a call to the database failed.

use rusqlite::ErrorCode;
use towline_runtime::causes;

use super::ConnectError;

/// Why a call to the database failed. Each message completes a sentence that names the database.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// SQLite reported an error.
    #[error("{}", describe_sqlite(.0))]
    Sqlite(rusqlite::Error),
    /// The SQLite file's path could not be resolved, or the thread that ran a statement failed.
    #[error("error communicating with database: {0}")]
    Io(std::io::Error),
    /// The SQLite connection has been closed.
    #[error("attempted to acquire a connection on a closed pool")]
    Closed,
    /// PostgreSQL reported an error, or the connection to it broke.
    #[error("{}", describe_postgres(.0))]
    Postgres(tokio_postgres::Error),
    /// No usable connection to PostgreSQL could be made.
    #[error(transparent)]
    Connect(#[from] ConnectError),
    /// Every connection stayed in use for too long.
    #[error("no connection to it could be had in time")]
    Busy,
    /// A query that must return a row or a number did not.
    #[error("a row that must exist is missing")]
    NoResult,
    /// The database or dump has a format that this release does not know.
    #[error(
        "a newer towline wrote it (format {found}; this one reads up to {known}), so upgrade towline"
    )]
    Newer {
        /// The format of the database or dump.
        found: i64,
        /// The newest format that this release reads.
        known: i64,
    },
    /// A stored value cannot be parsed.
    #[error("the column {column} holds a damaged value: {problem}")]
    Damaged {
        /// The name of the column.
        column: &'static str,
        /// What is wrong with the value.
        problem: String,
    },
    /// A restore was given a database that is not empty.
    #[error("a hub has already used it, and a restore never overwrites; give it an empty one")]
    InUse,
}

/// Returns SQLite's own message, without the path or the SQL that the driver appends.
fn describe_sqlite(error: &rusqlite::Error) -> String {
    match error {
        rusqlite::Error::SqlInputError { msg, .. } => msg.clone(),
        _ if error.sqlite_error_code() == Some(ErrorCode::CannotOpen) => {
            "unable to open database file".to_owned()
        }
        _ => error.to_string(),
    }
}

pub(super) fn describe_postgres(error: &tokio_postgres::Error) -> String {
    error.as_db_error().map_or_else(|| causes(error), |refusal| refusal.message().to_owned())
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        Self::Sqlite(error)
    }
}

impl From<tokio_postgres::Error> for Error {
    fn from(error: tokio_postgres::Error) -> Self {
        Self::Postgres(error)
    }
}

impl Error {
    /// Whether the database could not be reached, or is starting or stopping.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Connect(_) | Self::Busy => true,
            // Class 08 is a broken connection, and class 57P is an operator's intervention.
            Self::Postgres(error) => error.code().is_none_or(|state| {
                ["08", "57P"].iter().any(|class| state.code().starts_with(class))
            }),
            _ => false,
        }
    }
}
