//! Objects, and the sessions that depend on them.

use serde_json::json;
use towline_api::objects::Object;
use towline_api::v1::ObjectReference;
use towline_store::{ObjectEdit, Session};

use super::*;

on_both![edits_of_objects_run_one_at_a_time, a_session_ends_with_its_parent_or_its_issuer];

fn issuer(name: &str) -> Object {
    let spec = json!({"url": "https://ci.example.com", "audience": name});
    Object::read(&json!({"apiVersion": "towline.dev/v1", "kind": "Issuer", "metadata": {"name": name}, "spec": spec})).unwrap()
}

async fn edits_of_objects_run_one_at_a_time(location: &Location) {
    let store = store(location).await;
    let before = everything(&store).await.revision;
    let add = async |from: usize| {
        let put = (from..from + 300).map(|number| issuer(&format!("n{number}"))).collect();
        store
            .edit_objects(|stored, _| (ObjectEdit { put, ..ObjectEdit::default() }, stored.len()))
            .await
            .unwrap()
    };
    let mut seen = <[usize; 2]>::from(tokio::join!(add(0), add(250)));
    seen.sort();
    assert_eq!(seen, [0, 300]);
    let delta = store.changes_since(Some(before)).await.unwrap().unwrap();
    assert_eq!((delta.objects.len(), delta.changed_ids.unwrap().objects.len()), (550, 550));
    assert!(
        delta
            .objects
            .iter()
            .any(|record| record.id == "issuer/n549" && record.object == Ok(issuer("n549")))
    );

    store.edit_objects(|_, _| (ObjectEdit::default(), ())).await.unwrap();
    assert!(store.changes_since(Some(delta.revision)).await.unwrap().is_none());
}

async fn a_session_ends_with_its_parent_or_its_issuer(location: &Location) {
    let store = store(location).await;
    let session = |id, parent: Option<u8>| {
        let TokenRecord { token, digest, cluster_ids, .. } = token(id);
        let token = Token {
            issuer: "ci".parse().ok(),
            user: "towline:oidc:ci:a".parse().unwrap(),
            ..token
        };
        let claims = serde_json::from_value(json!({"sub": ["a"]})).unwrap();
        TokenRecord {
            token,
            digest,
            cluster_ids,
            session: Some(Session {
                claims,
                with_role: true,
                parent: parent.map(|id| [id; 8].into()),
            }),
        }
    };
    let left = async || {
        let mut tokens = everything(&store).await.tokens;
        tokens.sort_by_key(|record| record.token.id);
        tokens
    };
    assert!(!store.add_token(&session(1, None)).await.unwrap(), "there is no issuer");
    store
        .edit_objects(|_, _| (ObjectEdit { put: vec![issuer("ci")], ..ObjectEdit::default() }, ()))
        .await
        .unwrap();
    let all = [session(1, None), session(2, Some(1)), session(3, None), token(4)];
    for record in &all {
        assert!(store.add_token(record).await.unwrap());
    }
    assert_eq!(left().await, all);

    store.remove_token(all[0].token.id).await.unwrap();
    assert!(!store.add_token(&all[1]).await.unwrap(), "there is no parent");
    assert_eq!(left().await, all[2..]);

    let before = everything(&store).await.revision;
    store
        .edit_objects(|_, _| {
            (
                ObjectEdit {
                    remove: vec![ObjectReference::to(&issuer("ci"))],
                    ..ObjectEdit::default()
                },
                (),
            )
        })
        .await
        .unwrap();
    assert_eq!(
        store.changes_since(Some(before)).await.unwrap().unwrap().changed_ids.unwrap().tokens,
        [all[2].token.id]
    );
    assert_eq!(left().await, all[3..]);
}
