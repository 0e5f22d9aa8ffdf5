//! Users' own rules for a kind, in CEL.

use std::path::PathBuf;

use serde::Deserialize;
use serde_json::Value;
use towline_api::closest;
use towline_api::objects::{API_VERSION, Flaw, decode};
use towline_kube::manifest::{self, Document};
use towline_runtime::Failure;

use crate::expression::{Cel, Undefined};
use crate::object::{Fields, group};
use crate::{Readiness, State, judge};

const KIND: &str = "ReadinessRules";
const MAX_RULES: usize = 1000;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[expect(dead_code, reason = "three fields are here to be allowed")]
struct File {
    api_version: String,
    kind: String,
    metadata: Option<Value>,
    rules: Vec<Written>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    group: Option<String>,
    kind: String,
    /// A bare `true` is a boolean to YAML.
    ready: Value,
    failed: Option<Value>,
    suspended: Option<Value>,
    reason: Option<Value>,
}

struct Rule {
    /// None for any.
    group: Option<String>,
    kind: String,
    /// The first that holds decides.
    tests: Vec<(State, Cel)>,
    reason: Option<Cel>,
}

/// With none, every kind is judged as towline knows it.
#[derive(Default)]
pub struct Rules(Vec<Rule>);

impl Rules {
    /// Of two rules for one kind, the later counts.
    pub fn read(paths: &[PathBuf]) -> Result<Self, Failure> {
        let mut rules = Self::default();
        for path in paths {
            let documents = manifest::read(std::slice::from_ref(path))?;
            if documents.is_empty() {
                return Err(Failure::input(format!("{} holds no rules", path.display())));
            }
            for document in &documents {
                rules.add(document)?;
            }
        }
        Ok(rules)
    }

    fn add(&mut self, document: &Document) -> Result<(), Failure> {
        let placed = |flaw: Flaw| Failure::input(format!("{}: {flaw}", document.place(&flaw.path)));
        for (field, wanted) in [("kind", KIND), ("apiVersion", API_VERSION)] {
            if document.value[field] != wanted {
                return Err(placed(Flaw::at(&[field], format!("it must be {wanted}"))));
            }
        }
        if let Some((place, key)) = document.repeated_key() {
            return Err(Failure::input(format!("{place}: the key \"{key}\" is given twice")));
        }
        for (index, Written { group, kind, ready, failed, suspended, reason }) in
            decode::<File>(&document.value).map_err(placed)?.rules.into_iter().enumerate()
        {
            let flaw = |field: &str, problem: String| {
                placed(Flaw::at(&["rules", &index.to_string(), field], problem))
            };
            let compile = |field: &str, written: Value| {
                let text = written
                    .as_bool()
                    .map(|holds| holds.to_string())
                    .or(written.as_str().map(str::to_owned));
                text.ok_or_else(|| flaw(field, "it must be a CEL expression".to_owned()))?
                    .parse::<Cel>()
                    .map_err(|bad| bad.into_failure(flaw(field, "in this expression".to_owned())))
            };
            if !kind.starts_with(char::is_uppercase) || kind.contains(['.', '/']) {
                return Err(flaw(
                    "kind",
                    "write it as a manifest does, such as Certificate".to_owned(),
                ));
            }
            if group.as_ref().is_some_and(|group| group.contains('/')) {
                return Err(flaw("group", "leave out the version".to_owned()));
            }
            if self.0.len() == MAX_RULES {
                return Err(flaw("kind", format!("there are over {MAX_RULES} rules")));
            }
            let written = [
                (State::Failed, failed),
                (State::Suspended, suspended),
                (State::Ready, Some(ready)),
            ];
            let tests = written.into_iter().filter_map(|(state, text)| {
                Some(compile(&state.to_string(), text?).map(|cel| (state, cel)))
            });
            let (tests, reason) = (
                tests.collect::<Result<_, _>>()?,
                reason.map(|text| compile("reason", text)).transpose()?,
            );
            self.0.push(Rule { group, kind, tests, reason });
        }
        Ok(())
    }

    fn of(&self, object: &Value) -> Option<&Rule> {
        self.0.iter().rfind(|rule| {
            rule.kind == object["kind"].text()
                && rule.group.as_ref().is_none_or(|its| its == group(object))
        })
    }

    pub(crate) fn covers(&self, object: &Value) -> bool {
        self.of(object).is_some()
    }

