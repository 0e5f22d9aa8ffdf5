//! Views of a plane's pods and nodes. Each has only the fields that flows and health checks read.

use serde::Deserialize;
use towline_kube::{Metadata, null_as_default};

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct PodView {
    pub(crate) metadata: Metadata,
    pub(crate) spec: PodSpec,
    pub(crate) status: ObjectStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct PodSpec {
    pub(crate) node_name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct NodeView {
    pub(crate) metadata: Metadata,
    pub(crate) status: ObjectStatus,
}

/// The status of a pod or a node.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ObjectStatus {
    #[serde(deserialize_with = "null_as_default")]
    pub(crate) conditions: Vec<Condition>,
    pub(crate) container_statuses: Vec<ContainerStatus>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Condition {
    #[serde(rename = "type")]
    type_: String,
    pub(crate) status: String,
    #[serde(rename = "lastTransitionTime")]
    changed_at: Option<jiff::Timestamp>,
    pub(crate) reason: Option<String>,
    pub(crate) message: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct ContainerStatus {
    pub(crate) state: ContainerState,
    #[serde(rename = "restartCount")]
    pub(crate) restart_count: u32,
}

#[derive(Default, Deserialize)]
pub(crate) struct ContainerState {
    pub(crate) waiting: Option<Waiting>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Waiting {
    pub(crate) reason: Option<String>,
    pub(crate) message: String,
}

impl PodView {
    /// Returns why the pod has no node, or why one of its containers waits.
    pub(crate) fn why_not_started(&self) -> Option<&str> {
        let unscheduled = self.status.conditions.iter().filter(|one| one.type_ == "PodScheduled");
        let waiting =
            self.status.container_statuses.iter().filter_map(|one| one.state.waiting.as_ref());
        let messages =
            unscheduled.map(|one| &*one.message).chain(waiting.map(|state| &*state.message));
        messages.into_iter().find(|message| !message.is_empty())
    }

    /// Returns when the pod last became ready or unready, or else when it was created.
    pub(crate) fn readiness_changed_at(&self) -> Option<jiff::Timestamp> {
        let ready = self.status.conditions.iter().find(|one| one.type_ == "Ready");
        ready.and_then(|ready| ready.changed_at).or(self.metadata.creation_timestamp)
    }

    pub(crate) fn namespace(&self) -> &str {
        self.metadata.namespace.as_deref().unwrap_or_default()
    }
}

impl ObjectStatus {
    pub(crate) fn is_ready(&self) -> bool {
        self.conditions.iter().any(|one| one.type_ == "Ready" && one.status == "True")
    }
}
