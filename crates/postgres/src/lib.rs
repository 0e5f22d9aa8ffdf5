//! Connections to PostgreSQL.
//!
//! A [`PostgresUrl`] is read as libpq reads it, and a [`Pool`] hands out connections to its primary. This
//! crate knows no table.

mod connect;
mod error;
mod password_file;
mod pool;
mod url;

pub use connect::{Access, ConnectError};
pub use error::Error;
pub use pool::{Connection, Parameter, Pool, Transaction};
pub use url::PostgresUrl;
