//! The conditions that `--for` and `--fail-on` take, and their parsing.

mod check;

use std::fmt;
use std::str::FromStr;

use ipnet::IpNet;
use serde_json::Value;
use towline_api::closest_match;

use crate::expression::{Cel, ExpressionError, JsonPath, SyntaxError};

const FORMS: [&str; 9] = [
    "ready",
    "create",
    "delete",
    "condition",
    "jsonpath",
    "cel",
    "no-nodes",
    "no-running-pods",
    "no-pod-endpoints",
];

/// A parsed `--for` argument.
#[derive(Debug, Clone)]
pub enum WaitFor {
    /// A condition that each target object must meet.
    Object(WaitCondition),
    /// A kind of object that the cluster must no longer have.
    Absence(Absence),
}

/// A condition on one object, such as `ready` or `jsonpath={.status.phase}=Running`. It displays as it
/// was written.
#[derive(Debug, Clone)]
pub struct WaitCondition {
    text: String,
    predicate: Predicate,
}

#[derive(Debug, Clone)]
enum Predicate {
    Ready,
    Created,
    Deleted,
    StatusCondition { name: String, status: String },
    Path(JsonPath, Option<String>),
    Cel(Cel),
}

/// Something that a cluster must have none of.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Absence {
    /// No Node exists.
    Nodes,
    /// No Pod is in the phase `Running`.
    RunningPods,
    /// No Service with a selector has an endpoint whose address is in one of these networks.
    PodEndpoints(Vec<IpNet>),
}

impl FromStr for WaitFor {
    type Err = ExpressionError;

    fn from_str(text: &str) -> Result<Self, ExpressionError> {
        let (form, rest) =
            text.split_once('=').map_or((text, None), |(form, rest)| (form, Some(rest)));
        let error_at = |tail: &str, problem: SyntaxError| {
            Err(ExpressionError::new(text, text.len() - tail.len(), problem))
        };
        let placed = |error: ExpressionError| error.within(text, &format!("{form}="));
        let predicate = match (form.to_lowercase().as_str(), rest) {
            ("no-nodes", None) => return Ok(Self::Absence(Absence::Nodes)),
            ("no-running-pods", None) => return Ok(Self::Absence(Absence::RunningPods)),
            ("no-pod-endpoints", Some(list)) => {
                return networks(list)
                    .map(|all| Self::Absence(Absence::PodEndpoints(all)))
                    .map_err(placed);
            }
            ("ready", None) => Predicate::Ready,
            ("create", None) => Predicate::Created,
            ("delete", None) => Predicate::Deleted,
            ("condition", Some(rest)) => match rest.split_once('=').unwrap_or((rest, "True")) {
                ("", _) => return error_at(rest, SyntaxError::ExpectedConditionType),
                (_, "") => return error_at("", SyntaxError::ExpectedConditionStatus),
                (name, status) => {
                    Predicate::StatusCondition { name: name.to_owned(), status: status.to_owned() }
                }
            },
            ("jsonpath", Some(rest)) => match JsonPath::starting(rest).map_err(placed)? {
                (path, "") => Predicate::Path(path, None),
                (path, tail) => {
                    match tail.strip_prefix('=').map(|value| value.trim().trim_matches(['\'', '"']))
                    {
                        Some(value) if !value.is_empty() && !value.starts_with('=') => {
                            Predicate::Path(path, Some(value.to_owned()))
                        }
                        Some("") => {
                            return error_at("", SyntaxError::ExpectedValue);
                        }
                        _ => return error_at(tail, SyntaxError::TextAfterPath),
                    }
                }
            },
            ("cel", Some(rest)) => Predicate::Cel(rest.parse().map_err(placed)?),
            ("no-pod-endpoints", None) => {
                return error_at("", SyntaxError::ExpectedNetworks);
            }
            ("condition" | "jsonpath" | "cel", None) => {
                return error_at("", SyntaxError::ExpectedArgument);
            }
            (known, Some(rest)) if FORMS.contains(&known) => {
                return error_at(rest, SyntaxError::UnexpectedValue { known: known.to_owned() });
            }
            _ => {
                let problem = match closest_match(form, FORMS) {
                    Some(closest) => SyntaxError::MisspeltForm { suggestion: closest.to_owned() },
                    None => SyntaxError::UnknownForm { form: form.to_owned(), known: &FORMS },
                };
                return error_at(text, problem);
            }
        };
        Ok(Self::Object(WaitCondition { text: text.to_owned(), predicate }))
    }
}

