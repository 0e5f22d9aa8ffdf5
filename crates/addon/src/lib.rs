//! Addons: sets of objects that are applied together, and pruned only where that is provably safe.
//!
//! [`source`] finds and loads files. [`render`] turns a [`RenderInput`] into [`Manifest`]s, and a
//! [`ClusterRender`] does so for one cluster, which the addon's charts can read. `plan` decides what to write
//! and delete, with no I/O. An [`Addon`] is one addon in one cluster: it applies, diffs and deletes.
//! A [`Controller`] reconciles the addons that a hub sends. This crate knows neither the hub nor
//! the terminal.

mod addon;
mod api;
mod apply;
mod change;
mod cluster_render;
mod controller;
mod error;
mod facts;
mod hint;
mod inventory;
mod manifest;
mod masking;
mod plan;
mod prepare;
mod proposed_secrets;
mod reason;
mod release;
pub mod render;
mod secrets;
pub mod source;
mod status;

pub use addon::{Addon, INVENTORY_NAMESPACE};
pub use apply::compare::unified_diff;
pub use apply::diff::ObjectDiff;
pub use apply::outcome::ApplyOutcome;
pub use change::{Action, ApplyEvent, Change};
pub use cluster_render::{ClusterRender, Renderer};
pub use controller::{Controller, Reports};
pub use error::Error;
pub use facts::{GatheredFacts, gather_facts};
pub use hint::Audience;
pub use inventory::head::{Revision, RevisionState};
pub use inventory::listing::{AddonSummary, list};
pub use manifest::{Manifest, ObjectId, without_nulls};
pub use masking::{Masking, UnknownSecrets, mask_values};
pub use plan::options::{ApplyOptions, ApplyPhase};
pub use proposed_secrets::ProposedSecrets;
pub use release::{Release, Trigger};
pub use render::RenderInput;
pub use secrets::{SecretTexts, WITHHELD, without_stand_ins};
pub use source::chart::Chart;
pub use source::context::HelmTarget;
pub use status::{ObjectStatus, SyncState};
