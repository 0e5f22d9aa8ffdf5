//! The handle on one addon in one cluster. Other modules add its operations.

use std::sync::Arc;

use towline_api::{AddonName, Namespace, Period};
use towline_kube::Client;

/// The default namespace for inventories. Every cluster has it, and no tenant may write there.
pub const INVENTORY_NAMESPACE: &str = "kube-system";

/// One addon in one cluster.
pub struct Addon {
    /// The client for the cluster's API server.
    pub client: Arc<Client>,
    /// The addon's name, which identifies it in the whole cluster.
    pub name: AddonName,
    /// The namespace that holds the addon's inventory.
    pub inventory_namespace: Namespace,
    /// The time limit of each operation, including all its waits.
    pub timeout: Period,
}
