//! The claims of an ID token.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{ParseError, printable};

/// The claims of an ID token, each as a list of strings. Numbers and booleans become strings, and objects are
/// left out.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Claims(BTreeMap<String, Vec<String>>);

/// The claim whose keys name the claims that a token only refers to. [`Claims`] keeps those keys as its
/// values.
const CLAIM_NAMES: &str = "_claim_names";

fn has_control_character(text: &str) -> bool {
    text.contains(|c: char| c.is_control() || matches!(c, '\u{2028}' | '\u{2029}'))
}

impl Claims {
    /// Reads a token's payload. A control character is an error, because claims reach headers, logs and
    /// terminals.
    pub fn from_json(payload: &Map<String, Value>) -> Result<Self, ParseError> {
        let text = |value: &Value| match value {
            Value::String(text) => Some(text.clone()),
            Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
            _ => None,
        };
        let mut claims = Self::default();
        for (name, value) in payload {
            let values = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
            for text in values.iter().filter_map(text) {
                claims.add(name, text)?;
            }
        }
        for name in
            payload.get(CLAIM_NAMES).and_then(Value::as_object).into_iter().flat_map(Map::keys)
        {
            claims.add(CLAIM_NAMES, name.clone())?;
        }
        Ok(claims)
    }

    /// Adds a value to a claim. Fails if the name or the value contains a control character.
    pub fn add(&mut self, name: &str, value: String) -> Result<(), ParseError> {
        if has_control_character(name) || has_control_character(&value) {
            let name = printable(name, 80);
            return Err(ParseError::new(format!(
                "the claim {name} holds a line break or another control character"
            )));
        }
        self.0.entry(name.to_owned()).or_default().push(value);
        Ok(())
    }

    /// Returns every value of a claim. The slice is empty if the token lacks the claim.
    pub fn all(&self, name: &str) -> &[String] {
        self.0.get(name).map_or(&[], Vec::as_slice)
    }

    /// Whether the provider says that it has left the claim out, as Entra does with over 200 groups.
    pub fn is_withheld(&self, name: &str) -> bool {
        self.all(CLAIM_NAMES).iter().any(|other| other == name)
            || name == "groups" && self.one("hasgroups") == Some("true")
    }

    /// Returns the claim's value, if the claim has exactly one.
    pub fn one(&self, name: &str) -> Option<&str> {
        match self.all(name) {
            [only] => Some(only),
            _ => None,
        }
    }

    /// Iterates over the claims and their values, in order of name.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &[String])> {
        self.0.iter().map(|(name, values)| (name.as_str(), values.as_slice()))
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use serde_json::json;

    use super::*;

    pub(crate) fn claims(payload: Value) -> Claims {
        Claims::from_json(payload.as_object().unwrap()).unwrap()
    }

    #[test]
    fn every_plain_value_becomes_text() {
        let read = claims(
            json!({"id": 42, "ok": true, "groups": ["a", 1, {}], "address": {"street": "a\nb"}, "none": null}),
        );
        assert_eq!(json!(read), json!({"id": ["42"], "ok": ["true"], "groups": ["a", "1"]}));
        assert_eq!((read.one("id"), read.one("groups")), (Some("42"), None));
    }

    #[test]
    fn a_line_break_anywhere_is_refused() {
        for payload in [
            json!({"sub": "a\nb"}),
            json!({"ref": "a\r"}),
            json!({"groups": ["a", "\u{85}"]}),
            json!({"a\0": "b"}),
            json!({"x": "\u{2028}"}),
        ] {
            let refusal = Claims::from_json(payload.as_object().unwrap()).unwrap_err().to_string();
            assert!(
                refusal.contains("line break") && !has_control_character(&refusal),
                "{refusal}"
            );
        }
    }
}
