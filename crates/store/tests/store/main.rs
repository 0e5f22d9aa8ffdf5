//! The store's behaviour, on a real file and on a real PostgreSQL.
#![allow(clippy::unwrap_used)]

use jiff::Timestamp;
use towline_api::v1::{Role, Token};
use towline_api::{AgentPrincipal, ClusterIdentity, Digest, Generation, Group, User, Version};
use towline_store::{
    CertificateStatus, ClusterRecord, Delta, Enrolment, Error, JoinRejection, JoinTokenRecord,
    Lease, LinkRecord, Location, Revision, Setting, Store, TokenRecord,
};
use towline_testkit::Postgres;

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
        rebuilt: None,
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

/// An empty database, which exists until this value is dropped.
struct Empty(Location, #[expect(dead_code)] Box<dyn std::any::Any>);

fn sqlite() -> Empty {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a ?#%41 ü");
    std::fs::File::create(&path).unwrap();
    Empty(Location::Sqlite(path), Box::new(folder))
}

/// Returns a PostgreSQL database that is reached over TLS, with the server's certificate checked.
fn postgres() -> Empty {
    let server = Postgres::start().unwrap();
    let url = format!(
        "{}?sslmode=verify-full&sslrootcert={}",
        server.database().unwrap(),
        server.tls.ca().display()
    );
    Empty(Location::Postgres(url.parse().unwrap()), Box::new(server))
}

/// Runs each test on each database.
macro_rules! on_both {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            #[tokio::test]
            async fn sqlite() {
                super::$test(&super::sqlite().0).await;
            }

            #[tokio::test]
            async fn postgres() {
                super::$test(&super::postgres().0).await;
            }
        }
    )*};
}

mod audit;
mod objects;

on_both![
    what_was_stored_is_there_after_a_restart,
    a_join_token_serves_one_key_even_in_a_race,
    a_join_token_needs_its_secret_and_expires,
    using_a_certificate_retires_those_before_it,
    a_name_added_again_does_not_revive_its_agents,
    a_cluster_is_bound_to_its_first_identity_until_it_is_rebuilt,
    a_delta_holds_just_what_has_changed,
    fences_only_rise_and_an_evicted_replica_loses_its_leases,
    a_dump_fills_either_database_but_never_a_used_one,
];

/// Opens a store with one cluster, whose join token expires at second 100.
async fn store(location: &Location) -> Store {
    let store = Store::open(location).await.unwrap();
    assert!(store.add_cluster(&cluster(1)).await.unwrap());
    let token = JoinTokenRecord {
        node: None,
        id: attempt(4).token,
        cluster: cluster(1).id,
        digest: attempt(4).digest,
        expires: at(100),
    };
    store.add_join_token(&token).await.unwrap();
    store
}

fn token(id: u8) -> TokenRecord {
    let id = [id; 8].into();
    let token = Token {
        id,
        name: "script".parse().ok(),
        user: User::of_token(id),
        issuer: None,
        created_by: Some(User::probe()),
        groups: vec![Group::admins()],
        clusters: Some(vec![cluster(1).name]),
        role: Some(Role::Administrator),
        created: at(5),
        expires: Some(at(50)),
    };
    TokenRecord { token, digest: Digest([8; 32]), session: None, cluster_ids: vec![cluster(1).id] }
}

async fn everything(store: &Store) -> Delta {
    store.changes_since(None).await.unwrap().unwrap()
}

async fn what_was_stored_is_there_after_a_restart(location: &Location) {
    let store = store(location).await;
    store.add_token(&token(9)).await.unwrap();
    store.mark_seen(&[(cluster(1).id, at(7)), (cluster(1).id, at(6))]).await.unwrap();
    store.close().await;

    let store = Store::open(location).await.unwrap();
    assert_eq!(
        everything(&store).await.clusters,
        [ClusterRecord { seen: Some(at(7)), ..cluster(1) }]
    );
    store.prune_changes().await.unwrap();
    store.prune_expired_tokens(at(50), at(99)).await.unwrap();
    assert_eq!(everything(&store).await.tokens, [token(9)]);
    store.prune_expired_tokens(at(51), at(0)).await.unwrap();
    assert_eq!(everything(&store).await.tokens, []);
}

