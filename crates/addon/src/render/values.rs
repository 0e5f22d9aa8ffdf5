//! Values for templates and charts, from files and from `--set`.

use serde_json::Value;
use towline_api::objects::Values;
use towline_api::{ParseError, printable};

use crate::manifest::split_path;

const MAX_DEPTH: usize = 32;

/// One `a.b=VALUE` argument, as nested maps that hold only that value.
pub struct SetValue(pub Values);

impl SetValue {
    /// Parses `--set`. As in Helm, only `true`, `false`, `null` and whole numbers are typed: `1.10` stays text.
    pub fn typed(text: &str) -> Result<Self, ParseError> {
        Self::read(text, |value| match value {
            "true" | "false" | "null" => value.parse().ok(),
            _ => Some(
                value
                    .parse::<i64>()
                    .ok()
                    .filter(|number| number.to_string() == value)
                    .map_or_else(|| value.into(), Value::from),
            ),
        })
    }

    /// Returns the keys that lead to the value of a `KEY=VALUE` argument.
    pub fn keys(text: &str) -> Vec<String> {
        split_path(text.split_once('=').map_or(text, |(path, _)| path))
    }

    /// Parses `--set-string`, whose value is always text.
    pub fn text(text: &str) -> Result<Self, ParseError> {
        Self::read(text, |value| Some(value.into()))
    }

    /// Parses `--set-json`, whose value is JSON.
    pub fn json(text: &str) -> Result<Self, ParseError> {
        Self::read(text, |value| value.parse().ok())
    }

    fn read(text: &str, value: impl Fn(&str) -> Option<Value>) -> Result<Self, ParseError> {
        let (path, given) =
            text.split_once('=').ok_or_else(|| ParseError::new("write it as KEY=VALUE"))?;
        let bad =
            |problem: &str| ParseError::new(format!("for \"{}\": {problem}", printable(path, 80)));
        let keys = split_path(path);
        if keys.iter().any(String::is_empty) || keys.len() > MAX_DEPTH {
            return Err(bad(&format!("a key is up to {MAX_DEPTH} names with dots between them")));
        }
        if path.contains('[') {
            return Err(bad("a list is given whole, with --set-json or in a values file"));
        }
        let value = value(given).ok_or_else(|| bad("the value is not JSON"))?;
        match keys
            .into_iter()
            .rev()
            .fold(value, |inner, key| Value::Object(Values::from_iter([(key, inner)])))
        {
            Value::Object(values) => Ok(Self(values)),
            _ => Err(bad("it has no key")),
        }
    }
}
