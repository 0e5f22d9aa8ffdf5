//! Putting towline's parts into a cluster, and telling how they stand.
//!
//! A [`Part`] in a namespace is an [`Installation`]: an addon whose manifests come from its options.
//! [`hub`], [`agent`], [`edge`] and [`balancer`] install one, [`upgrade`] takes a fleet's agents through that in waves,
//! [`status`] reports, and [`doctor`] looks for the cause. This crate does not know the terminal.

pub mod agent;
pub mod balancer;
mod cluster_dns;
mod config_file;
pub mod doctor;
pub mod edge;
pub mod hub;
mod installation;
mod installer;
mod manifests;
mod options;
mod part;
mod permissions;
pub mod status;
pub mod upgrade;
mod views;

pub use installation::{Installation, Reporter, Target};
pub use installer::Installer;
pub use options::{OptionChanges, Variable};
pub use part::Part;
