//! A program that gives planes something from outside.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Group, ObjectName};

/// A program that dials the hub, with a token in the group `extension:NAME`, and serves the Planes that require it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Extension {
    pub provides: Provision,
}

/// In the order in which a plane asks for them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Provision {
    LoadBalancer,
    Dns,
    Workers,
}

impl Extension {
    /// That of its tokens.
    pub fn group(name: &ObjectName) -> Option<Group> {
        Group::from_short(&format!("extension:{name}")).ok()
    }
}
