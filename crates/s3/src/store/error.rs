//! Why a call to a store failed.

use std::io;
use std::sync::Arc;

use towline_api::printable;
use towline_runtime::{causes, files};

use crate::crypto::OpenError;

/// Why a call to a store failed. Each message completes a sentence that names the store.
#[derive(Debug, thiserror::Error)]
pub(crate) enum StoreError {
    #[error("a file is missing")]
    NotFound,
    #[error("it is full")]
    Full,
    #[error("it did not answer in time")]
    TimedOut,
    #[error(
        "it holds nothing under this master key, so it is not mounted, has been emptied, or belongs to another key"
    )]
    Unmarked,
    #[error("it is the store {0}, and can be used only under that name")]
    OtherStore(String),
    #[error(
        "it holds another service that has the same master key; to recover that one, run `towline s3 rebuild` with this store and an empty data directory"
    )]
    OtherOrigin,
    #[error("the folder {} does not exist", .0.display())]
    NoParent(std::path::PathBuf),
    #[error("its file \"store\" cannot be read: {0}")]
    BadMarker(OpenError),
    #[error(transparent)]
    Io(io::Error),
    #[error("{}", printable(&causes(.0), 500))]
    Cloud(object_store::Error),
    #[error(transparent)]
    Certificates(#[from] files::Error),
    #[error(transparent)]
    Settings(Arc<StoreError>),
}

impl From<io::Error> for StoreError {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::NotFound => Self::NotFound,
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => Self::Full,
            _ => Self::Io(error),
        }
    }
}

impl From<object_store::Error> for StoreError {
    fn from(error: object_store::Error) -> Self {
        match error {
            object_store::Error::NotFound { .. } => Self::NotFound,
            error => Self::Cloud(error),
        }
    }
}
