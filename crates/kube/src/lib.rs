//! Talking to a cluster's API server.
//!
//! A [`Source`] says where the address and credentials are, and a [`Client`] sends requests with
//! them, streaming both ways. [`follow`] carries a watch or a log across broken connections.
//! A [`Reflector`] reports every change to a [`Collection`]. [`manifest`] reads files as kubectl does.
//! A controller has [`inform`], an [`Election`] and [`Event`]s.
//! This crate does not know the hub.

mod access;
mod api;
mod client;
mod definitions;
mod direct;
mod discovery;
mod domain;
mod election;
mod event;
pub mod follow;
mod informer;
pub mod manifest;
mod metadata;
mod object_key;
mod oidc_user;
pub mod openshift;
mod pager;
mod pool;
pub mod protobuf;
mod reconcile;
mod reflector;
mod resource;
mod retry;
mod secret;
mod service;
mod source;

pub use api::{Api, Written, optional};
pub use client::{Client, RequestBody, Upgrading};
pub use definitions::DefinitionWatch;
pub use direct::{Direct, Trouble};
pub use discovery::{Found, KindName, discover};
pub use domain::{ClusterDomain, DomainSource, cluster_domain};
pub use election::Election;
pub use event::{Event, EventPacer, EventRecorder};
pub use informer::{ObjectKey, Update, inform};
pub use metadata::{Metadata, OwnerReference, PartialObject, null_as_default, object_meta};
pub use object_key::InvalidObjectKey;
pub use pager::{Page, PageMetadata, Pager};
pub use pool::ResponseBody;
pub use reconcile::{Mirror, ReconcileLoop, Reconciled};
pub use reflector::{Collection, Reflector, Sight};
pub use resource::{Resource, Scope, split_api_version};
pub use retry::{Attempts, RetryPolicy, retry_after};
pub use secret::{Secret, SecretData};
pub use service::Service;
pub use source::Source;

use http::StatusCode;
use towline_api::Status;
use towline_runtime::{DialError, Failure};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Config(String),
    #[error("cannot get credentials for the API server: {0}")]
    Credentials(String),
    /// Credentials that have worked could not be renewed just now. Nothing was sent.
    #[error("cannot renew the credentials for the API server: {0}")]
    Renewal(String),
    #[error("the API server does not accept the credentials from {0}")]
    Rejected(String),
    /// Nothing was sent.
    #[error("cannot reach the API server at {server}: {source}")]
    Unreachable { server: String, source: DialError },
    /// The request may have arrived.
    #[error("the connection to the API server broke, so the request's outcome is unknown: {0}")]
    Broken(String),
    /// The answer does not have the form of the type that it was read as.
    #[error("cannot read the API server's {kind}{}", .cause.as_ref().map(|cause| format!(": {cause}")).unwrap_or_default())]
    Undecodable { kind: String, cause: Option<serde_json::Error> },
    #[error(transparent)]
    Refused(#[from] Status),
}

impl Error {
    /// Whether the same request could succeed later with nothing changed on this side.
    pub fn may_pass(&self) -> bool {
        match self {
            Self::Unreachable { source, .. } => !matches!(source, DialError::Untrusted(_)),
            Self::Broken(_) | Self::Renewal(_) => true,
            Self::Refused(status) => status.code.is_server_error() || status.code.as_u16() == 429,
            Self::Config(_)
            | Self::Credentials(_)
            | Self::Rejected(_)
            | Self::Undecodable { .. } => false,
        }
    }

    pub fn is_status(&self, code: StatusCode) -> bool {
        matches!(self, Self::Refused(status) if status.code == code)
    }

    /// A plugin or a provider that has given credentials once is likely to do so again.
    fn in_renewal(self) -> Self {
        match self {
            Self::Credentials(cause) => Self::Renewal(cause),
            other => other,
        }
    }

    fn undecodable(kind: &str, cause: serde_json::Error) -> Self {
        // The cause may quote a value, which for a Secret must not reach a log.
        Self::Undecodable { kind: kind.to_owned(), cause: (kind != "Secret").then_some(cause) }
    }

    fn is_denial(&self) -> bool {
        matches!(self, Self::Rejected(_))
            || self.is_status(StatusCode::UNAUTHORIZED)
            || self.is_status(StatusCode::FORBIDDEN)
    }

    fn into_status(self) -> Status {
        match self {
            Self::Refused(status) => status,
            other if other.may_pass() => Status::bad_gateway(other),
            other => Status::new(StatusCode::UNAUTHORIZED, other),
        }
    }

    fn not_an_api_server(client: &Client) -> Self {
        Status::new(
            StatusCode::NOT_FOUND,
            format!(
                "{} does not answer as an API server does; check the kubeconfig's server",
                client.server()
            ),
        )
        .into()
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        if matches!(error, Error::Config(_)) || error.is_status(StatusCode::BAD_REQUEST) {
            Self::input(error)
        } else {
            Self::access(error)
        }
    }
}