async fn a_join_token_serves_one_key_even_in_a_race(location: &Location) {
    let store = store(location).await;
    let (one, other) =
        tokio::join!(store.enrol(attempt(4), &[], at(10)), store.enrol(attempt(5), &[], at(10)));
    let one = one.unwrap();
    let other = other.unwrap();
    let (winner, loser, key) = if one.is_ok() { (one, other, 4) } else { (other, one, 5) };
    assert_eq!(winner, Ok((cluster(1).id, attempt(key).agent)));
    assert_eq!(loser, Err(JoinRejection::Used(cluster(1).id)));

    let again = Enrolment { agent: [6; 8].into(), ..attempt(key) };
    assert_eq!(
        store.enrol(again, &[], at(20)).await.unwrap(),
        winner,
        "a lost answer can be asked for again"
    );
}

async fn a_join_token_needs_its_secret_and_expires(location: &Location) {
    let store = store(location).await;
    let guess = Enrolment { digest: Digest([0; 32]), ..attempt(4) };
    assert_eq!(store.enrol(guess, &[], at(10)).await.unwrap(), Err(JoinRejection::Unknown));
    assert_eq!(store.count_unused_join_tokens(cluster(1).id, at(99)).await.unwrap(), 1);
    assert_eq!(
        store.enrol(attempt(4), &[], at(100)).await.unwrap(),
        Err(JoinRejection::Expired(cluster(1).id, at(100)))
    );
}

async fn using_a_certificate_retires_those_before_it(location: &Location) {
    let store = store(location).await;
    store.enrol(attempt(4), &[], at(10)).await.unwrap().unwrap();
    let current = CertificateStatus::Current { enrolled: at(10) };
    for (generation, expected) in
        [(0, current), (3, current), (2, CertificateStatus::Superseded), (3, current)]
    {
        assert_eq!(store.check_certificate(certificate(generation)).await.unwrap(), expected);
    }
    let elsewhere = AgentPrincipal { cluster: cluster(2).id, ..certificate(3) };
    assert_eq!(store.check_certificate(elsewhere).await.unwrap(), CertificateStatus::Revoked);
}

async fn a_name_added_again_does_not_revive_its_agents(location: &Location) {
    let store = store(location).await;
    store.enrol(attempt(4), &[], at(10)).await.unwrap().unwrap();
    assert!(!store.add_cluster(&cluster(2)).await.unwrap());
    store.remove_cluster(cluster(1).id).await.unwrap();
    assert!(store.add_cluster(&cluster(2)).await.unwrap());
    assert_eq!(store.check_certificate(certificate(0)).await.unwrap(), CertificateStatus::Revoked);
    assert_eq!(store.enrol(attempt(4), &[], at(10)).await.unwrap(), Err(JoinRejection::Unknown));
}

async fn a_cluster_is_bound_to_its_first_identity_until_it_is_rebuilt(location: &Location) {
    let store = store(location).await;
    let id = cluster(1).id;
    let [authority, own, other] = ["server:1", "uid:1", "uid:2"].map(|text| text.parse().unwrap());
    let other: [ClusterIdentity; 1] = [other];
    assert!(store.bind_identity(id, std::slice::from_ref(&authority)).await.unwrap());
    // Once the agent may read the namespace, the cluster is bound to the namespace's UID.
    assert!(store.bind_identity(id, &[own, authority.clone()]).await.unwrap());
    assert!(!store.bind_identity(id, &[other[0].clone(), authority]).await.unwrap());
    let refused = store.enrol(attempt(4), &other, at(10)).await.unwrap();
    assert_eq!(refused, Err(JoinRejection::OtherCluster(id)));
    assert_eq!(
        store.count_unused_join_tokens(id, at(10)).await.unwrap(),
        1,
        "the token is not used up"
    );

    store.enrol(attempt(4), &[], at(10)).await.unwrap().unwrap();
    store.mark_rebuilt(id, at(20)).await.unwrap();
    assert_eq!(store.check_certificate(certificate(0)).await.unwrap(), CertificateStatus::Revoked);
    assert!(store.bind_identity(id, &other).await.unwrap());
}