impl FromStr for WaitCondition {
    type Err = ExpressionError;

    fn from_str(text: &str) -> Result<Self, ExpressionError> {
        match text.parse()? {
            WaitFor::Object(condition) => Ok(condition),
            WaitFor::Absence(_) => {
                Err(ExpressionError::new(text, 0, SyntaxError::ClusterCondition))
            }
        }
    }
}

fn networks(list: &str) -> Result<Vec<IpNet>, ExpressionError> {
    let mut at = 0;
    let network = |text: &str| {
        let place = at;
        at += text.len() + 1;
        text.trim()
            .parse()
            .map_err(|_| ExpressionError::new(list, place, SyntaxError::InvalidNetwork))
    };
    list.split(',').map(network).collect()
}

impl fmt::Display for WaitCondition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl WaitCondition {
    /// Returns the condition `ready`, which is the default of a wait.
    pub fn ready() -> Self {
        Self { text: "ready".to_owned(), predicate: Predicate::Ready }
    }

    pub(crate) fn is_ready(&self) -> bool {
        matches!(self.predicate, Predicate::Ready)
    }

    pub(crate) fn is_deletion(&self) -> bool {
        matches!(self.predicate, Predicate::Deleted)
    }

    /// Whether the condition asks only whether the object exists.
    pub(crate) fn is_existence(&self) -> bool {
        matches!(self.predicate, Predicate::Created | Predicate::Deleted)
    }

    /// Whether the user may be waiting for a failure, which would end any other wait.
    pub(crate) fn mentions_failure(&self) -> bool {
        match &self.predicate {
            Predicate::StatusCondition { name, status } => {
                name.to_lowercase().starts_with("fail") && status.eq_ignore_ascii_case("true")
            }
            _ => self.text.contains("Failed"),
        }
    }

    /// Whether the condition is about the status, and so cannot change once a Job or a Pod has ended.
    pub(crate) fn reads_status(&self) -> bool {
        match &self.predicate {
            Predicate::StatusCondition { .. } | Predicate::Ready => true,
            Predicate::Path(..) | Predicate::Cel(_) => {
                self.text.contains("status") && !self.text.contains("metadata")
            }
            Predicate::Created | Predicate::Deleted => false,
        }
    }

    /// Says why a CEL condition cannot be evaluated for this object. A missing field does not count as
    /// an error.
    pub(crate) fn evaluation_error(&self, object: &Value) -> Option<String> {
        let Predicate::Cel(cel) = &self.predicate else { return None };
        let why = cel.holds(object).err().filter(|why| !why.is_missing())?;
        Some(format!("{self} has no value: {why}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_syntax_error_has_its_position() {
        for (text, expected) in [
            ("no-pod-endpoints=10.0.0.0/8,10.0.0.0/33", "at character 29: a network"),
            ("no-pod-endpoints=10.0.0.1", "at character 18: a network"),
            ("no-pod-endpoints=", "at character 18: a network"),
            ("no-pod-endpoints", "at character 17: =CIDR"),
            ("jsonpath={.a}==b", "at character 14: =VALUE"),
            ("jsonpath={.a}=", "a value should come here"),
            ("jsonpath={.a", "at character 13: a }"),
            ("cel=1 +", "at character 8"),
            ("condition=", "at character 11"),
            ("delete=x", "takes no value"),
            ("conditon=Ready", "did you mean condition?"),
            ("Available", "as in condition=Available"),
        ] {
            let message = text.parse::<WaitFor>().unwrap_err().to_string();
            assert!(message.contains(expected), "{message}");
        }
    }
}
