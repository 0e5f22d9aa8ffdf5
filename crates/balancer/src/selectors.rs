//! Lists of label selectors, as MetalLB's objects have them.

use std::collections::BTreeMap;

use serde::Deserialize;
use towline_kube::LabelSelector;

pub(crate) type Labels = BTreeMap<String, String>;

/// Selects what any one of its selectors does. An empty list selects everything.
#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize)]
#[serde(transparent)]
pub(crate) struct Selectors(Vec<LabelSelector>);

impl Selectors {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn selects(&self, labels: &Labels) -> bool {
        self.is_empty() || self.0.iter().any(|selector| selector.matches(labels))
    }

    /// Returns whether the two lists are sure to select the same objects, or one selects all.
    pub(crate) fn surely_overlaps(&self, other: &Self) -> bool {
        self.is_empty() || other.is_empty() || self == other
    }

    /// Returns the rule that a selector breaks, if Kubernetes would refuse it.
    pub(crate) fn broken_rule(&self) -> Option<&'static str> {
        self.0.iter().find_map(LabelSelector::broken_rule)
    }
}
