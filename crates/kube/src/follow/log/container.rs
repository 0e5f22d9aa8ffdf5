//! Whether a pod's container is still the one whose log was being followed.

use jiff::Timestamp;
use serde_json::Value;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Container {
    Same,
    /// It has restarted, or its pod is another of the same name.
    Replaced,
    /// The caller may not read the pod, or its times, which are whole seconds, leave it open.
    Unknown,
}

/// `name` is none for a pod's only container. `began` is when the log was first opened, by the API
/// server's clock, and `last_line` is by the node's.
pub(super) fn judge(
    pod: &[u8],
    name: Option<&str>,
    began: Option<Timestamp>,
    last_line: Option<Timestamp>,
) -> Container {
    let pod: Value = serde_json::from_slice(pod).unwrap_or_default();
    let second = |time: &Value| Some(time.as_str()?.parse::<Timestamp>().ok()?.as_second());
    if second(&pod["metadata"]["creationTimestamp"])
        .zip(began)
        .is_some_and(|(made, began)| made > began.as_second())
    {
        return Container::Replaced;
    }
    let lists = ["containerStatuses", "initContainerStatuses", "ephemeralContainerStatuses"];
    let mut statuses = lists.iter().filter_map(|list| pod["status"][list].as_array()).flatten();
    let status = statuses
        .find(|status| name.is_none_or(|name| status["name"] == name))
        .unwrap_or(&Value::Null);
    // While a container waits to start again, its log is that of its last run.
    let runs = [
        &status["state"]["running"],
        &status["state"]["terminated"],
        &status["lastState"]["terminated"],
    ];
    let started = runs.into_iter().find_map(|run| second(&run["startedAt"]));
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
                judge(pod.to_string().as_bytes(), Some("app"), Some(at(10)), Some(at(20))),
                expected,
                "{pod}"
            );
        }
        assert_eq!(judge(b"", None, Some(at(10)), None), Container::Unknown);
    }
}
