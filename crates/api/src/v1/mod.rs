//! The routes and bodies of the hub's own API, under `/towline/v1/`.
//!
//! Requests refuse unknown fields. Responses allow them, so an older CLI reads a newer hub.

mod access;
mod audit;
mod changes;
mod extensions;
mod openapi;
pub mod page;
mod planes;
mod routes;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::access::{
    Caller, ExplainRequest, Explanation, GrantMatch, IssuedToken, NewSession, NewToken,
    PublicIssuer, ReachableCluster, Token,
};
pub use self::audit::{
    Actor, AuditCursor, AuditEvent, AuditOutcome, AuditPage, AuditQuery, LatestEvents,
};
pub use self::changes::{ApplyRequest, Change, ChangeSet, DeleteRequest, Effect, StatusDetails};
pub use self::extensions::{
    DesiredPresence, ExtensionOrder, ExtensionReport, OrderReport, OrderState,
};
pub use self::openapi::openapi;
pub use self::planes::{
    NewPlane, NewWorker, PlaneAction, PlaneBackup, RestoreRequest, WatchPlane, WorkerBootstrap,
};
pub use self::routes::{Call, Need, PREFIX, Route};
pub use crate::objects::kinds::addon::{ClusterRollout, Rollout};
pub use crate::objects::kinds::grant::{ClaimMismatch, Role, WITHHELD_CLAIM_ADVICE};
pub use crate::objects::kinds::plane::status::{Flow, FlowKind, Phase, PlaneStatus, Step};
pub use crate::objects::{ObjectReference, StatusCause};
use crate::{ClusterId, ClusterName, HubUrl, JoinToken, LabelKey, Labels, Period, Version};

/// The hub itself. Certificates are PEM.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "Hub")]
pub struct HubInfo {
    pub url: HubUrl,
    pub version: Version,
    pub ca: String,
    /// What `--outer-ca` names.
    pub outer_ca: Option<String>,
    /// The last certificate of the chain in `--tls-cert`.
    pub given_chain_end: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewCluster {
    pub name: ClusterName,
    #[serde(default)]
    pub labels: Labels,
    /// How long the join token lasts.
    pub ttl: Period,
}

/// Other labels stay as they are.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "Relabel")]
pub struct RelabelRequest {
    pub set: Labels,
    pub remove: Vec<LabelKey>,
}

impl Cluster {
    /// The state of a plane that has no agent because it sleeps or is changing, which is no outage.
    pub fn planned_absence(&self) -> Option<&str> {
        let state = self.plane.as_deref().filter(|_| !self.connected);
        state.filter(|state| !["ready", "degraded", "failed"].contains(state))
    }
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewJoinToken {
    pub ttl: Period,
    /// Says that another Kubernetes cluster now has this name. All earlier agents are revoked.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub rebuilt: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct IssuedJoinToken {
    pub token: JoinToken,
    pub expires: Timestamp,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Cluster {
    pub name: ClusterName,
    pub id: ClusterId,
    pub labels: Labels,
    pub created: Timestamp,
    pub connected: bool,
    /// How many of its agents could take a request, on all replicas.
    #[serde(default)]
    pub agents: usize,
    /// When `connected` last changed. None if no agent has ever connected.
    pub since: Option<Timestamp>,
    pub agent_version: Option<Version>,
    /// Why the last link ended or the last agent was refused, while there is no link.
    pub last_error: Option<String>,
    /// Its state as a plane, such as hibernated. Null if it is none.
    #[serde(default)]
    pub plane: Option<String>,
}

/// It succeeds once a request has passed through the tunnel.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Probe")]
pub struct ProbeRequest {
    /// How long to wait for an agent. At most [`ProbeRequest::MAX_WAIT`].
    pub wait: Period,
}

impl ProbeRequest {
    pub const MAX_WAIT: Period = Period::from_secs(10);
}
