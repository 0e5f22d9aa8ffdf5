//! Kubernetes' label selector, as objects embed it.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::metadata::null_as_default;

/// Selects objects by their labels. An empty selector selects every object.
#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LabelSelector {
    #[serde(deserialize_with = "null_as_default")]
    match_labels: BTreeMap<String, String>,
    #[serde(deserialize_with = "null_as_default")]
    match_expressions: Vec<Requirement>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
struct Requirement {
    key: String,
    operator: String,
    #[serde(deserialize_with = "null_as_default")]
    values: Vec<String>,
}

/// Writes the selector as a list request takes it.
impl std::fmt::Display for LabelSelector {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let labels = self.match_labels.iter().map(|(key, value)| format!("{key}={value}"));
        let expression = |Requirement { key, operator, values }: &Requirement| match &**operator {
            "Exists" => key.clone(),
            "DoesNotExist" => format!("!{key}"),
            other => format!("{key} {} ({})", other.to_lowercase(), values.join(",")),
        };
        f.write_str(
            &Vec::from_iter(labels.chain(self.match_expressions.iter().map(expression))).join(","),
        )
    }
}

impl LabelSelector {
    /// Returns whether `labels` meet every condition. No labels meet an unknown operator.
    pub fn matches(&self, labels: &BTreeMap<String, String>) -> bool {
        let is_met = |Requirement { key, operator, values }: &Requirement| {
            let value = labels.get(key);
            match operator.as_str() {
                "In" => value.is_some_and(|value| values.contains(value)),
                "NotIn" => value.is_none_or(|value| !values.contains(value)),
                "Exists" => value.is_some(),
                "DoesNotExist" => value.is_none(),
                _ => false,
            }
        };
        self.match_labels.iter().all(|(key, value)| labels.get(key) == Some(value))
            && self.match_expressions.iter().all(is_met)
    }

    /// Returns the rule that the selector breaks, if Kubernetes would refuse it.
    pub fn broken_rule(&self) -> Option<&'static str> {
        self.match_expressions.iter().find_map(|Requirement { key, operator, values }| {
            match (operator.as_str(), values.is_empty()) {
                _ if key.is_empty() => Some("an expression needs a key"),
                ("In" | "NotIn", false) | ("Exists" | "DoesNotExist", true) => None,
                ("In" | "NotIn", true) => Some("In and NotIn need values"),
                ("Exists" | "DoesNotExist", false) => {
                    Some("Exists and DoesNotExist take no values")
                }
                _ => Some("the operator must be In, NotIn, Exists or DoesNotExist"),
            }
        })
    }
}
