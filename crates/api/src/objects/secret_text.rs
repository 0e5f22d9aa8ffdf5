//! A secret in an object's spec.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::REDACTED;

/// A secret. The hub stores it encrypted, and shows `(hidden)` in its place.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
#[schemars(inline)]
pub struct SecretText(String);

impl SecretText {
    /// Returns the secret, without the line end that a file or a YAML block gives it.
    pub fn expose(&self) -> &str {
        self.0.trim_end_matches(['\r', '\n'])
    }

    /// Returns whether this is the placeholder, and not the secret.
    pub fn is_redacted(&self) -> bool {
        self.0 == REDACTED
    }

    pub(super) fn redact(&mut self) {
        REDACTED.clone_into(&mut self.0);
    }
}

impl From<String> for SecretText {
    fn from(text: String) -> Self {
        Self(text)
    }
}

impl fmt::Debug for SecretText {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(REDACTED)
    }
}
