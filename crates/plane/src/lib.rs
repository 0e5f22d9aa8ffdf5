//! Control planes that a hub runs: etcd, an API server with its agent, a controller manager and a scheduler.
//!
//! A [`Plane`] is its spec, its [`Wishes`] and its [`Status`]. [`Plane::next_flow`] decides what is to be done, and
//! a [`Run`] does it, step by step, through a provider: [`Local`] processes, or pods in a cluster. All that it
//! needs of the hub is a [`Fleet`]. This crate knows neither the store nor HTTP routes.

mod addons;
pub mod backup;
mod config;
mod context;
mod decide;
mod encryption;
mod error;
mod etcd;
mod flow;
mod health;
mod hosted;
mod hub;
mod keys;
mod local;
mod ports;
mod provider;
mod run;
mod state;
mod step;
mod views;

pub use config::{AgentSettings, Blueprint, Part, Ports, Program};
pub use context::{BackupsUnavailable, LocalUnavailable, VersionError, Yard};
pub use error::Setback;
pub use health::Checkups;
pub use hub::Fleet;
pub use keys::{Account, KeyPair, Keys};
pub use local::{Local, LocalOptions, ProgramError, become_part};
pub use ports::free_port;
pub use run::{Ending, Run, ailment};
pub use state::{BackupCause, Errand, Health, Plane, Secrets, Stage, Status, Wishes};
