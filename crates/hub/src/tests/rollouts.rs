//! How stored reports move an Addon's waves.

use serde_json::{Value, json};
use towline_api::objects::Object;
use towline_store::ObjectEdit;

use super::fixture::{TestHub, column, grant, object};

const REVISION: &str = "0101010101010101";

/// Stores the Addon `web` directly, since an apply would render it with the `towline` binary.
async fn store_addon(test: &TestHub, mut spec: Value) {
    spec["source"] = json!({"revision": REVISION, "files": {"a.yaml": "{}"}});
    let put = vec![Object::read(&object("Addon", "web", spec)).unwrap()];
    let edit = ObjectEdit { put, ..ObjectEdit::default() };
    test.hub.store.edit_objects(|_, _| (edit, ())).await.unwrap();
}

async fn report(test: &TestHub, cluster: &str, state: &str) {
    let version = json!({"revision": REVISION, "input": REVISION});
    let report = json!({"addon": "web", "edition": version, "state": state, "message": ""});
    let id = test.hub.fleet.find(cluster).unwrap().record.id;
    test.hub.store.set_reports(id, &[serde_json::from_value(report).unwrap()]).await.unwrap();
}

async fn rollout(test: &TestHub) -> Value {
    test.read("objects/addon/web").await["status"].take()
}

#[tokio::test]
async fn a_failure_in_the_first_wave_stops_the_rollout_until_that_wave_is_ready() {
    let test = TestHub::start().await;
    test.add_cluster("a", "prod").await;
    test.add_cluster("z", "test").await;
    let waves = json!([{"clusters": {"matchLabels": {"env": "test"}}}]);
    store_addon(&test, json!({"clusters": {}, "waves": waves})).await;
    assert_eq!(column(&rollout(&test).await["clusters"], "/name"), ["z", "a"]);
    for (cluster, reported, overall, each) in [
        ("z", "failed", "failed", ["failed", "waiting"]),
        ("z", "progressing", "progressing", ["progressing", "waiting"]),
        ("z", "ready", "ready", ["ready", "waiting"]),
        ("a", "failed", "failed", ["ready", "failed"]),
    ] {
        report(&test, cluster, reported).await;
        let status = rollout(&test).await;
        assert_eq!(status["state"], overall, "{cluster} {reported}");
        assert_eq!(column(&status["clusters"], "/state"), each);
    }
}

#[tokio::test]
async fn a_plane_of_a_grant_gets_an_addon_only_if_the_selector_is_specific() {
    let test = TestHub::start().await;
    test.add_cluster("big", "prod").await;
    let plane_quota =
        json!({"prefix": "pr-", "quota": 1, "template": {"hosted": {"cluster": "big"}}});
    test.apply(&[grant("previews", "dev", json!({"planes": plane_quota}))]).await.ok();
    test.call(&test.log_in("dev").await, "POST planes", json!({"name": "pr-1"})).await.ok();
    for (selector, selected) in [(json!({}), "big"), (json!({"names": ["pr-1"]}), "pr-1")] {
        store_addon(&test, json!({"clusters": selector})).await;
        assert_eq!(column(&rollout(&test).await["clusters"], "/name"), [selected]);
    }
}
