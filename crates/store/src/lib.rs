//! The hub's data and its migrations.
//!
//! A [`Store`] keeps clusters, their agents, join tokens and hub tokens. It takes the time as an
//! argument, holds secrets only as digests, and does not know HTTP.

mod agents;
mod clusters;
mod migrations;
mod rows;
mod tokens;

use std::path::Path;

use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode, SqlitePool, SqlitePoolOptions};

pub use agents::{Admission, Enrolment, JoinRecord, JoinRefusal};
pub use clusters::ClusterRecord;
pub use tokens::TokenRecord;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Database(#[from] sqlx::Error),
    #[error(
        "a newer towline wrote it (format {found}; this one reads up to {known}), so upgrade towline"
    )]
    Newer { found: i64, known: i64 },
    #[error("the column {column} holds a damaged value: {problem}")]
    Damaged { column: &'static str, problem: String },
}

#[derive(Debug, Clone)]
pub struct Store {
    pool: SqlitePool,
}

impl Store {
    /// Opens an existing file, which may be empty, and brings it to the current format.
    /// SQLite gives its side files the same permissions as this one.
    pub async fn open(path: &Path) -> Result<Self, Error> {
        let options = SqliteConnectOptions::new()
            .filename(path)
            .journal_mode(SqliteJournalMode::Wal)
            .foreign_keys(true);
        // One connection runs transactions one after another. No request to a cluster waits for it.
        let pool = SqlitePoolOptions::new()
            .max_connections(1)
            .idle_timeout(None)
            .max_lifetime(None)
            .connect_with(options)
            .await?;
        migrations::run(&pool, migrations::ALL).await?;
        Ok(Self { pool })
    }

    pub async fn close(&self) {
        self.pool.close().await;
    }
}
