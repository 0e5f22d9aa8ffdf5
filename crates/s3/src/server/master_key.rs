//! Finds the master key, or makes it at the first start.

use std::path::Path;

use towline_api::ObjectName;
use towline_kube::{Client, ConfigSource, SecretRef};
use towline_runtime::Failure;
use towline_runtime::files::{self, DataDir};

use super::StorageOptions;
use crate::crypto::MasterKey;

const FILE_NAME: &str = "master.key";
const NOTE: &str = "# The master key of a towline S3 service. Without it, none of the data can be read.\n\
                    # Keep a copy on another machine, and apart from the stores.\n";

fn parse(text: &str, origin: impl std::fmt::Display) -> Result<MasterKey, Failure> {
    text.parse().map_err(|problem| Failure::input(format!("cannot use {origin}: {problem}")))
}

fn missing(origin: impl std::fmt::Display) -> Failure {
    Failure::input(format!(
        "the master key is not in {origin}, and a new one would open none of this service's data; put it back, or name it with --master-key-file"
    ))
}

fn announce(origin: impl std::fmt::Display) {
    tracing::warn!(
        "made the master key in {origin}; KEEP A COPY ELSEWHERE: with it and the stores everything can be rebuilt, and without it all data is lost"
    );
}

fn in_file(path: &Path, may_generate: bool) -> Result<MasterKey, Failure> {
    match files::read_optional(path)? {
        Some(text) => parse(&text, path.display()),
        None if may_generate => {
            let key = MasterKey::generate();
            files::write_private(path, format!("{NOTE}{}\n", key.expose()))?;
            announce(path.display());
            Ok(key)
        }
        None => Err(missing(path.display())),
    }
}

async fn in_secret(name: &ObjectName, may_generate: bool) -> Result<MasterKey, Failure> {
    let client = Client::as_kubeconfig_user(ConfigSource::Pod).await?;
    let secret = SecretRef::new(&client, client.namespace(), name.as_str());
    let seen = secret.read().await?;
    if seen.text(FILE_NAME).is_none() && may_generate {
        let text = format!("{NOTE}{}\n", MasterKey::generate().expose());
        match secret.write("towline-s3", FILE_NAME, &text, Some(&seen)).await {
            Ok(()) => announce(&secret),
            // Another replica was first.
            Err(error) if error.is_status(http::StatusCode::CONFLICT) => {}
            Err(error) => return Err(error.into()),
        }
    }
    parse(&secret.read().await?.text(FILE_NAME).ok_or_else(|| missing(&secret))?, &secret)
}

/// `may_generate` says that nothing shows an earlier start.
pub(super) async fn find(
    options: &StorageOptions,
    data_dir: &DataDir,
    may_generate: bool,
) -> Result<MasterKey, Failure> {
    match (&options.master_key, &options.master_key_secret) {
        (Some(key), _) => Ok(key.clone()),
        (None, Some(name)) => in_secret(name, may_generate).await,
        (None, None) => in_file(&data_dir.file(FILE_NAME), may_generate),
    }
}
