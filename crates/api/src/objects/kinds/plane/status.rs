//! A Plane's `status`, with the flows that have run on the plane.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::KubernetesVersion;
use crate::objects::Table;
use crate::{BackupId, ClusterId, ClusterName, Period};

/// The current state of a plane, and its recent flows.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "PlaneStatus")]
pub struct PlaneStatus {
    /// The plane's name, which is also its cluster's name.
    pub name: ClusterName,
    /// The id of the plane's cluster.
    pub id: ClusterId,
    /// `ready`, `degraded`, `hibernated` or `failed`. While a flow runs, the state is `creating`,
    /// `reconciling`, `hibernating`, `waking`, `upgrading`, `backing up`, `restoring`, `rotating` or
    /// `deleting`.
    pub state: String,
    /// The Kubernetes version that the plane last ran.
    pub version: Option<KubernetesVersion>,
    /// The cluster that runs the plane's pods. It is null for a local plane.
    pub host: Option<ClusterName>,
    /// Where workers reach the API server. It is null if no worker can.
    pub server: Option<String>,
    /// When the plane was created.
    pub created: Timestamp,
    /// When the plane's `lifetime` ends. It is null if the plane has no lifetime.
    pub expires: Option<Timestamp>,
    /// The plane's latest backup, if there is one.
    pub last_backup: Option<BackupId>,
    /// How far a rotation of the plane's keys has got. It is null if none is under way.
    #[serde(default)]
    pub rotation: Option<RotationPhase>,
    /// When the last rotation was finished. It is null if there has been none.
    #[serde(default)]
    pub rotated: Option<Timestamp>,
    /// Why a flow failed, or what is wrong with the plane's components, its space in etcd or its system pods.
    pub problem: Option<String>,
    /// A counter that increases with each request to change the plane.
    #[serde(rename = "asked")]
    pub generation: u64,
    /// Every request up to this value of the counter has finished or failed.
    #[serde(rename = "settled")]
    pub observed_generation: u64,
    /// A counter that increases with each change to this status.
    pub revision: u64,
    /// The last few flows, with the latest last.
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

/// How far a rotation of a plane's keys has got.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum RotationPhase {
    /// The new keys exist, and not every component uses them yet.
    Preparing,
    /// Every component uses the new keys, and still accepts the old ones.
    Prepared,
    /// The old keys are gone from the hub, and not yet from every component.
    Finishing,
}

/// What a flow does to its plane.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum FlowKind {
    /// Sets up a new plane.
    Create,
    /// Checks every component, and corrects what differs from the spec.
    Reconcile,
    /// Stops the plane, and keeps its data.
    Hibernate,
    /// Starts a hibernated plane.
    Wake,
    /// Moves the plane to another Kubernetes version.
    Upgrade,
    /// Writes a backup.
    Backup,
    /// Replaces the plane's objects by those of a backup.
    Restore,
    /// Starts or finishes the replacement of the plane's keys.
    Rotate,
    /// Stops the plane, and erases its data.
    Delete,
    /// A newer hub reported a flow that this release does not know.
    #[serde(other)]
    Unknown,
}

impl FlowKind {
    /// Returns the state of a plane while a flow of this kind runs.
    pub fn plane_state(self) -> &'static str {
        match self {
            Self::Create => "creating",
            Self::Reconcile => "reconciling",
            Self::Hibernate => "hibernating",
            Self::Wake => "waking",
            Self::Upgrade => "upgrading",
            Self::Backup => "backing up",
            Self::Restore => "restoring",
            Self::Rotate => "rotating",
            Self::Delete => "deleting",
            Self::Unknown => "changing",
        }
    }
}

/// A sequence of named steps that creates or changes a plane.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Flow {
    /// What the flow does.
    pub kind: FlowKind,
    /// The plane's counter of requests when the flow started.
    #[serde(rename = "asked")]
    pub generation: u64,
    /// How far the flow has got.
    pub state: Phase,
    /// When the flow started.
    #[serde(rename = "began")]
    pub started: Timestamp,
    /// When the flow ended. It is null until then.
    #[serde(rename = "ended")]
    pub finished: Option<Timestamp>,
    /// The flow's steps.
    pub steps: Vec<Step>,
}

/// How far a flow or a step has got.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(rename = "Progress")]
pub enum Phase {
    /// The work has not started.
    Pending,
    /// The work is in progress.
    Running,
    /// The work has succeeded.
    Done,
    /// The work has ended with an error.
    Failed,
    /// The work was abandoned, because another operation was requested or another step failed.
    #[serde(other)]
    Cancelled,
}

/// One step of a flow.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Step {
    /// The step's name, such as `start etcd`.
    pub name: String,
    /// How far the step has got.
    pub state: Phase,
    /// When the step started. It is null until then.
    #[serde(rename = "began")]
    pub started: Option<Timestamp>,
    /// When the step ended. It is null until then.
    #[serde(rename = "ended")]
    pub finished: Option<Timestamp>,
    /// What the step is waiting for, or why it failed.
    pub message: Option<String>,
    /// For a failed step, the last Warning Events or the end of a process's log.
    pub details: Vec<String>,
}

impl Flow {
    /// Returns the first step that has failed.
    pub fn failed_step(&self) -> Option<&Step> {
        self.steps.iter().find(|step| step.state == Phase::Failed)
    }

    /// Returns a sentence that names the failed step and its cause, if a step has failed.
    pub fn failure(&self) -> Option<String> {
        let Step { name, message, .. } = self.failed_step()?;
        Some(format!(
            "{} failed at \"{name}\": {}",
            self.kind.plane_state(),
            message.as_deref().unwrap_or_default()
        ))
    }
}
