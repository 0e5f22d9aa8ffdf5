//! The requests that can be made of a plane, and their answers.

use std::net::Ipv4Addr;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::objects::{self, Hosted, KubernetesVersion, Networks};
use crate::{BackupId, ClusterId, ClusterName, Domain, JoinToken, Labels, NodeName, Period};

/// The annotation on a Node in which its worker reports the digest of the CA that issued the kubelet's
/// certificate.
pub const NODE_CA_ANNOTATION: &str = "towline.dev/ca";

/// A request to create a plane.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewPlane {
    /// The plane's name, which is also its cluster's name.
    pub name: ClusterName,
    /// The labels of the plane's cluster.
    #[serde(default)]
    pub labels: Labels,
    /// The plane's spec. Every field has a default.
    #[serde(default)]
    pub spec: objects::Plane,
}

/// An operation to start on a plane.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "lowercase", deny_unknown_fields)]
#[schemars(rename = "Order")]
pub enum PlaneAction {
    /// Stops the plane, and keeps its data.
    Hibernate {
        /// Hibernates even if a webhook would block waking, or if pods that no controller owns would be lost.
        #[serde(default)]
        force: bool,
    },
    /// Starts a hibernated plane.
    Wake,
    /// Checks every component, and corrects what differs from the spec.
    Reconcile,
    /// Moves the plane to another Kubernetes version.
    Upgrade {
        /// The version to upgrade to.
        version: KubernetesVersion,
    },
    /// Writes a backup.
    Backup,
    /// Gives the plane new CAs, a new service account key and a new encryption key.
    Rotate {
        /// Ends a rotation that has been started, after which the old keys are no longer accepted.
        #[serde(default)]
        finish: bool,
    },
    /// Stops the plane, and erases its data.
    Delete {
        /// Deletes the plane even if its host or an extension does not answer. Whatever those hold is left
        /// behind.
        #[serde(default)]
        force: bool,
    },
}

/// A request to wait for a change to a plane's status.
#[derive(Debug, Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WatchPlane {
    /// The last revision that the caller has seen. The hub answers once the status has a later revision, or
    /// within 10 s.
    pub revision: u64,
}

/// A request to restore a backup into a plane.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "Restore")]
pub struct RestoreRequest {
    /// The plane that the backup was taken of. Restoring under another name makes a clone, with new keys.
    pub from: Option<ClusterName>,
    /// The backup to restore. The default is the latest backup.
    pub backup: Option<BackupId>,
    /// The second to restore, from the recorded changes. It cannot be given with `backup`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub at: Option<Timestamp>,
    /// Where a new plane runs. The default is where the backed-up plane ran.
    pub hosted: Option<Hosted>,
    /// Runs a new plane on the hub's machine, wherever the backed-up plane ran.
    pub local: bool,
    /// Must be `true` if the plane exists. All of the plane's objects are then replaced.
    pub replace: bool,
}

/// One backup of a plane.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct PlaneBackup {
    /// The backup's id, which is its time in UTC.
    pub id: BackupId,
    /// The backup's size in bytes.
    pub bytes: u64,
    /// Whether the backup holds the objects that a restore replaced. Such a backup is restored only by its id.
    #[serde(default, rename = "beforeRestore")]
    pub is_before_restore: bool,
}

/// A period in which a plane's changes were recorded, so that `at` can restore its seconds.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct RestoreWindow {
    /// The first second.
    pub from: Timestamp,
    /// The last second.
    pub until: Timestamp,
    /// The size of the period's files in bytes.
    pub bytes: u64,
}

/// A request for what a node needs to join a plane.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewWorker {
    /// The node's name.
    pub node: NodeName,
}

/// Everything that a machine needs to become a plane's node. Certificates and keys are PEM.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "Joining")]
pub struct WorkerBootstrap {
    /// The node's name.
    pub node: NodeName,
    /// The plane's name.
    pub plane: ClusterName,
    /// The plane's id. A later plane of the same name has another id.
    pub plane_id: ClusterId,
    /// The URL of the plane's API server.
    pub server: String,
    /// The plane's Kubernetes version, for choosing a kubelet.
    pub version: KubernetesVersion,
    /// The CA of the plane's API server.
    pub ca: String,
    /// The client certificate for the kubelet's first request, in which the kubelet asks for a certificate of
    /// its own.
    pub certificate: String,
    /// The private key of `certificate`.
    pub key: String,
    /// The plane's pod and Service networks.
    pub networks: Networks,
    /// The cluster's DNS domain.
    pub domain: Domain,
    /// The address of the cluster DNS.
    pub dns: Ipv4Addr,
    /// The join token with which `towline worker` enrols.
    pub token: JoinToken,
    /// More certificates for `towline worker` to trust at the hub's URL.
    pub outer_ca: Option<String>,
    /// When the certificate and the token expire.
    pub expires: Timestamp,
}

impl WorkerBootstrap {
    /// The lifetime of the certificate and the token.
    pub const TTL: Period = Period::from_secs(3600);
}
