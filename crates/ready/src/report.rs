//! Reports on the objects of a wait, and on what keeps them from being ready.

use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;
use towline_api::{Period, printable};

use crate::judge::{Readiness, ReadinessState};
use crate::view::Object;

const LINE_CHARS: usize = 1000;

/// The state of one object, with its causes. The strings come unescaped from the cluster.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub struct ObjectReport {
    /// The object's kind, such as `Deployment`.
    pub kind: String,
    /// The object's namespace. It is `None` for a cluster-scoped object, and for a selection in all namespaces.
    pub namespace: Option<String>,
    /// The object's name. It is empty if the report stands for several objects, such as those of a selector.
    pub name: String,
    /// The object's readiness, or `None` if there is no single object to judge.
    pub state: Option<ReadinessState>,
    /// A phrase that explains the state, or why the wait's conditions are met or unmet.
    pub reason: String,
    /// Whether the object meets the wait's conditions. It is `None` in the report of a cause.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub met: Option<bool>,
    /// The load balancer addresses of a Service or an Ingress.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub addresses: Vec<String>,
    /// A pod's containers that are not ready, with the most severe problem first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub containers: Vec<ContainerReport>,
    /// The object's latest Warning events, oldest first. An unbound claim with none has its Normal events.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub events: Vec<EventReport>,
    /// The objects that hold this one up, such as its pods, claims or a quota.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub causes: Vec<ObjectReport>,
}

/// A container that is not ready.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ContainerReport {
    /// The container's name in its pod.
    pub name: String,
    /// A phrase that follows the name, such as `exited with code 3`.
    pub state: String,
    /// The exit code of the last run that ended, if any has.
    pub exit_code: Option<i64>,
    /// The number of times that the kubelet has restarted the container.
    pub restarts: i64,
    /// The last lines of the container's log, which may hold secrets. It is empty if the log cannot be read.
    pub log: Vec<String>,
}

/// A Kubernetes Event about an object.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct EventReport {
    /// The Event's type: `Warning` or `Normal`.
    pub r#type: String,
    /// The short, machine-readable reason, such as `BackOff`.
    pub reason: String,
    /// The reporter's description of what happened.
    pub message: String,
    /// The component that reported the Event, such as `kubelet`.
    pub source: String,
    /// When the Event last occurred.
    pub time: Timestamp,
    /// How often the Event has occurred, which is at least once.
    pub count: i64,
}

impl ObjectReport {
    /// Creates a report of an object's readiness, with no events and no causes.
    pub fn of(object: &Value, Readiness { state, reason }: Readiness) -> Self {
        let object = Object(object);
        Self {
            kind: object.kind().to_owned(),
            namespace: object.namespace().map(str::to_owned),
            name: object.name().to_owned(),
            state: Some(state),
            reason,
            ..Self::default()
        }
    }

    /// Names the object as `kind/name`, as kubectl does.
    pub fn title(&self, with_namespace: bool) -> String {
        let name = if self.name.is_empty() { String::new() } else { format!("/{}", self.name) };
        let namespace = self
            .namespace
            .as_ref()
            .filter(|_| with_namespace)
            .map(|namespace| format!(" in {namespace}"));
        printable(
            &format!("{}{name}{}", self.kind.to_lowercase(), namespace.unwrap_or_default()),
            LINE_CHARS,
        )
    }

    /// Returns the title, the state and the reason, on one line that is safe for a terminal.
    pub fn summary(&self, with_namespace: bool) -> String {
        format!("{}: {}", self.title(with_namespace), self.summary_without_title())
    }

    /// Returns the state and the reason, for a message that already names the object.
    pub fn summary_without_title(&self) -> String {
        let word = match (self.met, self.state) {
            (Some(true), Some(ReadinessState::Ready)) => "ready: ".to_owned(),
            (Some(true), _) => "done: ".to_owned(),
            (Some(false), Some(ReadinessState::Ready) | None) => "waiting: ".to_owned(),
            (_, state) => state.map(|state| format!("{state}: ")).unwrap_or_default(),
        };
        format!("{word}{}", printable(&self.reason, LINE_CHARS))
    }

    fn draw(&self, with_namespace: bool, now: Timestamp) -> Vec<String> {
        let containers =
            self.containers.iter().map(|ContainerReport { name, state, restarts, log, .. }| {
                let restarts = if *restarts == 0 {
                    String::new()
                } else {
                    format!(", after {restarts} restart{}", if *restarts == 1 { "" } else { "s" })
                };
                let lines = [format!("container {name} {state}{restarts}")]
                    .into_iter()
                    .chain(log.iter().map(|line| format!("| {}", line.replace('\t', "    "))));
                lines.map(|line| printable(&line, LINE_CHARS)).collect::<Vec<_>>()
            });
        let events = self.events.iter().map(
            |EventReport { r#type, reason, message, source, time, count }| {
                let times = if *count > 1 { format!(", {count} times") } else { String::new() };
                vec![printable(
                    &format!(
                        "{type} {reason} from {source}, {} ago{times}: {}",
                        Period::rounded_between(*time, now),
                        message.trim()
                    ),
                    LINE_CHARS,
                )]
            },
        );
        let parts: Vec<Vec<String>> = containers
            .chain(events)
            .chain(self.causes.iter().map(|cause| cause.draw(false, now)))
            .collect();
        let mut lines = vec![self.summary(with_namespace)];
        for (index, part) in parts.iter().enumerate() {
            let (first, other) =
                if index + 1 == parts.len() { ("└─ ", "   ") } else { ("├─ ", "│  ") };
            lines.extend(
                part.iter()
                    .enumerate()
                    .map(|(row, line)| format!("{}{line}", if row == 0 { first } else { other })),
            );
        }
        lines
    }
}

/// Draws each report with its containers, events and causes as a tree, in lines that are safe for a terminal.
pub fn render_tree<'a>(
    reports: impl IntoIterator<Item = &'a ObjectReport>,
    with_namespaces: bool,
    now: Timestamp,
) -> Vec<String> {
    reports.into_iter().flat_map(|report| report.draw(with_namespaces, now)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tree_shows_all_and_no_control_character() {
        let hostile = || "a\x1b[2J\nb".to_owned();
        let event = EventReport {
            r#type: "Warning".into(),
            reason: "BackOff".into(),
            message: hostile(),
            source: "kubelet".into(),
            time: Timestamp::UNIX_EPOCH,
            count: 3,
        };
        let container = ContainerReport {
            name: "app".into(),
            state: "exited with code 3".into(),
            exit_code: Some(3),
            restarts: 1,
            log: vec![hostile()],
        };
        let pod = ObjectReport {
            kind: "Pod".into(),
            name: hostile(),
            reason: hostile(),
            containers: vec![container],
            events: vec![event],
            ..ObjectReport::default()
        };
        let job = ObjectReport {
            kind: "Job".into(),
            name: "j".into(),
            namespace: Some("n".into()),
            state: Some(ReadinessState::Failed),
            reason: "x".into(),
            causes: vec![pod],
            ..ObjectReport::default()
        };
        let expected = r"job/j in n: failed: x
└─ pod/a\u{1b}[2J\nb: a\u{1b}[2J\nb
   ├─ container app exited with code 3, after 1 restart
   │  | a\u{1b}[2J\nb
   └─ Warning BackOff from kubelet, 1m5s ago, 3 times: a\u{1b}[2J\nb";
        assert_eq!(
            render_tree([&job], true, Timestamp::from_second(65).unwrap()).join("\n"),
            expected
        );
    }
}
