//! Which clusters a rollout admits.

use serde_json::{Value, json};
use towline_api::Labels;
use towline_api::link::addon::{AddonStatus, ContentVersion, StatusTimes};

use super::*;

/// Returns the admitted clusters and the rollout's state. Each word of `fleet` is a cluster: its name;
/// then `+` for ready, `!` failed, `~` progressing, or `o` ready at an older revision; `d` if it has the
/// addon `base`; and `?` for no agent.
/// A last digit says how many minutes ago it got the revision, and has been in its state.
fn admitted(more: &Value, fleet: &str) -> String {
    admitted_with(more, fleet, &json!({}))
}

/// `entry` holds fields of the history's current entry. It is noon on a Monday.
fn admitted_with(more: &Value, fleet: &str, entry: &Value) -> String {
    let now: Timestamp = "2026-07-06T12:00:00Z".parse().unwrap();
    let mut current = json!({"number": 1, "revision": "0101010101010101"});
    current.as_object_mut().unwrap().extend(entry.as_object().unwrap().clone());
    let history = serde_json::from_value(json!([current])).unwrap();
    let mut spec = json!({"source": {"revision": "0101010101010101"}, "clusters": {}});
    let base: Addon = serde_json::from_value(spec.clone()).unwrap();
    spec.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    let target = |word: &str| {
        let minutes = word.chars().last().unwrap().to_digit(10);
        let since = minutes.map(|minutes| now - jiff::SignedDuration::from_mins(minutes.into()));
        let report = |mark| {
            let (addon, byte, state) = match mark {
                '+' => ("it", 1, AddonState::Ready),
                '!' => ("it", 1, AddonState::Failed),
                '~' => ("it", 1, AddonState::Progressing),
                'o' => ("it", 2, AddonState::Ready),
                'd' => ("base", 1, AddonState::Ready),
                _ => return None,
            };
            let version = ContentVersion { revision: [byte; 8].into(), input: [0; 8].into() };
            Some(AddonStatus {
                addon: addon.parse().unwrap(),
                version,
                sync_policy: None,
                state,
                message: String::new(),
                drifted: Vec::new(),
                times: since.map(|since| StatusTimes { received: since, since }),
            })
        };
        let id = [word.as_bytes()[0]; 8].into();
        let name = word[..1].parse().unwrap();
        let reports = word[1..].chars().filter_map(report).collect();
        TargetCluster {
            id,
            name,
            labels: Labels::new(),
            is_connected: !word.contains('?'),
            is_owned_by_grant: false,
            reports,
        }
    };
    let targets: Vec<_> = fleet.split(' ').map(target).collect();
    let name = "it".parse().unwrap();
    let addon: Addon = serde_json::from_value(spec).unwrap();
    let all = [("base".parse().unwrap(), &base)].into();
    let plan = RolloutPlan::new(PlanInput {
        name: &name,
        addon: &addon,
        history: &history,
        all: &all,
        targets: &targets,
        now,
    });
    let mut open: Vec<_> = plan
        .placements
        .iter()
        .filter(|placement| plan.hold_reason(placement).is_none())
        .map(|placement| placement.target.name.as_str())
        .collect();
    open.sort_unstable();
    format!("{} {}", open.concat(), plan.describe().state)
}

