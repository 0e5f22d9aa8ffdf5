//! How an agent is set up.

use std::net::SocketAddr;
use std::path::PathBuf;

use towline_api::{Domain, Group, HubUrl, JoinToken, ObjectName, Period};
use towline_kube::ConfigSource;

/// The settings of a cluster's agent.
pub struct Options {
    /// The source of the API server's address and of the agent's credentials.
    pub cluster: ConfigSource,
    /// Where the agent stores its key and certificate.
    pub identity_location: IdentityLocation,
    /// The token to enrol with. It is ignored if the stored identity came from the same token.
    pub join: Option<JoinToken>,
    /// The hub's URL. It replaces the address in the join token and any that the hub has announced.
    pub hub: Option<HubUrl>,
    /// A PEM file with further CAs to trust for the certificate at the hub's URL.
    pub outer_ca: Option<PathBuf>,
    /// The groups that callers may have. `None` allows every group that starts with `towline:`.
    pub allow_groups: Option<Vec<Group>>,
    /// Whether to bind `towline:admins` and `towline:addons` to cluster-admin after enrolling.
    pub admin_binding: bool,
    /// The cluster's DNS domain, for addon templates. With `None`, the agent detects it.
    pub cluster_domain: Option<Domain>,
    /// The address at which to serve `/readyz` and `/livez`. With `None`, no probes are served.
    pub health_listen: Option<SocketAddr>,
    /// How long open requests may go on once the agent is stopping.
    pub drain_timeout: Period,
    /// Further settings, which only a plane's agent has.
    pub plane: Option<PlaneOptions>,
}

/// The settings of the agent that runs beside a plane's API server.
pub struct PlaneOptions {
    /// The socket through which the API server reaches workers. It is made once that server is ready.
    pub egress: PathBuf,
    /// The socket through which the API server reaches hosts outside the plane.
    pub outbound: PathBuf,
    /// The `HOST:PORT` of each member of the plane's etcd.
    pub etcd: Vec<String>,
    /// Whether [`Options::hub`] is where the hub listens on this machine.
    pub is_hub_local: bool,
}

/// Where the agent keeps its key and certificate.
pub enum IdentityLocation {
    /// A data directory, which only one agent may use at a time.
    Folder(PathBuf),
    /// A Secret in the cluster that the agent serves.
    Secret {
        /// The Secret's namespace. `None` means that of the pod, or of the kubeconfig's context.
        namespace: Option<ObjectName>,
        /// The Secret's name.
        name: ObjectName,
    },
    /// A Secret in the cluster that runs the agent's pod, when the agent serves another cluster.
    PodsSecret(ObjectName),
}
