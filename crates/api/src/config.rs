//! The file that `TOWLINE_CONFIG` names.

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

use crate::{HubToken, HubUrl, ObjectName};

/// How the CLI reaches a hub.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct HubConfig {
    /// The hub's public URL.
    pub url: HubUrl,
    /// The address at which the hub listens on its own machine. The CLI tries it first, trusting only `ca`, so
    /// that the administrator's commands work on that machine while the load balancer is down.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub local_address: Option<SocketAddr>,
    /// The hub token or session that the CLI presents.
    pub token: HubToken,
    /// The hub's own CA, as PEM.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ca: Option<String>,
    /// More certificates to trust at `url`, besides the system's roots, as PEM.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub outer_ca: Option<String>,
    /// The Issuer from which `towline login` got the token. A login overwrites only a config that has this
    /// field.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub login: Option<ObjectName>,
}
