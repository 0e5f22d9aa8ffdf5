//! Keeping an Addon's secret values out of the errors that templates, helm and API servers write.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;
use serde_json::Value;
use towline_api::objects::{Addon, REDACTED, Values};

/// A shorter text would match within ordinary words.
const MIN_BYTES: usize = 4;

/// Each secret value in the forms in which an error may quote it, the longest first.
#[derive(Default)]
pub(super) struct SecretTexts(BTreeSet<(Reverse<usize>, String)>);

impl SecretTexts {
    pub(super) fn of(addon: &Addon) -> Self {
        let mut all = Self::default();
        all.add_addon(addon);
        all
    }

    pub(super) fn add_addon(&mut self, addon: &Addon) {
        let of_overrides = addon.overrides.iter().map(|one| &one.secret_values);
        of_overrides.chain([&addon.secret_values]).for_each(|values| self.add_values(values));
    }

    pub(super) fn add_values(&mut self, values: &Values) {
        values.values().for_each(|value| self.add(value));
    }

    fn add(&mut self, value: &Value) {
        let text = match value {
            Value::Object(values) => return self.add_values(values),
            Value::Array(items) => return items.iter().for_each(|item| self.add(item)),
            Value::Null | Value::Bool(_) => return,
            Value::Number(number) => number.to_string(),
            Value::String(text) => text.clone(),
        };
        let quoted = Value::from(&*text).to_string();
        let encoded = (text.len() >= MIN_BYTES).then(|| BASE64.encode(&text));
        let forms = text
            .lines()
            .map(str::trim)
            .chain([&quoted[1..quoted.len() - 1]])
            .chain(encoded.as_deref());
        self.0.extend(
            forms
                .filter(|form| form.len() >= MIN_BYTES)
                .map(|form| (Reverse(form.len()), form.to_owned())),
        );
    }

    pub(super) fn hide_in(&self, message: &str) -> String {
        // The placeholder is put in last, since a secret may be a part of it.
        let marked =
            self.0.iter().fold(message.to_owned(), |text, (_, secret)| text.replace(secret, "\0"));
        marked.replace('\0', REDACTED)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_value_is_hidden_however_it_is_quoted() {
        let mut secrets = SecretTexts::default();
        secrets.add(&json!({"a": ["hunter2", "hunter22", "hidden"], "b": {"pin": 12345, "on": true, "key": "first line\n  it's \"x\"", "no": "no"}}));
        for (message, expected) in [
            ("hunter22 or hunter2, not true", "(hidden) or (hidden), not true"),
            ("data: aHVudGVyMg==", "data: (hidden)"),
            (r#"value "first line\n  it's \"x\"" at 12345"#, r#"value "(hidden)" at (hidden)"#),
            ("line 2: it's \"x\"", "line 2: (hidden)"),
        ] {
            assert_eq!(secrets.hide_in(message), expected);
        }
    }
}
