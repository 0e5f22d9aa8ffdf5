//! Why a call to the database failed.

use rusqlite::ErrorCode;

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
    /// A call to PostgreSQL failed.
    #[error(transparent)]
    Postgres(#[from] towline_postgres::Error),
    /// The SQLite connection stayed in use for too long.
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

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        Self::Sqlite(error)
    }
}

impl Error {
    /// Whether the database could not be reached, or is starting or stopping.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Busy => true,
            Self::Postgres(error) => error.is_transient(),
            _ => false,
        }
    }
}
