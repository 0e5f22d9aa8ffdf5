//! How an agent is set up.

use std::net::SocketAddr;
use std::path::PathBuf;

use towline_api::{Domain, Group, HubUrl, JoinToken, ObjectName, Period};
use towline_kube::ConfigSource;

pub struct Options {
    pub cluster: ConfigSource,
    pub identity_location: IdentityLocation,
    pub join: Option<JoinToken>,
    /// Replaces the address from the join token and any that the hub has announced.
    pub hub: Option<HubUrl>,
    pub outer_ca: Option<PathBuf>,
    /// None allows every group that starts with `towline:`.
    pub allow_groups: Option<Vec<Group>>,
    pub admin_binding: bool,
    /// For addons. By default it is looked for.
    pub cluster_domain: Option<Domain>,
    pub health_listen: Option<SocketAddr>,
    pub drain_timeout: Period,
    pub plane: Option<PlaneOptions>,
}

/// For the agent that runs beside a plane's API server.
pub struct PlaneOptions {
    /// The socket through which the API server reaches workers. It is made once that server is ready.
    pub egress: PathBuf,
    /// The socket through which the API server reaches all else.
    pub outbound: PathBuf,
    /// `HOST:PORT`
    pub etcd: String,
    /// Whether [`Options::hub`] is where the hub listens on this machine.
    pub is_hub_local: bool,
}

/// Where the agent keeps its key and certificate.
pub enum IdentityLocation {
    Folder(PathBuf),
    /// By default in the namespace of the pod, or of the kubeconfig's context.
    Secret {
        namespace: Option<ObjectName>,
        name: ObjectName,
    },
    /// In the cluster that runs the pod, which is not the one that it serves.
    PodsSecret(ObjectName),
}
