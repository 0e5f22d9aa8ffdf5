//! The agent. It enrols with a hub, keeps a link to that hub, and forwards the hub's requests to one
//! API server, impersonating each caller. It also reconciles the addons that the hub sends.
//!
//! [`run()`] runs a cluster's agent with the given [`Options`], and [`worker`] runs the agent on a plane's
//! node. This crate knows nothing about the hub's store.

mod addons;
mod binding;
mod cluster_identity;
mod dial;
mod egress;
mod enrol;
mod error;
mod forward;
mod health;
mod identity_store;
mod impersonation;
mod kubelet;
mod kubelet_trust;
mod link;
mod options;
mod outage;
mod policy;
mod retry;
mod run;
mod service;
mod stream;
pub mod worker;
mod worker_dialer;

pub use identity_store::EnrolmentInfo;
pub use options::{IdentityLocation, Options, PlaneOptions};
pub use run::run;
