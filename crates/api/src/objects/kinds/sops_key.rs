//! The kind SopsKey: a key with which the hub decrypts the files that sops has encrypted.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::objects::{Resource, SecretText, Table};

/// Private age keys. The hub tries them on every file of every source that sops has encrypted.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SopsKey {
    /// One or more keys, as `age-keygen` writes them.
    pub age: SecretText,
}

/// The public half of a SopsKey.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct SopsKeyStatus {
    /// The recipients to encrypt files for.
    pub recipients: Vec<String>,
}

impl Resource for SopsKey {
    type Status = SopsKeyStatus;

    const NAME: &str = "sopskey";
    const PLURAL: &str = "sopskeys";
    const MAX_OBJECTS: usize = 100;

    fn redact(&mut self) {
        self.age.redact();
    }

    fn table(objects: &[Value]) -> Table {
        Table::of_fields(
            objects,
            [("NAME", "/metadata/name"), ("RECIPIENTS", "/status/recipients")],
        )
    }
}
