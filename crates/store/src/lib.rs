//! The hub's data and its migrations.
//!
//! A [`Store`] keeps clusters, their agents, tokens, objects, planes, replicas' leases and the audit log, in
//! SQLite or PostgreSQL, with the same SQL for both. A [`Delta`] updates a hub's copy in memory. The store
//! takes the time as an argument, holds secrets only as digests or encrypted, and knows nothing about HTTP.

mod addons;
mod agents;
mod audit;
mod audit_order;
mod changes;
mod clusters;
mod database;
mod deliveries;
mod dump;
mod environments;
mod identities;
mod leases;
mod migrations;
mod objects;
mod planes;
mod recordings;
mod rows;
mod settings;
mod states;
mod store;
mod tokens;
mod transaction;

pub use addons::StoredAddonSource;
pub use agents::{CertificateStatus, Enrolment, JoinRejection, JoinTokenRecord};
pub use audit::AuditBatch;
pub use audit_order::{OrderedBatch, SinkProgress};
pub use changes::{ChangedIds, Delta};
pub use clusters::ClusterRecord;
pub use database::{Error, Location, PostgresUrl};
pub use deliveries::Delivery;
pub use dump::Dump;
pub use environments::{EnvironmentEdit, EnvironmentRecord};
pub use leases::{Lease, LinkRecord, Replica};
pub use objects::{ObjectEdit, ObjectRecord};
pub use planes::{PlaneEdit, PlaneRecord};
pub use recordings::{RecordingRecord, RecordingUsage};
pub use settings::Setting;
pub use states::{ObjectState, Owner, SealedObject, SourceState};
pub use store::Store;
pub use tokens::{Session, TokenRecord};
pub use transaction::Revision;
