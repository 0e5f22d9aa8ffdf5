//! A Plane's `status`, with the flows that have run on the plane.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::KubernetesVersion;
use crate::objects::Table;
use crate::{BackupId, ClusterId, ClusterName, Period};

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "PlaneStatus")]
pub struct PlaneStatus {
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
    #[serde(rename = "asked")]
    pub generation: u64,
    /// All that was asked up to this count is done, or has failed.
    #[serde(rename = "settled")]
    pub observed_generation: u64,
    /// Counts the changes to all this.
    pub revision: u64,
    /// The last few, with the latest last.
    pub flows: Vec<Flow>,
}

impl PlaneStatus {
    /// Builds the table of `towline get planes` and `towline plane list`.
    pub fn table(planes: &[Self]) -> Table {
        fn optional(value: Option<impl ToString>) -> String {
            value.map(|value| value.to_string()).unwrap_or_default()
        }
        let now = Timestamp::now();
        let row = |plane: &Self| {
            [
                plane.name.to_string(),
                plane.state.clone(),
                optional(plane.version),
                plane.host.as_ref().map_or("local".to_owned(), ToString::to_string),
                Period::rounded_between(plane.created, now).to_string(),
                optional(plane.expires.map(|at| Period::rounded_between(now, at))),
                optional(plane.last_backup.as_ref()),
                optional(plane.problem.as_ref()),
            ]
        };
        let titles = ["NAME", "STATE", "VERSION", "HOST", "AGE", "LEFT", "LAST BACKUP", "PROBLEM"];
        Table::new(titles, planes.iter().map(row))
    }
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
    pub fn plane_state(self) -> &'static str {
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
    #[serde(rename = "asked")]
    pub generation: u64,
    pub state: Phase,
    #[serde(rename = "began")]
    pub started: Timestamp,
    #[serde(rename = "ended")]
    pub finished: Option<Timestamp>,
    pub steps: Vec<Step>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(rename = "Progress")]
pub enum Phase {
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
    pub state: Phase,
    #[serde(rename = "began")]
    pub started: Option<Timestamp>,
    #[serde(rename = "ended")]
    pub finished: Option<Timestamp>,
    /// What it waits for, or why it failed.
    pub message: Option<String>,
    /// With a failure: the last Warning events, or the end of a program's log.
    pub details: Vec<String>,
}

impl Flow {
    pub fn failed_step(&self) -> Option<&Step> {
        self.steps.iter().find(|step| step.state == Phase::Failed)
    }

    pub fn failure(&self) -> Option<String> {
        let Step { name, message, .. } = self.failed_step()?;
        Some(format!(
            "{} failed at \"{name}\": {}",
            self.kind.plane_state(),
            message.as_deref().unwrap_or_default()
        ))
    }
}
