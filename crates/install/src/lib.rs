//! Putting towline's parts into a cluster, and telling how they stand.
//!
//! A [`Part`] in a namespace is an [`Installation`]: an addon whose manifests come from its options.
//! [`hub`], [`agent`], [`edge`] and [`balancer`] install one, [`upgrade`] takes a fleet's agents through that in waves,
//! [`status`] reports, and [`doctor`] looks for the cause. This crate does not know the terminal.

pub mod agent;
pub mod balancer;
mod config;
pub mod doctor;
pub mod edge;
pub mod hub;
mod installation;
mod manifests;
mod options;
mod preflight;
mod recipe;
mod rights;
mod rollout;
mod rules;
pub mod status;
pub mod upgrade;

use std::fmt;

pub use installation::{Installation, Target};
pub use options::{Changes, Variable};
pub use recipe::Recipe;
use towline_addon::Note;
use towline_api::Namespace;
use towline_kube::Resource;

/// Told what happens, as it does.
pub type Tell<'a> = &'a dyn Fn(Note);

const DEFAULT_NAMESPACE: &str = "towline";

#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Part {
    Hub,
    Agent,
    Edge,
    Balancer,
}

impl Part {
    pub const ALL: [Self; 4] = [Self::Hub, Self::Agent, Self::Edge, Self::Balancer];

    /// Of its addon, its workload and most of its other objects.
    pub fn name(self) -> &'static str {
        match self {
            Self::Hub => "towline-hub",
            Self::Agent => "towline-agent",
            Self::Edge => "towline-edge",
            Self::Balancer => "towline-balancer",
        }
    }

    /// The balancer's pods need more than the other parts' namespace allows.
    fn default_namespace(self) -> Namespace {
        let name = if self == Self::Balancer { self.name() } else { DEFAULT_NAMESPACE };
        name.parse().expect("it is a namespace")
    }

    /// What runs its pods.
    fn workload(self) -> Resource {
        Resource::built_in(if self == Self::Balancer { "DaemonSet" } else { "Deployment" })
    }

    /// The name of one of its other objects.
    fn own(self, suffix: &str) -> String {
        format!("{}-{suffix}", self.name())
    }

    fn selector(self) -> String {
        format!("app.kubernetes.io/name={}", self.name())
    }
}

impl fmt::Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name().trim_start_matches("towline-"))
    }
}

fn items(value: &serde_json::Value) -> &[serde_json::Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}
