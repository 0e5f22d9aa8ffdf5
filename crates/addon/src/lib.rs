//! Addons: sets of objects that are applied together, and pruned only where that is provably safe.
//!
//! [`source`] finds and loads files. [`render`] turns a [`Recipe`] into [`Manifest`]s, and a
//! [`Rendering`] does so for one cluster, which the recipe's charts can read. `plan` decides what to write
//! and delete, with no I/O. An [`Addon`] is one addon in one cluster: it applies, diffs and deletes.
//! A [`Controller`] reconciles the addons that a hub has ordered. This crate knows neither the hub nor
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
mod plan;
mod prepare;
mod reason;
mod release;
pub mod render;
pub mod source;
mod status;

pub use addon::{Addon, INVENTORY_NAMESPACE};
pub use apply::diff::ObjectDiff;
pub use apply::outcome::Applied;
pub use change::{Action, Change, Note};
pub use cluster_render::{Renderer, Rendering};
pub use controller::{Controller, Reports};
pub use error::Error;
pub use facts::{Gathered, gather_facts};
pub use hint::Audience;
pub use inventory::head::{Revision, RevisionState};
pub use inventory::listing::{AddonSummary, list};
pub use manifest::{Key, Manifest, without_nulls};
pub use plan::options::{Phase, Rules};
pub use release::{Occasion, Release};
pub use render::Recipe;
pub use source::chart::Chart;
pub use source::helm::HelmTarget;
pub use status::{ObjectStatus, SyncState};
