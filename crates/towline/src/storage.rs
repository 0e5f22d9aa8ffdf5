//! The flags that say where a hub's data is, for the hub and for its backups.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use towline_hub::{PostgresUrl, Storage};
use towline_runtime::{Failure, files};

#[derive(clap::Args)]
pub(crate) struct StorageArgs {
    /// The hub's data directory (DIR), which holds its CA and, unless --database is given, its database
    #[arg(long, env = "TOWLINE_DATA_DIR", value_name = "DIR", required = true)]
    data_dir: Option<PathBuf>,
    /// A postgres:// URL of a database that replicas share; if it has a password, pass the URL in
    /// TOWLINE_DATABASE or the password in PGPASSWORD [default: SQLite in DIR]
    // The URL is read as text, because clap's error would print it with its password.
    #[arg(long, env = "TOWLINE_DATABASE", value_name = "URL", hide_env_values = true)]
    database: Option<String>,
    /// A file with the secret that encrypts the hub's CA in --database [default: DIR/secret, which the
    /// first replica generates]
    #[arg(long, env = "TOWLINE_SECRET_FILE", value_name = "FILE", requires = "database")]
    secret_file: Option<PathBuf>,
}

/// Reads a secret from the `file` that `flag` names, or else from `variable`.
pub(crate) fn secret_from<T: FromStr<Err: Display>>(
    flag: &str,
    file: Option<&Path>,
    variable: &str,
) -> Result<Option<T>, Failure> {
    let (origin, text) = match (file, std::env::var_os(variable)) {
        // The flag's value may be the secret itself, so the error does not print it.
        (Some(path), _) if !path.exists() => {
            return Err(Failure::input(format!(
                "{flag} names no file that exists; to give the value itself, set {variable}"
            )));
        }
        (Some(path), _) => (path.display().to_string(), files::read_text(path)?),
        (None, Some(text)) if !text.is_empty() => {
            (variable.to_owned(), text.to_string_lossy().into_owned())
        }
        _ => return Ok(None),
    };
    text.parse()
        .map(Some)
        .map_err(|problem| Failure::input(format!("cannot use {origin}: {problem}")))
}

/// Returns a warning if `url` has a password and was given on the command line.
pub(crate) fn exposed_password_warning(url: &str) -> Option<&'static str> {
    let is_exposed = url.parse().is_ok_and(|url: PostgresUrl| url.has_password())
        && std::env::args_os().any(|argument| argument.to_string_lossy().contains(url));
    is_exposed.then_some("the password in --database shows in process lists; put the URL in TOWLINE_DATABASE instead")
}

impl StorageArgs {
    pub(crate) fn warning(&self) -> Option<&'static str> {
        exposed_password_warning(self.database.as_ref()?)
    }

    pub(crate) fn read(self) -> Result<Storage, Failure> {
        let database = self.database.map(|url| url.parse()).transpose();
        Ok(Storage {
            data_dir: self.data_dir.unwrap_or_default(),
            database: database
                .map_err(|problem| Failure::input(format!("cannot use --database: {problem}")))?,
            secret: secret_from(
                "--secret-file",
                self.secret_file.as_deref(),
                "TOWLINE_HUB_SECRET",
            )?,
        })
    }
}
