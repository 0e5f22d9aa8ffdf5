//! An Addon's `status`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::link::addon::AddonState;
use crate::objects::{SourceStatus, Table};
use crate::{ClusterName, Fingerprint, ObjectName};

/// The progress of an Addon over all the clusters that it selects.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Rollout {
    /// The state of the rollout as a whole.
    pub state: AddonState,
    /// What the rollout is waiting for, or why it has stopped.
    pub message: String,
    /// How many clusters are ready at the Addon's revision.
    pub ready: usize,
    /// The wave that waits for an approval, if one does.
    pub awaits_approval: Option<usize>,
    /// If the current revision is there by a rollback, which revision it has replaced, and why.
    pub rollback: Option<String>,
    /// How far the hub has followed the source. It is null if the Addon follows none itself.
    pub source: Option<SourceStatus>,
    /// The Repository that manages the Addon, if one does.
    pub repository: Option<ObjectName>,
    /// Every cluster that the Addon selects, ordered by wave and name.
    pub clusters: Vec<ClusterRollout>,
}

/// The progress of an Addon on one cluster.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ClusterRollout {
    /// The cluster's name.
    pub name: ClusterName,
    /// The cluster's wave, counted from 1.
    pub wave: usize,
    /// Whether the cluster has an agent. If it has none, the other fields show the agent's last report.
    pub connected: bool,
    /// The revision that the cluster has, which may be older than the Addon's revision.
    pub revision: Option<Fingerprint>,
    /// The addon's state on this cluster.
    pub state: AddonState,
    /// What the cluster is waiting for, or why it failed.
    pub message: String,
    /// Up to 20 objects that someone has changed, under `drift: report`.
    pub drifted: Vec<String>,
}

pub(super) fn table(clusters: &[ClusterRollout]) -> Table {
    let row = |cluster: &ClusterRollout| {
        [
            cluster.name.to_string(),
            cluster.wave.to_string(),
            if cluster.connected { "connected" } else { "away" }.to_owned(),
            cluster.revision.map(|revision| revision.to_string()).unwrap_or_default(),
            cluster.state.to_string(),
            cluster.message.clone(),
        ]
    };
    Table::new(
        ["CLUSTER", "WAVE", "AGENT", "REVISION", "STATE", "MESSAGE"],
        clusters.iter().map(row),
    )
}
