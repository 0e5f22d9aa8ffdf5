//! Applying and deleting objects. Each request is all or nothing.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::objects::{Kind, Object, ObjectReference, StatusCause};
use crate::{Fingerprint, ObjectName};

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(rename = "Apply")]
pub struct ApplyRequest {
    #[schemars(with = "Vec<Object>")]
    pub objects: Vec<Value>,
    #[serde(default)]
    pub dry_run: bool,
}

impl ApplyRequest {
    pub const MAX_BYTES: usize = 8 << 20;
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(rename = "Delete")]
pub struct DeleteRequest {
    pub objects: Vec<ObjectReference>,
    #[serde(default)]
    pub ignore_not_found: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Changed")]
pub struct ChangeSet {
    pub changes: Vec<Change>,
    /// What is stored all the same, but will not work yet.
    pub warnings: Vec<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Change {
    pub kind: Kind,
    pub name: ObjectName,
    pub effect: Effect,
    /// Of an Addon that was applied.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revision: Option<Fingerprint>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Effect {
    Created,
    Configured,
    Unchanged,
    Deleted,
}

impl std::fmt::Display for Change {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let effect = format!("{:?}", self.effect).to_lowercase();
        write!(f, "{}/{} {effect}", self.kind, self.name)
    }
}

/// The `details` of a 422.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Causes")]
pub struct StatusDetails {
    pub causes: Vec<StatusCause>,
}
