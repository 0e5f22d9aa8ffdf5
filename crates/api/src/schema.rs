//! Tidies the JSON Schemas that are generated from types.

use serde_json::Value;

/// Joins the lines of each description, because descriptions come from wrapped comments.
pub(crate) fn unwrap_descriptions(value: Value) -> Value {
    let field = |(name, value): (String, Value)| match value {
        Value::String(text) if name == "description" => (name, text.replace('\n', " ").into()),
        other => (name, unwrap_descriptions(other)),
    };
    match value {
        Value::Object(fields) => fields.into_iter().map(field).collect(),
        Value::Array(items) => items.into_iter().map(unwrap_descriptions).collect(),
        other => other,
    }
}
