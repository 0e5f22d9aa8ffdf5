//! The kind AuditSink: a collector to which the hub streams its audit log.

use std::collections::BTreeMap;

use http::{HeaderName, HeaderValue};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::WebUrl;
use crate::objects::{
    Metadata, Resource, SecretText, Table, ValidationError, is_default, or_empty,
};

/// Posts each event of the audit log to a collector, in order and at least once.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AuditSink {
    /// The URL to post to, such as `https://collector.example.com:4318/v1/logs`.
    pub url: WebUrl,
    /// The format of each request: `otlp` or `ndjson`.
    pub format: SinkFormat,
    /// Headers for each request, such as `Authorization`. Their values are kept as secrets. By default there
    /// are none.
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "or_empty")]
    pub headers: BTreeMap<String, SecretText>,
    /// CA certificates, in PEM, to trust in place of the system's. By default there are none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ca: Option<String>,
}

/// How events are written for a collector.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum SinkFormat {
    /// OpenTelemetry's log records, as JSON over HTTP.
    Otlp,
    /// One event on each line, as JSON.
    Ndjson,
}

/// How far an AuditSink has come.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct AuditSinkStatus {
    /// How many batches have yet to be delivered. A batch holds up to a second of one replica's events.
    pub waiting: i64,
    /// Why the last delivery failed, if it did.
    pub problem: Option<String>,
}

impl Resource for AuditSink {
    type Status = AuditSinkStatus;

    const NAME: &str = "auditsink";
    const PLURAL: &str = "auditsinks";
    const MAX_OBJECTS: usize = 10;

    fn validate(&self, _: &Metadata) -> Result<(), ValidationError> {
        let is_invalid = |(name, value): &(&String, &SecretText)| {
            name.parse::<HeaderName>().is_err() || HeaderValue::from_str(value.expose()).is_err()
        };
        self.headers.iter().find(is_invalid).map_or(Ok(()), |(name, _)| {
            let problem = "its name or its value has a character that a header cannot hold";
            Err(ValidationError::at(&["spec", "headers", name], problem))
        })
    }

    fn redact(&mut self) {
        self.headers.values_mut().for_each(SecretText::redact);
    }

    fn table(objects: &[Value]) -> Table {
        let columns = [
            ("NAME", "/metadata/name"),
            ("URL", "/spec/url"),
            ("WAITING", "/status/waiting"),
            ("PROBLEM", "/status/problem"),
        ];
        Table::of_fields(objects, columns)
    }
}
