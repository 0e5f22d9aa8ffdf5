//! Which database a store is in, and connecting to it.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use sqlx::any::{AnyConnectOptions, AnyPoolOptions};
use sqlx::postgres::PgConnectOptions;
use sqlx::{AnyPool, ConnectOptions};
use towline_api::Invalid;

use crate::Error;

const POSTGRES_CONNECTIONS: u32 = 8;
const POSTGRES_WAIT: Duration = Duration::from_secs(2);
/// What the driver reads. It would pass over any other in silence.
const PARAMETERS: &[&str] = &[
    "sslmode",
    "sslrootcert",
    "sslcert",
    "sslkey",
    "host",
    "hostaddr",
    "port",
    "dbname",
    "user",
    "password",
    "application_name",
    "options",
];

/// A `postgres://` URL. It shows as its host and database alone, since it may hold a password.
#[derive(Clone)]
pub struct PostgresUrl {
    options: AnyConnectOptions,
    host: String,
    port: u16,
    shown: String,
}

impl PostgresUrl {
    /// Where the server is, unless it is reached by a Unix socket.
    pub fn host_and_port(&self) -> Option<(&str, u16)> {
        (!self.host.starts_with('/')).then_some((self.host.trim_matches(['[', ']']), self.port))
    }

    pub fn has_password(&self) -> bool {
        let url = &self.options.database_url;
        url.password().is_some() || url.query_pairs().any(|(name, _)| name == "password")
    }
}

impl FromStr for PostgresUrl {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let form = || {
            Invalid::new(
                "write it as postgres://USER@HOST:PORT/NAME, and percent-encode any @, /, # or ? in a password",
            )
        };
        let options: AnyConnectOptions = text.trim().parse().map_err(|_| form())?;
        let url = &options.database_url;
        let spills = url.fragment().is_some()
            || url.path().contains('@')
            || url.query_pairs().any(|(name, _)| name.contains('@'));
        if !matches!(url.scheme(), "postgres" | "postgresql") || spills {
            return Err(form());
        }
        if let Some((name, _)) = url.query_pairs().find(|(name, _)| !PARAMETERS.contains(&&**name))
        {
            let (name, known) = (towline_api::printable(&name, 40), PARAMETERS.join(", "));
            return Err(Invalid::new(format!("its parameter \"{name}\" is none of {known}")));
        }
        let read = PgConnectOptions::from_url(url).map_err(|_| {
            Invalid::new("its port or hostaddr is wrong, or its sslmode is none of disable, allow, prefer, require, verify-ca, verify-full")
        })?;
        let host = read
            .get_socket()
            .map_or_else(|| read.get_host().to_owned(), |path| path.display().to_string());
        let (port, name) = (read.get_port(), read.get_database().unwrap_or(read.get_username()));
        Ok(Self { shown: format!("postgres://{host}:{port}/{name}"), host, port, options })
    }
}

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
            Self::Postgres(url) => f.write_str(&url.shown),
        }
    }
}

impl Location {
    pub(crate) fn options(&self) -> Result<AnyConnectOptions, Error> {
        sqlx::any::install_default_drivers();
        let options = match self {
            Self::Postgres(url) => url.options.clone(),
            Self::Sqlite(path) => {
                let path = std::path::absolute(path).map_err(sqlx::Error::Io)?;
                let bytes = path.as_os_str().as_encoded_bytes();
                format!("sqlite:{}", percent_encode(bytes, NON_ALPHANUMERIC)).parse()?
            }
        };
        Ok(options.disable_statement_logging())
    }

    /// It connects when it is first used.
    pub(crate) fn pool(&self) -> Result<AnyPool, Error> {
        let pool = match self {
            Self::Postgres(_) => AnyPoolOptions::new()
                .max_connections(POSTGRES_CONNECTIONS)
                .acquire_timeout(POSTGRES_WAIT),
            // One connection runs transactions one after another. No request to a cluster waits for it.
            Self::Sqlite(_) => {
                AnyPoolOptions::new().max_connections(1).idle_timeout(None).max_lifetime(None)
            }
        };
        Ok(pool.connect_lazy_with(self.options()?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_password_is_shown_in_a_url_or_in_what_is_wrong_with_one() {
        let url: PostgresUrl = "postgres://u:hunter2@db:6432/hub?sslmode=require".parse().unwrap();
        assert_eq!(Location::Postgres(url).to_string(), "postgres://db:6432/hub");
        for bad in [
            "mysql://u:hunter2@db/hub",
            "postgres://u:12/hunter2@db/hub",
            "postgres://u:12#hunter2@db/hub",
            "postgres://u:12?hunter2@db/hub",
            "postgres://u@db/hub?sslmode=hunter2",
            "hunter2",
        ] {
            assert!(
                !bad.parse::<PostgresUrl>().err().unwrap().to_string().contains("hunter2"),
                "{bad}"
            );
        }
    }
}
