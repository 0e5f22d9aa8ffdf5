//! Which clusters something is for.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{ValidationError, is_default};
use crate::{ClusterName, LabelKey, LabelValue, Labels};

/// A cluster must pass all that is given, so `{}` selects every cluster.
// None of these takes a key with no value: a slip of indentation would select every cluster.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Selector {
    /// It has one of these names.
    #[serde(skip_serializing_if = "Option::is_none", deserialize_with = "given")]
    #[schemars(with = "Vec<ClusterName>")]
    names: Option<Vec<ClusterName>>,
    #[serde(skip_serializing_if = "is_default")]
    match_labels: Labels,
    #[serde(skip_serializing_if = "is_default")]
    match_expressions: Vec<Requirement>,
}

fn given<'de, D: serde::Deserializer<'de>, T: Deserialize<'de>>(
    from: D,
) -> Result<Option<T>, D::Error> {
    T::deserialize(from).map(Some)
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Requirement {
    key: LabelKey,
    operator: Operator,
    #[serde(default, skip_serializing_if = "is_default")]
    values: Vec<LabelValue>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
}

impl Selector {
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

    /// Whether it requires a name or a label, and does not just take whatever it does not exclude.
    pub fn is_specific(&self) -> bool {
        let requires = |one: &Requirement| matches!(one.operator, Operator::In | Operator::Exists);
        self.names.is_some()
            || !self.match_labels.is_empty()
            || self.match_expressions.iter().any(requires)
    }

    pub fn names(&self) -> &[ClusterName] {
        self.names.as_deref().unwrap_or_default()
    }

    /// `place` is where it is in a spec.
    pub(super) fn check(&self, place: &[&str]) -> Result<(), ValidationError> {
        let path = |inner: &[&'_ str]| {
            [&["spec"], place, inner].concat().into_iter().map(str::to_owned).collect()
        };
        let flaw = |inner: &[&str], message: &str| ValidationError {
            path: path(inner),
            message: message.to_owned(),
        };
        if self.names.as_ref().is_some_and(Vec::is_empty) {
            return Err(flaw(&["names"], "name a cluster, or leave this out"));
        }
        let is_wrong = |one: &Requirement| {
            matches!(one.operator, Operator::In | Operator::NotIn) == one.values.is_empty()
        };
        match self.match_expressions.iter().position(is_wrong) {
            Some(index) => Err(flaw(
                &["matchExpressions", &index.to_string()],
                "In and NotIn need values, and Exists and DoesNotExist take none",
            )),
            None => Ok(()),
        }
    }
}

/// As kubectl's `--selector` spells it, after any names.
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
