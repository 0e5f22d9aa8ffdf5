//! The selector with which an object chooses clusters.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{ValidationError, is_default};
use crate::{ClusterName, LabelKey, LabelValue, Labels};

/// Selects clusters. A cluster must satisfy every field that is given, so `{}` selects every cluster.
// No field accepts a key without a value, because a mistake in indentation would then select every cluster.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Selector {
    /// The cluster must have one of these names. By default, any name matches.
    #[serde(skip_serializing_if = "Option::is_none", deserialize_with = "non_null")]
    #[schemars(with = "Vec<ClusterName>")]
    names: Option<Vec<ClusterName>>,
    /// The cluster must have all of these labels, with these values. By default, no label is required.
    #[serde(skip_serializing_if = "is_default")]
    match_labels: Labels,
    /// The cluster's labels must satisfy all of these expressions. By default there are none.
    #[serde(skip_serializing_if = "is_default")]
    match_expressions: Vec<Requirement>,
}

fn non_null<'de, D: serde::Deserializer<'de>, T: Deserialize<'de>>(
    from: D,
) -> Result<Option<T>, D::Error> {
    T::deserialize(from).map(Some)
}

/// A condition on one label of a cluster.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Requirement {
    /// The label's key.
    key: LabelKey,
    /// How the label is tested: `In`, `NotIn`, `Exists` or `DoesNotExist`.
    operator: Operator,
    /// The values to compare the label with. `In` and `NotIn` need at least one value, and the other operators
    /// take none.
    #[serde(default, skip_serializing_if = "is_default")]
    values: Vec<LabelValue>,
}

/// How an expression tests a label.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
enum Operator {
    /// The label has one of the values.
    In,
    /// The label is missing, or has none of the values.
    NotIn,
    /// The cluster has the label.
    Exists,
    /// The cluster lacks the label.
    DoesNotExist,
}

impl Selector {
    /// Whether the cluster with this name and these labels matches.
    pub fn selects(&self, name: &ClusterName, labels: &Labels) -> bool {
        let meets = |Requirement { key, operator, values }: &Requirement| {
            let is_among = labels.get(key).is_some_and(|value| values.contains(value));
            match operator {
                Operator::In => is_among,
                Operator::NotIn => !is_among,
                Operator::Exists => labels.contains_key(key),
                Operator::DoesNotExist => !labels.contains_key(key),
            }
        };
        self.names.as_ref().is_none_or(|names| names.contains(name))
            && self.match_labels.iter().all(|(key, value)| labels.get(key) == Some(value))
            && self.match_expressions.iter().all(meets)
    }

    /// Whether the selector requires a name or a label, as opposed to taking every cluster that it does not
    /// exclude.
    pub fn is_specific(&self) -> bool {
        let requires = |requirement: &Requirement| {
            matches!(requirement.operator, Operator::In | Operator::Exists)
        };
        self.names.is_some()
            || !self.match_labels.is_empty()
            || self.match_expressions.iter().any(requires)
    }

    /// Returns the clusters that the selector names. The slice is empty if it has no `names`.
    pub fn names(&self) -> &[ClusterName] {
        self.names.as_deref().unwrap_or_default()
    }

    /// Validates a selector that is at the path `parent` within a spec.
    pub(super) fn check(&self, parent: &[&str]) -> Result<(), ValidationError> {
        let path = |inner: &[&'_ str]| {
            [&["spec"], parent, inner].concat().into_iter().map(str::to_owned).collect()
        };
        let invalid = |inner: &[&str], message: &str| ValidationError {
            path: path(inner),
            message: message.to_owned(),
        };
        if self.names.as_ref().is_some_and(Vec::is_empty) {
            return Err(invalid(&["names"], "name a cluster, or leave this out"));
        }
        let is_wrong = |requirement: &Requirement| {
            matches!(requirement.operator, Operator::In | Operator::NotIn)
                == requirement.values.is_empty()
        };
        match self.match_expressions.iter().position(is_wrong) {
            Some(index) => Err(invalid(
                &["matchExpressions", &index.to_string()],
                "In and NotIn need values, and Exists and DoesNotExist take none",
            )),
            None => Ok(()),
        }
    }
}

/// Writes any names, and then the labels in the syntax of kubectl's `--selector`.
impl std::fmt::Display for Selector {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let names = self
            .names
            .iter()
            .map(|names| names.iter().map(ClusterName::as_str).collect::<Vec<_>>().join("|"));
        let labels = self.match_labels.iter().map(|(key, value)| format!("{key}={value}"));
        let expressions =
            self.match_expressions.iter().map(|Requirement { key, operator, values }| {
                let values = values.iter().map(LabelValue::as_str).collect::<Vec<_>>().join(",");
                match operator {
                    Operator::In => format!("{key} in ({values})"),
                    Operator::NotIn => format!("{key} notin ({values})"),
                    Operator::Exists => key.to_string(),
                    Operator::DoesNotExist => format!("!{key}"),
                }
            });
        let parts: Vec<String> = names.chain(labels).chain(expressions).collect();
        f.write_str(&if parts.is_empty() { "all".to_owned() } else { parts.join(",") })
    }
}
