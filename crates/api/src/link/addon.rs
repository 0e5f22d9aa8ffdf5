//! What hub and agent say of addons, on a stream of their own.
//!
//! The agent sends [`StatusReport`], and the hub lists of [`DesiredAddon`]s. An addon that gets no order is left as it is.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{AddonName, Fingerprint, Labels, Namespace, ParseError, Period, printable};

/// Of one message from the hub, and of one from an agent.
pub const MAX_DESIRED_STATE_BYTES: u32 = 128 << 20;
pub const MAX_STATUS_REPORT_BYTES: u32 = 4 << 20;
const MESSAGE_CHARS: usize = 8000;
const MAX_DRIFTED: usize = 20;

/// What a template knows of its cluster. What is not known is undefined there.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClusterFacts {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    #[serde(default)]
    pub labels: Labels,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    /// That of most nodes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub architecture: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nodes: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub domain: Option<String>,
}

/// Kinds whose deletion takes other objects, or data, with it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(rename = "Guarded")]
pub enum ProtectedKind {
    Namespaces,
    Crds,
    /// PersistentVolumeClaims and PersistentVolumes.
    Claims,
}

impl ProtectedKind {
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

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(rename = "Drift")]
pub enum DriftPolicy {
    #[default]
    #[serde(rename = "mend")]
    Correct,
    Report,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(rename = "Leaving")]
pub enum DeletionPolicy {
    #[default]
    Keep,
    Delete,
}

/// The settings of an Addon that reach every agent at once, whatever its wave.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SyncPolicy {
    pub adopt: bool,
    pub recreate: bool,
    pub also_delete: Vec<ProtectedKind>,
    pub drift: DriftPolicy,
    pub suspend: bool,
    pub when_unselected: DeletionPolicy,
    pub timeout: Period,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub readiness_rules: Vec<Value>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub finish_at_once: bool,
}

/// What a chart is told in `.Release`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ChartRevision {
    pub number: u32,
    pub is_upgrade: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct ContentVersion {
    /// Of the Addon's source, values and patches.
    pub revision: Fingerprint,
    /// Of that, and of all about one cluster that its objects may depend on.
    pub input: Fingerprint,
}

/// An Addon as it is rendered for one cluster. It holds secrets.
#[derive(Clone, Serialize, Deserialize)]
pub struct RenderedAddon {
    #[serde(rename = "edition")]
    pub version: ContentVersion,
    pub namespace: Namespace,
    pub objects: Vec<Value>,
    /// None if the Addon has no chart.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub chart: Option<ChartRevision>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct DesiredAddon {
    pub addon: AddonName,
    /// None to go on as before.
    #[serde(rename = "conduct")]
    pub sync_policy: Option<SyncPolicy>,
    /// None to go on with what the cluster has.
    pub content: Option<RenderedAddon>,
    /// The Addon is no longer for this cluster.
    #[serde(rename = "leave")]
    pub is_unselected: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct StatusReport {
    pub facts: ClusterFacts,
    /// Of every addon that the agent keeps.
    #[serde(rename = "reports")]
    pub addons: Vec<AddonStatus>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum AddonState {
    /// For its wave, a dependency or its agent.
    Waiting,
    Progressing,
    Ready,
    Failed,
    Suspended,
    #[serde(other)]
    Unknown,
}

impl std::fmt::Display for AddonState {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct AddonStatus {
    pub addon: AddonName,
    /// What the state is of.
    #[serde(rename = "edition")]
    pub version: ContentVersion,
    /// None if no setting would change the state.
    #[serde(rename = "conduct")]
    pub sync_policy: Option<SyncPolicy>,
    pub state: AddonState,
    pub message: String,
    /// Objects that someone has changed, and that were left so.
    #[serde(default)]
    pub drifted: Vec<String>,
}

impl AddonStatus {
    /// Short, and safe for a terminal.
    #[must_use]
    pub fn truncated(self) -> Self {
        let drifted =
            self.drifted.iter().take(MAX_DRIFTED).map(|object| printable(object, 400)).collect();
        Self { message: printable(&self.message, MESSAGE_CHARS), drifted, ..self }
    }
}
