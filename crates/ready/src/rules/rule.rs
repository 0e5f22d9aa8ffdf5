//! One readiness rule: as it is written, and compiled.

use serde::Deserialize;
use serde_json::Value;
use towline_api::objects::ValidationError;
use towline_runtime::Failure;

use crate::expression::Cel;
use crate::judge::custom::explanation;
use crate::judge::{Readiness, ReadinessState};
use crate::object::LenientValue;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct RuleSpec {
    group: Option<String>,
    /// One kind, or a list of kinds.
    kind: Value,
    /// The expressions are values, since a bare `true` is a boolean to YAML.
    ready: Value,
    failed: Option<Value>,
    suspended: Option<Value>,
    reason: Option<Value>,
    #[serde(default)]
    ignore_observed_generation: bool,
}

pub(super) struct Rule {
    /// A rule with no group is for every group.
    group: Option<String>,
    pub(super) kinds: Vec<String>,
    /// The first test that holds decides the state.
    tests: Vec<(ReadinessState, Cel)>,
    reason: Option<Cel>,
    /// The operator does not keep `observedGeneration` current, so a lag means nothing.
    pub(super) ignores_observed_generation: bool,
}

/// As a rule's kind, this stands for every kind of the rule's group.
const EVERY_KIND: &str = "*";

pub(super) fn covers(written: &str, kind: &str) -> bool {
    written == kind || written == EVERY_KIND
}

impl RuleSpec {
    fn kinds(&self) -> &[Value] {
        if self.kind.is_array() { self.kind.items() } else { std::slice::from_ref(&self.kind) }
    }

    pub(super) fn is_for(&self, group: &str, kind: &str) -> bool {
        self.group.as_deref() == Some(group)
            && self.kinds().iter().any(|own| covers(own.text(), kind))
    }

    /// Compiles the rule at `index` of a list. `describe` words an error whose path starts at that list.
    pub(super) fn compile(
        self,
        index: usize,
        describe: &dyn Fn(ValidationError) -> String,
    ) -> Result<Rule, Failure> {
        let invalid = |field: &str, problem: &str| {
            Failure::input(describe(ValidationError::at(&[&index.to_string(), field], problem)))
        };
        let compile = |field: &str, written: &Value| {
            let text = match written {
                Value::Bool(holds) => holds.to_string(),
                Value::String(text) => text.clone(),
                _ => return Err(invalid(field, "it must be a CEL expression")),
            };
            text.parse::<Cel>()
                .map_err(|error| error.into_failure(invalid(field, "in this expression")))
        };
        let kinds: Vec<String> = self.kinds().iter().map(|kind| kind.text().to_owned()).collect();
        // A few real kinds are in lower case, but far more often such a word is a plural.
        let is_kind = |kind: &String| {
            let is_plural = kind.starts_with(char::is_lowercase) && kind.ends_with('s');
            kind.starts_with(char::is_alphabetic) && !is_plural && !kind.contains(['.', '/'])
        };
        if kinds == [EVERY_KIND] {
            if self.group.is_none() {
                return Err(invalid("kind", "a rule for every kind needs a group"));
            }
        } else if kinds.is_empty() || !kinds.iter().all(is_kind) {
            return Err(invalid("kind", "write it as a manifest does, such as Certificate"));
        }
        if self.group.as_ref().is_some_and(|group| group.contains('/')) {
            return Err(invalid("group", "leave out the version"));
        }
        let mut tests = Vec::new();
        for (state, written) in [
            (ReadinessState::Failed, self.failed.as_ref()),
            (ReadinessState::Suspended, self.suspended.as_ref()),
            (ReadinessState::Ready, Some(&self.ready)),
        ] {
            if let Some(written) = written {
                tests.push((state, compile(&state.to_string(), written)?));
            }
        }
        Ok(Rule {
            reason: self.reason.as_ref().map(|text| compile("reason", text)).transpose()?,
            group: self.group,
            kinds,
            tests,
            ignores_observed_generation: self.ignore_observed_generation,
        })
    }
}

impl Rule {
    pub(super) fn is_for_group(&self, group: &str) -> bool {
        self.group.as_ref().is_none_or(|own| own == group)
    }

    pub(super) fn judge(&self, object: &Value) -> Readiness {
        let mut judged = ReadinessState::Progressing.because("its rule for ready is false");
        for (state, test) in &self.tests {
            match test.holds(object) {
                Ok(true) => {
                    judged = state.because(format!("its rule for {state} holds"));
                    break;
                }
                Err(why) if why.is_missing() && *state == ReadinessState::Ready => {
                    judged.reason = format!("its rule for ready has no value yet: {why}")
                }
                Ok(false) => {}
                Err(why) if why.is_missing() => {}
                // With a value, the expression might have said that the object failed.
                Err(why) => {
                    return ReadinessState::Unknown
                        .because(format!("its rule for {state} has no value: {why}"));
                }
            }
        }
        let own = self.reason.as_ref().and_then(|reason| reason.text(object));
        let reason = own
            .filter(|reason| !reason.is_empty())
            .or_else(|| explanation(object, judged.state == ReadinessState::Ready));
        judged.state.because(reason.unwrap_or(judged.reason))
    }
}
