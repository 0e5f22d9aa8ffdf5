//! Checks a condition of a wait against one object.

use serde_json::Value;

use super::{Predicate, WaitCondition};
use crate::expression::{EvaluationError, JsonPath};
use crate::judge::{Readiness, ReadinessState};
use crate::object::{self, LenientValue, StaleGeneration, stale_generation};
use crate::view::Object;

/// Why a condition does not hold for an object.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Unmet<'a> {
    /// The object's readiness says why.
    #[error("{}", .0.reason)]
    Readiness(&'a Readiness),
    #[error("it exists, and is not being deleted")]
    NotDeleted,
    #[error(transparent)]
    Stale(#[from] StaleGeneration),
    #[error("it has no condition {name}{}", only(others))]
    NoCondition { name: &'a str, others: Vec<&'a str> },
    #[error("{name} is {status}{}", in_brackets(why))]
    OtherStatus { name: &'a str, status: String, why: String },
    #[error("the path is too costly for this object")]
    CostlyPath,
    #[error("{0} finds nothing")]
    NothingFound(&'a WaitCondition),
    #[error("{0} finds a list or a map, which equals no value")]
    NotScalar(&'a WaitCondition),
    #[error("{0} finds another value")]
    OtherSecretValue(&'a WaitCondition),
    #[error("{0} finds {1}")]
    OtherValue(&'a WaitCondition, String),
    #[error("{0} has no value: {1}")]
    NoValue(&'a WaitCondition, EvaluationError),
    #[error("{0} is false")]
    False(&'a WaitCondition),
}

fn only(others: &[&str]) -> String {
    if others.is_empty() { String::new() } else { format!(", only {}", others.join(", ")) }
}

fn in_brackets(text: &str) -> String {
    if text.is_empty() { String::new() } else { format!(" ({text})") }
}

/// Fails if `holder`, a status or a condition, is about an earlier spec.
fn check_current(object: &Value, holder: &Value) -> Result<(), StaleGeneration> {
    stale_generation(object, holder).map_or(Ok(()), Err)
}

fn check_status_condition<'a>(
    object: &'a Value,
    name: &'a str,
    status: &str,
) -> Result<(), Unmet<'a>> {
    let Some(found) = object::StatusCondition::of(object, name) else {
        let all = object["status"]["conditions"].items().iter();
        let others = all.map(|condition| condition["type"].text()).collect();
        return Err(Unmet::NoCondition { name, others });
    };
    let has_own_generation = !found.0["observedGeneration"].is_null();
    check_current(object, if has_own_generation { found.0 } else { &object["status"] })?;
    if found.is(status) {
        return Ok(());
    }
    let why = object::reason_and_message(found.0);
    Err(Unmet::OtherStatus { name, status: found.status(), why })
}

/// Formats a scalar as kubectl compares it. Returns `None` for a list or a map, which equals no value.
fn scalar_text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.trim().to_owned()),
        Value::Array(_) | Value::Object(_) => None,
        other => Some(other.to_string()),
    }
}

impl WaitCondition {
    /// Checks an object that exists.
    pub(crate) fn check<'a>(
        &'a self,
        object: &'a Value,
        readiness: &'a Readiness,
    ) -> Result<(), Unmet<'a>> {
        match &self.predicate {
            Predicate::Ready if readiness.state == ReadinessState::Ready => Ok(()),
            Predicate::Ready => Err(Unmet::Readiness(readiness)),
            Predicate::Created => Ok(()),
            Predicate::Deleted if readiness.state == ReadinessState::Terminating => {
                Err(Unmet::Readiness(readiness))
            }
            Predicate::Deleted => Err(Unmet::NotDeleted),
            Predicate::StatusCondition { name, status } => {
                check_status_condition(object, name, status)
            }
            Predicate::Path(path, expected) => self.check_path(object, path, expected.as_deref()),
            Predicate::Cel(cel) => {
                // An expression that names `observedGeneration` checks the generation itself.
                if cel.may_read_status() && !self.text.contains("observedGeneration") {
                    check_current(object, &object["status"])?;
                }
                let holds = cel.holds(object).map_err(|why| Unmet::NoValue(self, why))?;
                if holds { Ok(()) } else { Err(Unmet::False(self)) }
            }
        }
    }

    fn check_path(
        &self,
        object: &Value,
        path: &JsonPath,
        expected: Option<&str>,
    ) -> Result<(), Unmet<'_>> {
        if path.may_read_status() {
            check_current(object, &object["status"])?;
        }
        let mut found = path.select(object).ok_or(Unmet::CostlyPath)?;
        found.retain(|value| !value.is_null());
        let other = expected.and_then(|expected| {
            found
                .iter()
                .map(|value| scalar_text(value))
                .find(|value| value.as_deref() != Some(expected))
        });
        match other {
            _ if found.is_empty() => Err(Unmet::NothingFound(self)),
            None => Ok(()),
            Some(None) => Err(Unmet::NotScalar(self)),
            Some(Some(_)) if Object(object).kind() == "Secret" => {
                Err(Unmet::OtherSecretValue(self))
            }
            Some(Some(value)) => Err(Unmet::OtherValue(self, value)),
        }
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
            let condition: WaitCondition = text.parse().unwrap();
            let readiness = ReadinessState::Unknown.because("");
            let unmet = condition.check(&object, &readiness).err();
            assert_eq!(unmet.map(|why| why.to_string()).unwrap_or_default(), expected);
        }
    }
}
