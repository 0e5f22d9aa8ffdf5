//! The bodies of the fleet page's routes.
//!
//! Only the page's own script uses them, with a cookie. They may change in any release, so the
//! OpenAPI document leaves them out.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize, Serializer};

pub use super::routes::{PAGE_HOME, PAGE_PREFIX, PageCall, PageRoute};
use super::{AuditEvent, Cluster, ClusterRollout, NewAccessRequest, PlaneStatus, Role};
use crate::link::addon::AddonState;
use crate::objects::{ObjectReference, Origin, SourceStatus};
use crate::{
    AccessRequestId, ClusterName, Digest, Fingerprint, HubUrl, ObjectName, RemoteUrl, Version,
};

/// A login with a pasted token.
#[derive(Deserialize)]
pub struct TokenLogin {
    /// A hub token or an ID token.
    pub token: String,
}

/// The hub, and who is logged in to it.
#[derive(Debug, Serialize)]
pub struct SessionView {
    /// The hub's public URL.
    pub url: HubUrl,
    /// The hub's release.
    pub version: Version,
    /// The Issuers through which a browser can log in.
    pub issuers: Vec<ObjectName>,
    /// The user, if one is logged in.
    pub user: Option<UserView>,
    /// Why the last login through an Issuer failed.
    pub failure: Option<String>,
}

/// A user who is logged in.
#[derive(Debug, Serialize)]
pub struct UserView {
    /// The user's alias, or else the full user name.
    pub name: String,
    /// The user's role in the hub.
    pub role: Option<Role>,
    /// The names of the views that have anything for the user.
    pub views: Vec<&'static str>,
}

/// One screenful of a table.
#[derive(Debug, Serialize)]
pub struct Rows<R> {
    /// How many rows match the filter.
    pub total: usize,
    /// How many matching rows come before these.
    pub offset: usize,
    /// How many rows a full screen has.
    pub step: usize,
    /// The rows to show.
    pub rows: Vec<R>,
}

/// The state of a cluster. The states that need attention sort first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum ClusterState {
    /// The cluster had an agent, and has none.
    Disconnected,
    /// The cluster's link is cut, and may still be resumed.
    Reconnecting,
    /// Requests reach the cluster.
    Connected,
    /// No agent has linked yet.
    New,
    /// The cluster is a plane that a flow is working on.
    Changing,
    /// The cluster is a hibernated plane.
    Hibernated,
}

impl ClusterState {
    /// Every state, in order.
    pub const ALL: [Self; 6] = [
        Self::Disconnected,
        Self::Reconnecting,
        Self::Connected,
        Self::New,
        Self::Changing,
        Self::Hibernated,
    ];

    /// Returns the name in JSON and in the page's filter.
    pub fn name(self) -> &'static str {
        match self {
            Self::Disconnected => "disconnected",
            Self::Reconnecting => "reconnecting",
            Self::Connected => "connected",
            Self::New => "new",
            Self::Changing => "changing",
            Self::Hibernated => "hibernated",
        }
    }
}

impl Serialize for ClusterState {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(self.name())
    }
}

/// The Clusters tab.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ClustersView {
    /// The hub's time, from which the page works out ages.
    pub now: Timestamp,
    /// The seconds that each sample of traffic covers.
    pub sample_seconds: u32,
    /// How many of the user's clusters are in each state, whatever the filter.
    pub counts: BTreeMap<ClusterState, usize>,
    /// The clusters to show.
    #[serde(flatten)]
    pub table: Rows<ClusterRow>,
}

/// One cluster in the Clusters tab.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ClusterRow {
    /// The cluster, as the API gives it.
    pub cluster: Cluster,
    /// The cluster's state.
    pub state: ClusterState,
    /// The API server's version, as it was last reported.
    pub kubernetes: Option<String>,
    /// The link's round-trip time, in milliseconds.
    pub round_trip_ms: Option<f64>,
    /// How often the cluster's links were resumed.
    pub resumes: u64,
    /// Bytes a second on the link, with the earliest sample first.
    pub traffic: Vec<u64>,
    /// The cluster's addons. Only a user with a role sees them.
    pub addons: Option<AddonCounts>,
    /// Whether the user would get a kubeconfig that has any rights there.
    pub offers_kubeconfig: bool,
}

