//! Opening one connection, with libpq's rules for hosts, passwords and TLS.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use tokio_postgres::config::SslMode as WireMode;
use tokio_postgres::{Client, Config, SimpleQueryMessage};
use tokio_postgres_rustls::MakeRustlsConnect;
use tokio_util::task::AbortOnDropHandle;
use towline_pki::{Credentials, Trust};
use towline_runtime::{causes, files};

use crate::url::{Host, SYSTEM_ROOTS, SslMode};
use crate::{PostgresUrl, password_file};

const KEEPALIVE: Duration = Duration::from_secs(30);

/// Says whether a connection must be able to write, which one to a standby cannot.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Access {
    /// A standby is accepted.
    Read,
    /// Only a primary is accepted.
    Write,
}

/// Returns the server's own message, or else the error with its causes.
pub(crate) fn describe(error: &tokio_postgres::Error) -> String {
    error.as_db_error().map_or_else(|| causes(error), |refusal| refusal.message().to_owned())
}

/// Why no connection to PostgreSQL could be made.
#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    /// The server could not be reached, or it rejected the connection.
    #[error("{}", describe(.0))]
    Refused(tokio_postgres::Error),
    /// The server did not answer within the URL's `connect_timeout`.
    #[error("no answer within {0:?}")]
    TimedOut(Duration),
    /// The server does not accept writes.
    #[error("the server is a standby, or is read-only for another reason")]
    ReadOnly,
    /// The CA file at this path is needed and does not exist.
    #[error(
        "this sslmode needs a CA, and {} does not exist; name one in sslrootcert, or set that to \"system\"",
        .0.display()
    )]
    NoRoots(PathBuf),
    /// A certificate, key or password file cannot be read.
    #[error(transparent)]
    File(#[from] files::Error),
}

/// One open connection. Dropping it closes the socket at once, even to a server that has vanished.
pub(crate) struct Session {
    pub(crate) client: Client,
    pub(crate) opened: Instant,
    /// The index of the session's host among the URL's hosts.
    pub(crate) host: usize,
    _driver: AbortOnDropHandle<()>,
}

impl Session {
    /// Tries each of the URL's hosts in turn, starting at `first_host`.
    pub(crate) async fn open(
        url: &PostgresUrl,
        first_host: usize,
        access: Access,
    ) -> Result<Self, ConnectError> {
        let mut outcome = Err(ConnectError::ReadOnly);
        for host in (first_host..url.hosts.len()).chain(0..first_host) {
            let attempt = async {
                let session = Self::open_at(url, host).await?;
                let is_unfit = access == Access::Write
                    && session.is_read_only().await.map_err(ConnectError::Refused)?;
                if is_unfit { Err(ConnectError::ReadOnly) } else { Ok(session) }
            };
            let in_time = tokio::time::timeout(url.connect_timeout, attempt).await;
            outcome = in_time.unwrap_or(Err(ConnectError::TimedOut(url.connect_timeout)));
            if outcome.is_ok() {
                break;
            }
        }
        outcome
    }

    async fn open_at(url: &PostgresUrl, index: usize) -> Result<Self, ConnectError> {
        let host = &url.hosts[index];
        let mode = if host.is_socket() { SslMode::Disable } else { url.ssl_mode };
        let tls = MakeRustlsConnect::new(match mode {
            SslMode::Disable => Trust::default().client_config(None),
            _ => trust(url)?.client_config(credentials(url)?.as_ref()),
        });
        let (first, second) = match mode {
            SslMode::Disable => (WireMode::Disable, None),
            SslMode::Allow => (WireMode::Disable, Some(WireMode::Require)),
            SslMode::Prefer => (WireMode::Prefer, Some(WireMode::Disable)),
            SslMode::Require | SslMode::VerifyCa | SslMode::VerifyFull => (WireMode::Require, None),
        };
        let mut config = config(url, host)?;
        let opened = Instant::now();
        let mut outcome = config.ssl_mode(first).connect(tls.clone()).await;
        if let (Err(_), Some(second)) = (&outcome, second) {
            outcome = config.ssl_mode(second).connect(tls).await.or(outcome);
        }
        let (client, connection) = outcome.map_err(ConnectError::Refused)?;
        // The client's calls report a connection that has failed.
        let _driver = AbortOnDropHandle::new(tokio::spawn(async { drop(connection.await) }));
        Ok(Self { client, opened, host: index, _driver })
    }

    pub(crate) async fn is_read_only(&self) -> Result<bool, tokio_postgres::Error> {
        let answer = self.client.simple_query("SHOW transaction_read_only").await?;
        let is_on = |message: &SimpleQueryMessage| matches!(message, SimpleQueryMessage::Row(row) if row.get(0) == Some("on"));
        Ok(answer.iter().any(is_on))
    }
}

fn config(url: &PostgresUrl, host: &Host) -> Result<Config, ConnectError> {
    let mut config = Config::new();
    config.host(&host.name).port(host.port).user(&url.user).dbname(&url.database);
    config.channel_binding(url.channel_binding).keepalives_idle(KEEPALIVE);
    config.application_name(url.setting("application_name").unwrap_or("towline"));
    if let Some(address) = host.address {
        config.hostaddr(address);
    }
    if let Some(options) = url.setting("options") {
        config.options(options);
    }
    let password = match url.setting("password") {
        Some(password) => Some(password.to_owned()),
        None => password_file::find(&file(url, "passfile", ".pgpass"), url, host)?,
    };
    if let Some(password) = password {
        config.password(password);
    }
    Ok(config)
}

/// Returns the file that a setting names, or else the `default` file in the home folder.
fn file(url: &PostgresUrl, setting: &str, default: &str) -> PathBuf {
    let in_home = || std::env::home_dir().unwrap_or_default().join(default);
    url.setting(setting).map_or_else(in_home, PathBuf::from)
}

/// Returns the CAs to trust. If a CA file exists, it is the only source of trust in every mode that uses TLS.
fn trust(url: &PostgresUrl) -> Result<Trust, ConnectError> {
    let roots = file(url, "sslrootcert", ".postgresql/root.crt");
    if roots == Path::new(SYSTEM_ROOTS) {
        return Ok(Trust::default().with_system_roots());
    }
    match (roots.exists(), url.ssl_mode) {
        (true, SslMode::VerifyFull) => {
            Ok(Trust::default().with(&files::read_certificates(&roots)?))
        }
        (true, _) => {
            Ok(Trust::default().with(&files::read_certificates(&roots)?).without_name_check())
        }
        // libpq refuses this case too. But a server with a public certificate is common, and is safe to accept.
        (false, SslMode::VerifyFull) if url.setting("sslrootcert").is_none() => {
            Ok(Trust::default().with_system_roots())
        }
        (false, SslMode::VerifyCa | SslMode::VerifyFull) => Err(ConnectError::NoRoots(roots)),
        // libpq would connect without a check, so a misspelt path would switch the check off.
        (false, _) if url.setting("sslrootcert").is_some() => Err(ConnectError::NoRoots(roots)),
        (false, _) => Ok(Trust::insecure_skip_verify()),
    }
}

fn credentials(url: &PostgresUrl) -> Result<Option<Credentials>, files::Error> {
    let certificate = file(url, "sslcert", ".postgresql/postgresql.crt");
    if url.setting("sslcert").is_none() && !certificate.exists() {
        return Ok(None);
    }
    let key = file(url, "sslkey", ".postgresql/postgresql.key");
    Credentials::new(&files::read_certificates(&certificate)?, &files::read_text(&key)?)
        .map(Some)
        .map_err(|problem| files::Error::content(&key, problem))
}
