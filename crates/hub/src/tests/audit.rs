//! What reaches the audit log, by way of its queue and its stored batches.

use serde_json::{Value, json};

use super::fixture::{TestHub, column, grant};

async fn events(test: &TestHub, query: Value) -> Value {
    test.as_admin("POST audit", query).await.ok()["events"].take()
}

#[tokio::test]
async fn a_search_finds_each_changed_object_across_batches() {
    let test = TestHub::start().await;
    for team in ["a", "a", "b"] {
        test.apply(&[grant("viewers", team, json!({"role": "viewer"}))]).await.ok();
        test.hub.audit.flush(&test.hub.store).await.unwrap();
    }
    test.delete(&["Grant/viewers"]).await.ok();
    let found = events(&test, json!({"resource": "grants", "name": "viewers"})).await;
    let mut verbs = column(&found, "/verb");
    verbs.sort_unstable();
    assert_eq!(verbs, ["create", "delete", "update"]);
}

#[tokio::test]
async fn a_refused_request_is_recorded_without_its_token() {
    let test = TestHub::start().await;
    let token = test.create_token(json!({"clusters": [], "role": "viewer"})).await;
    assert_eq!(test.reach(&token, "prod").await, 403);
    let found = events(&test, json!({"cluster": "prod"})).await;
    assert_eq!(column(&found, "/outcome"), ["denied"]);
    assert!(!events(&test, json!({})).await.to_string().contains(&token));
}

#[tokio::test]
async fn a_full_queue_stops_requests_to_clusters_only_if_the_hub_was_told_to() {
    for refuses_when_full in [true, false] {
        let test = TestHub::start_with(|options| {
            let audit = options.audit.as_mut().unwrap();
            audit.queue_bytes = 1;
            audit.refuses_when_full = refuses_when_full;
        })
        .await;
        test.add_cluster("a", "test").await;
        test.read("clusters").await;
        assert_eq!(test.hub.audit.check_capacity().is_err(), refuses_when_full);
        assert_eq!(test.hub.audit.backlog().lost_events, 1);

        test.hub.audit.flush(&test.hub.store).await.unwrap();
        assert_eq!(test.hub.audit.check_capacity(), Ok(()));
        assert_eq!(column(&events(&test, json!({"outcome": "lost"})).await, "/outcome"), ["lost"]);
    }
}
