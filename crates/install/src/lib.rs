//! Installs towline's parts in a cluster, and reports their status.
//!
//! A [`Part`] in a namespace is an [`Installation`], which is an addon whose manifests are built from its
//! options. The modules [`hub`], [`agent`], [`edge`], [`balancer`] and [`s3`] each install one part. [`upgrade`]
//! reinstalls a fleet's agents in waves, [`status`] reports on the parts, and [`doctor`] looks for the cause
//! of a fault. This crate does not know the terminal.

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
pub mod s3;
pub mod status;
pub mod upgrade;
mod views;

pub use installation::{Installation, Reporter, Target};
pub use installer::Installer;
pub use options::{OptionChanges, Variable};
pub use part::Part;
