//! The kind Extension: an external program that provides workers, DNS records or a load balancer for planes.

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
    /// What the extension provides for a plane: `loadBalancer`, `dns` or `workers`.
    pub provides: Capability,
}

/// What an extension provides. A plane requests these in the order in which they are listed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "Provision")]
pub enum Capability {
    /// A load balancer in front of the plane's API server.
    LoadBalancer,
    /// DNS records that point the plane's `dnsName` at its API server.
    Dns,
    /// Worker nodes.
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
