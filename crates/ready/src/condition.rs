//! What `--for` and `--fail-on` take.

use std::fmt;
use std::str::FromStr;

use ipnet::IpNet;
use serde_json::Value;
use towline_api::closest;

use crate::expression::{BadExpression, Cel, JsonPath, Undefined};
use crate::object::{self, lag};
use crate::{Readiness, State};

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

#[derive(Debug, Clone)]
pub enum Until {
    Each(Condition),
    None(Absence),
}

/// Of one object.
#[derive(Debug, Clone)]
pub struct Condition {
    text: String,
    test: Test,
}

#[derive(Debug, Clone)]
enum Test {
    Ready,
    Created,
    Deleted,
    Has { name: String, status: String },
    Path(JsonPath, Option<String>),
    Cel(Cel),
}

/// Of a whole cluster.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Absence {
    Nodes,
    RunningPods,
    /// With an address in one of these networks.
    PodEndpoints(Vec<IpNet>),
}

impl FromStr for Until {
    type Err = BadExpression;

    fn from_str(text: &str) -> Result<Self, BadExpression> {
        let (form, rest) =
            text.split_once('=').map_or((text, None), |(form, rest)| (form, Some(rest)));
        let fault = |tail: &str, problem: &str| {
            Err(BadExpression::new(text, text.len() - tail.len(), problem))
        };
        let placed = |bad: BadExpression| bad.within(text, &format!("{form}="));
        let test = match (form.to_lowercase().as_str(), rest) {
            ("no-nodes", None) => return Ok(Self::None(Absence::Nodes)),
            ("no-running-pods", None) => return Ok(Self::None(Absence::RunningPods)),
            ("no-pod-endpoints", Some(list)) => {
                return networks(list)
                    .map(|all| Self::None(Absence::PodEndpoints(all)))
                    .map_err(placed);
            }
            ("ready", None) => Test::Ready,
            ("create", None) => Test::Created,
            ("delete", None) => Test::Deleted,
            ("condition", Some(rest)) => match rest.split_once('=').unwrap_or((rest, "True")) {
                ("", _) => return fault(rest, "a condition's type should come here"),
                (_, "") => return fault("", "True, False or Unknown should come here"),
                (name, status) => Test::Has { name: name.to_owned(), status: status.to_owned() },
            },
            ("jsonpath", Some(rest)) => match JsonPath::starting(rest).map_err(placed)? {
                (path, "") => Test::Path(path, None),
                (path, tail) => {
                    match tail.strip_prefix('=').map(|value| value.trim().trim_matches(['\'', '"']))
                    {
                        Some(value) if !value.is_empty() && !value.starts_with('=') => {
                            Test::Path(path, Some(value.to_owned()))
                        }
                        Some("") => {
                            return fault(
                                "",
                                "a value should come here; for an empty one, use cel=",
                            );
                        }
                        _ => return fault(tail, "=VALUE, or nothing, should follow the path"),
                    }
                }
            },
            ("cel", Some(rest)) => Test::Cel(rest.parse().map_err(placed)?),
            ("no-pod-endpoints", None) => {
                return fault("", "=CIDR should come here, as in no-pod-endpoints=10.244.0.0/16");
            }
            ("condition" | "jsonpath" | "cel", None) => {
                return fault("", "= and what to wait for should come here");
            }
            (known, Some(rest)) if FORMS.contains(&known) => {
                return fault(rest, &format!("{known} takes no value"));
            }
            _ => {
                return fault(
                    text,
                    &closest(form, FORMS).map_or(
                        format!("use one of {}, as in condition={form}", FORMS.join(", ")),
                        |near| format!("did you mean {near}?"),
                    ),
                );
            }
        };
        Ok(Self::Each(Condition { text: text.to_owned(), test }))
    }
}

impl FromStr for Condition {
    type Err = BadExpression;

    fn from_str(text: &str) -> Result<Self, BadExpression> {
        match text.parse()? {
            Until::Each(condition) => Ok(condition),
            Until::None(_) => {
                Err(BadExpression::new(text, 0, "this is about a cluster, and only --for takes it"))
            }
        }
    }
}

