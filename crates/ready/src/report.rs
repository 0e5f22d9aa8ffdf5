//! What is known of an object that is waited for, and of what holds it up.

use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;
use towline_api::{Period, printable};

use crate::judge::{Readiness, ReadinessState};
use crate::view::Object;

const LINE_CHARS: usize = 1000;

/// Its texts are the cluster's, as they came.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub struct ObjectReport {
    pub kind: String,
    pub namespace: Option<String>,
    /// Empty for one that stands for several, as a selector does.
    pub name: String,
    /// None if there is no one object to judge.
    pub state: Option<ReadinessState>,
    pub reason: String,
    /// Whether it is as it was waited for. None for a cause.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub met: Option<bool>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub addresses: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub containers: Vec<ContainerReport>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub events: Vec<EventReport>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub causes: Vec<ObjectReport>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ContainerReport {
    pub name: String,
    pub state: String,
    /// Of its last run that ended.
    pub exit_code: Option<i64>,
    pub restarts: i64,
    pub log: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct EventReport {
    pub r#type: String,
    pub reason: String,
    pub message: String,
    pub source: String,
    /// When it last happened.
    pub time: Timestamp,
    pub count: i64,
}

impl ObjectReport {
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

    /// As kubectl names it.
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

    /// On one line that is safe for a terminal.
    pub fn summary(&self, with_namespace: bool) -> String {
        let word = match (self.met, self.state) {
            (Some(true), Some(ReadinessState::Ready)) => "ready: ".to_owned(),
            (Some(true), _) => "done: ".to_owned(),
            (Some(false), Some(ReadinessState::Ready) | None) => "waiting: ".to_owned(),
            (_, state) => state.map(|state| format!("{state}: ")).unwrap_or_default(),
        };
        format!("{}: {word}{}", self.title(with_namespace), printable(&self.reason, LINE_CHARS))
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

/// Lines that are safe for a terminal.
pub fn render_tree<'a>(
    findings: impl IntoIterator<Item = &'a ObjectReport>,
    with_namespaces: bool,
    now: Timestamp,
) -> Vec<String> {
    findings.into_iter().flat_map(|finding| finding.draw(with_namespaces, now)).collect()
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