#[test]
fn a_wave_opens_only_behind_waves_that_are_ready() {
    let plain = json!({});
    let named = json!({"waves": [{"clusters": {"names": ["c", "d"]}}, {"size": 1}]});
    for (spec, fleet, expected) in [
        (&plain, "a b c", "a progressing"),
        (&plain, "ao bo co", "a progressing"),
        (&plain, "a~ b c", "a progressing"),
        (&plain, "a! bo co", "a failed"),
        (&plain, "a+ b c", "abc progressing"),
        (&plain, "a? b c", "b progressing"),
        (&plain, "a b! c", "b failed"),
        (&plain, "a~? b c", "a progressing"),
        (&plain, "a+ b?", "ab ready"),
        (&plain, "a?", "a progressing"),
        (&json!({"waves": []}), "a b", "ab progressing"),
        (&named, "a b c d", "cd progressing"),
        (&named, "a b c+ d~", "cd progressing"),
        (&named, "a b c+ d?", "acd progressing"),
        (&named, "a b c? d?", "cd progressing"),
        (&named, "a! b c+ d+", "acd failed"),
        (&named, "a+ b c+ d+", "abcd progressing"),
        (&json!({"waves": [{"clusters": {"names": ["z"]}}]}), "a! b c", "a failed"),
        (&json!({"clusters": {"names": ["b", "c"]}}), "a! b c", " failed"),
        (&plain, "a+ b! c", "abc failed"),
        (&json!({"suspend": true}), "a+ b", " suspended"),
        (&json!({"dependsOn": ["base"]}), "a bd cd", "b progressing"),
        (&json!({"dependsOn": ["base"]}), "a b+d cd", "bc progressing"),
        (&json!({"clusters": {"names": ["z"]}}), "a", " waiting"),
    ] {
        assert_eq!(admitted(spec, fleet), expected, "{spec} {fleet}");
    }
}

#[test]
fn a_wave_soaks_from_when_its_last_cluster_became_ready() {
    let spec = json!({"waves": [{"size": 2, "soak": "5m"}, {"size": 1}]});
    for (fleet, expected) in [
        ("a+9 b+4 c d", "ab progressing"),
        ("a+9 b+5 c d", "abc progressing"),
        ("a+9 b!1 c d", "ab failed"),
        // A cluster of a later wave does not start the first wave's soak again.
        ("a+0 b c+8 d+9", "abcd progressing"),
        ("a+1 b+1", "ab progressing"),
    ] {
        assert_eq!(admitted(&spec, fleet), expected, "{fleet}");
    }
    assert_eq!(
        admitted_with(&spec, "a+0 b+0 c", &json!({"outcome": {"state": "rolledOut"}})),
        "abc progressing"
    );
}

#[test]
fn a_wave_tolerates_its_own_number_of_failures() {
    let spec = json!({"waves": [{"size": 3, "maxFailures": 1}]});
    for (fleet, expected) in [
        ("a!1 b c d", "abc progressing"),
        ("a!1 b+1 c~1 d", "abc progressing"),
        ("a!1 b+1 c+1 d", "abcd progressing"),
        ("a!1 b!1 c+1 d", "abc failed"),
        ("a!2 b+2 c+2 d+1", "abcd ready"),
        ("a+2 b+2 c+2 d!1", "abcd failed"),
        ("a!1", "a failed"),
    ] {
        assert_eq!(admitted(&spec, fleet), expected, "{fleet}");
    }
}

#[test]
fn an_approval_and_a_window_hold_back_even_a_cluster_that_is_away() {
    let gated = |gate: Value| {
        let mut second = json!({"clusters": {"names": ["b", "c"]}});
        second.as_object_mut().unwrap().extend(gate.as_object().unwrap().clone());
        json!({"waves": [{"size": 1}, second]})
    };
    let approval = gated(json!({"approval": true}));
    let window =
        |schedule: &str| gated(json!({"window": {"schedule": schedule, "duration": "4h"}}));
    let approved = |wave: u8| json!({"approvals": [{"revision": "0101010101010101", "wave": wave, "by": "ada", "time": "2026-07-06T11:00:00Z"}]});
    let none = json!({});
    for (spec, fleet, entry, expected) in [
        (&approval, "a+ b c d", &none, "a progressing"),
        (&approval, "a+ b c d", &approved(1), "a progressing"),
        (&approval, "a+ b c d", &approved(2), "abc progressing"),
        (&approval, "a+ b?", &none, "a ready"),
        (&window("0 9 * * 1"), "a+ b c d", &none, "abc progressing"),
        (&window("0 9 * * 2"), "a+ b c d", &none, "a progressing"),
        (&window("0 9 * * 2"), "a+ b+ c? d", &none, "abd progressing"),
        (
            &approval,
            "ao bo co do",
            &json!({"rollbackFrom": "0202020202020202"}),
            "abcd progressing",
        ),
    ] {
        assert_eq!(admitted_with(spec, fleet, entry), expected, "{spec} {fleet} {entry}");
    }
}
