//! The routes and bodies of the hub's own API, under `/towline/v1/`.
//!
//! Requests refuse unknown fields. Responses allow them, so an older CLI reads a newer hub.

mod access;
mod audit;
mod changes;
mod extensions;
mod fleet;
mod openapi;
pub mod page;
mod planes;
mod recordings;
mod requests;
mod rollouts;
mod routes;
mod sources;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::access::{
    Caller, ExplainRequest, Explanation, GrantMatch, IssuedToken, NewSession, NewToken,
    PublicIssuer, ReachableCluster, Token,
};
pub use self::audit::{
    Actor, AuditCursor, AuditEvent, AuditOutcome, AuditPage, AuditQuery, AuditTail, FollowAudit,
    LatestEvents,
};
pub use self::changes::{ApplyRequest, Change, ChangeSet, DeleteRequest, Effect, StatusDetails};
pub use self::extensions::{
    AbsenceReason, DesiredPresence, ExtensionOrder, ExtensionReport, OrderReport, OrderState,
};
pub use self::fleet::{Environment, FleetMember, NewEnvironment};
pub use self::openapi::openapi;
pub use self::planes::{
    NODE_CA_ANNOTATION, NewPlane, NewWorker, PlaneAction, PlaneBackup, RestoreRequest,
    RestoreWindow, WatchPlane, WorkerBootstrap,
};
pub use self::recordings::{
    Recording, RecordingEnding, RecordingList, RecordingQuery, ReplayPage, ReplayRequest,
};
pub use self::requests::{
    AccessOverview, AccessRequest, AccessRequestStatus, AccessReview, NewAccessRequest, NewReview,
    Person, RequestState, RequestableGrant,
};
pub use self::rollouts::{ApprovalRequest, RollbackRequest};
pub use self::routes::{Call, PREFIX, RequiredAccess, Route};
pub use self::sources::{
    CheckedSource, ClusterDiff, ClusterGroup, ClusterObjectDiff, DiffRequest, DiffResult,
    HubObjectDiff, SuspendRequest, SyncRequest, SyncResult, WebhookReceipt,
};
pub use crate::objects::kinds::addon::{
    Approval, ClusterRollout, History, HistoryEntry, Rollout, RolloutOutcome,
};
pub use crate::objects::kinds::grant::{ClaimMismatch, Role, WITHHELD_CLAIM_ADVICE};
pub use crate::objects::kinds::plane::status::{
    Flow, FlowKind, Phase, PlaneStatus, RotationPhase, Step,
};
pub use crate::objects::{ObjectReference, StatusCause};
use crate::{ClusterId, ClusterName, HubUrl, JoinToken, LabelKey, Labels, Period, Version};

/// The hub's URL, version and CAs. Certificates are PEM.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "Hub")]
pub struct HubInfo {
    /// The hub's public URL.
    pub url: HubUrl,
    /// The hub's release.
    pub version: Version,
    /// The hub's own CA.
    pub ca: String,
    /// The certificates in the hub's `--outer-ca`.
    pub outer_ca: Option<String>,
    /// The last certificate of the chain in `--tls-cert`.
    pub given_chain_end: Option<String>,
}

/// A request to add a cluster, and to get its first join token.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewCluster {
    /// The cluster's name.
    pub name: ClusterName,
    /// The cluster's labels.
    #[serde(default)]
    pub labels: Labels,
    /// How long the join token lasts.
    pub ttl: Period,
}

/// A request to change a cluster's labels. Labels that it does not mention stay as they are.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "Relabel")]
pub struct RelabelRequest {
    /// The labels to add or overwrite.
    pub set: Labels,
    /// The keys of the labels to remove.
    pub remove: Vec<LabelKey>,
}

impl Cluster {
    /// Returns the state of a plane that has no agent because it is hibernated or changing, which is not an
    /// outage.
    pub fn planned_absence(&self) -> Option<&str> {
        let state = self.plane.as_deref().filter(|_| !self.connected);
        state.filter(|state| !["ready", "degraded", "failed"].contains(state))
    }
}

/// A request for another join token for an existing cluster.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewJoinToken {
    /// How long the join token lasts.
    pub ttl: Period,
    /// Declares that another Kubernetes cluster has taken over this name. All earlier agents are revoked.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub rebuilt: bool,
}

/// A new join token.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct IssuedJoinToken {
    /// The whole token, including its secret.
    pub token: JoinToken,
    /// When the token expires.
    pub expires: Timestamp,
}

/// A cluster of the hub, and the state of its connection.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Cluster {
    /// The cluster's name.
    pub name: ClusterName,
    /// The cluster's id. A later cluster of the same name has another id.
    pub id: ClusterId,
    /// The cluster's labels.
    pub labels: Labels,
    /// When the cluster was added.
    pub created: Timestamp,
    /// Whether an agent of the cluster is connected.
    pub connected: bool,
    /// How many of the cluster's agents could take a request, over all replicas.
    #[serde(default)]
    pub agents: usize,
    /// When `connected` last changed. It is null if no agent has ever connected.
    pub since: Option<Timestamp>,
    /// The release of the cluster's agent, if it is known.
    pub agent_version: Option<Version>,
    /// While the cluster has no link, why the last link ended or the last agent was rejected.
    pub last_error: Option<String>,
    /// The state of the cluster's plane, such as `hibernated`. It is null if the cluster is not a plane.
    #[serde(default)]
    pub plane: Option<String>,
}

/// A request to test a cluster's tunnel. It succeeds once a request has passed through the tunnel.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Probe")]
pub struct ProbeRequest {
    /// How long to wait for an agent. The limit is 10 s.
    pub wait: Period,
}

impl ProbeRequest {
    /// The upper limit of `wait`.
    pub const MAX_WAIT: Period = Period::from_secs(10);
}
