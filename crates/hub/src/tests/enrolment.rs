//! Which agents get a certificate, and which get a link.

use serde_json::{Value, json};
use towline_api::Version;
use towline_api::link::{HelloReply, RequiredAction};
use towline_pki::{Certificate, Key};

use super::fixture::TestHub;

async fn greet(
    test: &TestHub,
    presented: Option<&Certificate>,
    hello: Value,
) -> Result<HelloReply, RequiredAction> {
    let answer =
        test.hub.links.enroller.answer(presented, None, serde_json::from_value(hello).unwrap());
    answer.await.map(|(reply, _)| reply).map_err(|rejection| rejection.action)
}

async fn certificate(
    test: &TestHub,
    presented: Option<&Certificate>,
    mut hello: Value,
) -> Result<Certificate, RequiredAction> {
    hello["csr"] = json!(Key::generate().unwrap().request().unwrap());
    match greet(test, presented, hello).await? {
        HelloReply::Issued { certificate, .. } => Ok(Certificate::from_pem(&certificate).unwrap()),
        other => panic!("{other:?}"),
    }
}

async fn enrol(test: &TestHub, token: &str) -> Result<Certificate, RequiredAction> {
    certificate(test, None, json!({"type": "enrol", "token": token})).await
}

async fn link(test: &TestHub, presented: Option<&Certificate>) -> Result<(), RequiredAction> {
    let hello =
        json!({"type": "link", "instance": "0101010101010101", "version": Version::current()});
    greet(test, presented, hello)
        .await
        .map(|reply| assert!(matches!(reply, HelloReply::Linked { .. })))
}

#[tokio::test]
async fn a_join_token_enrols_one_agent_and_a_link_needs_its_certificate() {
    let test = TestHub::start().await;
    let token = test.add_cluster("a", "test").await;
    let issued = enrol(&test, &token).await.unwrap();
    assert_eq!(enrol(&test, &token).await.err(), Some(RequiredAction::Enrol));
    assert_eq!(link(&test, Some(&issued)).await, Ok(()));
    assert_eq!(link(&test, None).await, Err(RequiredAction::Enrol));
}

#[tokio::test]
async fn a_renewed_certificate_supersedes_the_earlier_one_once_it_is_used() {
    let test = TestHub::start().await;
    let first = enrol(&test, &test.add_cluster("a", "test").await).await.unwrap();
    let second = certificate(&test, Some(&first), json!({"type": "renew"})).await.unwrap();
    assert_eq!(link(&test, Some(&first)).await, Ok(()));
    assert_eq!(link(&test, Some(&second)).await, Ok(()));
    assert_eq!(link(&test, Some(&first)).await, Err(RequiredAction::Enrol));
}

#[tokio::test]
async fn a_rebuilt_or_removed_cluster_rejects_its_agents() {
    let test = TestHub::start().await;
    let old = enrol(&test, &test.add_cluster("a", "test").await).await.unwrap();
    let rebuilt =
        test.as_admin("POST clusters/a/join-tokens", json!({"ttl": "1h", "rebuilt": true}));
    let new = enrol(&test, &rebuilt.await.token()).await.unwrap();
    assert_eq!(link(&test, Some(&old)).await, Err(RequiredAction::Enrol));
    assert_eq!(link(&test, Some(&new)).await, Ok(()));
    test.as_admin("DELETE clusters/a", Value::Null).await.ok();
    assert_eq!(link(&test, Some(&new)).await, Err(RequiredAction::Enrol));
}
