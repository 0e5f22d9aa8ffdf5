//! The one call that an extension repeats: it reports its status, and gets its orders.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::objects::{KubernetesVersion, Networks};
use crate::{ClusterId, ClusterName, Domain, NodeName, Period};

/// An extension's report on its health and its orders. It replaces the previous report.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ExtensionReport {
    /// Why the extension cannot work. Null means that the extension is healthy.
    pub problem: Option<String>,
    /// The progress of each order. The response waits up to 10 s for an order that is not in this list.
    pub orders: Vec<OrderReport>,
}

impl ExtensionReport {
    /// An extension that has not called for this long is unhealthy.
    pub const TIMEOUT: Period = Period::from_secs(30);
}

/// An extension's progress on one order.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct OrderReport {
    /// The `id` of the order.
    pub id: ClusterId,
    /// The `revision` of the order.
    pub revision: u64,
    /// How far the extension has got.
    pub state: OrderState,
    /// What the extension is waiting for, or why it failed.
    #[serde(default)]
    pub message: String,
    /// A load balancer's IP addresses.
    #[serde(default)]
    pub addresses: Vec<Ipv4Addr>,
    /// The nodes that the extension has started. The flow waits until they are ready.
    #[serde(default)]
    pub nodes: Vec<NodeName>,
    /// A count of the work that is done, such as the nodes that are upgraded. The plane's step does not time
    /// out while this number changes.
    #[serde(default)]
    pub progress: u32,
}

/// How far an extension has got with an order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum OrderState {
    /// The extension is still working on the order.
    Working,
    /// The order is fulfilled.
    Done,
    /// The order cannot be fulfilled, which ends the plane's flow.
    Failed,
}

/// What one plane wants of an extension.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ExtensionOrder {
    /// The plane's name.
    pub plane: ClusterName,
    /// The plane's id. A later plane of the same name has another id.
    pub id: ClusterId,
    /// A number that increases each time the plane makes a request.
    pub revision: u64,
    /// Whether the extension should provide its resources, or remove them.
    pub wanted: DesiredPresence,
    /// The `config` that the Plane has for this extension.
    pub config: BTreeMap<String, Value>,
    /// The addresses of the API server. A load balancer extension gets the server's own addresses, and other
    /// extensions get the load balancer's addresses if there is a load balancer.
    pub addresses: Vec<String>,
    /// The port of the API server.
    pub port: u16,
    /// The Plane's `dnsName`.
    pub dns_name: Option<Domain>,
    /// The Plane's `networks`.
    pub networks: Networks,
    /// The Kubernetes version that the plane runs. It is null until the plane's API server has first started.
    #[serde(default)]
    pub version: Option<KubernetesVersion>,
    /// Why the order is `absent`. It is null if the order is `present`.
    #[serde(default)]
    pub reason: Option<AbsenceReason>,
}

/// Why an extension should remove its resources for a plane.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum AbsenceReason {
    /// The plane hibernates, and will want its data when it wakes.
    Hibernation,
    /// The plane is deleted, with all its data.
    Deletion,
    /// The plane no longer requires the extension.
    Removal,
}

/// Whether an extension's resources for a plane should exist.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(rename = "Wanted")]
pub enum DesiredPresence {
    /// The extension should provide the resources.
    Present,
    /// The extension should remove what it created.
    Absent,
}