fn networks(list: &str) -> Result<Vec<IpNet>, BadExpression> {
    let mut at = 0;
    let network = |text: &str| {
        let place = at;
        at += text.len() + 1;
        text.trim().parse().map_err(|_| {
            BadExpression::new(
                list,
                place,
                "a network such as 10.244.0.0/16 or fd00::/64 should come here",
            )
        })
    };
    list.split(',').map(network).collect()
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl Condition {
    pub fn ready() -> Self {
        Self { text: "ready".to_owned(), test: Test::Ready }
    }

    pub(crate) fn is_ready(&self) -> bool {
        matches!(self.test, Test::Ready)
    }

    pub(crate) fn is_deletion(&self) -> bool {
        matches!(self.test, Test::Deleted)
    }

    /// Whether it asks only whether the object is there.
    pub(crate) fn is_existence(&self) -> bool {
        matches!(self.test, Test::Created | Test::Deleted)
    }

    /// Whether its user may be waiting for the very failure that would end another wait.
    pub(crate) fn speaks_of_failure(&self) -> bool {
        match &self.test {
            Test::Has { name, status } => {
                name.to_lowercase().starts_with("fail") && status.eq_ignore_ascii_case("true")
            }
            _ => self.text.contains("Failed"),
        }
    }

    /// Whether it asks about the status, and so is settled once a Job or a Pod has ended.
    pub(crate) fn reads_status(&self) -> bool {
        match &self.test {
            Test::Has { .. } | Test::Ready => true,
            Test::Path(..) | Test::Cel(_) => {
                self.text.contains("status") && !self.text.contains("metadata")
            }
            Test::Created | Test::Deleted => false,
        }
    }

    /// Why it neither holds nor fails to. A field that is missing is no such case.
    pub(crate) fn doubt(&self, object: &Value) -> Option<String> {
        let Test::Cel(cel) = &self.test else { return None };
        let why = cel.holds(object).err().filter(|why| matches!(why, Undefined::Other(_)))?;
        Some(format!("{self} has no value: {why}"))
    }

    /// Of an object that exists. An error says why it does not hold.
    pub(crate) fn check(&self, object: &Value, readiness: &Readiness) -> Result<(), String> {
        let current = |holder: &Value| lag(object, holder).map_or(Ok(()), Err);
        let holds = |holds: bool, otherwise: String| if holds { Ok(()) } else { Err(otherwise) };
        match &self.test {
            Test::Ready => holds(readiness.state == State::Ready, readiness.reason.clone()),
            Test::Created => Ok(()),
            Test::Deleted if readiness.state == State::Terminating => Err(readiness.reason.clone()),
            Test::Deleted => Err("it exists, and is not being deleted".to_owned()),
            Test::Has { name, status } => {
                let Some(found) = object::Condition::of(object, name) else {
                    return Err(no_condition(object, name));
                };
                current(if found.0["observedGeneration"].is_null() {
                    &object["status"]
                } else {
                    found.0
                })?;
                let why = Some(object::reason_and_message(found.0))
                    .filter(|why| !why.is_empty())
                    .map(|why| format!(" ({why})"));
                holds(
                    found.is(status),
                    format!("{name} is {}{}", found.status(), why.unwrap_or_default()),
                )
            }
            Test::Path(path, wanted) => {
                if path.may_read_status() {
                    current(&object["status"])?;
                }
                let mut found =
                    path.select(object).ok_or("the path is too costly for this object")?;
                found.retain(|value| !value.is_null());
                let other = wanted.as_ref().and_then(|wanted| {
                    found
                        .iter()
                        .map(|value| spelt(value))
                        .find(|value| value.as_deref() != Some(wanted))
                });
                match other {
                    _ if found.is_empty() => Err(format!("{self} finds nothing")),
                    None => Ok(()),
                    Some(None) => {
                        Err(format!("{self} finds a list or a map, which equals no value"))
                    }
                    Some(Some(_)) if object["kind"] == "Secret" => {
                        Err(format!("{self} finds another value"))
                    }
                    Some(Some(value)) => Err(format!("{self} finds {value}")),
                }
            }
            Test::Cel(cel) => {
                // One that names it has seen to that itself.
                if cel.may_read_status() && !self.text.contains("observedGeneration") {
                    current(&object["status"])?;
                }
                holds(
                    cel.holds(object).map_err(|why| format!("{self} has no value: {why}"))?,
                    format!("{self} is false"),
                )
            }
        }
    }
}

fn no_condition(object: &Value, name: &str) -> String {
    use crate::object::Fields;
    let others: Vec<&str> = object["status"]["conditions"]
        .items()
        .iter()
        .map(|condition| condition["type"].text())
        .collect();
    format!(
        "it has no condition {name}{}",
        if others.is_empty() { String::new() } else { format!(", only {}", others.join(", ")) }
    )
}

fn spelt(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.trim().to_owned()),
        Value::Array(_) | Value::Object(_) => None,
        other => Some(other.to_string()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_condition_holds_or_says_what_is_there() {
        let object = json!({"kind": "Thing", "metadata": {"generation": 2}, "spec": {"size": 3, "on": true, "none": null, "tags": ["a", "a=b"]}, "status": {"observedGeneration": 1, "phase": "Up", "conditions": [
            {"type": "Old", "status": "True"}, {"type": "New", "status": "False", "reason": "Busy", "observedGeneration": 2},
        ]}});
        for (text, expected) in [
            ("condition=new=false", ""),
            ("condition=New", "New is False (Busy)"),
            ("condition=Old", "its controller has seen generation 1, and not yet 2"),
            ("condition=Ready=False", "it has no condition Ready, only Old, New"),
            ("jsonpath={.spec.size}=3", ""),
            ("jsonpath='{.spec.on}'='true'", ""),
            ("jsonpath=spec.tags[1]=a=b", ""),
            ("jsonpath={.spec.tags}", ""),
            ("jsonpath={.spec.none}", "jsonpath={.spec.none} finds nothing"),
            ("jsonpath={.spec.tags[*]}=a", "jsonpath={.spec.tags[*]}=a finds a=b"),
            ("jsonpath={.status.phase}=Up", "its controller has seen generation 1, and not yet 2"),
            ("cel=spec.size > 3", "cel=spec.size > 3 is false"),
            ("jsonpath={..phase}=Up", "its controller has seen generation 1, and not yet 2"),
            (
                "cel=self.status.phase == 'Up'",
                "its controller has seen generation 1, and not yet 2",
            ),
            ("cel=status.observedGeneration == 1", ""),
            ("CREATE", ""),
        ] {
            let checked =
                text.parse::<Condition>().unwrap().check(&object, &State::Unknown.because(""));
            assert_eq!(checked.err().unwrap_or_default(), expected);
        }
    }

    #[test]
    fn a_fault_is_pointed_at() {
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
            let said = text.parse::<Until>().unwrap_err().to_string();
            assert!(said.contains(expected), "{said}");
        }
    }
}
