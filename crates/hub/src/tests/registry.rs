//! The rules for creating, updating and deleting objects.

use serde_json::{Value, json};
use towline_api::objects::Kind;

use super::fixture::{TestHub, column, grant, object};

fn viewers(team: &str) -> Value {
    grant("viewers", team, json!({"role": "viewer"}))
}

#[tokio::test]
async fn an_apply_says_what_it_did_and_a_dry_run_stores_nothing() {
    let test = TestHub::start().await;
    let dry = test.as_admin("POST apply", json!({"objects": [viewers("a")], "dryRun": true})).await;
    assert_eq!(column(&dry.ok()["changes"], "/effect"), ["created"]);
    assert_eq!(test.get(&test.admin, "objects/grant/viewers").await.code, 404);
    for (team, effect) in [("a", "created"), ("a", "unchanged"), ("b", "configured")] {
        let applied = test.apply(&[viewers(team)]).await.ok();
        assert_eq!(column(&applied["changes"], "/effect"), [effect]);
    }
    assert_eq!(column(&test.read("objects/grants").await, "/spec/claims/groups"), ["b"]);
}

#[tokio::test]
async fn one_invalid_object_stops_the_whole_apply_and_is_named_by_its_index() {
    let test = TestHub::start().await;
    let mut orphan = grant("orphan", "a", json!({"role": "viewer"}));
    orphan["spec"]["issuer"] = json!("missing");
    let misspelt = grant("misspelt", "a", json!({"rolle": "viewer"}));
    let bad_ca = object(
        "Issuer",
        "other",
        json!({"url": "https://127.0.0.1/other", "audience": "towline", "ca": "ca.crt"}),
    );
    for invalid in [orphan, misspelt, bad_ca] {
        let refused = test.apply(&[viewers("a"), invalid]).await;
        assert_eq!(refused.code, 422);
        assert_eq!(refused.body["details"]["causes"][0]["index"], 1);
        assert_eq!(test.read("objects/grants").await, json!([]));
    }
}

#[tokio::test]
async fn a_dependency_is_deleted_only_with_what_uses_it() {
    let test = TestHub::start().await;
    test.apply(&[viewers("a")]).await.ok();
    assert_eq!(test.delete(&["Issuer/sso"]).await.code, 409);
    let deleted = test.delete(&["Issuer/sso", "Grant/viewers"]).await.ok();
    assert_eq!(column(&deleted["changes"], "/effect"), ["deleted", "deleted"]);
    assert_eq!(test.read("objects/issuers").await, json!([]));
}

#[tokio::test]
async fn a_missing_object_stops_the_whole_deletion_unless_it_is_to_be_ignored() {
    let test = TestHub::start().await;
    test.apply(&[viewers("a")]).await.ok();
    assert_eq!(test.delete(&["Grant/viewers", "Grant/missing"]).await.code, 404);
    let both = json!([{"kind": "Grant", "name": "viewers"}, {"kind": "Grant", "name": "missing"}]);
    let deleted =
        test.as_admin("POST delete", json!({"objects": both, "ignoreNotFound": true})).await;
    assert_eq!(column(&deleted.ok()["changes"], "/name"), ["viewers"]);
}

#[tokio::test]
async fn a_selector_that_matches_nothing_is_applied_with_a_warning() {
    let test = TestHub::start().await;
    let selecting =
        [grant("developers", "dev", json!({"clusters": {"names": ["a"]}, "groups": ["readers"]}))];
    let warnings = async || test.apply(&selecting).await.ok()["warnings"].as_array().unwrap().len();
    assert_eq!(warnings().await, 1);
    test.add_cluster("a", "test").await;
    assert_eq!(warnings().await, 0);
}

#[tokio::test]
async fn every_kind_is_listed_and_has_the_status_of_its_handler() {
    let test = TestHub::start().await;
    for kind in Kind::ALL {
        assert!(test.read(&format!("objects/{kind}")).await.is_array());
    }
    assert_eq!(test.get(&test.admin, "objects/widgets").await.code, 404);
    test.apply(&[viewers("a"), object("Extension", "dns", json!({"provides": "dns"}))]).await.ok();
    assert_eq!(
        test.read("objects/issuer/sso").await["status"],
        json!({"keys": 0, "problem": null})
    );
    assert_eq!(test.read("objects/extension/dns").await["status"]["healthy"], false);
    assert_eq!(test.read("objects/grant/viewers").await.get("status"), None);
}
