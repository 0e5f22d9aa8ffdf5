//! What is kept of one host from one table to the next.

use std::sync::Arc;

use towline_kube::ObjectKey;
use towline_proxy::HostRules;

use crate::finding::Finding;

/// The namespaces that name a host, in the order in which they claimed it.
pub(crate) type Namespaces = Vec<Arc<str>>;

/// How one host's requests find their routes.
pub(super) struct HostRouting {
    pub(super) rules: Arc<HostRules>,
    pub(super) namespaces: Namespaces,
    /// How many of the rules answer 503, because a setting cannot be applied.
    pub(super) closed_paths: usize,
}

/// The routing of a host that only one Ingress names, with its findings.
pub(super) type SoleOwnership = (Arc<HostRouting>, Vec<(ObjectKey, Finding)>);
