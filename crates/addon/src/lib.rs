//! Addons: sets of objects that are applied together, and pruned only where that is provably safe.
//!
//! [`source`] reads files and runs kubectl. [`render`] turns a [`Recipe`] into [`Manifest`]s, and a
//! [`Rendering`] does so for one cluster, which the recipe's charts can read. `plan` decides what to write
//! and delete, with no I/O. An [`Addon`] is one addon in one cluster: it applies, diffs and deletes.
//! A [`Charge`] keeps those that a hub has ordered. This crate knows neither the hub nor the terminal.

mod api;
mod apply;
mod change;
mod chart;
mod diff;
mod duplicates;
mod facts;
mod hook;
mod inventory;
mod keeper;
mod manifest;
mod marks;
mod plan;
mod prepare;
mod prospect;
pub mod render;
mod restart;
mod shelf;
pub mod source;
mod stage;
mod status;
mod survey;
mod want;

use std::sync::Arc;

pub use apply::Applied;
pub use change::{Action, Change, Note, without_flag_hint};
pub use chart::{Chart, Installation, Renderer, Rendering};
pub use diff::Difference;
pub use facts::{Gathered, gather_facts};
pub use keeper::{Charge, Reports};
pub use manifest::{Key, Manifest, without_nulls};
pub use plan::{Phase, Rules};
pub use prospect::{Occasion, Release};
pub use render::Recipe;
pub use shelf::{Revision, RevisionState, Summary, list};
pub use status::{Standing, Sync};
use towline_api::{AddonName, Namespace, Period};
use towline_kube::Client;

/// Where inventories are by default. Every cluster has it, and no tenant may write there.
pub const INVENTORY_NAMESPACE: &str = "kube-system";

/// One addon in one cluster.
pub struct Addon {
    pub client: Arc<Client>,
    pub name: AddonName,
    /// The namespace of its inventory.
    pub home: Namespace,
    /// For each call, with all its waits.
    pub timeout: Period,
}
