//! An Addon's `status`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::link::addon::AddonState;
use crate::objects::Table;
use crate::{ClusterName, Fingerprint};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Rollout {
    pub state: AddonState,
    pub message: String,
    /// How many clusters are ready at the Addon's revision.
    pub ready: usize,
    /// All that it selects, by wave and name.
    pub clusters: Vec<ClusterRollout>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ClusterRollout {
    pub name: ClusterName,
    /// From 1.
    pub wave: usize,
    pub connected: bool,
    /// The one that it has, which may be an earlier one.
    pub revision: Option<Fingerprint>,
    pub state: AddonState,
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
