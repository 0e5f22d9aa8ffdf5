//! The agent: it enrols with a hub, keeps a link to it, and forwards the hub's requests to one
//! API server, each as its caller. It also keeps the addons that the hub orders.
//!
//! [`run()`] is all of it, set up by [`Options`]; [`worker`] is its twin for a plane's nodes. It does not know the hub's store.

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
mod link;
mod options;
mod outage;
mod policy;
mod retry;
mod run;
mod stream;
pub mod worker;
mod worker_dialer;

pub use identity_store::EnrolmentInfo;
pub use options::{IdentityLocation, Options, PlaneOptions};
pub use run::run;