/// The addons of one cluster.
#[derive(Debug, Serialize)]
pub struct AddonCounts {
    /// How many addons the cluster reports.
    pub all: usize,
    /// How many of them are ready.
    pub ready: usize,
    /// How many of them have failed.
    pub failed: usize,
}

/// The Addons tab.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct AddonsView {
    /// Whether the hub has no Addon at all.
    pub is_empty: bool,
    /// The sources that the chosen Addons come from, and the Repositories if none is chosen.
    pub sources: Vec<SourceRow>,
    /// The rollouts of the chosen Addons.
    pub addons: Vec<AddonSummary>,
    /// One row for each Addon on each cluster.
    #[serde(flatten)]
    pub table: Rows<AddonRow>,
}

/// The source that one Addon or Repository follows.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SourceRow {
    /// The Addon or the Repository.
    pub object: ObjectReference,
    /// The source's URL.
    pub url: RemoteUrl,
    /// Whether the object is suspended.
    pub is_suspended: bool,
    /// How far the hub has followed the source.
    #[serde(flatten)]
    pub status: SourceStatus,
}

/// Something that an administrator does on the page. Each names what was on the screen, so that it cannot
/// apply to a revision that has come since.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase", tag = "action")]
#[allow(missing_docs, reason = "each variant's comment describes its fields")]
pub enum PageAction {
    /// Approves this wave of this revision of an Addon.
    Approve { name: ObjectName, revision: Fingerprint, wave: usize },
    /// Returns an Addon to this revision.
    RollBack { name: ObjectName, revision: Fingerprint },
    /// Suspends or resumes an Addon or a Repository.
    Suspend { object: ObjectReference, suspend: bool },
}

/// How far one wave has come.
#[derive(Debug, Default, Serialize)]
pub struct WaveCounts {
    /// The wave, counted from 1.
    pub number: usize,
    /// How many clusters the wave has.
    pub all: usize,
    /// How many of them are ready.
    pub ready: usize,
    /// How many of them have failed.
    pub failed: usize,
}

/// One Addon's rollout over all its clusters.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct AddonSummary {
    /// The current revision.
    pub revision: Option<Fingerprint>,
    /// The commit or the artifact that the revision came from.
    pub origin: Option<Origin>,
    /// The waves that have clusters, in order.
    pub waves: Vec<WaveCounts>,
    /// The wave that waits for an approval.
    pub awaits_approval: Option<usize>,
    /// If the revision is there by a rollback, which revision it has replaced, and why.
    pub rollback: Option<String>,
    /// The revision that a rollback would return to.
    pub last_good: Option<Fingerprint>,
    /// The Addon's name.
    pub name: ObjectName,
    /// The state of the rollout as a whole.
    pub state: AddonState,
    /// What the rollout waits for, or why it has stopped.
    pub message: String,
    /// On how many clusters the Addon is ready.
    pub ready: usize,
    /// How many clusters the Addon selects.
    pub all: usize,
}

/// One Addon on one cluster.
#[derive(Debug, Serialize)]
pub struct AddonRow {
    /// The Addon's name.
    pub addon: ObjectName,
    /// The cluster, and the Addon's status there.
    pub on: ClusterRollout,
}

/// The Planes tab.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PlanesView {
    /// The hub's time, from which the page works out ages.
    pub now: Timestamp,
    /// Whether the hub has no plane at all.
    pub is_empty: bool,
    /// The planes to show.
    #[serde(flatten)]
    pub table: Rows<PlaneStatus>,
}

