//! Planes as the hub shows them, and what can be asked of one.

use std::net::Ipv4Addr;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::objects::{self, Hosted, KubernetesVersion, Networks};
use crate::{BackupId, ClusterId, ClusterName, Domain, JoinToken, Labels, NodeName, Period};

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "PlaneStatus")]
pub struct Plane {
    pub name: ClusterName,
    /// That of its cluster.
    pub id: ClusterId,
    /// ready, degraded, hibernated or failed; or creating, reconciling, hibernating, waking, upgrading, backing up, restoring or deleting.
    pub state: String,
    /// The one that last ran.
    pub version: Option<KubernetesVersion>,
    /// The cluster that runs its pods. Null for a local plane.
    pub host: Option<ClusterName>,
    /// Where workers reach its API server. Null if none can.
    pub server: Option<String>,
    pub created: Timestamp,
    pub expires: Option<Timestamp>,
    pub last_backup: Option<BackupId>,
    /// Why a flow failed, or what is wrong with its programs, its etcd's space or its system pods.
    pub problem: Option<String>,
    /// Counts what has been asked of it.
    pub asked: u64,
    /// All that was asked up to this count is done, or has failed.
    pub settled: u64,
    /// Counts the changes to all this.
    pub revision: u64,
    /// The last few, with the latest last.
    pub flows: Vec<Flow>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum FlowKind {
    Create,
    Reconcile,
    Hibernate,
    Wake,
    Upgrade,
    Backup,
    Restore,
    Delete,
    /// From a newer hub.
    #[serde(other)]
    Unknown,
}

impl FlowKind {
    /// What a plane is while it runs.
    pub fn doing(self) -> &'static str {
        match self {
            Self::Create => "creating",
            Self::Reconcile => "reconciling",
            Self::Hibernate => "hibernating",
            Self::Wake => "waking",
            Self::Upgrade => "upgrading",
            Self::Backup => "backing up",
            Self::Restore => "restoring",
            Self::Delete => "deleting",
            Self::Unknown => "changing",
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Flow {
    pub kind: FlowKind,
    /// The plane's count of what was asked, when this began.
    pub asked: u64,
    pub state: Progress,
    pub began: Timestamp,
    pub ended: Option<Timestamp>,
    pub steps: Vec<Step>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Progress {
    Pending,
    Running,
    Done,
    Failed,
    /// Something else was asked for, or another step failed.
    #[serde(other)]
    Cancelled,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Step {
    pub name: String,
    pub state: Progress,
    pub began: Option<Timestamp>,
    pub ended: Option<Timestamp>,
    /// What it waits for, or why it failed.
    pub message: Option<String>,
    /// With a failure: the last Warning events, or the end of a program's log.
    pub details: Vec<String>,
}

impl Flow {
    pub fn failed_step(&self) -> Option<&Step> {
        self.steps.iter().find(|step| step.state == Progress::Failed)
    }

    pub fn failure(&self) -> Option<String> {
        let Step { name, message, .. } = self.failed_step()?;
        Some(format!(
            "{} failed at \"{name}\": {}",
            self.kind.doing(),
            message.as_deref().unwrap_or_default()
        ))
    }
}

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
pub enum Order {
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
pub struct Restore {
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
pub struct Joining {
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

impl Joining {
    pub const TTL: Period = Period::from_secs(3600);
}
