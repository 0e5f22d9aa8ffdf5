use http::HeaderMap;
use serde_json::{Value, json};

use super::*;
use crate::names::{ClassName, Time};
use crate::records::Access;

fn key(name: &str, id: u64) -> AccessKey {
    let name = name.parse().unwrap();
    AccessKey {
        id: Time(id),
        name,
        credentials: vec![],
        is_admin: false,
        creates_buckets: false,
        claim: None,
    }
}

fn bucket(statements: Value) -> Bucket {
    let mut bucket = Bucket::new(Time(1), "site".parse().unwrap(), ClassName::default());
    bucket.policy = Some(json!({"Version": "2012-10-17", "Statement": statements}).to_string());
    bucket.grants = [(Time(10), Access::Read), (Time(11), Access::Manage)].into();
    bucket
}

fn allows(
    bucket: &Bucket,
    key: Option<&AccessKey>,
    action: Action,
    object: Option<&str>,
    source: &str,
) -> bool {
    let headers = HeaderMap::new();
    let facts = Facts {
        source: source.parse().unwrap(),
        is_secure: true,
        headers: &headers,
        query: &[],
        existing_tags: None,
    };
    Permissions::new(key, bucket).unwrap().allows(action, object, &facts)
}

#[test]
fn globs_match_the_whole_text() {
    for (pattern, text, expected) in [
        ("*", "", true),
        ("a*b*c", "aXbbYc", true),
        ("a*b*c", "aXbbYcd", false),
        ("site/*", "site", false),
        ("?é", "éé", true),
        ("a?", "a", false),
        ("*a", "aaba", true),
    ] {
        assert_eq!(glob_matches(pattern, text), expected, "{pattern} {text}");
    }
}

#[test]
fn a_public_prefix_opens_nothing_else() {
    let bucket = bucket(
        json!({"Effect": "Allow", "Principal": "*", "Action": "s3:GetObject", "Resource": "arn:aws:s3:::site/pub/*"}),
    );
    for (action, object, expected) in [
        (Action::GET_OBJECT, Some("pub/a"), true),
        (Action::GET_OBJECT, Some("public"), false),
        (Action::GET_VERSION, Some("pub/a"), false),
        (Action::PUT_OBJECT, Some("pub/a"), false),
        (Action::LIST, None, false),
    ] {
        assert_eq!(allows(&bucket, None, action, object, "::1"), expected, "{action:?} {object:?}");
    }
}

#[test]
fn a_denial_beats_a_grant_but_locks_no_manager_out_of_the_policy() {
    let outside = json!({"NotIpAddress": {"aws:SourceIp": ["10.0.0.0/8"]}});
    let bucket = bucket(
        json!([{"Effect": "Deny", "Principal": {"AWS": "*"}, "Action": "s3:*", "Resource": "*", "Condition": outside}]),
    );
    let [reader, manager, namesake] = [key("reader", 10), key("manager", 11), key("reader", 12)];
    assert!(allows(&bucket, Some(&reader), Action::GET_OBJECT, Some("a"), "::ffff:10.1.2.3"));
    assert!(!allows(&bucket, Some(&reader), Action::GET_OBJECT, Some("a"), "192.0.2.1"));
    assert!(!allows(&bucket, Some(&reader), Action::PUT_OBJECT, Some("a"), "10.1.2.3"));
    assert!(!allows(&bucket, Some(&namesake), Action::GET_OBJECT, Some("a"), "10.1.2.3"));
    assert!(allows(&bucket, Some(&manager), Action::DELETE_POLICY, None, "192.0.2.1"));
    assert!(!allows(&bucket, Some(&manager), Action::DELETE_BUCKET, None, "10.1.2.3"));
}

#[test]
fn what_cannot_be_enforced_is_refused_by_name() {
    for (change, expected) in [
        (json!({"Action": "s3:GetObjcet"}), "s3:GetObjcet"),
        (json!({"Resource": "arn:aws:s3:::other/*"}), "other/*"),
        (json!({"Resource": "arn:aws:s3:::site/${aws:username}"}), "variables"),
        (json!({"Principal": {"Service": "logs"}}), "Service"),
        (json!({"Condition": {"DateLessThan": {"aws:SourceIp": "x"}}}), "DateLessThan"),
        (json!({"Condition": {"Bool": {"aws:MultiFactorAuthPresent": true}}}), "MultiFactor"),
        (json!({"Conditions": {}}), "Conditions"),
    ] {
        let mut statement =
            json!({"Effect": "Deny", "Principal": "*", "Action": "s3:*", "Resource": "*"});
        statement.as_object_mut().unwrap().extend(change.as_object().unwrap().clone());
        let error = Permissions::new(None, &bucket(statement)).err().unwrap();
        assert!(error.message().unwrap().contains(expected), "{error}");
    }
}
