//! The hub's data and its migrations.
//!
//! A [`Store`] keeps clusters, their agents, tokens, objects, planes, replicas' leases and the audit log, in
//! SQLite or PostgreSQL, with the same SQL for both. [`News`] keeps a copy in memory current. It takes
//! the time as an argument, holds secrets only as digests or sealed, and does not know HTTP.

mod addons;
mod agents;
mod audit;
mod changes;
mod clusters;
mod dump;
mod leases;
mod location;
mod migrations;
mod objects;
mod planes;
mod rows;
mod settings;
mod tokens;

use parking_lot::RwLock;
use sqlx::{AnyPool, ConnectOptions, Connection};

pub use addons::AddonSource;
pub use agents::{Admission, Enrolment, JoinRecord, JoinRefusal};
pub use audit::AuditBatch;
pub use changes::{News, Revision, Touched};
pub use clusters::ClusterRecord;
pub use dump::Dump;
pub use leases::{Claim, Lease, Replica};
pub use location::{Location, PostgresUrl};
pub use objects::{Edit, ObjectRecord};
pub use planes::{PlaneEdit, PlaneRecord};
pub use settings::Setting;
pub use tokens::{Session, TokenRecord};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}", describe(.0))]
    Database(sqlx::Error),
    #[error(
        "a newer towline wrote it (format {found}; this one reads up to {known}), so upgrade towline"
    )]
    Newer { found: i64, known: i64 },
    #[error("the column {column} holds a damaged value: {problem}")]
    Damaged { column: &'static str, problem: String },
    #[error("a hub has already used it, and a restore never overwrites; give it an empty one")]
    InUse,
}

fn describe(error: &sqlx::Error) -> String {
    match error {
        sqlx::Error::Database(refusal) => refusal.message().to_owned(),
        sqlx::Error::PoolTimedOut => "no connection to it could be had in time".to_owned(),
        other => other.to_string(),
    }
}

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        Self::Database(error)
    }
}

impl Error {
    /// Whether the database could not be reached, or is starting or stopping.
    pub fn may_pass(&self) -> bool {
        match self {
            Self::Database(sqlx::Error::Io(error)) => {
                error.kind() != std::io::ErrorKind::InvalidData
            }
            Self::Database(sqlx::Error::PoolTimedOut) => true,
            Self::Database(sqlx::Error::Database(error)) => {
                error.code().is_some_and(|code| code.starts_with("57P"))
            }
            _ => false,
        }
    }
}

pub struct Store {
    location: Location,
    pool: RwLock<AnyPool>,
}

impl Store {
    /// Brings it to the current format.
    pub async fn open(location: &Location) -> Result<Self, Error> {
        let store = Self::open_as_it_is(location).await?;
        migrations::run(&store, migrations::ALL).await?;
        Ok(store)
    }

    /// For [`Self::dump`], beside a hub that may be older.
    pub async fn open_as_it_is(location: &Location) -> Result<Self, Error> {
        // A pool would try again until its deadline, and then say only that the time was up.
        let mut first = location.options()?.connect().await?;
        if let Location::Sqlite(_) = location {
            sqlx::raw_sql("PRAGMA journal_mode = WAL").execute(&mut first).await?;
        }
        first.close().await?;
        Ok(Self { location: location.clone(), pool: RwLock::new(location.pool()?) })
    }

    /// Tries one new connection. The pool tries again until its deadline, and does not say why.
    pub async fn check(&self) -> Result<(), Error> {
        Ok(self.location.options()?.connect().await?.close().await?)
    }

    /// Whether any hub has set it up.
    pub async fn is_used(&self) -> Result<bool, Error> {
        let count = match self.location {
            Location::Sqlite(_) => "SELECT COUNT(*) FROM sqlite_master WHERE name = 'migrations'",
            Location::Postgres(_) => "SELECT COUNT(to_regclass('migrations'))",
        };
        Ok(sqlx::query_scalar::<_, i64>(count).fetch_one(&self.pool()).await? > 0)
    }

    /// Whether it has this release's format.
    pub async fn is_current(&self) -> Result<bool, Error> {
        let found = migrations::format(&mut *self.pool().acquire().await?, migrations::ALL).await?;
        Ok(found == migrations::count(migrations::ALL))
    }

    /// Whether other hubs may be using it.
    pub fn is_shared(&self) -> bool {
        matches!(self.location, Location::Postgres(_))
    }

    pub fn location(&self) -> &Location {
        &self.location
    }

    fn pool(&self) -> AnyPool {
        self.pool.read().clone()
    }

    /// Leaves its connections behind. Those to a server that vanished would hang for many minutes.
    pub fn reconnect(&self) {
        if self.is_shared()
            && let Ok(fresh) = self.location.pool()
        {
            *self.pool.write() = fresh;
        }
    }

    pub async fn close(&self) {
        self.pool().close().await;
    }
}
