//! The stored format of audit events: lines of JSON, each after a one-byte marker. Stored batches must stay
//! readable.
//!
//! `@` marks an [`Actor`], which later lines name by its index among the batch's actors. `-` marks a request,
//! and `!` marks a count of lost events.

use std::borrow::Cow;
use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use towline_api::objects::Kind;
use towline_api::v1::{Actor, AuditEvent, AuditOutcome, AuditQuery, PREFIX};
use towline_api::{RequestId, RequestInfo};
use towline_store::AuditBatch;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct EventLine {
    #[serde(rename = "a", skip_serializing_if = "Option::is_none")]
    pub(super) actor: Option<usize>,
    /// When the request began, in microseconds since the Unix epoch.
    #[serde(rename = "t")]
    pub(super) micros: i64,
    #[serde(rename = "i")]
    pub(super) id: RequestId,
    #[serde(rename = "f", skip_serializing_if = "Option::is_none")]
    pub(super) from: Option<IpAddr>,
    #[serde(rename = "x", skip_serializing_if = "Option::is_none")]
    pub(super) forwarded_for: Option<String>,
    #[serde(rename = "as", skip_serializing_if = "Option::is_none")]
    pub(super) acting_as: Option<String>,
    #[serde(rename = "c", skip_serializing_if = "Option::is_none")]
    pub(super) cluster: Option<String>,
    #[serde(rename = "v")]
    pub(super) verb: Cow<'static, str>,
    #[serde(rename = "p")]
    pub(super) path: String,
    /// The name of what the request created in the hub.
    #[serde(rename = "n", skip_serializing_if = "Option::is_none")]
    pub(super) created: Option<String>,
    /// Whether the request was a dry run. `None` means unknown for a deletion in a cluster, and false
    /// otherwise.
    #[serde(rename = "dry", skip_serializing_if = "Option::is_none")]
    pub(super) dry_run: Option<bool>,
    #[serde(rename = "ct", skip_serializing_if = "Option::is_none")]
    pub(super) container: Option<String>,
    #[serde(rename = "pg", skip_serializing_if = "Option::is_none")]
    pub(super) program: Option<String>,
    #[serde(rename = "ex", skip_serializing_if = "Option::is_none")]
    pub(super) exit_code: Option<i32>,
    #[serde(rename = "s", skip_serializing_if = "Option::is_none")]
    pub(super) code: Option<u16>,
    /// The outcome, if it does not follow from the status code.
    #[serde(rename = "o", skip_serializing_if = "Option::is_none")]
    pub(super) outcome: Option<AuditOutcome>,
    #[serde(rename = "d")]
    pub(super) took_micros: u64,
    #[serde(rename = "m", skip_serializing_if = "Option::is_none")]
    pub(super) detail: Option<String>,
}

impl EventLine {
    pub(super) fn new(time: Timestamp, id: RequestId) -> Self {
        Self {
            actor: None,
            micros: time.as_microsecond(),
            id,
            from: None,
            forwarded_for: None,
            acting_as: None,
            cluster: None,
            verb: "".into(),
            path: String::new(),
            created: None,
            dry_run: None,
            container: None,
            program: None,
            exit_code: None,
            code: None,
            outcome: None,
            took_micros: 0,
            detail: None,
        }
    }

