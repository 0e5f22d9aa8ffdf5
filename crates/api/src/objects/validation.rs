//! What is wrong with an object, and where in it.

use std::fmt;

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_path_to_error::Segment;

use crate::{closest_match, printable};

/// A mistake in an object, with the path of the field that holds it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ValidationError {
    /// The keys and indexes that lead to the field, from the top of the object.
    pub path: Vec<String>,
    /// What is wrong with the field, and how to correct it.
    pub message: String,
}

impl ValidationError {
    /// Makes an error about the field at `path`. An empty path means the whole object.
    pub fn at(path: &[&str], message: impl ToString) -> Self {
        Self {
            path: path.iter().map(|step| (*step).to_owned()).collect(),
            message: message.to_string(),
        }
    }
}

impl fmt::Display for ValidationError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.path.is_empty() {
            write!(f, "{}: ", printable(&self.path.join("."), 200))?;
        }
        f.write_str(&self.message)
    }
}

impl std::error::Error for ValidationError {}

/// A mistake in one of the objects of a request.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Cause")]
pub struct StatusCause {
    /// The object's position in the request, counted from 0.
    pub index: usize,
    /// The keys and indexes that lead to the field, from the top of that object.
    pub path: Vec<String>,
    /// What is wrong with the field, and how to correct it.
    pub message: String,
}

impl StatusCause {
    /// Attributes an error to the object at `index`.
    pub fn new(index: usize, ValidationError { path, message }: ValidationError) -> Self {
        Self { index, path, message }
    }

    /// Returns the error without the object's position.
    pub fn to_error(&self) -> ValidationError {
        ValidationError { path: self.path.clone(), message: self.message.clone() }
    }
}

fn field<'a>(object: &'a Value, path: &[&str]) -> &'a Value {
    path.iter().fold(object, |inner, key| &inner[key])
}

/// Refuses a list at any of these paths. serde would read a struct from a list, and an empty list
/// would then select every cluster.
pub(super) fn require_maps(object: &Value, paths: &[&[&str]]) -> Result<(), ValidationError> {
    match paths.iter().find(|path| field(object, path).is_array()) {
        Some(path) => {
            Err(ValidationError::at(path, "it must be a map of keys and values, not a list"))
        }
        None => Ok(()),
    }
}

/// Refuses a bare number where a duration belongs.
pub(super) fn require_unit(object: &Value, path: &[&str]) -> Result<(), ValidationError> {
    match field(object, path).is_number() {
        true => Err(ValidationError::at(path, "give it a unit, as in 90m or 8h")),
        false => Ok(()),
    }
}

/// Deserialises a value. An error names the field, and suggests the name that was probably meant.
pub fn decode<T: DeserializeOwned>(value: &Value) -> Result<T, ValidationError> {
    serde_path_to_error::deserialize(value).map_err(|error| {
        let step = |segment: &Segment| match segment {
            Segment::Seq { index } => Some(index.to_string()),
            Segment::Map { key } => Some(key.clone()),
            _ => None,
        };
        ValidationError {
            path: error.path().iter().filter_map(step).collect(),
            message: printable(&reword(&error.inner().to_string()), 500),
        }
    })
}

/// Rewrites one of serde's messages, which speak of Rust's types and suggest nothing.
fn reword(message: &str) -> String {
    let (found, expected) = message.rsplit_once(", expected ").unwrap_or((message, ""));
    let names: Vec<&str> = expected.split('`').skip(1).step_by(2).collect();
    let typed = found.split_once('`').map_or("", |(_, rest)| rest.trim_end_matches('`'));
    let advice = || match closest_match(typed, names.iter().copied()) {
        Some(name) => format!("did you mean \"{name}\"?"),
        None => format!("use one of: {}", names.join(", ")),
    };
    if found.starts_with("unknown field") {
        return format!("there is no such field; {}", advice());
    }
    if found.starts_with("unknown variant") {
        return format!("\"{typed}\" is not known; {}", advice());
    }
    if found.starts_with("missing field") {
        return format!("it needs the field \"{typed}\"");
    }
    let Some(found) = found.strip_prefix("invalid type: ") else { return message.to_owned() };
    let wanted = match expected {
        "a string" => "text",
        "a sequence" => "a list, such as [a, b]",
        "a boolean" => "true or false",
        "string or map" => "text",
        "usize" => "a whole number",
        _ if expected == "a map" || expected.starts_with("struct") => "a map of keys and values",
        other => other,
    };
    match found.split(' ').next() {
        Some("null" | "unit") => format!("it has no value, and must be {wanted}"),
        Some("boolean" | "integer" | "floating") if wanted == "text" => {
            format!("it is read as {typed}, and must be text; put it in quotes")
        }
        _ => format!("it must be {wanted}"),
    }
}
