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
mod database;
mod dump;
mod identities;
mod leases;
mod location;
mod migrations;
mod objects;
mod planes;
mod rows;
mod settings;
mod tokens;

pub use addons::AddonSource;
pub use agents::{Admission, Enrolment, JoinRecord, JoinRefusal};
pub use audit::AuditBatch;
pub use changes::{News, Revision, Touched};
pub use clusters::ClusterRecord;
use database::{Access, Pool, query};
pub use database::{ConnectError, PostgresUrl};
pub use dump::Dump;
pub use leases::{Claim, Lease, Replica};
pub use location::Location;
pub use objects::{Edit, ObjectRecord};
pub use planes::{PlaneEdit, PlaneRecord};
pub use settings::Setting;
pub use tokens::{Session, TokenRecord};
use towline_runtime::causes;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}", describe_sqlite(.0))]
    Sqlite(sqlx::Error),
    #[error("{}", describe_postgres(.0))]
    Postgres(tokio_postgres::Error),
    #[error(transparent)]
    Connect(#[from] ConnectError),
    #[error("no connection to it could be had in time")]
    Busy,
    #[error("a row that must exist is missing")]
    NoResult,
    #[error(
        "a newer towline wrote it (format {found}; this one reads up to {known}), so upgrade towline"
    )]
    Newer { found: i64, known: i64 },
    #[error("the column {column} holds a damaged value: {problem}")]
    Damaged { column: &'static str, problem: String },
    #[error("a hub has already used it, and a restore never overwrites; give it an empty one")]
    InUse,
}

fn describe_sqlite(error: &sqlx::Error) -> String {
    error.as_database_error().map_or_else(|| error.to_string(), |refusal| refusal.message().into())
}

fn describe_postgres(error: &tokio_postgres::Error) -> String {
    error.as_db_error().map_or_else(|| causes(error), |refusal| refusal.message().to_owned())
}

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        match error {
            sqlx::Error::PoolTimedOut => Self::Busy,
            other => Self::Sqlite(other),
        }
    }
}

impl From<tokio_postgres::Error> for Error {
    fn from(error: tokio_postgres::Error) -> Self {
        Self::Postgres(error)
    }
}

impl Error {
    /// Whether the database could not be reached, or is starting or stopping.
    pub fn may_pass(&self) -> bool {
        match self {
            Self::Connect(_) | Self::Busy => true,
            // These classes of error are a broken connection, and an operator's intervention.
            Self::Postgres(error) => error.code().is_none_or(|state| {
                ["08", "57P"].iter().any(|class| state.code().starts_with(class))
            }),
            _ => false,
        }
    }
}

pub struct Store {
    location: Location,
    pool: Pool,
}

impl Store {
    /// Brings it to the current format.
    pub async fn open(location: &Location) -> Result<Self, Error> {
        let store = Self::connect(location, Access::Write).await?;
        migrations::run(&store, migrations::ALL).await?;
        Ok(store)
    }

    /// For [`Self::dump`], beside a hub that may be older. A standby will do.
    pub async fn open_as_it_is(location: &Location) -> Result<Self, Error> {
        match Self::connect(location, Access::Write).await {
            Err(Error::Connect(_)) => Self::connect(location, Access::Read).await,
            other => other,
        }
    }

    async fn connect(location: &Location, access: Access) -> Result<Self, Error> {
        Ok(Self { location: location.clone(), pool: Pool::open(location, access).await? })
    }

    /// Whether any hub has set it up.
    pub async fn is_used(&self) -> Result<bool, Error> {
        let count = match self.location {
            Location::Sqlite(_) => "SELECT COUNT(*) FROM sqlite_master WHERE name = 'migrations'",
            Location::Postgres(_) => "SELECT COUNT(to_regclass('migrations'))",
        };
        Ok(query(count).fetch_number(&self.pool).await? > 0)
    }

    /// Whether it has this release's format.
    pub async fn is_current(&self) -> Result<bool, Error> {
        let found = migrations::format(&mut self.pool.begin().await?, migrations::ALL).await?;
        Ok(found == migrations::count(migrations::ALL))
    }

    /// Whether other hubs may be using it.
    pub fn is_shared(&self) -> bool {
        matches!(self.location, Location::Postgres(_))
    }

    pub fn location(&self) -> &Location {
        &self.location
    }

    /// Leaves its connections behind. Those to a server that vanished would hang for many minutes.
    pub fn reconnect(&self) {
        self.pool.discard_connections();
    }

    pub async fn close(&self) {
        self.pool.close().await;
    }
}
