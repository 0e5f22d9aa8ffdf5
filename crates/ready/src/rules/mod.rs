//! Readiness rules in CEL: the user's own, and those that towline ships.

#[cfg(test)]
mod cases;
mod rule;
pub(crate) mod shipped;

use std::path::PathBuf;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;
use towline_api::closest_match;
use towline_api::objects::{API_VERSION, ValidationError, decode};
use towline_kube::manifest::{self, Document};
use towline_runtime::Failure;

use self::rule::{Rule, RuleSpec};
use crate::judge;
use crate::judge::Readiness;
use crate::object::{LenientValue, group};

const KIND: &str = "ReadinessRules";
const MAX_RULES: usize = 1000;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[expect(dead_code, reason = "three fields are here to be allowed")]
struct File {
    api_version: String,
    kind: String,
    metadata: Option<Value>,
    rules: Value,
}

/// The user's rules. A kind that has none goes by a shipped rule, or else by what towline knows of it.
#[derive(Clone, Default)]
pub struct ReadinessRules(Vec<Arc<Rule>>);

impl ReadinessRules {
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

    /// Compiles a list like the `rules` of a file. An error starts with the index of its rule.
    pub fn from_list(list: &[Value]) -> Result<Self, Failure> {
        let mut rules = Self::default();
        rules.add_list(&list.into(), &|flaw| flaw.to_string())?;
        Ok(rules)
    }

    /// These rules, and then `later` ones, which win.
    #[must_use]
    pub fn overridden_by(self, later: Self) -> Self {
        Self([self.0, later.0].concat())
    }

    fn add(&mut self, document: &Document) -> Result<(), Failure> {
        let describe = |flaw: ValidationError| format!("{}: {flaw}", document.location(&flaw.path));
        for (field, wanted) in [("kind", KIND), ("apiVersion", API_VERSION)] {
            if document.value[field] != wanted {
                let flaw = ValidationError::at(&[field], format!("it must be {wanted}"));
                return Err(Failure::input(describe(flaw)));
            }
        }
        if let Some((place, key)) = document.repeated_key() {
            return Err(Failure::input(format!("{place}: the key \"{key}\" is given twice")));
        }
        document.check_tags().map_err(Failure::input)?;
        let file: File = decode(&document.value).map_err(|flaw| Failure::input(describe(flaw)))?;
        self.add_list(&file.rules, &|mut flaw| {
            flaw.path.insert(0, "rules".to_owned());
            describe(flaw)
        })
    }

    fn add_list(
        &mut self,
        list: &Value,
        describe: &dyn Fn(ValidationError) -> String,
    ) -> Result<(), Failure> {
        let specs: Vec<RuleSpec> = decode(list).map_err(|flaw| Failure::input(describe(flaw)))?;
        for (index, spec) in specs.into_iter().enumerate() {
            if self.0.len() == MAX_RULES {
                let problem = format!("there are over {MAX_RULES} rules");
                return Err(Failure::input(describe(ValidationError::at(
                    &[&index.to_string()],
                    problem,
                ))));
            }
            self.0.push(spec.compile(index, describe)?.into());
        }
        Ok(())
    }

    fn of(&self, object: &Value) -> Option<Arc<Rule>> {
        let group = group(object);
        let kind = object["kind"].text();
        let is_for_it = |rule: &&Arc<Rule>| {
            rule.is_for_group(group) && rule.kinds.iter().any(|own| rule::covers(own, kind))
        };
        self.0.iter().rfind(is_for_it).cloned().or_else(|| shipped::rule(group, kind))
    }

    pub(crate) fn covers(&self, object: &Value) -> bool {
        self.of(object).is_some()
    }

    /// The reason also names a rule that may have been meant for the object.
    fn judge_without_rule(&self, object: &Value) -> Readiness {
        let mut judged = judge::built_in(object);
        let kind = object["kind"].text();
        let alike = self
            .0
            .iter()
            .filter(|rule| rule.is_for_group(group(object)))
            .flat_map(|rule| &rule.kinds)
            .filter(|other| other.len().abs_diff(kind.len()) <= 1);
        if let Some(near) = closest_match(kind, alike.map(String::as_str)) {
            judged.reason += &format!(" (there is a rule for {near}, and none for {kind})");
        }
        judged
    }

