//! A [`StorageLocation`]: the folder or the S3 bucket in which a hub keeps backups or recordings.
//!
//! This crate does not know what the files hold.

use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{Certificate, ClientConfigKey, ClientOptions, ObjectStore, RetryConfig};
use towline_runtime::{causes, files};

/// Transfers have no practical time limit here. Each caller sets its own.
const TRANSFER_TIMEOUT: &str = "7days";

/// Says why a location cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum LocationError {
    /// The location is a URL whose scheme is not `s3`, or that contains credentials.
    #[error("give a folder or s3://BUCKET/PREFIX, with any credentials in AWS_* variables")]
    Unsupported,
    /// The bucket's settings are not valid.
    #[error("{}", causes(.0))]
    Bucket(object_store::Error),
    /// The file that `AWS_CA_BUNDLE` names cannot be read.
    #[error("cannot use AWS_CA_BUNDLE: {0}")]
    Ca(#[from] files::Error),
}

/// Reads the `AWS_*` variables, of which `object_store` by itself leaves out `AWS_CA_BUNDLE`.
fn builder_from_environment() -> Result<AmazonS3Builder, LocationError> {
    let mut options = ClientOptions::new();
    if let Some(path) = std::env::var_os("AWS_CA_BUNDLE").filter(|path| !path.is_empty()) {
        for certificate in files::read_certificates(path.as_ref())? {
            let certificate = Certificate::from_der(certificate.der());
            options = options.with_root_certificate(certificate.map_err(LocationError::Bucket)?);
        }
    }
    let settings = std::env::vars_os().filter_map(|(name, value)| {
        let name = name.into_string().ok().filter(|name| name.starts_with("AWS_"))?;
        Some((name.to_ascii_lowercase().parse().ok()?, value.into_string().ok()?))
    });
    let builder = AmazonS3Builder::new().with_client_options(options);
    Ok(settings.fold(builder, |builder, (key, value)| builder.with_config(key, value)))
}

/// A folder, or a prefix in a bucket.
pub struct StorageLocation(Location);

enum Location {
    Folder(PathBuf),
    Bucket(Arc<dyn ObjectStore>, Path),
}

impl StorageLocation {
    /// Reads a location, without accessing it. `name` is a directory or `s3://BUCKET[/PREFIX]`. A bucket's
    /// endpoint and credentials come from the `AWS_*` variables.
    pub fn new(name: &str) -> Result<Self, LocationError> {
        let rest = match name.split_once("://") {
            None => return Ok(Self(Location::Folder(name.into()))),
            Some(("s3", rest)) if !rest.contains('@') => rest,
            Some(_) => return Err(LocationError::Unsupported),
        };
        let (bucket, prefix) = rest.split_once('/').unwrap_or((rest, ""));
        let retry = RetryConfig {
            max_retries: 3,
            retry_timeout: Duration::from_secs(20),
            ..RetryConfig::default()
        };
        let store = builder_from_environment()?
            .with_bucket_name(bucket)
            .with_retry(retry)
            .with_config(AmazonS3ConfigKey::Client(ClientConfigKey::Timeout), TRANSFER_TIMEOUT)
            .build()
            .map_err(LocationError::Bucket)?;
        Ok(Self(Location::Bucket(Arc::new(store), Path::from(prefix))))
    }

    /// Returns the prefix under which all files are, or `None` for a folder.
    pub fn prefix(&self) -> Option<&Path> {
        match &self.0 {
            Location::Bucket(_, prefix) => Some(prefix),
            Location::Folder(_) => None,
        }
    }

    /// Returns the store, and the path of the directory `name` in it. A missing folder is created, for its
    /// owner alone.
    pub fn directory(&self, name: &str) -> io::Result<(Arc<dyn ObjectStore>, Path)> {
        match &self.0 {
            Location::Bucket(store, prefix) => Ok((store.clone(), prefix.clone().join(name))),
            Location::Folder(folder) => {
                std::fs::DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
                let store = LocalFileSystem::new_with_prefix(folder).map_err(io::Error::other)?;
                let store = store.with_fsync(true).with_automatic_cleanup(true);
                Ok((Arc::new(store), Path::from(name)))
            }
        }
    }
}
