//! The kind Extension: a program that gives planes something from outside.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::objects::{Metadata, Resource, Table, ValidationError};
use crate::{Group, ObjectName};

/// A program that dials the hub, with a token in the group `extension:NAME`, and serves the Planes that require it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Extension {
    pub provides: Capability,
}

/// In the order in which a plane asks for them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "Provision")]
pub enum Capability {
    LoadBalancer,
    Dns,
    Workers,
}

impl Extension {
    /// Returns the group of the extension's tokens.
    pub fn group(name: &ObjectName) -> Option<Group> {
        Group::from_short(&format!("extension:{name}")).ok()
    }
}

/// What the hub knows of an Extension from its last report.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ExtensionStatus {
    /// Whether the extension reported recently, and named no problem.
    pub healthy: bool,
    /// Why the extension is not healthy.
    pub problem: Option<String>,
    /// How many planes the extension reported on.
    pub planes: usize,
    /// When the extension last reported.
    pub seen: Option<Timestamp>,
}

impl Resource for Extension {
    type Status = ExtensionStatus;

    const NAME: &str = "extension";
    const PLURAL: &str = "extensions";
    const MAX_OBJECTS: usize = 100;

    fn validate(&self, metadata: &Metadata) -> Result<(), ValidationError> {
        match Self::group(&metadata.name) {
            Some(_) => Ok(()),
            None => {
                Err(ValidationError::at(&["metadata", "name"], "it is too long to name a group"))
            }
        }
    }

    fn table(objects: &[Value]) -> Table {
        let columns = [
            ("NAME", "/metadata/name"),
            ("PROVIDES", "/spec/provides"),
            ("HEALTHY", "/status/healthy"),
            ("PLANES", "/status/planes"),
            ("PROBLEM", "/status/problem"),
        ];
        Table::of_fields(objects, columns)
    }
}
