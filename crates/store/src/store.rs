//! Opens and closes a store.

use crate::database::{Access, Pool, query};
use crate::{Error, Location, migrations};

/// The hub's database. Each module of this crate adds the methods for its own tables.
pub struct Store {
    location: Location,
    pub(crate) pool: Pool,
}

impl Store {
    /// Opens the database, and migrates it to the current format.
    pub async fn open(location: &Location) -> Result<Self, Error> {
        let store = Self::connect(location, Access::Write).await?;
        migrations::run(&store.pool, migrations::ALL).await?;
        Ok(store)
    }

    /// Opens the database for [`Self::dump`], while a hub that may be older uses it. A standby is accepted.
    pub async fn open_without_migrating(location: &Location) -> Result<Self, Error> {
        match Self::connect(location, Access::Write).await {
            Err(Error::Postgres(towline_postgres::Error::Connect(_))) => {
                Self::connect(location, Access::Read).await
            }
            other => other,
        }
    }

    async fn connect(location: &Location, access: Access) -> Result<Self, Error> {
        Ok(Self { location: location.clone(), pool: Pool::open(location, access).await? })
    }

    /// Returns whether any hub has set the database up.
    pub async fn is_used(&self) -> Result<bool, Error> {
        let count = match self.location {
            Location::Sqlite(_) => "SELECT COUNT(*) FROM sqlite_master WHERE name = 'migrations'",
            Location::Postgres(_) => "SELECT COUNT(to_regclass('migrations'))",
        };
        Ok(query(count).fetch_number(&self.pool).await? > 0)
    }

    /// Returns whether the database has this release's format.
    pub async fn is_current(&self) -> Result<bool, Error> {
        let found = migrations::format(&mut self.pool.begin().await?, migrations::ALL).await?;
        Ok(found == migrations::count(migrations::ALL))
    }

    /// Returns whether other hubs may be using the database.
    pub fn is_shared(&self) -> bool {
        self.pool.is_shared()
    }

    /// Returns where the database is.
    pub fn location(&self) -> &Location {
        &self.location
    }

    /// Discards the open connections. Connections to a server that has vanished would hang for many minutes.
    pub fn reconnect(&self) {
        self.pool.discard_connections();
    }

    /// Closes the connections. With SQLite, it waits for earlier calls, and later calls fail.
    pub async fn close(&self) {
        self.pool.close().await;
    }
}