async fn a_delta_holds_just_what_has_changed(location: &Location) {
    let store = store(location).await;
    store.add_token(&token(7)).await.unwrap();
    store.add_token(&token(8)).await.unwrap();
    let before = everything(&store).await.revision;
    assert!(store.changes_since(Some(before)).await.unwrap().is_none());

    store.remove_token(token(8).token.id).await.unwrap();
    store.add_token(&token(9)).await.unwrap();
    let delta = store.changes_since(Some(before)).await.unwrap().unwrap();
    let towline_store::ChangedIds { mut tokens, clusters, .. } = delta.changed_ids.unwrap();
    tokens.sort();
    assert_eq!((tokens, clusters), (vec![token(8).token.id, token(9).token.id], vec![]));
    assert_eq!((delta.tokens, delta.clusters), (vec![token(9)], vec![]));

    let from_another_history = store.changes_since(Some(Revision(1000))).await.unwrap().unwrap();
    assert!(from_another_history.changed_ids.is_none() && from_another_history.tokens.len() == 2);
}

async fn fences_only_rise_and_an_evicted_replica_loses_its_leases(location: &Location) {
    let store = store(location).await;
    let replica = [1; 8].into();
    let address = "127.0.0.1:1".parse().unwrap();
    let link = |id| LinkRecord {
        link: [id; 8].into(),
        cluster: cluster(id).id,
        version: Version::current(),
        enrolled: at(3),
    };
    assert!(store.update_leases(replica, &[link(1)], &[]).await.is_err(), "it has not joined");
    assert_eq!(
        [
            store.heartbeat(replica, address).await.unwrap(),
            store.heartbeat(replica, address).await.unwrap()
        ],
        [false, true]
    );

    let first = store.update_leases(replica, &[link(1), link(2)], &[]).await.unwrap();
    let fence = store.update_leases(replica, &[link(1)], &[]).await.unwrap();
    assert!(fence > first);
    assert_eq!(everything(&store).await.leases, [Lease { link: link(1), fence, replica, address }]);

    let beat = store.replicas().await.unwrap()[0].heartbeats;
    assert!(!store.evict_replica(replica, beat - 1).await.unwrap(), "it has beaten since");
    assert!(store.evict_replica(replica, beat).await.unwrap());
    let delta = store.changes_since(Some(fence)).await.unwrap().unwrap();
    assert_eq!((delta.clusters, delta.leases), (vec![cluster(1)], vec![]));
    assert!(!store.heartbeat(replica, address).await.unwrap(), "it is told");

    store.update_leases(replica, &[link(1)], &[]).await.unwrap();
    store.update_leases(replica, &[], &[(cluster(1).id, link(1).link)]).await.unwrap();
    assert_eq!(everything(&store).await.leases, []);
}

async fn a_dump_fills_either_database_but_never_a_used_one(location: &Location) {
    let store = store(location).await;
    store.enrol(attempt(4), &[], at(10)).await.unwrap().unwrap();
    for id in 0..=255 {
        let mut record = token(id);
        record.token.expires.take_if(|_| id % 9 == 0);
        store.add_token(&record).await.unwrap();
    }
    let dump = store.dump().await.unwrap();
    assert_eq!(
        ["clusters", "agents", "join_tokens", "tokens"].map(|table| dump.count(table)),
        [1, 1, 1, 256]
    );
    for empty in [sqlite(), postgres()] {
        Store::restore(&empty.0, &dump, &[(Setting::Url, "kept".to_owned())]).await.unwrap();
        let copy = Store::open(&empty.0).await.unwrap();
        assert_eq!(copy.dump().await.unwrap(), dump);
        assert_eq!(
            copy.check_certificate(certificate(0)).await.unwrap(),
            CertificateStatus::Current { enrolled: at(10) }
        );
        assert_eq!(copy.set_setting_once(Setting::Url, "later").await.unwrap(), "kept");
        assert!(matches!(Store::restore(&empty.0, &dump, &[]).await, Err(Error::InUse)));
    }
}

#[tokio::test]
async fn replicas_can_set_up_one_database_at_once() {
    let empty = postgres();
    tokio::try_join!(Store::open(&empty.0), Store::open(&empty.0), Store::open(&empty.0)).unwrap();
}
