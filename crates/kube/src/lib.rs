//! Talking to a cluster's API server.
//!
//! - A [`ConfigSource`] says where the address and credentials are, and a [`Client`] sends requests with them.
//! - An [`Api`] reads and writes typed objects. A [`RetryPolicy`] repeats requests, and a [`Pager`] pages lists.
//! - A [`Reflector`] reports every change to a [`Collection`], and a [`DefinitionWatch`] waits for a kind.
//! - A controller is built from a [`Mirror`], a [`ReconcileLoop`], a [`LeaderElection`] and an [`EventRecorder`].
//! - [`follow`] carries a watch or a log across broken connections.
//! - [`manifest`] reads files as kubectl does.
//!
//! This crate does not know the hub.

mod api;
mod client;
mod collection;
mod discovery;
mod domain;
mod election;
mod error;
mod event;
pub mod follow;
pub mod manifest;
mod metadata;
mod object_key;
pub mod openshift;
mod pager;
pub mod protobuf;
mod reader;
mod reconcile;
mod resource;
mod retry;
mod secret;
mod selector;
mod service;
#[cfg(test)]
mod tests;
mod watch;

pub use api::{Api, Written, optional};
pub use client::{Client, ConfigSource, RequestBody, ResponseBody, UpgradeResponse};
pub use collection::Collection;
pub use discovery::{Discovered, KindName, discover};
pub use domain::{ClusterDomain, DomainSource, cluster_domain};
pub use election::LeaderElection;
pub use error::{ConfigError, ConfigProblem, ConnectionError, CredentialsError, Error};
pub use event::{Event, EventPacer, EventRecorder};
pub use metadata::{Metadata, OwnerReference, PartialObject, null_as_default, object_meta};
pub use object_key::{InvalidObjectKey, ObjectKey};
pub use pager::{Page, PageMetadata, Pager};
pub use reader::{Outage, RetryingReader};
pub use reconcile::{Mirror, ReconcileLoop, Reconciled};
pub use resource::{Resource, Scope, split_api_version};
pub use retry::{Attempts, RetryPolicy, retry_after};
pub use secret::{SecretData, SecretRef};
pub use selector::LabelSelector;
pub use service::ServiceAddresses;
pub use watch::{DefinitionWatch, InformerEvent, Reflector, WatchEvent, inform, inform_versions};
