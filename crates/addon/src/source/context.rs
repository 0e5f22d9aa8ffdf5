//! What a source is rendered for.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use towline_api::link::addon::{ChartRevision, ClusterFacts};
use towline_api::objects::Values;
use towline_api::{AddonName, Namespace};

use crate::hint::Audience;

/// The cluster and the revision that a chart is rendered for.
#[derive(Clone, Serialize, Deserialize)]
pub struct HelmTarget {
    /// The URL of a read-only proxy to the cluster. Its path is a secret.
    pub(crate) server: String,
    pub(crate) revision: ChartRevision,
}

/// All that a source may read while it is rendered.
pub(crate) struct RenderContext<'a> {
    pub(crate) name: &'a AddonName,
    pub(crate) namespace: &'a Namespace,
    pub(crate) values: &'a Values,
    /// The values that Helm must get through `--set`, each with the keys that lead to it.
    pub(crate) integer_values: Vec<(&'a [String], i64)>,
    pub(crate) facts: &'a ClusterFacts,
    pub(crate) helm_target: Option<&'a HelmTarget>,
    pub(crate) crds: &'a [Value],
    /// The reader of the errors.
    pub(crate) audience: Audience,
    /// Receives the warnings that a tool prints.
    pub(crate) warn: &'a dyn Fn(&str),
}
