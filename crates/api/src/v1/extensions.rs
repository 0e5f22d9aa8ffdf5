//! The one call that an extension makes: it says how it stands, and is told what is wanted.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::objects::Networks;
use crate::{ClusterId, ClusterName, Domain, NodeName, Period};

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ExtensionReport {
    /// Why it cannot work. Null means that it is healthy.
    pub problem: Option<String>,
    /// How each of its orders stands. The answer waits up to 10 s for an order that is not among these.
    pub orders: Vec<OrderReport>,
}

impl ExtensionReport {
    /// One that has not called for this long is not healthy.
    pub const TIMEOUT: Period = Period::from_secs(30);
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct OrderReport {
    pub id: ClusterId,
    pub revision: u64,
    pub state: OrderState,
    /// What it waits for, or why it failed.
    #[serde(default)]
    pub message: String,
    /// A load balancer's IP addresses.
    #[serde(default)]
    pub addresses: Vec<Ipv4Addr>,
    /// The nodes that it has started. The flow waits until they are ready.
    #[serde(default)]
    pub nodes: Vec<NodeName>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum OrderState {
    Working,
    Done,
    Failed,
}

/// What one plane wants of an extension.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ExtensionOrder {
    pub plane: ClusterName,
    /// A later plane of the same name has another.
    pub id: ClusterId,
    /// It rises each time that the plane asks.
    pub revision: u64,
    pub wanted: DesiredPresence,
    pub config: BTreeMap<String, Value>,
    /// Where the API server is: for a load balancer its own addresses, and for the others the load balancer's.
    pub addresses: Vec<String>,
    pub port: u16,
    pub dns_name: Option<Domain>,
    pub networks: Networks,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(rename = "Wanted")]
pub enum DesiredPresence {
    Present,
    Absent,
}
