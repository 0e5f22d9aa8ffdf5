//! Judges the tables of cases: those of built-in kinds, and those beside each shipped rules file.

use serde_json::Value;
use towline_kube::manifest;

use crate::judge::ReadinessState;
use crate::rules::ReadinessRules;

/// Each line of `cases.txt` is `STATE | PART OF THE REASON | FIELDS`, under a heading of `APIVERSION KIND`.
fn cases() -> Vec<(&'static str, &'static str, Value)> {
    cases_in(include_str!("../judge/cases.txt"))
}

fn cases_in(text: &str) -> Vec<(&str, &str, Value)> {
    let mut heading = "";
    let mut cases = Vec::new();
    for line in text.lines().filter(|line| !line.is_empty()) {
        let [state, reason, fields] = line.splitn(3, " | ").collect::<Vec<_>>()[..] else {
            heading = line;
            continue;
        };
        let (version, kind) = heading.split_once(' ').unwrap();
        let object =
            manifest::values(line, &format!("{{apiVersion: {version}, kind: {kind}, {fields}}}"))
                .unwrap()
                .remove(0);
        cases.push((state, reason, object));
    }
    cases
}

fn assert_judged(cases: Vec<(&str, &str, Value)>) {
    assert!(!cases.is_empty());
    for (state, reason, object) in cases {
        let judged = ReadinessRules::default().judge(&object);
        assert!(
            judged.state.to_string() == state && judged.reason.contains(reason),
            "{judged:?} for {object}"
        );
    }
}

#[test]
fn each_case_has_its_state_and_its_reason() {
    assert_judged(cases());
}

#[test]
fn each_shipped_rules_file_passes_the_cases_beside_it() {
    for (operator, _) in crate::rules::shipped::FILES {
        let file = format!("{}/rules/{operator}.cases", env!("CARGO_MANIFEST_DIR"));
        assert_judged(cases_in(&std::fs::read_to_string(file).unwrap()));
    }
}

#[test]
fn nothing_is_ready_while_it_is_deleted_or_its_controller_lags() {
    for (.., object) in cases() {
        let mut deleted = object.clone();
        let mut lagging = object;
        deleted["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z".into();
        lagging["metadata"]["generation"] = 9.into();
        lagging["status"]["observedGeneration"] = 8.into();
        assert_eq!(ReadinessRules::default().judge(&deleted).state, ReadinessState::Terminating);
        assert!(
            !matches!(
                ReadinessRules::default().judge(&lagging).state,
                ReadinessState::Ready | ReadinessState::Failed
            ),
            "{lagging}"
        );
    }
}

#[test]
fn a_field_of_any_type_is_judged_with_a_reason() {
    fn places(value: &Value, at: String, all: &mut Vec<String>) {
        match value {
            Value::Object(fields) => fields.iter().for_each(|(key, inner)| {
                places(inner, format!("{at}/{}", key.replace('/', "~1")), all)
            }),
            Value::Array(items) => items
                .iter()
                .enumerate()
                .for_each(|(index, inner)| places(inner, format!("{at}/{index}"), all)),
            _ => {}
        }
        all.push(at);
    }
    let odd = serde_json::json!([null, true, -1, i64::MAX, i64::MIN, 1.5, "", [[]], {"a": 1}]);
    for (.., object) in cases() {
        let mut all = Vec::new();
        places(&object, String::new(), &mut all);
        for (place, value) in all
            .iter()
            .flat_map(|place| odd.as_array().unwrap().iter().map(move |value| (place, value)))
        {
            let mut changed = object.clone();
            *changed.pointer_mut(place).unwrap() = value.clone();
            assert!(!ReadinessRules::default().judge(&changed).reason.is_empty(), "{changed}");
        }
    }
}
