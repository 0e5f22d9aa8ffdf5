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

/// Where the user writes readiness rules. The advice to add a rule is worded for that place.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum RuleSource {
    /// The rules are in files that a command reads.
    #[default]
    Files,
    /// The rules are in the field `readinessRules` of an Addon on a hub.
    AddonObject,
}

impl RuleSource {
    /// Returns the words with which advice refers to a rule that the user could add.
    pub(crate) fn rule_phrase(self) -> &'static str {
        match self {
            Self::Files => "a readiness rule",
            Self::AddonObject => "a rule in the Addon's readinessRules",
        }
    }
}

/// The user's rules. A kind with no such rule is judged by a shipped rule, or else by the built-in logic.
#[derive(Clone, Default)]
pub struct ReadinessRules {
    rules: Vec<Arc<Rule>>,
    source: RuleSource,
}

impl ReadinessRules {
    /// Reads and compiles rules files. If two rules are for one kind, the later one wins.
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
        rules.add_list(&list.into(), &|error| error.to_string())?;
        Ok(rules)
    }

    /// Sets where the user writes rules, which changes only the wording of advice.
    #[must_use]
    pub fn with_source(self, source: RuleSource) -> Self {
        Self { source, ..self }
    }

    /// Adds the rules of `later`, which win over these rules for the same kind.
    #[must_use]
    pub fn overridden_by(self, later: Self) -> Self {
        Self { rules: [self.rules, later.rules].concat(), source: self.source }
    }

    fn add(&mut self, document: &Document) -> Result<(), Failure> {
        let describe =
            |error: ValidationError| format!("{}: {error}", document.location(&error.path));
        for (field, wanted) in [("kind", KIND), ("apiVersion", API_VERSION)] {
            if document.value[field] != wanted {
                let error = ValidationError::at(&[field], format!("it must be {wanted}"));
                return Err(Failure::input(describe(error)));
            }
        }
        if let Some((place, key)) = document.repeated_key() {
            return Err(Failure::input(format!("{place}: the key \"{key}\" is given twice")));
        }
        document.check_tags().map_err(Failure::input)?;
        let file: File =
            decode(&document.value).map_err(|error| Failure::input(describe(error)))?;
        self.add_list(&file.rules, &|mut error| {
            error.path.insert(0, "rules".to_owned());
            describe(error)
        })
    }

    fn add_list(
        &mut self,
        list: &Value,
        describe: &dyn Fn(ValidationError) -> String,
    ) -> Result<(), Failure> {
        let specs: Vec<RuleSpec> = decode(list).map_err(|error| Failure::input(describe(error)))?;
        for (index, spec) in specs.into_iter().enumerate() {
            if self.rules.len() == MAX_RULES {
                let problem = format!("there are over {MAX_RULES} rules");
                return Err(Failure::input(describe(ValidationError::at(
                    &[&index.to_string()],
                    problem,
                ))));
            }
            self.rules.push(spec.compile(index, describe)?.into());
        }
        Ok(())
    }

    fn of(&self, object: &Value) -> Option<Arc<Rule>> {
        let group = group(object);
        let kind = object["kind"].text();
        let is_match = |rule: &&Arc<Rule>| {
            rule.is_for_group(group) && rule.kinds.iter().any(|own| rule::covers(own, kind))
        };
        self.rules.iter().rfind(is_match).cloned().or_else(|| shipped::rule(group, kind))
    }

    pub(crate) fn covers(&self, object: &Value) -> bool {
        self.of(object).is_some()
    }

    /// Judges by the built-in logic. The reason also names a rule whose kind may be a misspelling of
    /// the object's.
    fn judge_without_rule(&self, object: &Value) -> Readiness {
        let mut judged = judge::built_in(object, self.source);
        let kind = object["kind"].text();
        let alike = self
            .rules
            .iter()
            .filter(|rule| rule.is_for_group(group(object)))
            .flat_map(|rule| &rule.kinds)
            .filter(|other| other.len().abs_diff(kind.len()) <= 1);
        if let Some(closest) = closest_match(kind, alike.map(String::as_str)) {
            judged.reason += &format!(" (there is a rule for {closest}, and none for {kind})");
        }
        judged
    }

    /// Judges an object of any kind by its own fields. An object that is being deleted is not ready, and
    /// neither is one with a stale status, unless its rule ignores generations.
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
    fn the_advice_to_add_a_rule_names_where_rules_are_written() {
        let object = json!({"apiVersion": "example.com/v1", "kind": "A"});
        let reason = |source| ReadinessRules::default().with_source(source).judge(&object).reason;
        assert_eq!(
            reason(RuleSource::Files),
            "it has no status yet; if it never gets one, a readiness rule can pass it"
        );
        assert_eq!(
            reason(RuleSource::AddonObject),
            "it has no status yet; if it never gets one, a rule in the Addon's readinessRules can pass it"
        );
    }

    #[test]
    fn the_reason_mentions_a_rule_with_a_misspelt_kind() {
        let judged = rules("- {kind: Secert, ready: false}")
            .unwrap()
            .judge(&json!({"apiVersion": "v1", "kind": "Secret"}));
        assert_eq!(judged.reason, "it exists (there is a rule for Secert, and none for Secret)");
    }

    #[test]
    fn an_error_names_its_field() {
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
            let message = rules(list).err().unwrap().to_string();
            assert!(message.contains(expected), "{message}");
        }
    }
}
