//! The variables by which S3's clients find a service, and the file `admin.env` that holds the administrator's.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use towline_runtime::{Failure, env_var, files};

use crate::catalog::keys;
use crate::endpoint::Endpoint;
use crate::maintenance::describe;
use crate::names::KeyName;
use crate::storage::Storage;

pub(crate) const FILE_NAME: &str = "admin.env";

/// Where a service is, and the key to call it with.
#[derive(Clone)]
pub struct Environment {
    /// The value of `AWS_ENDPOINT_URL`.
    pub endpoint: Endpoint,
    /// The value of `AWS_ACCESS_KEY_ID`.
    pub access_key_id: String,
    /// The value of `AWS_SECRET_ACCESS_KEY`.
    pub secret_access_key: String,
    /// The value of `AWS_CA_BUNDLE`, without which the system's roots are trusted.
    pub ca_bundle: Option<PathBuf>,
}

/// Reads a line of a file for `source` or `docker --env-file`.
fn assignment(line: &str) -> Option<(&str, &str)> {
    let line = line.trim();
    let (name, value) = line.strip_prefix("export ").unwrap_or(line).split_once('=')?;
    let value = value.trim();
    let unquote = |quote: char| Some(value.strip_prefix(quote)?.split_once(quote)?.0);
    let before_comment = value.split_once(" #").map_or(value, |(start, _)| start.trim_end());
    Some((name.trim(), unquote('"').or(unquote('\'')).unwrap_or(before_comment)))
}

impl Environment {
    fn from_values(origin: &str, value: impl Fn(&str) -> Option<String>) -> Result<Self, Failure> {
        let required =
            |name| value(name).ok_or_else(|| Failure::input(format!("{origin} has no {name}")));
        let endpoint =
            value("AWS_ENDPOINT_URL_S3").map_or_else(|| required("AWS_ENDPOINT_URL"), Ok)?;
        Ok(Self {
            endpoint: endpoint.parse().map_err(|problem| {
                Failure::input(format!("AWS_ENDPOINT_URL in {origin}: {problem}"))
            })?,
            access_key_id: required("AWS_ACCESS_KEY_ID")?,
            secret_access_key: required("AWS_SECRET_ACCESS_KEY")?,
            ca_bundle: value("AWS_CA_BUNDLE").map(PathBuf::from),
        })
    }

    /// Reads this process's variables.
    pub fn from_variables() -> Result<Self, Failure> {
        Self::from_values("the environment", env_var)
    }

    /// Reads a file of `NAME=VALUE` lines.
    pub fn from_file(path: &Path) -> Result<Self, Failure> {
        let text = files::read_text(path)?;
        let values: HashMap<_, _> =
            text.lines().filter_map(assignment).filter(|(_, value)| !value.is_empty()).collect();
        Self::from_values(&path.display().to_string(), |name| {
            values.get(name).map(|value| (*value).to_owned())
        })
    }

    /// Reads `admin.env` in a service's data directory.
    pub fn of_data_dir(data_dir: &Path) -> Result<Self, Failure> {
        Self::from_file(&data_dir.join(FILE_NAME))
    }

    /// Returns the variables, one `NAME=VALUE` a line. The text holds the secret.
    pub fn expose(&self) -> String {
        let Self { endpoint, access_key_id, secret_access_key, ca_bundle } = self;
        let ca = ca_bundle.as_ref().map(|path| {
            let path = path.to_string_lossy();
            let is_plain = path.chars().all(|c| c.is_alphanumeric() || "/._-+@:,=".contains(c));
            if is_plain {
                format!("AWS_CA_BUNDLE={path}\n")
            } else {
                format!("AWS_CA_BUNDLE='{}'\n", path.replace('\'', r"'\''"))
            }
        });
        format!(
            "AWS_ENDPOINT_URL={endpoint}\nAWS_ACCESS_KEY_ID={access_key_id}\nAWS_SECRET_ACCESS_KEY={secret_access_key}\n{}",
            ca.unwrap_or_default()
        )
    }
}

/// Keeps `admin.env` in step with the key `admin`.
pub(crate) struct AdminFile {
    pub(crate) path: PathBuf,
    pub(crate) endpoint: Endpoint,
    pub(crate) ca_bundle: Option<PathBuf>,
}

impl AdminFile {
    pub(crate) async fn refresh(&self, storage: &Storage) -> Result<(), Failure> {
        let key = storage.index.read(|view| keys::get(view, &KeyName::admin())).await;
        let access_key_id =
            key.map_err(|error| Failure::failed(describe(&error)))?.newest_id().to_owned();
        let environment = Environment {
            endpoint: self.endpoint.clone(),
            secret_access_key: storage.key.secret_of(&access_key_id),
            access_key_id,
            ca_bundle: self.ca_bundle.clone(),
        };
        let text = environment.expose();
        if files::read_text(&self.path).ok().as_ref() != Some(&text) {
            files::write_private(&self.path, text)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_is_read_as_a_shell_reads_it() {
        for line in
            ["A=/my dir", "export A='/my dir'", "A=\"/my dir\" # a note", "A=/my dir  # a note"]
        {
            assert_eq!(assignment(line), Some(("A", "/my dir")), "{line}");
        }
    }
}
