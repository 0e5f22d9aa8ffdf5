//! Issuing, exchanging and revoking tokens, and throttling failed logins.

use serde_json::{Value, json};

use super::fixture::{TestHub, grant};
use crate::auth::admin_token;
use crate::inbound::Origin;
use crate::limits;

#[tokio::test]
async fn a_token_that_cannot_be_used_is_not_made() {
    let test = TestHub::start().await;
    let groups: Vec<_> = (0..=limits::GROUPS_PER_TOKEN).map(|n| format!("towline:g{n}")).collect();
    for (wanted, code) in [
        (json!({"groups": groups}), 400),
        (json!({"clusters": []}), 400),
        (json!({"clusters": ["missing"]}), 404),
    ] {
        assert_eq!(test.as_admin("POST tokens", wanted).await.code, code);
    }
    assert_eq!(test.read("tokens").await.as_array().unwrap().len(), 1);
    test.create_token(json!({"groups": groups[1..]})).await;
}

#[tokio::test]
async fn a_revoked_or_expired_token_is_refused() {
    let test = TestHub::start().await;
    let token = test.create_token(json!({})).await;
    let id = test.get(&token, "self").await.ok()["token"].as_str().unwrap().to_owned();
    let revoke = format!("DELETE tokens/{id}");
    assert_eq!(test.as_admin(&revoke, Value::Null).await.code, 200);
    assert_eq!(test.get(&token, "self").await.code, 401);
    assert_eq!(test.as_admin(&revoke, Value::Null).await.code, 404);

    let (mut record, expired) = admin_token();
    record.token.expires = Some(record.token.created);
    test.hub.store.add_token(&record).await.unwrap();
    assert_eq!(test.get(&expired.expose(), "self").await.code, 401);
}

#[tokio::test]
async fn a_token_that_another_process_stored_works_at_once() {
    let test = TestHub::start().await;
    let (record, token) = admin_token();
    test.hub.store.add_token(&record).await.unwrap();
    assert_eq!(test.get(&token.expose(), "clusters").await.code, 200);
}

#[tokio::test]
async fn a_token_for_a_cluster_does_not_pass_to_a_later_one_of_that_name() {
    let test = TestHub::start().await;
    test.add_cluster("a", "test").await;
    test.add_cluster("b", "test").await;
    let token = test.create_token(json!({"clusters": ["a"]})).await;
    assert_eq!([test.reach(&token, "a").await, test.reach(&token, "b").await], [503, 403]);
    test.as_admin("DELETE clusters/a", Value::Null).await.ok();
    test.add_cluster("a", "test").await;
    assert_eq!(test.reach(&token, "a").await, 403);
}

#[tokio::test]
async fn an_exchange_only_narrows_a_session() {
    let test = TestHub::start().await;
    test.add_cluster("a", "test").await;
    test.add_cluster("b", "test").await;
    let spec = json!({"clusters": {"names": ["a", "b"]}, "groups": ["readers"], "role": "viewer"});
    test.apply(&[grant("developers", "dev", spec)]).await.ok();
    let session = test.log_in("dev").await;
    let narrow = test
        .call(&session, "POST sessions", json!({"clusters": ["a"], "ttl": "10h"}))
        .await
        .token();
    assert_eq!([test.reach(&narrow, "a").await, test.reach(&narrow, "b").await], [503, 403]);
    assert_eq!(test.get(&narrow, "clusters").await.code, 403);
    assert_eq!(
        test.get(&narrow, "self").await.ok()["expires"],
        test.get(&session, "self").await.ok()["expires"]
    );
    for (token, code) in [(&narrow, 403), (&test.log_in("sales").await, 403), (&test.admin, 400)] {
        assert_eq!(test.call(token, "POST sessions", json!({})).await.code, code);
    }
    test.call(&session, "DELETE self", Value::Null).await.ok();
    assert_eq!(test.get(&narrow, "self").await.code, 401);
}

#[tokio::test]
async fn failed_logins_throttle_their_client_but_never_a_valid_token() {
    let test = TestHub::start().await;
    let code = async |token: &str, client| {
        let bearer = format!("Bearer {token}");
        let headers = [("authorization", bearer.as_str()), ("x-forwarded-for", client)];
        test.send("GET self", &headers, Value::Null).await.code
    };
    let forwarded = [("x-forwarded-for".parse().unwrap(), "127.0.0.2".parse().unwrap())];
    let origin = Origin::of([127, 0, 0, 1].into(), &forwarded.into_iter().collect());
    assert_eq!(code("wrong", "127.0.0.2").await, 401);
    for _ in 0..1000 {
        test.hub.anonymous.failed_logins.count(origin);
    }
    assert_eq!(code("wrong", "127.0.0.2").await, 429);
    assert_eq!(code(&test.admin, "127.0.0.2").await, 200);
    assert_eq!(code("wrong", "127.0.0.3").await, 401);
}
