//! The requests that can be made of a plane, and their answers.

use std::net::Ipv4Addr;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::objects::{self, Hosted, KubernetesVersion, Networks};
use crate::{BackupId, ClusterName, Domain, JoinToken, Labels, NodeName, Period};

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewPlane {
    pub name: ClusterName,
    #[serde(default)]
    pub labels: Labels,
    #[serde(default)]
    pub spec: objects::Plane,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "lowercase", deny_unknown_fields)]
#[schemars(rename = "Order")]
pub enum PlaneAction {
    Hibernate {
        /// Even if a webhook would block waking, or pods that no controller owns would be lost.
        #[serde(default)]
        force: bool,
    },
    Wake,
    /// Check every part, and mend what differs.
    Reconcile,
    Upgrade {
        version: KubernetesVersion,
    },
    Backup,
    Delete {
        /// Even if its host or an extension does not answer, which leaves what they hold.
        #[serde(default)]
        force: bool,
    },
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WatchPlane {
    /// The answer comes once the revision is past this, or within 10 s.
    pub revision: u64,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "Restore")]
pub struct RestoreRequest {
    /// The plane whose backup it is. Another name makes a clone, with new keys.
    pub from: Option<ClusterName>,
    /// By default, the latest.
    pub backup: Option<BackupId>,
    /// For a new plane: where it runs, in place of where the backup's did.
    pub hosted: Option<Hosted>,
    pub local: bool,
    /// Needed if the plane exists, whose objects are then all replaced.
    pub replace: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct PlaneBackup {
    /// Its time, in UTC.
    pub id: BackupId,
    pub bytes: u64,
    /// Whether it holds what a restore replaced. Such a backup is restored only by its id.
    #[serde(default, rename = "beforeRestore")]
    pub is_before_restore: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewWorker {
    pub node: NodeName,
}

/// All that a machine needs to become a plane's node. Certificates and keys are PEM.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "Joining")]
pub struct WorkerBootstrap {
    pub node: NodeName,
    pub server: String,
    pub version: KubernetesVersion,
    pub ca: String,
    /// For the kubelet's first request, in which it asks for a certificate of its own.
    pub certificate: String,
    pub key: String,
    pub networks: Networks,
    pub domain: Domain,
    pub dns: Ipv4Addr,
    /// For `towline worker`, with what else it trusts at the hub's URL.
    pub token: JoinToken,
    pub outer_ca: Option<String>,
    /// Of the certificate and the token.
    pub expires: Timestamp,
}

impl WorkerBootstrap {
    pub const TTL: Period = Period::from_secs(3600);
}
