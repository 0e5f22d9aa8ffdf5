//! Which database a store is in.

use std::fmt;
use std::path::PathBuf;

use super::PostgresUrl;

/// The database that holds a store. It is displayed without any password.
#[derive(Clone)]
pub enum Location {
    /// A file that exists, and may be empty. SQLite gives its side files the same permissions.
    Sqlite(PathBuf),
    /// A PostgreSQL database, which several replicas may share.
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