    pub(super) fn into_event(self, actor: Actor) -> AuditEvent {
        let given = |text: &str| Some(text.to_owned()).filter(|text| !text.is_empty());
        let (resource, namespace, name) =
            match (RequestInfo::from_path(&self.path), self.path.strip_prefix(PREFIX)) {
                (Some(RequestInfo { group, namespace, resource, name, subresource, .. }), _) => {
                    let part = |marker, text| {
                        given(text).map(|text| format!("{marker}{text}")).unwrap_or_default()
                    };
                    (
                        Some(format!("{resource}{}{}", part('.', group), part('/', subresource))),
                        given(namespace),
                        given(name),
                    )
                }
                (None, Some(own)) if self.cluster.is_none() => {
                    let mut segments = own.trim_start_matches("objects/").split('/');
                    let plural = |first: &str| {
                        first
                            .parse::<Kind>()
                            .map_or(first.to_owned(), |kind| kind.plural().to_owned())
                    };
                    (
                        segments.next().map(plural),
                        None,
                        self.created.or_else(|| segments.next().and_then(given)),
                    )
                }
                _ => (None, None, None),
            };
        let may_be_dry = self.cluster.is_some() && self.verb.starts_with("delete");
        AuditEvent {
            time: time(self.micros),
            id: self.id,
            actor,
            acting_as: self.acting_as,
            from: self.from.map(|ip| ip.to_string()),
            forwarded_for: self.forwarded_for,
            cluster: self.cluster,
            verb: self.verb.into_owned(),
            path: self.path,
            resource,
            namespace,
            name,
            dry_run: self.dry_run.or((!may_be_dry).then_some(false)),
            container: self.container,
            program: self.program,
            exit_code: self.exit_code,
            code: self.code,
            outcome: self.outcome.unwrap_or(match self.code {
                Some(0..=399) => AuditOutcome::Ok,
                Some(401 | 403) => AuditOutcome::Denied,
                _ => AuditOutcome::Failed,
            }),
            duration_ms: self.took_micros as f64 / 1000.0,
            detail: self.detail,
        }
    }
}

fn time(micros: i64) -> Timestamp {
    Timestamp::from_microsecond(micros).unwrap_or_default()
}

/// A batch that is still being filled.
#[derive(Default)]
pub(super) struct Batch {
    text: Vec<u8>,
    /// Each actor's index, by the address of its `Arc`. The `Arc` is kept, so that no other actor can reuse
    /// the address.
    actors: HashMap<usize, (usize, Arc<Actor>)>,
    span: Option<(i64, i64)>,
}

fn write(text: &mut Vec<u8>, marker: u8, value: &impl Serialize) {
    text.push(marker);
    serde_json::to_writer(&mut *text, value).expect("these types have only string keys");
    text.push(b'\n');
}

impl Batch {
    pub(super) fn len(&self) -> usize {
        self.text.len()
    }

    pub(super) fn add(&mut self, actor: Option<&Arc<Actor>>, line: &mut EventLine) {
        line.actor = actor.map(|actor| {
            let next = self.actors.len();
            let known = self.actors.entry(Arc::as_ptr(actor).addr()).or_insert_with(|| {
                write(&mut self.text, b'@', actor);
                (next, actor.clone())
            });
            known.0
        });
        write(
            &mut self.text,
            if line.outcome == Some(AuditOutcome::Lost) { b'!' } else { b'-' },
            line,
        );
        let (earliest, latest) = self.span.unwrap_or((line.micros, line.micros));
        self.span = Some((earliest.min(line.micros), latest.max(line.micros)));
    }

    /// Takes the events and leaves the batch empty. Returns `None` if there were no events.
    pub(super) fn take(&mut self, is_unprivileged: bool) -> Option<AuditBatch> {
        let Self { mut text, span, .. } = std::mem::take(self);
        let (earliest, latest) = span?;
        text.shrink_to_fit();
        let events = String::from_utf8(text).expect("JSON is UTF-8");
        // The store keeps milliseconds, and rounds down.
        Some(AuditBatch {
            id: towline_pki::random(),
            earliest: time(earliest),
            latest: time(latest + 999),
            is_unprivileged,
            events,
        })
    }
}

