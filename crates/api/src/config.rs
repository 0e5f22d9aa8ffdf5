//! The file that `TOWLINE_CONFIG` names.

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

use crate::{HubToken, HubUrl, ObjectName};

/// How the CLI reaches a hub.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct HubConfig {
    pub url: HubUrl,
    /// Where the hub listens on its own machine. It is tried first, trusting only `ca`, so that
    /// the administrator's commands work there while the load balancer does not.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub local_address: Option<SocketAddr>,
    pub token: HubToken,
    /// The hub's own CA, as PEM.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ca: Option<String>,
    /// What else to trust at `url`, beside the system's roots, as PEM.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub outer_ca: Option<String>,
    /// The Issuer that `towline login` got the token from. It replaces only a config that has this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub login: Option<ObjectName>,
}
