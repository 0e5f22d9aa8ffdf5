//! The messages about addons that the hub and an agent exchange, on a stream of their own.
//!
//! The agent sends [`StatusReport`]s, and the hub sends lists of [`DesiredAddon`]s. The agent leaves an addon
//! unchanged if a list does not mention it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{AddonName, Fingerprint, Labels, Namespace, ParseError, Period, printable};

/// The size limit of one message from the hub.
pub const MAX_DESIRED_STATE_BYTES: u32 = 128 << 20;
/// The size limit of one message from an agent.
pub const MAX_STATUS_REPORT_BYTES: u32 = 4 << 20;
const MESSAGE_CHARS: usize = 8000;
const MAX_DRIFTED: usize = 20;

/// The facts that a template can read about its cluster. A fact that is `None` is undefined in the template.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClusterFacts {
    /// The cluster's name on the hub, or the kubeconfig's context.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// The cluster's labels on the hub.
    #[serde(default)]
    pub labels: Labels,
    /// The Kubernetes version, such as `v1.34.3`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    /// The CPU architecture of most nodes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub architecture: Option<String>,
    /// The number of nodes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nodes: Option<usize>,
    /// The cluster's DNS domain.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub domain: Option<String>,
}

/// A kind that is not pruned by default, because deleting it also deletes other objects or data.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(rename = "Guarded")]
pub enum ProtectedKind {
    /// Namespaces.
    Namespaces,
    /// CustomResourceDefinitions.
    Crds,
    /// PersistentVolumeClaims and PersistentVolumes.
    Claims,
}

impl ProtectedKind {
    /// Returns the name that `--also-delete` and `alsoDelete` take.
    pub fn name(self) -> &'static str {
        match self {
            Self::Namespaces => "namespaces",
            Self::Crds => "crds",
            Self::Claims => "claims",
        }
    }
}

impl std::str::FromStr for ProtectedKind {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let known = [Self::Namespaces, Self::Crds, Self::Claims];
        let found = known.into_iter().find(|kind| kind.name() == text);
        found.ok_or_else(|| ParseError::value("kind", text, "use namespaces, crds or claims"))
    }
}

/// What an agent does when someone else changes or deletes one of an addon's objects.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(rename = "Drift")]
pub enum DriftPolicy {
    /// The agent restores the object.
    #[default]
    #[serde(rename = "mend")]
    Correct,
    /// The agent only reports the object.
    Report,
}

/// What happens to an addon's objects when a cluster stops matching, or the Addon is deleted.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(rename = "Leaving")]
pub enum DeletionPolicy {
    /// The objects stay in the cluster, and drift is no longer corrected.
    #[default]
    Keep,
    /// The agent deletes the objects, by the usual pruning rules.
    Delete,
}

/// The settings of an Addon that reach every agent at once, without waiting for a wave.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SyncPolicy {
    /// Whether to take over objects that already exist.
    pub adopt: bool,
    /// Whether to delete and recreate an object whose immutable fields change.
    pub recreate: bool,
    /// The protected kinds that may be pruned.
    pub also_delete: Vec<ProtectedKind>,
    /// What to do about other people's edits.
    pub drift: DriftPolicy,
    /// Whether the agent must not apply, correct or delete anything.
    pub suspend: bool,
    /// What to do with the objects once the Addon no longer selects the cluster.
    pub when_unselected: DeletionPolicy,
    /// The time allowed for the apply, and separately for becoming ready.
    pub timeout: Period,
    /// The Addon's custom readiness rules.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub readiness_rules: Vec<Value>,
    /// Whether to run `post-` hooks and prune without waiting for readiness.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub finish_at_once: bool,
    /// Whether the agent must keep the objects that the addon no longer has, since another addon that has yet to
    /// arrive may adopt them. The hub sets this for each cluster.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub defers_pruning: bool,
}

/// The values that a chart sees in `.Release`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ChartRevision {
    /// The value of `.Release.Revision`.
    pub number: u32,
    /// The value of `.Release.IsUpgrade`.
    pub is_upgrade: bool,
}

/// Identifies what an addon's objects were rendered from.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct ContentVersion {
    /// The fingerprint of the Addon's source, values and patches.
    pub revision: Fingerprint,
    /// The fingerprint of the revision together with everything about one cluster that the objects may depend
    /// on.
    pub input: Fingerprint,
}

/// An Addon as rendered for one cluster. It holds secrets, so it has no `Debug`.
#[derive(Clone, Serialize, Deserialize)]
pub struct RenderedAddon {
    /// What the objects were rendered from.
    #[serde(rename = "edition")]
    pub version: ContentVersion,
    /// The namespace of objects that specify none.
    pub namespace: Namespace,
    /// The rendered manifests.
    pub objects: Vec<Value>,
    /// The release that the chart was rendered as, or `None` if the Addon has no chart.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub chart: Option<ChartRevision>,
}

/// The state that the hub wants one addon to have in one cluster.
#[derive(Clone, Serialize, Deserialize)]
pub struct DesiredAddon {
    /// The addon's name.
    pub addon: AddonName,
    /// The new policy, or `None` to keep the current policy.
    #[serde(rename = "conduct")]
    pub sync_policy: Option<SyncPolicy>,
    /// The new objects, or `None` to keep the objects that the cluster has.
    pub content: Option<RenderedAddon>,
    /// Whether the Addon has stopped selecting this cluster.
    #[serde(rename = "leave")]
    pub is_unselected: bool,
}

/// An agent's report on its cluster and its addons.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct StatusReport {
    /// The facts that the agent has gathered about the cluster.
    pub facts: ClusterFacts,
    /// The status of every addon that the agent manages.
    #[serde(rename = "reports")]
    pub addons: Vec<AddonStatus>,
}

/// The state of an addon on one cluster, or of a whole rollout.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum AddonState {
    /// The addon is waiting for its wave, for a dependency or for the cluster's agent.
    Waiting,
    /// The revision is being applied, or is not ready yet.
    Progressing,
    /// The revision is applied and ready.
    Ready,
    /// The revision could not be applied, or did not become ready in time.
    Failed,
    /// The Addon is suspended.
    Suspended,
    /// A newer release reported a state that this release does not know.
    #[serde(other)]
    Unknown,
}

impl std::fmt::Display for AddonState {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

/// The status of one addon, as its agent reports it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct AddonStatus {
    /// The addon's name.
    pub addon: AddonName,
    /// The content that `state` refers to.
    #[serde(rename = "edition")]
    pub version: ContentVersion,
    /// The policy that `state` refers to, or `None` if no setting would change the state.
    #[serde(rename = "conduct")]
    pub sync_policy: Option<SyncPolicy>,
    /// How far the agent has got.
    pub state: AddonState,
    /// What the addon is waiting for, or why it failed.
    pub message: String,
    /// The objects that someone has changed, and that the agent has not corrected.
    #[serde(default)]
    pub drifted: Vec<String>,
    /// When the status came about. An agent leaves this out, and the hub sets it by its own clock.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub times: Option<StatusTimes>,
}

/// The times by which the hub orders clusters and measures a soak.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct StatusTimes {
    /// When the cluster first reported its revision.
    pub received: jiff::Timestamp,
    /// When it entered its state.
    pub since: jiff::Timestamp,
}

impl AddonStatus {
    /// Returns the status with its texts shortened and made safe for a terminal.
    #[must_use]
    pub fn truncated(self) -> Self {
        let drifted =
            self.drifted.iter().take(MAX_DRIFTED).map(|object| printable(object, 400)).collect();
        Self { message: printable(&self.message, MESSAGE_CHARS), drifted, ..self }
    }
}
