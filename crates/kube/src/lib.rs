//! Talking to a cluster's API server.
//!
//! A [`Source`] says where the address and credentials are, and a [`Client`] sends requests with
//! them, streaming both ways. [`follow`] carries a watch or a log across broken connections.
//! [`manifest`] reads files as kubectl does. This crate does not know the hub.

mod access;
mod client;
pub mod follow;
pub mod manifest;
mod pool;
mod source;

pub use client::{Client, RequestBody, Upgrading};
pub use pool::ResponseBody;
pub use source::Source;

use towline_api::Status;
use towline_runtime::DialError;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Config(String),
    #[error("cannot get credentials for the API server: {0}")]
    Credentials(String),
    #[error("the API server does not accept the credentials from {0}")]
    Rejected(String),
    /// Nothing was sent.
    #[error("cannot reach the API server at {server}: {source}")]
    Unreachable { server: String, source: DialError },
    /// The request may have arrived.
    #[error("the connection to the API server broke, so the request's outcome is unknown: {0}")]
    Broken(String),
    #[error(transparent)]
    Refused(#[from] Status),
}

impl Error {
    /// Whether the same request could succeed later with nothing changed on this side.
    pub fn may_pass(&self) -> bool {
        match self {
            Self::Unreachable { source, .. } => !matches!(source, DialError::Untrusted(_)),
            Self::Broken(_) => true,
            Self::Refused(status) => status.code.is_server_error() || status.code.as_u16() == 429,
            Self::Config(_) | Self::Credentials(_) | Self::Rejected(_) => false,
        }
    }

    pub fn is_status(&self, code: http::StatusCode) -> bool {
        matches!(self, Self::Refused(status) if status.code == code)
    }
}
