//! What a caller reaches across the fleet: clusters to query, and the namespaces of CI environments.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{ClusterName, Labels, Namespace, ObjectName};

/// A cluster that the caller reaches, and whether it can answer now.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct FleetMember {
    /// The cluster's name.
    pub name: ClusterName,
    /// The cluster's labels.
    pub labels: Labels,
    /// The caller's default namespace there.
    pub namespace: Option<Namespace>,
    /// Why the cluster cannot answer now. It is null if an agent is connected.
    pub unavailable: Option<String>,
}

/// A request to make the namespace of the caller's CI environment, or to renew its lifetime.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewEnvironment {
    /// The cluster to make the namespace in.
    pub cluster: ClusterName,
}

/// The namespace of one CI environment in one cluster.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Environment {
    /// The cluster's name.
    pub cluster: ClusterName,
    /// The namespace's name.
    pub namespace: Namespace,
    /// The Grant whose template the namespace was made from.
    pub grant: ObjectName,
    /// The claims that identify the environment, each as `NAME=VALUE`.
    pub claims: Vec<String>,
    /// When the namespace was first asked for.
    pub created: Timestamp,
    /// When the namespace is removed, unless a job asks for it again.
    pub expires: Timestamp,
    /// Whether its removal has begun.
    pub removing: bool,
    /// Why the namespace could not be set up, or why its removal has not ended.
    pub problem: Option<String>,
}
