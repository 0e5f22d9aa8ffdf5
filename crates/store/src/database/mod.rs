//! One way to run SQL on either database.

mod error;
mod location;
mod postgres;
mod sqlite;

use std::borrow::Cow;

use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};
pub(crate) use towline_postgres::Access;
pub use towline_postgres::PostgresUrl;

pub use self::error::Error;
pub use self::location::Location;

/// A value that is not null. The schema has no other types.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(untagged)]
pub(crate) enum Cell {
    Number(i64),
    Text(String),
}

impl From<i64> for Cell {
    fn from(number: i64) -> Self {
        Self::Number(number)
    }
}

impl From<String> for Cell {
    fn from(text: String) -> Self {
        Self::Text(text)
    }
}

impl From<&str> for Cell {
    fn from(text: &str) -> Self {
        Self::Text(text.to_owned())
    }
}

/// Holds each column's name and value. Columns that are null are left out.
pub(crate) struct Row(pub(crate) Vec<(String, Cell)>);

impl Row {
    pub(crate) fn get(&self, column: &str) -> Option<&Cell> {
        self.0.iter().find(|(name, _)| name == column).map(|(_, cell)| cell)
    }
}

pub(crate) enum Pool {
    Sqlite(sqlite::Pool),
    Postgres(std::sync::Arc<towline_postgres::Pool>),
}

/// An open transaction, which is rolled back if it is dropped before its commit.
#[expect(
    clippy::large_enum_variant,
    reason = "few exist at once, and none is kept in a collection"
)]
pub(crate) enum Transaction {
    Sqlite(sqlite::Connection),
    Postgres(towline_postgres::Transaction),
}

impl Pool {
    /// Makes the first connection, so that a wrong location fails here with its cause.
    pub(crate) fn open(location: &Location, access: Access) -> BoxFuture<'_, Result<Self, Error>> {
        Box::pin(async move {
            Ok(match location {
                Location::Sqlite(path) => Self::Sqlite(sqlite::Pool::open(path).await?),
                Location::Postgres(url) => {
                    Self::Postgres(towline_postgres::Pool::open(url, access).await?)
                }
            })
        })
    }

    /// Says whether other hubs may be using the database.
    pub(crate) fn is_shared(&self) -> bool {
        matches!(self, Self::Postgres(_))
    }

    pub(crate) fn begin(&self) -> BoxFuture<'_, Result<Transaction, Error>> {
        Box::pin(async move {
            Ok(match self {
                Self::Sqlite(pool) => Transaction::Sqlite(pool.begin().await?),
                Self::Postgres(pool) => Transaction::Postgres(pool.begin().await?),
            })
        })
    }

    /// Fails if the server has become a standby, which still answers reads.
    pub(crate) fn check_writable(&self) -> BoxFuture<'_, Result<(), Error>> {
        Box::pin(async move {
            match self {
                Self::Sqlite(_) => Ok(()),
                Self::Postgres(pool) => Ok(pool.take().await?.check_writable().await?),
            }
        })
    }

    pub(crate) fn discard_connections(&self) {
        if let Self::Postgres(pool) = self {
            pool.discard_connections();
        }
    }

    pub(crate) async fn close(&self) {
        match self {
            Self::Sqlite(pool) => pool.close().await,
            Self::Postgres(pool) => pool.discard_connections(),
        }
    }
}

impl Transaction {
    /// Runs any number of statements that have no parameters.
    pub(crate) async fn run_script(&mut self, script: &'static str) -> Result<(), Error> {
        match self {
            Self::Sqlite(inner) => inner.run_script(script).await,
            Self::Postgres(inner) => Ok(inner.connection().run_script(script).await?),
        }
    }

    pub(crate) fn commit(self) -> BoxFuture<'static, Result<(), Error>> {
        Box::pin(async move {
            match self {
                Self::Sqlite(inner) => inner.run_script("COMMIT").await,
                Self::Postgres(inner) => Ok(inner.commit().await?),
            }
        })
    }
}

/// Where a statement runs: by itself, or inside a transaction.
pub(crate) enum Executor<'a> {
    Pool(&'a Pool),
    Transaction(&'a mut Transaction),
}

impl<'a> From<&'a Pool> for Executor<'a> {
    fn from(pool: &'a Pool) -> Self {
        Self::Pool(pool)
    }
}

impl<'a> From<&'a mut Transaction> for Executor<'a> {
    fn from(transaction: &'a mut Transaction) -> Self {
        Self::Transaction(transaction)
    }
}

/// One statement, with the values of `$1`, `$2` and so on.
pub(crate) struct Query {
    sql: Cow<'static, str>,
    parameters: Vec<Cell>,
}

pub(crate) fn query(sql: impl Into<Cow<'static, str>>) -> Query {
    Query { sql: sql.into(), parameters: Vec::new() }
}

impl Query {
    pub(crate) fn bind(mut self, value: impl Into<Cell>) -> Self {
        self.parameters.push(value.into());
        self
    }

    /// Returns how many rows were changed.
    pub(crate) async fn execute(self, on: impl Into<Executor<'_>>) -> Result<u64, Error> {
        self.execute_on(on.into()).await
    }

    fn execute_on(self, on: Executor<'_>) -> BoxFuture<'_, Result<u64, Error>> {
        Box::pin(async move {
            match on {
                Executor::Pool(Pool::Sqlite(pool)) => pool.take().await?.execute(self).await,
                Executor::Pool(Pool::Postgres(pool)) => {
                    postgres::execute(&mut pool.take().await?, &self).await
                }
                Executor::Transaction(Transaction::Sqlite(inner)) => inner.execute(self).await,
                Executor::Transaction(Transaction::Postgres(inner)) => {
                    postgres::execute(inner.connection(), &self).await
                }
            }
        })
    }

    pub(crate) async fn fetch_all(self, on: impl Into<Executor<'_>>) -> Result<Vec<Row>, Error> {
        self.fetch_on(on.into()).await
    }

    fn fetch_on(self, on: Executor<'_>) -> BoxFuture<'_, Result<Vec<Row>, Error>> {
        Box::pin(async move {
            match on {
                Executor::Pool(Pool::Sqlite(pool)) => pool.take().await?.fetch(self).await,
                Executor::Pool(Pool::Postgres(pool)) => {
                    postgres::fetch(&mut pool.take().await?, &self).await
                }
                Executor::Transaction(Transaction::Sqlite(inner)) => inner.fetch(self).await,
                Executor::Transaction(Transaction::Postgres(inner)) => {
                    postgres::fetch(inner.connection(), &self).await
                }
            }
        })
    }

    pub(crate) async fn fetch_optional(
        self,
        on: impl Into<Executor<'_>>,
    ) -> Result<Option<Row>, Error> {
        Ok(self.fetch_all(on).await?.pop())
    }

    pub(crate) async fn fetch_one(self, on: impl Into<Executor<'_>>) -> Result<Row, Error> {
        self.fetch_optional(on).await?.ok_or(Error::NoResult)
    }

    /// Runs a statement whose whole result is one number.
    pub(crate) async fn fetch_number(self, on: impl Into<Executor<'_>>) -> Result<i64, Error> {
        match self.fetch_one(on).await?.0[..] {
            [(_, Cell::Number(number))] => Ok(number),
            _ => Err(Error::NoResult),
        }
    }
}
