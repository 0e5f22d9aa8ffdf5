//! A plane's default addons, and the names on which its addons, its flows and its nodes agree.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Which of the default addons a plane has.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct DefaultAddons {
    /// Whether Flannel provides the pod network. By default a new plane gets it, and an existing plane stays
    /// as it is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub network: Option<bool>,
    /// Whether the local-path provisioner gives claims a directory on a node. By default a new plane gets it,
    /// and an existing plane stays as it is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub storage: Option<bool>,
}

impl DefaultAddons {
    /// The CNI configuration that the network addon writes on each node.
    pub const CNI_CONFIG: &str = "/etc/cni/net.d/10-towline-flannel.conflist";
    /// The directory in which the network addon keeps a node's pod addresses until the next boot.
    pub const NETWORK_STATE: &str = "/run/towline-flannel";
    /// The bridge that the network addon's configuration names.
    pub const BRIDGE: &str = "towline0";
    /// Flannel's VXLAN device.
    pub const VXLAN_DEVICE: &str = "flannel.1";
    /// The label of a node that brings its own pod network. The network addon does not run there.
    pub const OWN_NETWORK_LABEL: &str = "towline.dev/own-network";
    /// The directory in which the storage addon keeps a node's volumes.
    pub const VOLUMES: &str = "/var/lib/towline-volumes";
}

/// The Lease in `kube-system` that exists from a plane's drain until its wake. While it exists, a worker does
/// not register its deleted Node again.
pub const HIBERNATION_LEASE: &str = "towline-hibernation";
