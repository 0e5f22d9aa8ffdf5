//! Which database a store is in.

use std::fmt;
use std::path::PathBuf;

use super::PostgresUrl;

#[derive(Clone)]
pub enum Location {
    /// A file that exists, and may be empty. SQLite gives its side files the same permissions.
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
