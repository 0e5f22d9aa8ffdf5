//! Tests of which ID tokens the hub accepts, and of how it fetches the keys that verify them.

use anyhow::{Result, ensure};
use jiff::Timestamp;
use serde_json::json;
use towline_testkit::{Issuer, Run, Signer, eventually};

use crate::access::{Ci, JOB_USER, apply, grant, json_of};
use crate::{World, assert_says};

suite! {
    Root: [
        a_token_that_is_wrong_in_any_way_is_refused,
        a_new_key_works_at_once_and_a_withdrawn_one_stops,
        keys_come_only_from_the_issuer_and_at_a_limited_rate,
        known_keys_outlast_their_issuer,
        an_issuer_that_cannot_be_used_says_why,
    ],
}

fn a_token_that_is_wrong_in_any_way_is_refused(world: &World) -> Result<()> {
    let ci = Ci::start(world)?;
    let now = Timestamp::now().as_second();
    let usual = ci.issuer.gitlab_claims(&json!({}));
    let signer = &ci.issuer.signer;
    let with = |changes| ci.issuer.gitlab_token(&changes);
    let unsigned = |algorithm: &str| {
        let signed = signer.sign(&json!({"alg": algorithm}), &usual)?;
        anyhow::Ok(format!("{}.", signed.rsplit_once('.').unwrap().0))
    };
    assert_eq!(ci.answer(&ci.token()?)?.0, 200);
    assert_eq!(ci.answer(&with(json!({"aud": ["vault", "towline"]}))?)?.0, 200);

    let mut cases = vec![
        (with(json!({"exp": now - 1}))?, 401, "the token expired at"),
        (with(json!({"exp": null}))?, 401, "has no expiry"),
        (with(json!({"nbf": now + 600}))?, 401, "is not valid until"),
        (with(json!({"aud": "vault"}))?, 401, "audience is \"vault\", and must be \"towline\""),
        (with(json!({"aud": null}))?, 401, "audience"),
        (
            with(json!({"iss": format!("{}/other", ci.issuer.url())}))?,
            401,
            "is not an Issuer of this hub",
        ),
        (unsigned("none")?, 401, "algorithm \"none\" is none of"),
        (unsigned("nOnE")?, 401, "is none of"),
        (unsigned("RS256")?, 401, "signature is not one by"),
        (
            Signer::new("RS256", "other")?.sign(&json!({}), &usual)?,
            401,
            "key \"other\" is not among those of",
        ),
        (Signer::new("RS256", "first")?.sign(&json!({}), &usual)?, 401, "signature is not one by"),
        (signer.sign(&json!({"crit": ["b64"]}), &usual)?, 401, "crit"),
        (with(json!({"padding": "x".repeat(16 << 10)}))?, 401, "over the limit of 16384 bytes"),
        (
            with(json!({"sub": "a\r\nImpersonate-Group: system:masters"}))?,
            401,
            "claim sub holds a line break",
        ),
        (with(json!({"job_id": "1\n2"}))?, 401, "claim job_id holds a line break"),
        (with(json!({"sub": null}))?, 401, "has no subject"),
        (
            with(json!({"project_path": "shop-evil/x"}))?,
            403,
            "no grant is for project_path \"shop-evil/x\"",
        ),
        (with(json!({"project_path": "shop/team/x"}))?, 403, "project_path must be \"shop/*\""),
        (with(json!({"job_project_path": "evil/x"}))?, 403, "job_project_path must be \"shop/*\""),
        (
            with(json!({"ref_protected": "false"}))?,
            403,
            "ref_protected must be \"true\", and is \"false\"",
        ),
    ];
    cases.extend(
        signer
            .sign_with_public_key(&usual)?
            .into_iter()
            .map(|token| (token, 401, "algorithm \"HS256\" is none of")),
    );
    for (token, code, expected) in &cases {
        let exchange =
            ci.hub.http()?.bearer(token).send("POST", "/towline/v1/sessions", "{}")?.refusal()?;
        for (answered, message) in [ci.answer(token)?, exchange] {
            assert_eq!(answered, *code, "{expected}: {message}");
            assert_says(&message, expected);
        }
    }
    let told = ci.hub.process.log() + &ci.hub.cli("audit --limit 1000 -o json").ok()?;
    assert!(told.contains(JOB_USER) && !told.contains("eyJ"));
    Ok(())
}

