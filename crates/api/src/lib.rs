//! The names, objects and messages that the hub, the agent and the CLI share.
//!
//! Types such as [`ClusterName`], [`HubUrl`], [`HubToken`] and [`Identity`] are validated when they are made.
//! [`link`] holds the messages that cross the link, [`objects`] holds the objects that users apply, and [`v1`]
//! holds the hub's own API. This crate does no I/O.

mod claims;
mod config;
pub mod headers;
mod identity;
mod ids;
mod image;
mod kubeconfig;
mod labels;
pub mod link;
mod names;
pub mod objects;
mod period;
mod principal;
mod remote_url;
pub mod request;
mod request_info;
mod schema;
mod status;
mod text;
mod token;
mod url;
pub mod v1;
mod version_range;

pub use claims::Claims;
pub use config::HubConfig;
pub use identity::{ExtraKey, Identity, Impersonation};
pub use ids::{
    AccessRequestId, AgentId, BatchId, ClusterId, Fingerprint, InstanceId, LinkId, Nonce,
    ReplicaId, RequestId, TokenId,
};
pub use image::{Image, Quantity};
pub use kubeconfig::{ExecConfig, Kubeconfig, KubeconfigCluster, KubeconfigUser, MergeError};
pub use labels::{LabelKey, LabelValue, Labels, MAX_LABELS};
pub use names::{
    AddonName, BackupId, ClusterIdentity, ClusterName, Domain, Group, Namespace, NodeName,
    ObjectName, RoleName, TokenName, User, Version,
};
pub use period::Period;
pub use principal::{AgentPrincipal, Generation, HUB_SERVER_NAME, Principal};
pub use remote_url::{RemoteUrl, is_loopback};
pub use request_info::RequestInfo;
pub use status::Status;
pub use text::{ParseError, closest_match, escape_controls_in_json, printable, redact_tokens};
pub use token::{Credential, Digest, HubToken, IdToken, JoinToken, Secret};
pub use url::{HubUrl, WebUrl};
pub use version_range::VersionRange;
