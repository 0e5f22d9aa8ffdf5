//! Requests that steer the rollout of an Addon.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Fingerprint;

/// A request to return every cluster to an earlier revision.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Rollback")]
pub struct RollbackRequest {
    /// A revision in the Addon's history. The default is the last other one that was rolled out.
    pub revision: Option<Fingerprint>,
}

/// A request to approve the wave that waits for it.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Approve")]
pub struct ApprovalRequest {
    /// If this is set, the request fails unless this is the current revision.
    pub revision: Option<Fingerprint>,
    /// If this is set, the request fails unless this is the wave that waits.
    pub wave: Option<usize>,
}
