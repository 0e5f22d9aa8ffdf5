//! Control planes that a hub runs: etcd, an API server with its agent, a controller manager and a scheduler.
//!
//! A [`Plane`] is its spec, its [`Wishes`] and its [`Status`]. [`Plane::next_flow`] decides what is to be done, and
//! a [`Run`] does it, step by step, through a provider: [`Local`] processes, or pods in a cluster. All that it
//! needs of the hub is a [`Fleet`]. This crate knows neither the store nor HTTP routes.

mod addons;
pub mod backup;
mod blueprint;
mod checkup;
mod decide;
mod encryption;
mod etcd;
mod flow;
mod graphs;
mod hosted;
mod keys;
mod local;
mod ports;
mod provider;
mod record;
mod run;
mod steps;
mod webhooks;

use std::sync::Arc;

use async_trait::async_trait;
pub use blueprint::{AgentSettings, Blueprint, Part, Ports, Program};
pub use checkup::Checkups;
pub use flow::Setback;
use jiff::Timestamp;
pub use keys::{Account, Keys, Pair};
pub use local::{Local, LocalOptions, become_part};
pub use ports::free_port;
pub use record::{BackupCause, Errand, Health, Plane, Secrets, Stage, Status, Wishes};
pub use run::{Ending, Run};
pub use steps::ailment;
use towline_api::objects::{self, Extension, KubernetesVersion};
use towline_api::v1::ExtensionReport;
use towline_api::{ClusterName, HubUrl, Image, JoinToken, ObjectName, Period};
use towline_kube::Client;
use towline_runtime::Io;

/// What all of a hub's planes share.
pub struct Yard {
    /// Or why this hub runs no local planes.
    pub local: Result<Local, String>,
    /// Or why it keeps no backups.
    pub shelf: Result<backup::Shelf, String>,
    /// For hosted planes' agents.
    pub image: Image,
    pub certificate_ttl: Period,
    /// For each step.
    pub step_timeout: Period,
    /// Where the hub listens on its own machine.
    pub own_address: HubUrl,
    /// What else agents trust at the hub's URL, as PEM.
    pub outer_ca: Option<String>,
}

impl Yard {
    /// The exact version that a plane with this spec would run, if `wanted` is asked for.
    pub async fn version(
        &self,
        spec: &objects::Plane,
        wanted: Option<KubernetesVersion>,
    ) -> Result<KubernetesVersion, String> {
        match &spec.hosted {
            Some(_) => Ok(wanted.unwrap_or(hosted::DEFAULT_VERSION)),
            None => self.local.as_ref()?.version(wanted).await,
        }
    }
}

/// The hub, as one plane's flow needs it.
#[async_trait(?Send)]
pub trait Fleet {
    /// It fails for good once another replica has taken the flow over.
    async fn save(&self, status: &Status, secrets: &Secrets) -> Result<(), Setback>;

    fn is_linked(&self) -> bool;

    /// Revokes the plane's agent, and returns a token for the next.
    async fn enrol(&self) -> Result<JoinToken, Setback>;

    async fn revoke(&self) -> Result<(), Setback>;

    /// Passes a request through the plane's tunnel.
    async fn probe(&self) -> Result<(), Setback>;

    /// For the plane itself, or for its host.
    async fn client(&self, cluster: &ClusterName) -> Result<Arc<Client>, Setback>;

    /// A connection to the plane's etcd, through its agent.
    async fn etcd(&self) -> Result<Box<dyn Io>, Setback>;

    fn extension(&self, name: &ObjectName) -> Option<Extension>;

    /// Its last, with when that came.
    async fn report(
        &self,
        name: &ObjectName,
    ) -> Result<Option<(ExtensionReport, Timestamp)>, Setback>;
}
