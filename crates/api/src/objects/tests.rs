//! Tests of reading, validating, reviewing and showing objects of every kind.

use serde_json::{Value, json};

use super::*;
use crate::Labels;
use crate::claims::tests::claims;

fn document(kind: &str, name: &str, mut spec: Value, changes: Value) -> Value {
    spec.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    json!({"apiVersion": API_VERSION, "kind": kind, "metadata": {"name": name}, "spec": spec})
}

fn issuer_with(changes: Value) -> Value {
    document(
        "Issuer",
        "ci",
        json!({"url": "https://ci.example.com", "audience": "towline", "profile": "gitlab"}),
        changes,
    )
}

fn grant_with(changes: Value) -> Value {
    document(
        "Grant",
        "shop",
        json!({"issuer": "ci", "claims": {"project_path": "shop/*"}, "clusters": {}}),
        changes,
    )
}

fn read(value: Value) -> Object {
    Object::read(&value).unwrap()
}

fn pair(issuer: Value, grant: Value) -> (Issuer, Grant) {
    match (read(issuer_with(issuer)).spec, read(grant_with(grant)).spec) {
        (Spec::Issuer(issuer), Spec::Grant(grant)) => (issuer, grant),
        _ => unreachable!(),
    }
}

#[test]
fn a_validation_error_names_its_field_and_what_to_do() {
    for (value, expected) in [
        (
            issuer_with(json!({"audiance": "x"})),
            "spec.audiance: there is no such field; did you mean \"audience\"?",
        ),
        (
            issuer_with(json!({"profile": "gitlub"})),
            "spec.profile: \"gitlub\" is not known; did you mean \"gitlab\"?",
        ),
        (issuer_with(json!({"profile": 1})), "spec.profile: it is read as 1"),
        (issuer_with(json!({"url": "http://127.0.0.1"})), "write it as https://"),
        (
            issuer_with(json!({"url": "https://a.test/.well-known/openid-configuration"})),
            "leave out",
        ),
        (
            issuer_with(json!({"audience": 12})),
            "spec.audience: it is read as 12, and must be text; put it in quotes",
        ),
        (issuer_with(json!({"url": "https://gitlab.com", "profile": null})), "must be \"gitlab\""),
        (
            issuer_with(json!({"url": "https://gitlab.com/", "private": true})),
            "spec.private: anyone",
        ),
        (issuer_with(json!({"sessionTtl": "8d"})), "from 1m to 7d"),
        (
            issuer_with(json!({"login": {"redirectUrl": "https://a.test/"}})),
            "spec.login.redirectUrl",
        ),
        (grant_with(json!({"zzz": 1})), "use one of: issuer, claims, clusters"),
        (grant_with(json!({"groups": "a"})), "spec.groups: it must be a list"),
        (
            grant_with(json!({"groups": ["a", "b c"]})),
            "spec.groups.1: \"b c\" is not a valid group",
        ),
        (grant_with(json!({"groups": ["towline:admins"]})), "allowAdmin"),
        (grant_with(json!({"role": "administrator"})), "allowAdmin"),
        (grant_with(json!({"claims": null})), "spec.claims: it has no value"),
        (grant_with(json!({"claims": {"ref": null}})), "spec.claims.ref: it has no value"),
        (grant_with(json!({"claims": {"ref": 1.1}})), "a pattern in quotes"),
        (grant_with(json!({"claims": {"ref": []}})), "1 to 256 patterns"),
        (grant_with(json!({"clusters": null})), "say which clusters"),
        (grant_with(json!({"clusters": []})), "spec.clusters: it must be a map"),
        (grant_with(json!({"clusters": {"matchLabels": null}})), "it has no value"),
        (grant_with(json!({"clusters": {"names": null}})), "it has no value"),
        (grant_with(json!({"clusters": {"names": []}})), "name a cluster"),
        (
            grant_with(
                json!({"clusters": {"matchExpressions": [{"key": "a", "operator": "NotIn"}]}}),
            ),
            "need values",
        ),
        (json!({"apiVersion": API_VERSION, "kind": "grant"}), "did you mean \"Grant\"?"),
        (
            json!({"apiVersion": API_VERSION, "kind": "Grant", "metadata": {}}),
            "metadata: it needs the field \"name\"",
        ),
        (json!({"apiVersion": "v1", "kind": "Pod"}), "with kubectl"),
    ] {
        let message = Object::read(&value).expect_err(expected).to_string();
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn an_object_reads_back_as_it_was() {
    for value in [
        issuer_with(
            json!({"ca": null, "login": {}, "extras": {"ref": "branch"}, "sessionTtl": "90m"}),
        ),
        grant_with(
            json!({"claims": {"id": [1, "2"], "ok": true}, "groups": ["towline:towline:admins"]}),
        ),
    ] {
        let object = read(value);
        assert_eq!(read(object.to_json()), object);
    }
}

#[test]
fn a_grant_must_keep_strangers_out() {
    for (profile, wanted, is_narrow) in [
        ("gitlab", json!({}), false),
        ("gitlab", json!({"ref": "main", "ref_protected": true, "environment": "prod"}), false),
        ("gitlab", json!({"project_path": "**"}), false),
        ("gitlab", json!({"project_path": "*/api"}), false),
        ("gitlab", json!({"project_path": "shop*/*"}), false),
        ("gitlab", json!({"project_path": ["shop/*", "*/*"]}), false),
        ("gitlab", json!({"namespace_path": "shop*"}), false),
        ("gitlab", json!({"project_id": "1*"}), false),
        ("gitlab", json!({"sub": "project_path:**"}), false),
        ("gitlab", json!({"repository": "shop/*"}), false),
        ("gitlab", json!({"project_path": "shop/**"}), true),
        ("gitlab", json!({"namespace_path": "shop"}), true),
        ("gitlab", json!({"project_id": [1, 2]}), true),
        ("gitlab", json!({"sub": "project_path:shop/*:ref_type:branch:ref:main"}), true),
        (
            "github",
            json!({"job_workflow_ref": "shop/ci/.github/workflows/a.yml@refs/heads/main"}),
            false,
        ),
        ("github", json!({"sub": "environment:prod"}), false),
        ("github", json!({"sub": "repo:shop*"}), false),
        ("github", json!({"repository_owner_id": 7}), true),
        ("github", json!({"sub": "repo:shop/api:**"}), true),
        ("generic", json!({"sub": "*", "aud": "towline", "email_verified": true}), false),
        ("generic", json!({"sub": "repo:**"}), false),
        ("generic", json!({"email": "*@*.com"}), false),
        ("generic", json!({"email": "*example.com"}), false),
        ("generic", json!({"email": "*@example.com"}), true),
        ("generic", json!({"groups": "platform-*"}), true),
        ("generic", json!({"sub": "robot"}), true),
    ] {
        let objects = |private: bool| {
            [
                issuer_with(json!({"profile": profile, "private": private})),
                grant_with(json!({"claims": wanted})),
            ]
            .map(read)
        };
        assert_eq!(review(&[], &objects(false)).is_empty(), is_narrow, "{profile} {wanted}");
        assert_eq!(review(&[], &objects(true)), []);
    }
}

#[test]
fn objects_must_fit_those_that_are_stored() {
    let stored =
        [issuer_with(json!({"private": true})), grant_with(json!({"claims": {}}))].map(read);
    let mut twin = issuer_with(json!({"url": "https://ci.example.com/"}));
    twin["metadata"]["name"] = "other".into();
    for (applied, expected) in [
        (vec![issuer_with(json!({}))], "grant \"shop\" would admit anyone"),
        (
            vec![grant_with(json!({"issuer": "cii"}))],
            "there is no issuer \"cii\"; did you mean \"ci\"?",
        ),
        (vec![grant_with(json!({})); 2], "grant \"shop\" is given twice"),
        (vec![twin], "issuer \"ci\" has the same url and audience"),
    ] {
        let causes = review(&stored, &applied.into_iter().map(read).collect::<Vec<_>>());
        assert!(causes.len() == 1 && causes[0].message.contains(expected), "{causes:?}");
    }
}

#[test]
fn a_mismatch_names_the_claim_that_failed() {
    let fork = json!({"sub": "project_path:shop/api", "project_path": "shop/api", "job_project_path": "evil/x"});
    for (wanted, payload, failed) in [
        (
            json!({"project_path": "shop/*", "ref_protected": true}),
            json!({"project_path": "shop/a", "ref_protected": "true"}),
            "",
        ),
        (
            json!({"project_path": "shop/*", "ref_protected": true}),
            json!({"project_path": "shop-evil/x"}),
            "project_path ref_protected",
        ),
        (json!({"ref": "**"}), json!({}), "ref"),
        (json!({"groups": ["a", "b"]}), json!({"groups": ["c", "b"]}), ""),
        (
            json!({"email": "*@a.test"}),
            json!({"email": "x@a.test", "email_verified": false}),
            "email_verified",
        ),
        (json!({"project_path": "shop/*"}), fork.clone(), "job_project_path"),
        (json!({"sub": "project_path:shop/**"}), fork, "job_project_path"),
    ] {
        let (issuer, grant) = pair(json!({}), json!({"claims": wanted}));
        let claims = claims(payload);
        let names: Vec<_> =
            grant.mismatches(&issuer, &claims).into_iter().map(|one| one.claim).collect();
        assert_eq!(
            (names.join(" ").as_str(), grant.matches(&issuer, &claims)),
            (failed, failed.is_empty())
        );
    }
}

#[test]
fn a_mistake_that_matches_nothing_gets_a_warning() {
    for (profile, wanted, expected) in [
        ("gitlab", json!({"project_path": "shop/*", "ref": "v1.*", "ref_protected": true}), ""),
        ("gitlab", json!({"ref_protectd": true}), "did you mean ref_protected?"),
        ("gitlab", json!({"ref": "refs/heads/main"}), "only in ref_path"),
        ("gitlab", json!({"ref_protected": "True"}), "neither"),
        ("generic", json!({"sub": "^shop/.*$"}), "regular expression"),
        ("github", json!({"ref": "main"}), "lacks the refs/heads/"),
    ] {
        let (issuer, grant) = pair(json!({"profile": profile}), json!({"claims": wanted}));
        let message = grant.warnings(&issuer).concat();
        assert!(
            message.contains(expected) && message.is_empty() == expected.is_empty(),
            "{message}"
        );
    }
}

#[test]
fn a_cluster_must_pass_every_part_of_a_selector() {
    let labels: Labels = serde_json::from_value(json!({"env": "prod"})).unwrap();
    let rule = |key: &str, operator: &str, values: &[&str]| json!({"matchExpressions": [{"key": key, "operator": operator, "values": values}]});
    for (selector, expected) in [
        (json!({}), true),
        (json!({"names": ["a", "b"], "matchLabels": {"env": "prod"}}), true),
        (json!({"names": ["b"], "matchLabels": {"env": "prod"}}), false),
        (json!({"names": ["a"], "matchLabels": {"env": "test"}}), false),
        (rule("env", "In", &["test", "prod"]), true),
        (rule("env", "NotIn", &["prod"]), false),
        (rule("zone", "NotIn", &["prod"]), true),
        (rule("zone", "Exists", &[]), false),
        (rule("zone", "DoesNotExist", &[]), true),
    ] {
        let (_, grant) = pair(json!({}), json!({"clusters": selector}));
        assert_eq!(
            grant.clusters.unwrap().selects(&"a".parse().unwrap(), &labels),
            expected,
            "{selector}"
        );
    }
}

#[test]
fn each_profile_has_its_own_extras() {
    let payload = json!({"sub": "s", "project_path": "a/b", "repository": "c/d", "ref": "main", "job_id": "1", "run_id": 2});
    let identity = |changes, payload| {
        pair(changes, json!({})).0.identity(&"ci".parse().unwrap(), &claims(payload))
    };
    for (changes, extra) in [
        (json!({}), json!({"project": "a/b", "ref": "main", "job": "1"})),
        (json!({"profile": "github"}), json!({"project": "c/d", "ref": "main", "job": "2"})),
        (
            json!({"profile": "generic", "extras": {"job": "run_id", "ref": "absent"}}),
            json!({"job": "2"}),
        ),
    ] {
        assert_eq!(
            json!(identity(changes, payload.clone()).unwrap()),
            json!({"user": "towline:oidc:ci:s", "groups": [], "extra": extra})
        );
    }
    assert!(
        identity(json!({"profile": "generic", "login": {}}), json!({"sub": "a", "pipeline_id": 1}))
            .is_err()
    );
    for bad in [
        json!({}),
        json!({"sub": ""}),
        json!({"sub": "a "}),
        json!({"sub": "a".repeat(512)}),
        json!({"sub": "a", "ref": " b"}),
    ] {
        assert!(identity(json!({}), bad).is_err());
    }
}

#[test]
fn every_kind_is_found_by_its_names_and_has_a_schema_and_a_table() {
    for kind in Kind::ALL {
        assert_eq!(kind.name().parse(), Ok(kind));
        assert_eq!(kind.plural().to_uppercase().parse(), Ok(kind));
        assert_eq!(kind.schema()["properties"]["kind"]["const"], json!(kind));
        assert!(kind.table(&[]).to_string().starts_with("NAME"), "{kind}");
    }
}

#[test]
fn a_dependency_is_deleted_only_with_its_dependents_and_after_their_finalizers() {
    let requires_dns = json!({"extensions": [{"name": "dns"}]});
    let stored = [
        issuer_with(json!({})),
        grant_with(json!({})),
        document("Extension", "dns", json!({"provides": "dns"}), json!({})),
        document("Plane", "dev", requires_dns, json!({})),
    ]
    .map(read);
    let [issuer, grant, extension, plane] = stored.each_ref().map(ObjectReference::to);
    assert_eq!(
        check_deletion(&stored, &[&issuer].into()).unwrap_err().to_string(),
        "issuer \"ci\" is used by grant \"shop\"; delete its grants first, or with it"
    );
    assert_eq!(check_deletion(&stored, &[&issuer, &grant].into()), Ok(()));
    assert_eq!(check_deletion(&stored, &[&extension, &plane].into()).unwrap_err().dependent, plane);
    assert_eq!(review(&[], &stored[3..]), [], "a Plane may be applied before its Extension");
}

#[test]
fn addons_must_not_depend_on_a_missing_addon_or_on_each_other() {
    let addon = |name, dependency| {
        let spec = json!({"source": {"files": {"a.yaml": ""}}, "clusters": {}});
        read(document("Addon", name, spec, json!({"dependsOn": [dependency]})))
    };
    let message =
        |stored: &[Object]| review(stored, &[addon("web", "db")])[0].to_error().to_string();
    assert_eq!(
        message(&[]),
        "spec.dependsOn: there is no addon \"db\"; apply it first, or in the same file"
    );
    assert_eq!(
        message(&[addon("db", "web")]),
        "spec.dependsOn: it is a circle, since \"db\" depends on \"web\""
    );
}

#[test]
fn a_table_aligns_its_columns_and_marks_empty_cells() {
    let grant = grant_with(json!({"claims": {"ref": ["a", "b"]}, "groups": ["ci", "dev"]}));
    assert_eq!(
        Kind::Grant.describe(&grant).unwrap(),
        "NAME   ISSUER   CLUSTERS   GROUPS   NAMESPACE   HUB ROLE   CLAIMS\n\
         shop   ci       all        ci,dev   -           -          ref=a|b\n"
    );
}
