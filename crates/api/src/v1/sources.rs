//! Checking sources on request, and previewing an apply.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Change;
use crate::objects::{CommitId, Object, ObjectReference, SourceStatus};
use crate::{ClusterName, ObjectName};

/// A request to check sources now, without waiting for their intervals.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
#[schemars(rename = "Sync")]
pub struct SyncRequest {
    /// The Addons and Repositories to check. The default is all that follow a source.
    pub objects: Vec<ObjectReference>,
    /// Whether to accept a commit that does not descend from the last one. Only an administrator may ask.
    pub allow_rewrite: bool,
}

/// The result of checking sources.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct SyncResult {
    /// Each object that was checked.
    pub sources: Vec<CheckedSource>,
    /// What the check has changed, and each Addon of those sources that it has left unchanged.
    pub changes: Vec<Change>,
}

/// An object's source after a check.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct CheckedSource {
    /// The Addon or the Repository.
    pub object: ObjectReference,
    /// How far the hub has followed its source.
    pub status: SourceStatus,
}

/// The answer to a webhook.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct WebhookReceipt {
    /// The Addons and Repositories whose sources are now being checked.
    pub checking: Vec<ObjectReference>,
}

/// A request to suspend or resume an Addon or a Repository.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Suspend")]
pub struct SuspendRequest {
    /// The new value of `spec.suspend`.
    pub suspend: bool,
}

/// A request to show what an apply would change.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Diff")]
pub struct DiffRequest {
    /// The objects, as manifests.
    #[schemars(with = "Vec<Object>")]
    #[serde(default)]
    pub objects: Vec<Value>,
    /// If this is set, the objects are all that this Repository would hold, so deletions are shown too.
    pub repository: Option<ObjectName>,
    /// A commit from which the hub reads the Repository's objects itself, in place of `objects`.
    pub commit: Option<CommitId>,
}

/// What an apply would change.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct DiffResult {
    /// The hub's objects that would change.
    pub objects: Vec<HubObjectDiff>,
    /// What the objects' authors probably did not intend.
    pub warnings: Vec<String>,
}

/// What would change in one of the hub's objects, and so in the clusters.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct HubObjectDiff {
    /// The object, and what would happen to it.
    #[serde(flatten)]
    pub change: Change,
    /// A unified diff of the object's YAML, with no header.
    pub diff: String,
    /// For an Addon, its clusters. Those with the same result form one group.
    pub groups: Vec<ClusterGroup>,
}

/// Clusters on which an Addon would make the same changes.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct ClusterGroup {
    /// The clusters' names, in order.
    pub clusters: Vec<ClusterName>,
    /// What the comparison has found on each of them.
    #[serde(flatten)]
    pub result: ClusterDiff,
}

/// What an Addon would change on one cluster.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", tag = "result")]
pub enum ClusterDiff {
    /// The cluster was compared.
    Compared {
        /// The objects that would change.
        objects: Vec<ClusterObjectDiff>,
    },
    /// The Addon would fail before it changed anything.
    Failed {
        /// The cause.
        message: String,
    },
    /// The cluster could not be compared.
    Unknown {
        /// The cause.
        message: String,
    },
}

/// What would happen to one object in a cluster.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct ClusterObjectDiff {
    /// The object's kind, name and namespace.
    pub object: String,
    /// The action, as `towline addon diff` names it, such as `created`, `configured`, `deleted` or `failed`.
    pub action: String,
    /// Why the action would be taken, or would fail.
    pub reason: Option<String>,
    /// A unified diff of the object's YAML, with no header and no secret.
    pub diff: String,
}
