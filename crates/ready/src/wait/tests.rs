//! Tests of a wait's state, driven by lists and watch events with no server.

use serde_json::{Value, json};
use towline_api::Period;
use towline_kube::{Discovered, KindName, Resource};

use super::*;
use crate::condition::{Absence, WaitFor};

fn spec(kind: &str, selection: &[ObjectSelection], conditions: &[&str]) -> WaitSpec {
    let target = |selection: &ObjectSelection| WaitTarget {
        kind: KindName::Typed(kind.into()),
        namespace: "shop".parse().ok(),
        selection: selection.clone(),
        hints: None,
    };
    let criteria = WaitCriteria {
        conditions: conditions.iter().map(|text| text.parse().unwrap()).collect(),
        ..WaitCriteria::default()
    };
    WaitSpec {
        targets: selection.iter().map(target).collect(),
        criteria,
        absences: Vec::new(),
        stable_for: None,
        timeout: Period::from_secs(1),
    }
}

fn named(name: &str) -> ObjectSelection {
    ObjectSelection::Named(name.into())
}

const ALL: ObjectSelection = ObjectSelection::Selected { labels: None, fields: None, min_count: 1 };

fn resolved<'a>(spec: &'a WaitSpec, kind: &'static str) -> WaitState<'a> {
    let mut state = WaitState::new(spec);
    state
        .resolve_kinds(
            &[(KindName::Typed(kind.into()), Discovered::Served(Resource::built_in(kind)))].into(),
        )
        .unwrap();
    state
}

/// Builds an object. Its UID is its name unless `rest` says otherwise, and its resource version is its content.
fn raw(name: &str, mut rest: Value) -> Box<serde_json::value::RawValue> {
    let version = rest.to_string();
    for (field, value) in
        [("name", name), ("namespace", "shop"), ("uid", name), ("resourceVersion", &version)]
    {
        if rest["metadata"][field].is_null() {
            rest["metadata"][field] = value.into();
        }
    }
    serde_json::value::to_raw_value(&rest).unwrap()
}

fn put(state: &mut WaitState<'_>, watch: usize, name: &str, rest: Value) {
    state.apply(watch, WatchEvent::Applied(raw(name, rest)));
    state.watch_pods(watch);
}

fn list(state: &mut WaitState<'_>, watch: usize, objects: &[(&str, Value)]) {
    state.apply(watch, WatchEvent::ListStarted);
    objects.iter().for_each(|(name, rest)| put(state, watch, name, rest.clone()));
    state.apply(watch, WatchEvent::ListDone);
}

fn phase(phase: &str) -> Value {
    json!({"status": {"phase": phase}})
}

