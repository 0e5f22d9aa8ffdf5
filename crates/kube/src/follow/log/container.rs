//! Whether a pod's container is still the one whose log was being followed.

use jiff::Timestamp;
use serde::Deserialize;

use crate::metadata::{Metadata, null_as_default};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Container {
    Same,
    /// The container has restarted, or its pod has been replaced by another of the same name.
    Replaced,
    /// The caller may not read the pod, or the pod's times, which are whole seconds, do not settle the
    /// question.
    Unknown,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Pod {
    metadata: Metadata,
    status: PodStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodStatus {
    #[serde(deserialize_with = "null_as_default")]
    container_statuses: Vec<ContainerStatus>,
    #[serde(deserialize_with = "null_as_default")]
    init_container_statuses: Vec<ContainerStatus>,
    #[serde(deserialize_with = "null_as_default")]
    ephemeral_container_statuses: Vec<ContainerStatus>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ContainerStatus {
    name: String,
    state: ContainerState,
    last_state: ContainerState,
}

#[derive(Default, Deserialize)]
struct ContainerState {
    running: Option<Run>,
    terminated: Option<Run>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Run {
    started_at: Option<Timestamp>,
}

impl ContainerStatus {
    /// Returns when the run that the log shows began. While a container waits to restart, that is its last
    /// run.
    fn started_at(&self) -> Option<Timestamp> {
        let runs = [&self.state.running, &self.state.terminated, &self.last_state.terminated];
        runs.into_iter().find_map(|run| run.as_ref()?.started_at)
    }
}

/// Decides whether the container in `pod` is still the followed one. `name` is `None` for a pod's only
/// container. `began` is when the log was first opened, by the API server's clock. `last_line` is the time
/// of the last line, by the node's clock.
pub(super) fn compare(
    pod: &[u8],
    name: Option<&str>,
    began: Option<Timestamp>,
    last_line: Option<Timestamp>,
) -> Container {
    let Pod { metadata, status } = serde_json::from_slice(pod).unwrap_or_default();
    let created = metadata.creation_timestamp;
    if created.zip(began).is_some_and(|(created, began)| created.as_second() > began.as_second()) {
        return Container::Replaced;
    }
    let lists = [
        status.container_statuses,
        status.init_container_statuses,
        status.ephemeral_container_statuses,
    ];
    let status = lists.iter().flatten().find(|status| name.is_none_or(|name| status.name == name));
    let started = status.and_then(ContainerStatus::started_at).map(|time| time.as_second());
    match started.zip(last_line.or(began)) {
        Some((started, seen)) if started < seen.as_second() => Container::Same,
        Some((started, seen)) if started > seen.as_second() => Container::Replaced,
        _ => Container::Unknown,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_container_that_started_after_the_last_line_is_another() {
        let at = |second| Timestamp::from_second(second).unwrap();
        for (made, state, started, expected) in [
            (1, "/state/running", 19, Container::Same),
            (1, "/state/terminated", 20, Container::Unknown),
            (1, "/lastState/terminated", 21, Container::Replaced),
            (11, "/state/running", 12, Container::Replaced),
        ] {
            let [_, outer, inner] = state.split('/').collect::<Vec<_>>()[..] else {
                unreachable!()
            };
            let pod = json!({"metadata": {"creationTimestamp": at(made)}, "status": {"containerStatuses": [
                {"name": "other", "state": {"running": {"startedAt": at(99)}}},
                {"name": "app", outer: {inner: {"startedAt": at(started)}}},
            ]}});
            assert_eq!(
                compare(pod.to_string().as_bytes(), Some("app"), Some(at(10)), Some(at(20))),
                expected,
                "{pod}"
            );
        }
        assert_eq!(compare(b"", None, Some(at(10)), None), Container::Unknown);
    }
}
