//! Runs control planes for a hub: etcd, an API server with its agent, a controller manager and a scheduler.
//!
//! A [`Plane`] has a spec, a [`DesiredState`] and a [`PlaneStatus`]. [`Plane::next_flow`] decides which flow
//! the plane needs, and a [`FlowRun`] runs that flow step by step. A provider runs the components, either as
//! processes ([`LocalProvider`]) or as pods in a cluster. Flows reach the hub only through a [`HubHandle`].
//! This crate knows neither the store nor HTTP routes.

mod addons;
pub mod backup;
mod config;
mod context;
mod decide;
mod encryption;
mod entry;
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
