//! The one table of the index, on SQLite or PostgreSQL: byte strings, in the order of their keys.
//!
//! All calls block, so they run on tokio's blocking threads.

mod postgres;
mod sqlite;

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use s3s::{S3Error, s3_error};
use towline_postgres::PostgresUrl;

use crate::names::Time;

/// The version of the table, and of the records in it.
const FORMAT: i64 = 1;

/// Which database holds the index. It is displayed without any password.
#[derive(Clone)]
pub(crate) enum Location {
    Sqlite(PathBuf),
    Postgres(PostgresUrl),
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Sqlite(path) => path.display().fmt(f),
            Self::Postgres(url) => url.fmt(f),
        }
    }
}

/// Why a call to the database failed. Each message completes a sentence that names the database.
#[derive(Debug, thiserror::Error)]
pub(crate) enum DatabaseError {
    #[error(transparent)]
    Sqlite(#[from] rusqlite::Error),
    #[error(transparent)]
    Postgres(#[from] towline_postgres::Error),
    #[error("it did not answer in time")]
    TimedOut,
    #[error("a newer towline wrote it (format {0}; this one reads {FORMAT}), so upgrade towline")]
    Newer(i64),
    #[error("the record {key} is damaged: {problem}")]
    Damaged { key: String, problem: serde_json::Error },
}

impl From<DatabaseError> for S3Error {
    fn from(error: DatabaseError) -> Self {
        s3_error!(error, ServiceUnavailable, "The service cannot use its index.")
    }
}

pub(crate) type Result<T> = std::result::Result<T, DatabaseError>;
pub(crate) type Entry = (Vec<u8>, Vec<u8>);
/// The new value of each changed key, which is `None` for a deleted key.
pub(crate) type Changes = BTreeMap<Vec<u8>, Option<Vec<u8>>>;

/// Reads the table.
pub(crate) trait View {
    fn get_bytes(&mut self, key: &[u8]) -> Result<Option<Vec<u8>>>;

    /// Returns the first `limit` entries whose keys are at least `from` and less than `to`.
    fn scan_bytes(&mut self, from: &[u8], to: &[u8], limit: usize) -> Result<Vec<Entry>>;
}

/// A transaction that no other writer runs beside. It is rolled back if it is dropped before its commit.
pub(crate) trait Writer: View {
    /// Returns the time at which the transaction got its turn, by a clock that all replicas share.
    fn time(&self) -> Time;

    /// Returns a value that changes when the server restarts or is replaced.
    fn server_run(&self) -> i64;

    fn apply(&mut self, changes: &Changes) -> Result<()>;

    fn clear(&mut self) -> Result<()>;

    fn commit(self: Box<Self>) -> Result<()>;
}

pub(crate) trait Database: Send + Sync {
    fn view(&self) -> Result<Box<dyn View + '_>>;

    /// Begins a transaction. If `is_recoverable`, a power cut may undo the commit, which saves a sync.
    fn write(&self, is_recoverable: bool) -> Result<Box<dyn Writer + '_>>;

    /// Closes the idle connections. SQLite then writes its log back, and leaves a single file.
    fn close(&self);
}

impl Location {
    /// Returns whether other replicas may be using the database.
    pub(crate) fn is_shared(&self) -> bool {
        matches!(self, Self::Postgres(_))
    }

    /// Opens the database, and creates the table if it is missing.
    pub(crate) fn open(&self) -> Result<Box<dyn Database>> {
        Ok(match self {
            Self::Sqlite(path) => Box::new(sqlite::Sqlite::open(path)?),
            Self::Postgres(url) => Box::new(postgres::Postgres::open(url)?),
        })
    }
}

fn check_format(found: i64) -> Result<()> {
    if found > FORMAT { Err(DatabaseError::Newer(found)) } else { Ok(()) }
}

fn sql_limit(limit: usize) -> i64 {
    limit.try_into().unwrap_or(i64::MAX)
}
