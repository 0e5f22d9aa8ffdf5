//! Names, objects and messages that hub, agent and CLI share.
//!
//! A value here is valid once it exists: [`ClusterName`], [`HubUrl`], [`HubToken`], [`Identity`].
//! [`link`] holds what crosses the link, and [`v1`] the hub's own API. This crate does no I/O.

mod config;
pub mod headers;
mod identity;
mod ids;
mod kubeconfig;
mod labels;
pub mod link;
mod names;
mod period;
mod principal;
pub mod request;
mod status;
mod text;
mod token;
mod url;
pub mod v1;

pub use config::HubConfig;
pub use identity::{ExtraKey, Identity, Target};
pub use ids::{AgentId, ClusterId, InstanceId, LinkId, ReplicaId, RequestId, TokenId};
pub use kubeconfig::{Kubeconfig, KubeconfigCluster, KubeconfigUser};
pub use labels::{LabelKey, LabelValue, Labels, MAX_LABELS};
pub use names::{ClusterName, Group, ObjectName, User, Version};
pub use period::Period;
pub use principal::{AgentPrincipal, Generation, HUB_SERVER_NAME, Principal};
pub use status::Status;
pub use text::{Invalid, hide_tokens, printable};
pub use token::{Digest, HubToken, JoinToken, Secret};
pub use url::HubUrl;
