//! The body of a request that carries audit events to a collector.

use serde_json::{Value, json};
use towline_api::objects::SinkFormat;
use towline_api::v1::{AuditEvent, AuditOutcome};
use towline_api::{HubUrl, Version};

/// OpenTelemetry's numbers for the severities INFO and WARN.
const INFO: u8 = 9;
const WARN: u8 = 13;

fn attribute(key: &str, value: &Value) -> Option<Value> {
    let value = match value {
        Value::String(text) => json!({"stringValue": text}),
        Value::Bool(flag) => json!({"boolValue": flag}),
        Value::Number(number) if number.is_f64() => json!({"doubleValue": number}),
        Value::Number(number) => json!({"intValue": number.to_string()}),
        _ => return None,
    };
    Some(json!({"key": key, "value": value}))
}

/// The body is the event as JSON, and each field that is set is an attribute too.
fn log_record(event: &AuditEvent) -> Value {
    let fields = json!(event);
    let pairs = fields.as_object().into_iter().flatten();
    let attributes = pairs.filter_map(|(name, value)| attribute(&format!("towline.{name}"), value));
    let is_routine = matches!(event.outcome, AuditOutcome::Ok | AuditOutcome::Open);
    json!({
        "timeUnixNano": event.time.as_nanosecond().to_string(),
        "severityNumber": if is_routine { INFO } else { WARN },
        "eventName": "towline.audit",
        "body": {"stringValue": fields.to_string()},
        "attributes": Vec::from_iter(attributes),
    })
}

/// Returns the media type and the body.
pub(super) fn encode(
    format: SinkFormat,
    hub: &HubUrl,
    events: &[AuditEvent],
) -> (&'static str, String) {
    match format {
        SinkFormat::Ndjson => (
            "application/x-ndjson",
            events.iter().map(|event| format!("{}\n", json!(event))).collect(),
        ),
        SinkFormat::Otlp => {
            let resource = [
                ("service.name", json!("towline")),
                ("service.version", json!(Version::current())),
                ("towline.hub", json!(hub)),
            ];
            let resource =
                json!({"attributes": resource.map(|(key, value)| attribute(key, &value))});
            let scope = json!({"scope": {"name": "towline"}, "logRecords": Vec::from_iter(events.iter().map(log_record))});
            (
                "application/json",
                json!({"resourceLogs": [{"resource": resource, "scopeLogs": [scope]}]}).to_string(),
            )
        }
    }
}