    pub fn judge(&self, object: &Value) -> Readiness {
        if let Some(terminating) = judge::terminating(object) {
            return terminating;
        }
        match self.of(object) {
            Some(rule) if rule.ignores_observed_generation => rule.judge(object),
            Some(rule) => judge::stale_status(object)
                .or_else(|| judge::stale_conditions(object))
                .unwrap_or_else(|| rule.judge(object)),
            None => judge::stale_status(object).unwrap_or_else(|| self.judge_without_rule(object)),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::judge::ReadinessState;

    fn rules(list: &str) -> Result<ReadinessRules, Failure> {
        let mut rules = ReadinessRules::default();
        let text = format!("apiVersion: towline.dev/v1\nkind: ReadinessRules\nrules:\n{list}");
        rules.add(&manifest::parse("f", &text).unwrap()[0]).map(|()| rules)
    }

    #[test]
    fn a_rule_overrides_its_own_kind_only() {
        let rules = rules("- {kind: Job, ready: true}\n- {kind: Job, group: batch, ready: status.active > 0, failed: status.failed > 1, reason: status.note}").unwrap();
        for (version, status, expected) in [
            (
                "batch/v1",
                json!({"active": 1}),
                ReadinessState::Ready.because("its rule for ready holds"),
            ),
            (
                "batch/v1",
                json!({"active": 1, "failed": 2, "note": "twice"}),
                ReadinessState::Failed.because("twice"),
            ),
            (
                "batch/v1",
                json!({"active": 0}),
                ReadinessState::Progressing.because("its rule for ready is false"),
            ),
            (
                "batch/v1",
                json!(null),
                ReadinessState::Progressing
                    .because("its rule for ready has no value yet: there is no field active"),
            ),
            (
                "example.com/v1",
                json!({}),
                ReadinessState::Ready.because("its rule for ready holds"),
            ),
        ] {
            assert_eq!(
                rules.judge(&json!({"apiVersion": version, "kind": "Job", "status": status})),
                expected
            );
        }
        assert_eq!(rules.judge(&json!({"apiVersion": "batch/v1", "kind": "Job", "status": {"active": 1, "failed": "x"}})).state, ReadinessState::Unknown);
        assert_eq!(
            rules.judge(&json!({"apiVersion": "v1", "kind": "Pod"})).state,
            ReadinessState::Progressing
        );
    }

    #[test]
    fn every_file_of_the_folder_is_shipped_and_compiles() {
        let folder = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("rules");
        let files = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
        let count = files.filter(|file| file.extension().unwrap() == "yaml").count();
        assert_eq!(shipped::FILES.len(), count);
        for (operator, text) in shipped::FILES {
            let document = &manifest::parse(operator, text).unwrap()[0];
            ReadinessRules::default().add(document).unwrap();
            for rule in document.value["rules"].items() {
                let kind = rule["kind"].as_str().unwrap_or_else(|| rule["kind"][0].text());
                assert!(shipped::rule(rule["group"].text(), kind).is_some(), "{rule}");
            }
        }
    }

    #[test]
    fn a_users_rule_wins_over_a_shipped_one_and_reads_conditions() {
        let certificate = json!({"apiVersion": "cert-manager.io/v1", "kind": "Certificate",
            "status": {"conditions": [{"type": "Ready", "status": "False", "reason": "Waiting"}]}});
        assert_eq!(
            ReadinessRules::default().judge(&certificate),
            ReadinessState::Progressing.because("Waiting")
        );
        let rule = "- {kind: [Issuer, Certificate], ready: \"status.isFalse('ready') && !status.isTrue('Other') && status.reasonOf('Ready') == 'Waiting'\"}";
        assert_eq!(rules(rule).unwrap().judge(&certificate).state, ReadinessState::Ready);
    }

    #[test]
    fn a_stale_condition_holds_a_rule_back_unless_the_rule_ignores_generations() {
        let object = json!({"apiVersion": "example.com/v1", "kind": "A", "metadata": {"generation": 2},
            "status": {"conditions": [{"type": "Up", "status": "True", "observedGeneration": 1}]}});
        let state = |rule| rules(rule).unwrap().judge(&object).state;
        assert_eq!(state("- {kind: A, ready: true}"), ReadinessState::Progressing);
        assert_eq!(
            state("- {kind: A, ready: true, ignoreObservedGeneration: true}"),
            ReadinessState::Ready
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
            ("- {kind: '*', ready: true}", "needs a group"),
            ("- {kind: pods, ready: true}", "as a manifest does"),
            ("- {kind: A, group: apps/v1, ready: true}", "leave out the version"),
        ] {
            let said = rules(list).err().unwrap().to_string();
            assert!(said.contains(expected), "{said}");
        }
    }
}
