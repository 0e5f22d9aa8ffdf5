//! Keeping an Addon's secret values out of the errors that templates, helm and API servers write.

use std::collections::BTreeSet;

use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;
use serde_json::Value;
use towline_api::objects::{Addon, REDACTED, Values};
use towline_runtime::Failure;
use towline_sops::hide_stand_ins;

/// A shorter text would match within ordinary words, so it is looked for only in quotes.
const MIN_BYTES: usize = 4;

/// What agents and API servers put where they have cut a long text short.
const ELLIPSES: [&str; 2] = ["…", "..."];

/// What is shown in place of an error that only the secrets themselves cause.
pub const WITHHELD: &str = "it fails with its secrets, but not with stand-ins for them, so the error is withheld; to see it, render the source where you have the secrets: towline addon render";

/// Returns a failure with `(hidden)` for each stand-in.
pub fn without_stand_ins(failure: Failure) -> Failure {
    let excerpt = failure.excerpt.iter().map(|line| hide_stand_ins(line)).collect();
    Failure { message: hide_stand_ins(&failure.message), excerpt, ..failure }
}

/// Each secret value in the forms in which an error may quote it.
#[derive(Clone, Default)]
pub struct SecretTexts(BTreeSet<String>);

impl SecretTexts {
    /// Returns the secrets of an Addon.
    pub fn of(addon: &Addon) -> Self {
        let mut all = Self::default();
        all.add_addon(addon);
        all
    }

    /// Adds an Addon's secret values, and those that sops had encrypted.
    pub fn add_addon(&mut self, addon: &Addon) {
        addon.source.decrypted.values.iter().for_each(|text| self.add_text(text));
        let of_overrides = addon.overrides.iter().map(|one| &one.secret_values);
        of_overrides.chain([&addon.secret_values]).for_each(|values| self.add_values(values));
    }

    /// Adds each text and number among some values.
    pub fn add_values(&mut self, values: &Values) {
        values.values().for_each(|value| self.add(value));
    }

    fn add(&mut self, value: &Value) {
        match value {
            Value::Object(values) => self.add_values(values),
            Value::Array(items) => items.iter().for_each(|item| self.add(item)),
            Value::Null | Value::Bool(_) => {}
            Value::Number(number) => self.add_text(&number.to_string()),
            Value::String(text) => self.add_text(text),
        }
    }

    /// Adds a value that comes from a secret, but for the lines that it also has with a stand-in.
    pub(crate) fn add_derived(&mut self, real: &Value, masked: &Value) {
        let Some((real, masked)) = real.as_str().zip(masked.as_str()) else {
            return self.add(real);
        };
        let shared: BTreeSet<&str> = masked.lines().collect();
        real.lines().filter(|line| !shared.contains(line)).for_each(|line| self.add_text(line));
    }

    /// Adds one secret.
    pub fn add_text(&mut self, text: &str) {
        let quoted = Value::from(text).to_string();
        if (1..MIN_BYTES).contains(&text.len()) {
            self.0.insert(quoted.clone());
        }
        let encoded = (text.len() >= MIN_BYTES).then(|| BASE64.encode(text));
        let forms = text
            .lines()
            .map(str::trim)
            .chain([&quoted[1..quoted.len() - 1]])
            .chain(encoded.as_deref());
        self.0.extend(forms.filter(|form| form.len() >= MIN_BYTES).map(str::to_owned));
    }

    /// Returns how many bytes at the end of `kept` are the start of a secret.
    fn cut_secret(&self, kept: &[u8]) -> usize {
        let longest_start = |secret: &[u8]| {
            (1..=secret.len().min(kept.len())).rfind(|length| kept.ends_with(&secret[..*length]))
        };
        self.0.iter().filter_map(|secret| longest_start(secret.as_bytes())).max().unwrap_or(0)
    }

    /// Replaces each secret in a text by `(hidden)`, and also what is left of one where the text was cut short.
    pub fn hide_in(&self, message: &str) -> String {
        let mut is_secret = vec![false; message.len()];
        for (start, secret) in self.0.iter().flat_map(|secret| message.match_indices(secret)) {
            is_secret[start..start + secret.len()].fill(true);
        }
        for (end, _) in ELLIPSES.iter().flat_map(|ellipsis| message.match_indices(ellipsis)) {
            is_secret[end - self.cut_secret(&message.as_bytes()[..end])..end].fill(true);
        }
        let mut shown = String::with_capacity(message.len());
        for (index, letter) in message.char_indices() {
            match is_secret[index] {
                false => shown.push(letter),
                true if index > 0 && is_secret[index - 1] => {}
                true => shown.push_str(REDACTED),
            }
        }
        shown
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
            ("value \"no\" is not known", "value (hidden) is not known"),
            ("a: hunt… | b: aHVu... | c: other…", "a: (hidden)… | b: (hidden)... | c: other…"),
            ("data: aHVudGVyMg==", "data: (hidden)"),
            (r#"value "first line\n  it's \"x\"" at 12345"#, r#"value "(hidden)" at (hidden)"#),
            ("line 2: it's \"x\"", "line 2: (hidden)"),
        ] {
            assert_eq!(secrets.hide_in(message), expected);
        }
    }
}
