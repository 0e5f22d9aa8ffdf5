//! The selector with which an object chooses clusters.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{ValidationError, is_default};
use crate::{ClusterName, LabelKey, LabelValue, Labels, ParseError};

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

    /// Returns a selector for those of the named clusters that this one selects.
    #[must_use]
    pub fn narrowed_to(&self, names: &[ClusterName]) -> Self {
        let is_named =
            |name: &&ClusterName| self.names.as_ref().is_none_or(|own| own.contains(name));
        Self { names: Some(names.iter().filter(is_named).cloned().collect()), ..self.clone() }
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

impl Requirement {
    fn parse(term: &str) -> Result<Self, ParseError> {
        let requirement = |key: &str, operator, values: &[&str]| {
            let values = values.iter().map(|value| value.trim().parse());
            Ok(Self {
                key: key.trim().parse()?,
                operator,
                values: values.collect::<Result<_, _>>()?,
            })
        };
        if let Some((start, list)) = term.strip_suffix(')').and_then(|rest| rest.split_once('(')) {
            let values = Vec::from_iter(list.split(','));
            return match start.split_whitespace().collect::<Vec<_>>()[..] {
                [key, "in"] => requirement(key, Operator::In, &values),
                [key, "notin"] => requirement(key, Operator::NotIn, &values),
                _ => Err(ParseError::value(
                    "selector",
                    term,
                    "write KEY in (A,B) or KEY notin (A,B)",
                )),
            };
        }
        for (sign, operator) in [("!=", Operator::NotIn), ("==", Operator::In), ("=", Operator::In)]
        {
            if let Some((key, value)) = term.split_once(sign) {
                return requirement(key, operator, &[value]);
            }
        }
        match term.strip_prefix('!') {
            Some(key) => requirement(key, Operator::DoesNotExist, &[]),
            None => requirement(term, Operator::Exists, &[]),
        }
    }
}

/// Reads the syntax of kubectl's `--selector`. Empty text is refused, since an unset shell variable gives it.
impl std::str::FromStr for Selector {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let mut is_in_list = false;
        let terms = text.split(|c| {
            is_in_list = (is_in_list || c == '(') && c != ')';
            c == ',' && !is_in_list
        });
        let match_expressions =
            terms.map(str::trim).map(Requirement::parse).collect::<Result<_, _>>()?;
        Ok(Self { match_expressions, ..Self::default() })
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kubectls_syntax_selects_as_it_does_for_kubectl() {
        let labels: Labels = serde_json::from_str(r#"{"env": "prod", "zone": "eu"}"#).unwrap();
        for (text, expected) in [
            ("env=prod", true),
            ("env == prod, zone", true),
            ("env!=prod", false),
            ("tier!=web", true),
            ("env in (test, prod),zone notin (us)", true),
            ("zone in (us,asia),env", false),
            ("!tier", true),
            ("!env", false),
            ("env=", false),
        ] {
            let selector: Selector = text.parse().unwrap();
            assert_eq!(selector.selects(&"a".parse().unwrap(), &labels), expected, "{text}");
        }
        for text in ["", " ", "env=prod,", "env in prod", "env is (a)", "env in (a", "a=b=c"] {
            assert!(text.parse::<Selector>().is_err(), "{text}");
        }
    }

    #[test]
    fn narrowing_never_adds_a_cluster() {
        let selector: Selector = serde_json::from_str(r#"{"names": ["a", "b"]}"#).unwrap();
        let [a, b, c] = ["a", "b", "c"].map(|name| name.parse::<ClusterName>().unwrap());
        let narrowed = selector.narrowed_to(&[b.clone(), c.clone()]);
        assert_eq!(
            [a, b, c].map(|name| narrowed.selects(&name, &Labels::new())),
            [false, true, false]
        );
    }
}
