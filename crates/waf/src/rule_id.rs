//! The number that the `id` action gives a rule.

use std::fmt;

use serde::Serialize;

use crate::diagnostic::{Quoted, quoted};

/// The text where a rule's id belongs is not a number.
#[derive(Debug, thiserror::Error)]
#[error("{text} is not a rule's id, which is a number")]
pub(crate) struct InvalidRuleId {
    text: Quoted,
}

/// The number that the `id` action gives a rule. It is unique within a rule set.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct RuleId(pub u64);

impl RuleId {
    pub(crate) fn parse(text: &str) -> Result<Self, InvalidRuleId> {
        text.trim().parse().map(Self).map_err(|_| InvalidRuleId { text: quoted(text) })
    }
}

impl fmt::Display for RuleId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