pub(super) fn search(text: &str, query: &AuditQuery) -> serde_json::Result<Vec<AuditEvent>> {
    // Most lines can be skipped without being parsed.
    let id = query.id.map(|id| id.to_string());
    let is_plain = |word: &&String| !word.contains(|c: char| c.is_control() || "\"\\".contains(c));
    let words: Vec<&String> = [&query.cluster, &query.namespace, &query.name, &id]
        .into_iter()
        .flatten()
        .filter(is_plain)
        .collect();
    let mut may_match = query.matches_actor(&Actor::default());
    let mut actors = Vec::new();
    let mut found = Vec::new();
    for (marker, json) in text.lines().filter_map(|line| line.split_at_checked(1)) {
        if marker == "@" {
            let actor: Actor = serde_json::from_str(json)?;
            may_match |= query.matches_actor(&actor);
            actors.push(actor);
        } else if marker == "!" || (may_match && words.iter().all(|word| json.contains(*word))) {
            let line: EventLine = serde_json::from_str(json)?;
            let actor = line.actor.and_then(|index| actors.get(index)).cloned().unwrap_or_default();
            found.extend(Some(line.into_event(actor)).filter(|event| query.matches(event)));
        }
    }
    Ok(found)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const STORED: &str = r#"@{"user":"towline:oidc:ci:a","alias":"bot","token":null,"project":"shop/api","ref":"main","job":"7"}
-{"a":0,"t":1000001,"i":"0000000000000001","f":"10.0.0.1","x":"10.0.0.2","as":"ann","c":"prod","v":"patch","p":"/apis/apps/v1/namespaces/shop/deployments/web/scale","dry":true,"s":200,"d":1500}
-{"t":2000000,"i":"0000000000000002","v":"delete","p":"/towline/v1/clusters/prod","s":401,"d":0,"m":"no token"}
!{"t":3000000,"i":"0000000000000003","v":"","p":"","o":"lost","d":0,"m":"2 events were lost"}
"#;

    fn found(query: serde_json::Value) -> Vec<AuditEvent> {
        search(STORED, &serde_json::from_value(query).unwrap()).unwrap()
    }

    #[test]
    fn a_stored_line_keeps_every_field() {
        let expected = json!({
            "time": "1970-01-01T00:00:01.000001Z", "id": "0000000000000001", "user": "towline:oidc:ci:a", "alias": "bot", "token": null,
            "project": "shop/api", "ref": "main", "job": "7", "as": "ann", "from": "10.0.0.1", "forwardedFor": "10.0.0.2", "cluster": "prod",
            "verb": "patch", "path": "/apis/apps/v1/namespaces/shop/deployments/web/scale", "resource": "deployments.apps/scale",
            "namespace": "shop", "name": "web", "dryRun": true, "code": 200, "outcome": "ok", "durationMs": 1.5, "detail": null,
            "container": null, "program": null, "exitCode": null,
        });
        assert_eq!(json!(found(json!({}))[0]), expected);
    }

    #[test]
    fn each_filter_keeps_its_matches_and_every_loss() {
        for (query, expected) in [
            (
                json!({"user": "BOT", "project": "shop/api", "job": "7", "cluster": "prod", "namespace": "shop"}),
                "13",
            ),
            (json!({"project": "shop"}), "3"),
            (json!({"resource": "deployments"}), "13"),
            (json!({"resource": "Deployment/scale"}), "13"),
            (json!({"resource": "deployments.apps"}), "13"),
            (json!({"resource": "deployments/status"}), "3"),
            (json!({"resource": "deploy"}), "3"),
            (json!({"writes": true}), "23"),
            (json!({"resource": "clusters", "name": "prod", "verbs": ["get", "delete"]}), "23"),
            (json!({"id": "0000000000000002"}), "23"),
            (json!({"outcome": "denied"}), "2"),
            (json!({"since": "1970-01-01T00:00:02Z", "until": "1970-01-01T00:00:02Z"}), "2"),
        ] {
            let ids: String = found(query.clone())
                .iter()
                .map(|event| event.id.to_string().split_off(15))
                .collect();
            assert_eq!(ids, expected, "{query}");
        }
    }
}
