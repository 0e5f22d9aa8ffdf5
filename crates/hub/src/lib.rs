//! The hub: it authenticates callers, finds the link to their cluster, and relays their requests.
//!
//! [`run`] starts a hub from [`Options`]. [`backup`], [`recovery`] and [`rotation`] work on the storage
//! of a hub that may be stopped. The crate does not know the terminal.
//!
//! Imports run one way. No module imports from a row below its own:
//!
//! | modules | job |
//! |---|---|
//! | `limits`, `error`, `database`, `in_flight`, `shutdown`, `executable` | small types that every part uses |
//! | `metrics`, `mirror`, `certificates`, `storage`, `inbound` | counters, following the store, TLS, files, connections |
//! | `audit`, `recordings`, `fleet` | the audit log; recorded sessions; the clusters and their links, in memory |
//! | `registry`, `replicas` | stored objects of any kind; the other hubs on the same database |
//! | `auth` | credentials, Issuers, Grants and requests for them |
//! | `links` | enrolling agents, running their links, and sending requests over those |
//! | `relay`, `apps`, `controllers` | callers' requests to clusters, and to Apps; the kinds that the hub acts on |
//! | `hub`, `http` | all the parts together, and the routes that lead to each |
//! | `startup` | building the parts, running them and stopping them |

mod apps;
mod audit;
mod auth;
pub mod backup;
mod certificates;
mod controllers;
mod database;
mod error;
mod executable;
mod fleet;
mod http;
mod hub;
mod in_flight;
mod inbound;
mod limits;
mod links;
mod metrics;
mod mirror;
mod recordings;
pub mod recovery;
mod registry;
mod relay;
mod replicas;
pub mod rotation;
mod shutdown;
mod startup;
mod storage;
#[cfg(test)]
mod tests;

pub use fleet::CompressionPolicy;
pub use towline_pki::Passphrase;
pub use towline_store::PostgresUrl;
pub use towline_tunnel::Compression;

pub use crate::audit::AuditOptions;
pub use crate::certificates::TlsFiles;
pub use crate::controllers::addons::render_for_hub;
pub use crate::controllers::planes::PlaneOptions;
pub use crate::recordings::{RecordedSessions, RecordingOptions};
pub use crate::startup::{Options, PodOptions, run};
pub use crate::storage::Storage;
