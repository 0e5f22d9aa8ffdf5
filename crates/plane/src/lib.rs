//! Control planes that a hub runs: etcd, an API server with its agent, a controller manager and a scheduler.
//!
//! A [`Plane`] is its spec, its [`DesiredState`] and its [`PlaneStatus`]. [`Plane::next_flow`] decides what is to be done, and
//! a [`FlowRun`] does it, step by step, through a provider: [`LocalProvider`] processes, or pods in a cluster. All that it
//! needs of the hub is a [`HubHandle`]. This crate knows neither the store nor HTTP routes.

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

pub use config::{AgentSettings, Component, ControlPlaneConfig, Ports, Program};
pub use context::{BackupsUnavailable, LocalUnavailable, PlaneContext, VersionError};
pub use error::StepError;
pub use health::HealthChecker;
pub use hub::HubHandle;
pub use keys::{CertificateSubject, KeyPair, Keys};
pub use local::{LocalOptions, LocalProvider, ProgramError, exec_component};
pub use ports::free_port;
pub use run::{FlowResult, FlowRun, extension_problem};
pub use state::{
    BackupCause, DesiredState, Health, Operation, Plane, PlanePhase, PlaneSecrets, PlaneStatus,
};
