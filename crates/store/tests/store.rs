//! The store's behaviour, on a real file.
#![allow(clippy::unwrap_used)]

use jiff::Timestamp;
use tempfile::NamedTempFile;
use towline_api::v1::{Role, Token};
use towline_api::{AgentPrincipal, Digest, Generation, Group, User};
use towline_store::{
    Admission, ClusterRecord, Enrolment, JoinRecord, JoinRefusal, Store, TokenRecord,
};

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

fn cluster(id: u8) -> ClusterRecord {
    let labels = [("env".parse().unwrap(), "prod".parse().unwrap())].into();
    ClusterRecord {
        id: [id; 8].into(),
        name: "prod".parse().unwrap(),
        labels,
        created: at(1),
        seen: None,
    }
}

fn attempt(key: u8) -> Enrolment {
    Enrolment {
        token: [2; 8].into(),
        digest: Digest([3; 32]),
        key: Digest([key; 32]),
        agent: [key; 8].into(),
    }
}

fn certificate(generation: u32) -> AgentPrincipal {
    AgentPrincipal {
        cluster: cluster(1).id,
        agent: attempt(4).agent,
        generation: Generation(generation),
    }
}

/// With one cluster, whose join token expires at second 100.
async fn store() -> (Store, NamedTempFile) {
    let file = NamedTempFile::new().unwrap();
    let store = Store::open(file.path()).await.unwrap();
    assert!(store.add_cluster(&cluster(1)).await.unwrap());
    let token = JoinRecord {
        id: attempt(4).token,
        cluster: cluster(1).id,
        digest: attempt(4).digest,
        expires: at(100),
    };
    store.add_join_token(&token).await.unwrap();
    (store, file)
}

#[tokio::test]
async fn what_was_stored_is_there_after_a_restart() {
    let (store, file) = store().await;
    let id = [9; 8].into();
    let token = Token {
        id,
        user: User::of_token(id),
        groups: vec![Group::admins()],
        clusters: Some(vec![cluster(1).name]),
        role: Some(Role::Administrator),
        created: at(5),
        expires: Some(at(50)),
    };
    let record = TokenRecord { token, digest: Digest([8; 32]) };
    store.add_token(&record).await.unwrap();
    store.mark_seen(&[(cluster(1).id, at(7))]).await.unwrap();
    store.close().await;

    let store = Store::open(file.path()).await.unwrap();
    assert_eq!(
        store.clusters().await.unwrap(),
        [ClusterRecord { seen: Some(at(7)), ..cluster(1) }]
    );
    store.forget_expired(at(50)).await.unwrap();
    assert_eq!(store.tokens().await.unwrap(), [record]);
    store.forget_expired(at(51)).await.unwrap();
    assert_eq!(store.tokens().await.unwrap(), []);
}

#[tokio::test]
async fn a_join_token_serves_one_key_even_in_a_race() {
    let (store, _file) = store().await;
    let (one, other) =
        tokio::join!(store.enrol(attempt(4), at(10)), store.enrol(attempt(5), at(10)));
    let (one, other) = (one.unwrap(), other.unwrap());
    let (winner, loser, key) = if one.is_ok() { (one, other, 4) } else { (other, one, 5) };
    assert_eq!(winner, Ok((cluster(1).id, attempt(key).agent)));
    assert_eq!(loser, Err(JoinRefusal::Used(cluster(1).id)));

    let again = Enrolment { agent: [6; 8].into(), ..attempt(key) };
    assert_eq!(
        store.enrol(again, at(20)).await.unwrap(),
        winner,
        "a lost answer can be asked for again"
    );
}

#[tokio::test]
async fn a_join_token_needs_its_secret_and_expires() {
    let (store, _file) = store().await;
    let guess = Enrolment { digest: Digest([0; 32]), ..attempt(4) };
    assert_eq!(store.enrol(guess, at(10)).await.unwrap(), Err(JoinRefusal::Unknown));
    assert_eq!(store.open_join_tokens(cluster(1).id, at(99)).await.unwrap(), 1);
    assert_eq!(
        store.enrol(attempt(4), at(100)).await.unwrap(),
        Err(JoinRefusal::Expired(cluster(1).id, at(100)))
    );
}

#[tokio::test]
async fn using_a_certificate_retires_those_before_it() {
    let (store, _file) = store().await;
    store.enrol(attempt(4), at(10)).await.unwrap().unwrap();
    let current = Admission::Current { enrolled: at(10) };
    for (generation, expected) in
        [(0, current), (3, current), (2, Admission::Superseded), (3, current)]
    {
        assert_eq!(store.admit(certificate(generation)).await.unwrap(), expected);
    }
    let elsewhere = AgentPrincipal { cluster: cluster(2).id, ..certificate(3) };
    assert_eq!(store.admit(elsewhere).await.unwrap(), Admission::Revoked);
}

#[tokio::test]
async fn a_name_added_again_does_not_revive_its_agents() {
    let (store, _file) = store().await;
    store.enrol(attempt(4), at(10)).await.unwrap().unwrap();
    assert!(!store.add_cluster(&cluster(2)).await.unwrap());
    store.remove_cluster(cluster(1).id).await.unwrap();
    assert!(store.add_cluster(&cluster(2)).await.unwrap());
    assert_eq!(store.admit(certificate(0)).await.unwrap(), Admission::Revoked);
    assert_eq!(store.enrol(attempt(4), at(10)).await.unwrap(), Err(JoinRefusal::Unknown));
}
