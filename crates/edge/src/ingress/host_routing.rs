//! What is kept of one host from one table to the next.

use std::sync::Arc;

use towline_kube::ObjectKey;
use towline_proxy::HostRules;

use crate::finding::Finding;

/// In the order in which they came to a host.
pub(crate) type Namespaces = Vec<Arc<str>>;

/// How one host's requests find their routes.
pub(super) struct HostRouting {
    pub(super) rules: Arc<HostRules>,
    pub(super) namespaces: Namespaces,
    /// How many of the rules answer 503, because a setting cannot be kept.
    pub(super) closed_paths: usize,
}

/// What a claim makes of a host that no other Ingress names, with its findings.
pub(super) type SoleOwnership = (Arc<HostRouting>, Vec<(ObjectKey, Finding)>);
