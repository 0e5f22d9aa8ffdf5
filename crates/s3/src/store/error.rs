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
    #[error("it holds nothing of this service, so it is not mounted or has been emptied")]
    Unmarked,
    #[error("it is the same place as the store {0}")]
    OtherStore(String),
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