#[test]
fn after_any_events_and_lists_it_is_met_exactly_when_all_that_exist_are_ready() {
    let spec = spec("Pod", &[ALL], &[]);
    let ready = json!({"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}});
    for seed in 0..300 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut state = resolved(&spec, "Pod");
        let mut truth = std::collections::BTreeMap::new();
        let mut is_watching = false;
        for _ in 0..40 {
            let name = random.choice(["a", "b", "c"]).unwrap();
            let pod = random.choice([ready.clone(), ready.clone(), phase("Pending")]).unwrap();
            match random.u8(..8) {
                0 => is_watching = false,
                1 => {
                    list(&mut state, 0, &truth.clone().into_iter().collect::<Vec<_>>());
                    is_watching = true;
                }
                2 | 3 => truth
                    .remove(name)
                    .filter(|_| is_watching)
                    .into_iter()
                    .for_each(|last| state.apply(0, WatchEvent::Deleted(raw(name, last)))),
                _ => {
                    truth.insert(name, pod.clone());
                    is_watching.then(|| put(&mut state, 0, name, pod));
                }
            }
            if is_watching {
                assert_eq!(
                    state.is_met(),
                    !truth.is_empty() && truth.values().all(|pod| *pod == ready),
                    "seed {seed}"
                );
            }
        }
    }
}

#[test]
fn a_partial_list_meets_nothing_and_a_relist_shows_missed_changes() {
    let spec = spec("Pod", &[ALL], &[]);
    let mut state = resolved(&spec, "Pod");
    state.apply(0, WatchEvent::ListStarted);
    put(&mut state, 0, "a", phase("Succeeded"));
    assert!(!state.is_met());
    state.apply(0, WatchEvent::ListDone);
    assert!(state.is_met() && state.is_current() && !state.take_missed());
    list(&mut state, 0, &[("a", phase("Succeeded"))]);
    assert!(!state.take_missed());
    list(&mut state, 0, &[("a", json!({"status": {"phase": "Succeeded", "again": 1}}))]);
    assert!(state.take_missed() && !state.take_missed());
}

#[test]
fn names_of_one_kind_and_namespace_share_a_watch() {
    let one = spec("Pod", &[named("a,b"), named("a,b")], &[]);
    let many = spec("Pod", &[named("a"), named("b")], &[]);
    let fields = |spec| {
        resolved(spec, "Pod")
            .collections()
            .map(|collection| collection.fields.clone())
            .collect::<Vec<_>>()
    };
    assert_eq!(
        (fields(&one), fields(&many)),
        (vec![Some(r"metadata.name=a\,b".to_owned())], vec![None])
    );
    let mut state = resolved(&many, "Pod");
    list(&mut state, 0, &[("a", phase("Succeeded")), ("other", phase("Failed"))]);
    assert!(!state.is_met() && !state.has_failed());
    put(&mut state, 0, "b", phase("Succeeded"));
    assert!(state.is_met());
}

#[test]
fn a_deletion_is_of_the_objects_that_were_there() {
    for selection in [named("a"), ALL] {
        let spec = spec("Pod", &[selection], &["delete"]);
        let mut state = resolved(&spec, "Pod");
        list(&mut state, 0, &[("a", phase("Failed"))]);
        assert!(!state.is_met() && !state.has_failed());
        list(&mut state, 0, &[("a", json!({"metadata": {"uid": "another"}})), ("b", json!({}))]);
        assert!(state.is_met());
    }
}

#[test]
fn a_failure_ends_the_wait_unless_it_may_be_what_is_waited_for() {
    let failing = json!({"status": {"conditions": [{"type": "FailureTarget", "status": "True"}]}});
    for (conditions, any, fail_on, expected) in [
        (&[][..], false, "", (false, true)),
        (&["condition=Complete"], false, "", (false, true)),
        (&["condition=Complete", "condition=Failed"], true, "", (false, false)),
        (&["condition=Complete", "condition=FailureTarget"], true, "", (true, false)),
        (&["create", "condition=FailureTarget"], false, "", (true, false)),
        (&["create"], false, "cel=has(status.conditions)", (false, true)),
    ] {
        let mut spec = spec("Job", &[named("a")], conditions);
        spec.criteria.any = any;
        spec.criteria.fail_on = fail_on.parse().into_iter().collect();
        let mut state = resolved(&spec, "Job");
        list(&mut state, 0, &[("a", failing.clone())]);
        assert_eq!((state.is_met(), state.has_failed()), expected, "{conditions:?}");
    }
}

#[test]
fn only_a_pod_of_the_current_revision_fails_its_workload() {
    let revision = |number: &str| json!({"deployment.kubernetes.io/revision": number});
    let owned = |uid: &str| json!([{"uid": uid, "controller": true}]);
    for (reason, fail_fast, is_fatal) in [
        ("InvalidImageName", false, true),
        ("ErrImagePull", false, false),
        ("ErrImagePull", true, true),
        ("CreateContainerConfigError", true, false),
    ] {
        let mut spec = spec("Deployment", &[named("web")], &[]);
        spec.criteria.fail_fast = fail_fast;
        let mut state = resolved(&spec, "Deployment");
        let web = |generation: u8| json!({"metadata": {"generation": generation, "annotations": revision("2")}, "status": {"observedGeneration": 2}});
        list(&mut state, 0, &[("web", web(2))]);
        let set = |number| json!({"metadata": {"ownerReferences": owned("web"), "annotations": revision(number)}});
        list(&mut state, 2, &[("old", set("1")), ("new", set("2"))]);
        let pod = |set| json!({"metadata": {"ownerReferences": owned(set)}, "status": {"containerStatuses": [{"state": {"waiting": {"reason": reason}}}]}});
        list(&mut state, 1, &[("old-1", pod("old")), ("stranger", pod("another"))]);
        assert!(!state.has_failed());
        put(&mut state, 1, "new-1", pod("new"));
        assert_eq!(
            (state.has_failed(), state.reports()[0].0.causes.len()),
            (is_fatal, 1),
            "{reason}"
        );
        put(&mut state, 0, "web", web(3));
        assert!(!state.has_failed(), "a fix has been applied");
    }
}

#[test]
fn an_endpoint_counts_unless_its_service_has_no_selector() {
    let Ok(WaitFor::Absence(absence @ Absence::PodEndpoints(_))) =
        "no-pod-endpoints=10.244.0.0/16,fd00::/64".parse()
    else {
        panic!()
    };
    let spec = WaitSpec { absences: vec![absence.into()], ..spec("", &[], &[]) };
    let slice = |address: &str| json!({"metadata": {"labels": {"kubernetes.io/service-name": "web"}}, "endpoints": [{"addresses": [address]}]});
    for (watch, name, object, counts) in [
        (0, "web", json!({"subsets": [{"notReadyAddresses": [{"ip": "10.244.3.4"}]}]}), true),
        (0, "web", json!({"subsets": [{"addresses": [{"ip": "10.245.0.1"}]}]}), false),
        (1, "web-1", slice("fd00::5"), true),
        (1, "web-1", slice("fd01::5"), false),
        (1, "web-1", slice("db.example.com"), false),
    ] {
        let mut state = WaitState::new(&spec);
        (0..3).for_each(|watch| list(&mut state, watch, &[]));
        put(&mut state, watch, name, object);
        assert_eq!(state.is_met(), !counts);
        put(&mut state, 2, "web", json!({"spec": {"selector": {"app": "web"}}}));
        assert_eq!(state.is_met(), !counts);
        put(&mut state, 2, "web", json!({"spec": {}}));
        assert!(state.is_met());
    }
}

fn job(condition: &str) -> Value {
    json!({"spec": {"ttlSecondsAfterFinished": 0}, "status": {"conditions": [{"type": condition, "status": "True"}]}})
}

#[test]
fn a_jobs_outcome_outlasts_its_deletion() {
    for (condition, expected) in [("Complete", (true, false)), ("Failed", (false, true))] {
        let spec = spec("Job", &[named("a")], &[]);
        let mut state = resolved(&spec, "Job");
        let mut expiring = job(condition);
        expiring["metadata"]["deletionTimestamp"] = "2030-01-01T00:00:00Z".into();
        list(&mut state, 0, &[("a", expiring.clone())]);
        state.apply(0, WatchEvent::Deleted(raw("a", expiring)));
        assert_eq!((state.is_met(), state.has_failed()), expected, "{condition}");
    }
}

#[test]
fn a_job_that_expired_unseen_is_judged_by_its_events() {
    for (answer, expected) in [
        (Answer::Yes, (true, false)),
        (Answer::JobFailed("BackoffLimitExceeded".into()), (false, true)),
        (Answer::No, (false, true)),
    ] {
        let mut spec = spec("Job", &[named("a")], &[]);
        spec.targets[0].hints =
            Some(ManifestHints { job_uid: Some("a".into()), ..ManifestHints::default() });
        let mut state = resolved(&spec, "Job");
        list(&mut state, 0, &[]);
        assert!(!state.is_met() && !state.has_failed());
        let lookup = state.take_lookups(0).remove(0);
        state.answer(0, lookup, answer);
        assert_eq!((state.is_met(), state.has_failed()), expected);
    }
}

#[test]
fn a_wait_for_what_an_ended_job_will_never_have_fails() {
    for (conditions, any, has_failed) in [
        (&["condition=Failed"][..], false, true),
        (&["jsonpath={.status.active}=1"], false, true),
        (&["jsonpath={.metadata.labels.seen}"], false, false),
        (&["condition=Failed", "delete"], true, false),
    ] {
        let mut spec = spec("Job", &[named("a")], conditions);
        spec.criteria.any = any;
        let mut state = resolved(&spec, "Job");
        list(&mut state, 0, &[("a", job("Complete"))]);
        assert_eq!(state.has_failed(), has_failed, "{conditions:?}");
    }
}
