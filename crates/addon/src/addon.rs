//! The handle on one addon in one cluster. Other modules add its operations.

use std::sync::Arc;

use towline_api::{AddonName, Namespace, Period};
use towline_kube::Client;

/// Inventories are in this namespace by default. Every cluster has it, and no tenant may write there.
pub const INVENTORY_NAMESPACE: &str = "kube-system";

/// One addon in one cluster.
pub struct Addon {
    pub client: Arc<Client>,
    pub name: AddonName,
    /// The namespace of its inventory.
    pub inventory_namespace: Namespace,
    /// The time limit of each operation, including all its waits.
    pub timeout: Period,
}
