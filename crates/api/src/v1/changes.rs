//! Applying and deleting objects. Each request is all or nothing.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::objects::{Kind, Object, ObjectReference, StatusCause};
use crate::{Fingerprint, ObjectName};

/// A request to create or replace objects.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(rename = "Apply")]
pub struct ApplyRequest {
    /// The objects, as manifests.
    #[schemars(with = "Vec<Object>")]
    pub objects: Vec<Value>,
    /// Whether to validate the objects and report the changes, without storing anything.
    #[serde(default)]
    pub dry_run: bool,
}

impl ApplyRequest {
    /// The size limit of the request's body.
    pub const MAX_BYTES: usize = 8 << 20;
}

/// A request to delete objects.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(rename = "Delete")]
pub struct DeleteRequest {
    /// The objects to delete.
    pub objects: Vec<ObjectReference>,
    /// Whether to skip objects that do not exist, which are otherwise an error.
    #[serde(default)]
    pub ignore_not_found: bool,
}

/// The result of an apply or a deletion.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Changed")]
pub struct ChangeSet {
    /// What happened to each object.
    pub changes: Vec<Change>,
    /// Problems that did not stop the request, such as an object that is stored but will not work yet.
    pub warnings: Vec<String>,
}

/// What happened to one object.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Change {
    /// The object's kind.
    pub kind: Kind,
    /// The object's name.
    pub name: ObjectName,
    /// What the request did to the object.
    pub effect: Effect,
    /// The revision, if the object is an Addon that was applied.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revision: Option<Fingerprint>,
}

/// What a request did to an object.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Effect {
    /// The object is new.
    Created,
    /// The object existed, and was changed.
    Configured,
    /// The object already was as requested.
    Unchanged,
    /// The object was deleted.
    Deleted,
}

impl Effect {
    /// Returns the verb of the effect's audit event, or `None` if nothing has changed.
    pub fn verb(self) -> Option<&'static str> {
        match self {
            Self::Unchanged => None,
            Self::Created => Some("create"),
            Self::Configured => Some("update"),
            Self::Deleted => Some("delete"),
        }
    }
}

impl Change {
    /// Returns the object that was changed.
    pub fn reference(&self) -> ObjectReference {
        ObjectReference { kind: self.kind, name: self.name.clone() }
    }
}

impl std::fmt::Display for Change {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let effect = format!("{:?}", self.effect).to_lowercase();
        write!(f, "{}/{} {effect}", self.kind, self.name)
    }
}

/// The `details` of a 422 response.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Causes")]
pub struct StatusDetails {
    /// The mistakes in the request's objects.
    pub causes: Vec<StatusCause>,
}