    /// It speaks of a rule that may have been meant for the object.
    fn judge_without_rule(&self, object: &Value) -> Readiness {
        let (mut judged, kind) = (judge::built_in(object), object["kind"].text());
        let alike = self.0.iter().filter(|rule| {
            rule.kind.len().abs_diff(kind.len()) <= 1
                && rule.group.as_ref().is_none_or(|its| its == group(object))
        });
        if let Some(near) = closest(kind, alike.map(|rule| rule.kind.as_str())) {
            judged.reason += &format!(" (there is a rule for {near}, and none for {kind})");
        }
        judged
    }

    pub fn judge(&self, object: &Value) -> Readiness {
        judge::before_any_rule(object).unwrap_or_else(|| {
            self.of(object)
                .map_or_else(|| self.judge_without_rule(object), |rule| rule.judge(object))
        })
    }
}

impl Rule {
    fn judge(&self, object: &Value) -> Readiness {
        let mut judged = State::Progressing.because("its rule for ready is false");
        for (state, test) in &self.tests {
            match test.holds(object) {
                Ok(true) => {
                    judged = state.because(format!("its rule for {state} holds"));
                    break;
                }
                Err(why @ Undefined::Missing(_)) if *state == State::Ready => {
                    judged.reason = format!("its rule for ready has no value yet: {why}")
                }
                Ok(false) | Err(Undefined::Missing(_)) => {}
                // Had it a value, it might have said that the object failed.
                Err(why) => {
                    return State::Unknown
                        .because(format!("its rule for {state} has no value: {why}"));
                }
            }
        }
        let own = self
            .reason
            .as_ref()
            .and_then(|reason| reason.text(object))
            .filter(|reason| !reason.is_empty());
        judged.state.because(own.unwrap_or(judged.reason))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn rules(list: &str) -> Result<Rules, String> {
        let (mut rules, text) = (
            Rules::default(),
            format!("apiVersion: towline.dev/v1\nkind: ReadinessRules\nrules:\n{list}"),
        );
        rules
            .add(&manifest::parse("f", &text).unwrap()[0])
            .map(|()| rules)
            .map_err(|flaw| flaw.to_string())
    }

    #[test]
    fn a_rule_overrides_its_own_kind_only() {
        let rules = rules("- {kind: Job, ready: true}\n- {kind: Job, group: batch, ready: status.active > 0, failed: status.failed > 1, reason: status.note}").unwrap();
        for (version, status, expected) in [
            ("batch/v1", json!({"active": 1}), State::Ready.because("its rule for ready holds")),
            (
                "batch/v1",
                json!({"active": 1, "failed": 2, "note": "twice"}),
                State::Failed.because("twice"),
            ),
            (
                "batch/v1",
                json!({"active": 0}),
                State::Progressing.because("its rule for ready is false"),
            ),
            (
                "batch/v1",
                json!(null),
                State::Progressing
                    .because("its rule for ready has no value yet: there is no field active"),
            ),
            ("example.com/v1", json!({}), State::Ready.because("its rule for ready holds")),
        ] {
            assert_eq!(
                rules.judge(&json!({"apiVersion": version, "kind": "Job", "status": status})),
                expected
            );
        }
        assert_eq!(rules.judge(&json!({"apiVersion": "batch/v1", "kind": "Job", "status": {"active": 1, "failed": "x"}})).state, State::Unknown);
        assert_eq!(
            rules.judge(&json!({"apiVersion": "v1", "kind": "Pod"})).state,
            State::Progressing
        );
    }

    #[test]
    fn a_rule_with_a_misspelt_kind_is_spoken_of() {
        let judged = rules("- {kind: Secert, ready: false}")
            .unwrap()
            .judge(&json!({"apiVersion": "v1", "kind": "Secret"}));
        assert_eq!(judged.reason, "it exists (there is a rule for Secert, and none for Secret)");
    }

    #[test]
    fn a_flaw_names_its_field() {
        for (list, expected) in [
            (
                "- {kind: A, ready: true, faild: true}",
                "rules.0.faild: there is no such field; did you mean \"failed\"?",
            ),
            (
                "- {kind: A, ready: 'status.a =='}",
                "rules.0.ready: in this expression, at character 12",
            ),
            ("- {kind: A, ready: }", "must be a CEL expression"),
            ("- {kind: pods, ready: true}", "as a manifest does"),
            ("- {kind: A, group: apps/v1, ready: true}", "leave out the version"),
        ] {
            let said = rules(list).err().unwrap();
            assert!(said.contains(expected), "{said}");
        }
    }
}
