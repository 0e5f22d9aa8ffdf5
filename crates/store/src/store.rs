//! Opens and closes a store.

use crate::database::{Access, Pool, query};
use crate::{Error, Location, migrations};

/// The hub's database. Each module of this crate adds the methods for its own tables.
pub struct Store {
    location: Location,
    pub(crate) pool: Pool,
}

impl Store {
    /// Brings it to the current format.
    pub async fn open(location: &Location) -> Result<Self, Error> {
        let store = Self::connect(location, Access::Write).await?;
        migrations::run(&store.pool, migrations::ALL).await?;
        Ok(store)
    }

    /// For [`Self::dump`], beside a hub that may be older. A standby will do.
    pub async fn open_without_migrating(location: &Location) -> Result<Self, Error> {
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
        self.pool.is_shared()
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