/// The Audit tab.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct AuditView {
    /// The latest matching events, with the latest first.
    pub events: Vec<AuditEvent>,
    /// The time from which a search for older events continues, if there may be any.
    pub older: Option<Timestamp>,
    /// Whether the search ran out of time.
    pub is_unfinished: bool,
    /// Whether the hub records no requests.
    pub is_off: bool,
}

/// One cluster, as the user's own rights there show it.
#[derive(Debug, Default, Serialize)]
pub struct ClusterView {
    /// The first nodes, with those that are not ready first.
    pub nodes: Vec<NodeRow>,
    /// How many nodes the cluster has.
    #[serde(rename = "nodeCount")]
    pub node_count: usize,
    /// The first objects that are not ready.
    pub unready: Vec<UnreadyRow>,
    /// How many objects are not ready.
    #[serde(rename = "unreadyCount")]
    pub unready_count: usize,
    /// What could not be read, and why.
    pub gaps: Vec<String>,
}

/// One node of a cluster.
#[derive(Debug, Serialize)]
pub struct NodeRow {
    /// The node's name.
    pub name: String,
    /// The node's readiness state.
    pub state: String,
    /// The reason for that state.
    pub reason: String,
    /// The kubelet's version.
    pub version: String,
    /// The node's allocatable CPU.
    pub cpu: String,
    /// The node's allocatable memory.
    pub memory: String,
}

/// An object that is not ready.
#[derive(Debug, Serialize)]
pub struct UnreadyRow {
    /// The object's namespace, if it has one.
    pub namespace: Option<String>,
    /// The object, as `kind/name`.
    pub title: String,
    /// The object's readiness state.
    pub state: String,
    /// The reason for that state.
    pub reason: String,
    /// The lines in which `towline wait` would give the causes.
    pub causes: Vec<String>,
}

/// The result of a search across the fleet.
#[derive(Debug, Default, Serialize)]
pub struct SearchView {
    /// The first matches, by cluster, namespace and name.
    pub rows: Vec<SearchRow>,
    /// How many objects match.
    pub total: usize,
    /// How many clusters were asked.
    pub asked: usize,
    /// The clusters that did not answer, each with the cause.
    pub unanswered: BTreeMap<ClusterName, String>,
}

/// One object that a search has found.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct SearchRow {
    /// The cluster that has the object.
    pub cluster: ClusterName,
    /// The object's namespace, which is empty if it has none.
    pub namespace: String,
    /// The object's name.
    pub name: String,
    /// The other columns that kubectl would show, each as its title and its text.
    pub cells: Vec<(String, String)>,
}

/// An App that the user may open.
#[derive(Debug, Serialize)]
pub struct AppRow {
    /// The App's name.
    pub name: ObjectName,
    /// The App's URL.
    pub url: String,
    /// The cluster that runs the App.
    pub cluster: ClusterName,
}

/// A request to log the browser in to an App, which has sent the browser here.
#[derive(Debug, Deserialize)]
pub struct OpenApp {
    /// The App's name.
    pub app: ObjectName,
    /// The digest of a secret in the browser's cookie for the App's host.
    pub state: Digest,
    /// The path and query to return to.
    pub to: String,
}

/// Something that a user does about access on request.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
#[allow(missing_docs, reason = "each variant's comment describes its fields")]
pub enum AccessAction {
    /// Asks for a Grant.
    Request(NewAccessRequest),
    /// Approves the request with this id, or denies or ends it.
    Review { id: AccessRequestId, approve: bool },
}

/// A request for a kubeconfig.
#[derive(Debug, Deserialize)]
pub struct KubeconfigRequest {
    /// The one cluster that the kubeconfig reaches.
    pub cluster: ClusterName,
}

/// A kubeconfig to download. It holds a token, so it has no `Debug`.
#[derive(Serialize)]
pub struct KubeconfigView {
    /// The file's YAML.
    pub text: String,
    /// When the file's token expires.
    pub expires: Option<Timestamp>,
    /// What the user should know before using the file.
    pub warnings: Vec<String>,
}
