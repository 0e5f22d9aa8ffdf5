//! What roles and grants allow, and what ends when they are taken away.

use std::sync::Arc;

use serde_json::{Value, json};

use super::fixture::{TestHub, column, grant};
use crate::audit::AuditEntry;
use crate::auth::ClusterAccess;

fn developers(groups: &[&str]) -> Value {
    grant(
        "developers",
        "dev",
        json!({"clusters": {"matchLabels": {"env": "test"}}, "groups": groups}),
    )
}

/// Returns what an open stream to the cluster holds.
async fn open_stream(test: &TestHub, token: &str, cluster: &str) -> Arc<ClusterAccess> {
    let auth = &test.hub.auth;
    let mut entry = AuditEntry::default();
    let (caller, _) = auth.authenticate(token, towline_pki::digest, &mut entry).await.unwrap();
    auth.cluster_access(&caller, cluster, test.hub.fleet.by_name(cluster)).unwrap().1
}

#[tokio::test]
async fn each_route_needs_its_role() {
    let test = TestHub::start().await;
    let viewer = test.create_token(json!({"role": "viewer"})).await;
    let plain = test.create_token(json!({})).await;
    for (token, expected) in [
        ("unknown", [401, 401, 401]),
        (&plain, [200, 403, 403]),
        (&viewer, [200, 200, 403]),
        (&test.admin, [200, 200, 201]),
    ] {
        let codes = [
            test.get(token, "self").await.code,
            test.get(token, "clusters").await.code,
            test.call(token, "POST tokens", json!({})).await.code,
        ];
        assert_eq!(codes, expected);
    }
}

#[tokio::test]
async fn a_grant_opens_only_the_clusters_that_it_selects_and_only_to_its_claims() {
    let test = TestHub::start().await;
    test.add_cluster("staging", "test").await;
    test.add_cluster("prod", "prod").await;
    test.apply(&[developers(&["readers"])]).await.ok();
    let developer = test.log_in("dev").await;
    let outsider = test.log_in("sales").await;
    assert_eq!(test.reach(&developer, "staging").await, 503);
    assert_eq!(test.reach(&developer, "prod").await, 403);
    assert_eq!(test.reach(&developer, "missing").await, 403);
    assert_eq!(test.reach(&outsider, "staging").await, 403);
    let caller = test.get(&developer, "self").await.ok();
    assert_eq!(column(&caller["clusters"], "/name"), ["staging"]);
    assert_eq!(caller["clusters"][0]["grants"], json!(["developers"]));
    for (cluster, allowed) in [("staging", true), ("prod", false)] {
        let explained = test.call(&developer, "POST explain", json!({"cluster": cluster})).await;
        assert_eq!(explained.ok()["allowed"], allowed);
    }
}

#[tokio::test]
async fn a_stream_outlives_a_wider_grant_and_ends_with_a_narrower_one() {
    let test = TestHub::start().await;
    test.add_cluster("staging", "test").await;
    test.apply(&[developers(&["readers"])]).await.ok();
    let stream = open_stream(&test, &test.log_in("dev").await, "staging").await;
    test.apply(&[developers(&["readers", "writers"])]).await.ok();
    assert!(!stream.ended.is_cancelled());
    test.apply(&[developers(&["writers"])]).await.ok();
    assert!(stream.ended.is_cancelled());
}

#[tokio::test]
async fn a_stream_ends_when_its_cluster_loses_the_selected_label() {
    let test = TestHub::start().await;
    test.add_cluster("staging", "test").await;
    test.apply(&[developers(&["readers"])]).await.ok();
    let developer = test.log_in("dev").await;
    let stream = open_stream(&test, &developer, "staging").await;
    test.as_admin("POST clusters/staging/labels", json!({"set": {"env": "prod"}})).await.ok();
    assert!(stream.ended.is_cancelled());
    assert_eq!(test.reach(&developer, "staging").await, 403);
}

#[tokio::test]
async fn a_role_goes_with_its_grant_and_a_session_with_its_issuer() {
    let test = TestHub::start().await;
    test.apply(&[grant("auditors", "audit", json!({"role": "viewer"}))]).await.ok();
    let auditor = test.log_in("audit").await;
    assert_eq!(test.get(&auditor, "clusters").await.code, 200);
    test.delete(&["Grant/auditors"]).await.ok();
    assert_eq!(test.get(&auditor, "clusters").await.code, 403);
    test.delete(&["Issuer/sso"]).await.ok();
    assert_eq!(test.get(&auditor, "self").await.code, 401);
}