fn a_new_key_works_at_once_and_a_withdrawn_one_stops(world: &World) -> Result<()> {
    let ci = Ci::start(world)?;
    let old = ci.token()?;
    let next = Signer::new("ES256", "second")?;
    assert_eq!(ci.answer(&old)?.0, 200);
    ci.issuer.publish(&[&next])?;
    assert_eq!(ci.answer(&next.sign(&json!({}), &ci.issuer.gitlab_claims(&json!({})))?)?.0, 200);
    assert_says(&ci.answer(&old)?.1, "key \"first\" is not among those of");
    Ok(())
}

fn keys_come_only_from_the_issuer_and_at_a_limited_rate(world: &World) -> Result<()> {
    let began = std::time::Instant::now();
    let ci = Ci::start(world)?;
    let other = Issuer::start()?;
    for _ in 0..20 {
        assert_eq!(ci.answer(&ci.token()?)?.0, 200);
    }
    assert_eq!(ci.issuer.requests("/keys")?, 1, "they are kept");

    let pointers = json!({"jku": format!("{}/keys", other.url()), "x5u": other.url(), "jwk": other.signer.published()});
    assert_eq!(
        ci.answer(&other.signer.sign(&pointers, &ci.issuer.gitlab_claims(&json!({})))?)?.0,
        401
    );
    assert_eq!(ci.answer(&other.gitlab_token(&json!({}))?)?.0, 401);
    for number in 0..200 {
        let token = other
            .signer
            .sign(&json!({"kid": number.to_string()}), &ci.issuer.gitlab_claims(&json!({})))?;
        assert_eq!(ci.answer(&token)?.0, 401);
    }
    let allowed = 3 + usize::try_from(began.elapsed().as_secs() / 10)?;
    assert!((2..=allowed).contains(&ci.issuer.requests("/keys")?));
    assert_eq!((other.requests("/")?, ci.issuer.requests("/.well-known")?), (0, 1));
    Ok(())
}

fn known_keys_outlast_their_issuer(world: &World) -> Result<()> {
    let mut ci = Ci::start(world)?;
    ci.issuer.nginx.process.kill();
    let (code, message) = ci.answer(
        &Signer::new("ES256", "new")?.sign(&json!({}), &ci.issuer.gitlab_claims(&json!({})))?,
    )?;
    assert_eq!(code, 503, "{message}");
    assert_says(&message, "the token cannot be checked: cannot fetch https://127.0.0.1");
    assert_eq!(ci.answer(&ci.token()?)?.0, 200);
    assert_eq!(ci.hub.metric("issuers{keys=\"failing\"}")?, 1);
    assert_says(&ci.hub.cli("get issuers").ok()?, "cannot fetch");
    Ok(())
}

fn an_issuer_that_cannot_be_used_says_why(world: &World) -> Result<()> {
    let issuer = Issuer::start()?;
    let (hub, _agent) = world.linked(&[], &[])?;
    let mut untrusted = issuer.object("gitlab", "gitlab")?;
    untrusted["spec"]["ca"] = "".into();
    assert_says(&apply(&hub, &[untrusted])?.stderr, "a private CA goes in the Issuer's ca");
    for (changes, expected) in [
        (
            json!({"issuer": "https://elsewhere.example.com"}),
            "calls itself \"https://elsewhere.example.com\"",
        ),
        (
            json!({"jwks_uri": format!("http://127.0.0.1:{}/keys", issuer.nginx.port)}),
            "is not an https:// URL",
        ),
        (json!({"jwks_uri": format!("{}/.well-known", issuer.url())}), "no redirect is followed"),
    ] {
        issuer.describe(&changes)?;
        hub.cli("delete issuer gitlab").ok()?;
        let applied = apply(&hub, &[issuer.object("gitlab", "gitlab")?])?;
        assert_eq!(applied.code, Some(0));
        assert_says(&applied.stderr, expected);
    }
    issuer.describe(&json!({}))?;
    apply(&hub, &[grant("shop", json!({}))])?.ok()?;
    eventually("it mends itself", || {
        ensure!(
            hub.http()?.bearer(&issuer.gitlab_token(&json!({}))?).get("/clusters/one/api")?.status
                == 200
        );
        Ok(())
    })?;
    assert_eq!(
        json_of(&mut hub.cli("get issuer/gitlab -o json"))?["status"],
        json!({"keys": 1, "problem": null})
    );
    Ok(())
}
