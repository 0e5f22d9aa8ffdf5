//! Tests of the identity that the cluster sees for a caller.

use anyhow::Result;
use base64::prelude::*;
use serde_json::{Value, json};
use towline_testkit::{Http, KubeEnv, Run, eventually};

use crate::{World, assert_says, namespace};

suite! {
    Unprivileged: [
        the_cluster_sees_the_token_and_its_groups,
        a_callers_own_headers_gain_it_nothing,
        kubectl_as_works_exactly_when_the_cluster_allows_each_part,
        allow_groups_limits_even_the_administrator,
        a_token_may_come_as_a_websocket_subprotocol,
    ],
}

pub(crate) fn whoami(env: &KubeEnv, flags: &str) -> Result<Value> {
    let answer = env.kubectl(&format!("auth whoami -o json {flags}")).ok()?;
    Ok(serde_json::from_str::<Value>(&answer)?["status"]["userInfo"].take())
}

fn user_of(env: &KubeEnv) -> Result<String> {
    Ok(format!("towline:token:{}", env.token()?.split('_').nth(1).unwrap()))
}

fn the_cluster_sees_the_token_and_its_groups(world: &World) -> Result<()> {
    let (hub, _agent) = world.linked(&[], &[])?;
    let env = hub.kube_env("one --group ci --group system:masters")?;
    let groups = ["towline:ci", "towline:system:masters", "system:authenticated"];
    assert_eq!(whoami(&env, "")?, json!({"username": user_of(&env)?, "groups": groups}));
    assert_says(&env.kubectl("get secrets -A").run()?.stderr, "Forbidden");
    Ok(())
}

fn a_callers_own_headers_gain_it_nothing(world: &World) -> Result<()> {
    let (hub, _agent) = world.linked(&[], &[])?;
    let http = hub.http()?.bearer(&hub.kube_env("one --group nobody")?.token()?);
    let forged =
        BASE64_URL_SAFE_NO_PAD.encode(r#"{"user": "towline:x", "groups": ["towline:admins"]}"#);
    let target = BASE64_URL_SAFE_NO_PAD
        .encode(r#"{"user": "admin", "groups": ["system:masters"], "extra": []}"#);
    for (headers, code) in [
        (&["Impersonate-User: admin", "Impersonate-Group: system:masters"][..], 403),
        (&["Impersonate-User: towline:x", "Impersonate-Group: towline:admins"], 403),
        (&["Impersonate-Group: system:masters"], 400),
        (&["Impersonate-User:"], 400),
        (&["Connection: Impersonate-User, Impersonate-Group, Towline-Identity"], 403),
        (&["X-Remote-User: admin", "X-Remote-Group: system:masters"], 403),
        (&[&format!("Towline-Identity: {forged}")], 403),
        (&[&format!("Towline-As: {target}")], 403),
    ] {
        for client in [http.clone(), http.websocket()] {
            let client = headers.iter().fold(client, |client: Http, header| client.with(header));
            assert_eq!(client.get("/api/v1/secrets")?.refusal()?.0, code, "{headers:?}");
        }
    }
    Ok(())
}

fn kubectl_as_works_exactly_when_the_cluster_allows_each_part(world: &World) -> Result<()> {
    let (hub, _agent) = world.linked(&[], &[])?;
    let env = hub.kube_env("one --group support")?;
    let direct = &world.cluster()?.direct;
    let refusal =
        |flags: &str| anyhow::Ok(env.kubectl(&format!("get --raw /api/v1 {flags}")).run()?.stderr);
    let user = user_of(&env)?;
    assert_says(
        &refusal("--as ann")?,
        &format!(
            "users \"ann\" is forbidden: User \"{user}\" cannot impersonate resource \"users\""
        ),
    );

    let space = namespace(direct)?;
    for grant in [
        "create clusterrole support --verb impersonate --resource users,groups --resource-name ann --resource-name dev",
        "create clusterrolebinding support --clusterrole support --group towline:support",
        &format!("create role -n {space} support --verb impersonate --resource serviceaccounts"),
        &format!("create rolebinding -n {space} support --role support --group towline:support"),
    ] {
        direct.kubectl(grant).ok()?;
    }
    let seen = eventually("the grant holds", || whoami(&env, "--as ann --as-group dev"))?;
    assert_eq!(
        seen,
        json!({"username": "ann", "groups": ["dev", "system:authenticated"], "extra": {"towline.dev/caller": [user]}})
    );
    eventually("the grant holds", || {
        whoami(&env, &format!("--as system:serviceaccount:{space}:default"))
    })?;
    for (flags, part) in [
        ("--as bob", "users \"bob\""),
        ("--as ann --as-group dev --as-group system:masters", "groups \"system:masters\""),
        ("--as ann --as-uid 7", "uids \"7\""),
        ("--as system:serviceaccount:kube-system:default", "serviceaccounts \"default\""),
    ] {
        assert_says(&refusal(flags)?, &format!("{part} is forbidden"));
    }
    Ok(())
}

fn allow_groups_limits_even_the_administrator(world: &World) -> Result<()> {
    let (hub, _agent) = world.linked(&[], &["--allow-groups", "ci,towline:dev"])?;
    for flags in ["", "--as admin --as-group system:masters"] {
        let refused =
            hub.kube_env("one")?.kubectl(&format!("get --raw /api/v1/secrets {flags}")).run()?;
        assert_says(
            &refused.stderr,
            "is in none of the groups of its --allow-groups (towline:ci, towline:dev)",
        );
    }
    assert_eq!(
        whoami(&hub.kube_env("one --group admins,ci")?, "")?["groups"],
        json!(["towline:ci", "system:authenticated"])
    );
    Ok(())
}

fn a_token_may_come_as_a_websocket_subprotocol(world: &World) -> Result<()> {
    let (hub, _agent) = world.linked(&[], &[])?;
    let token = BASE64_URL_SAFE_NO_PAD.encode(hub.kube_env("one")?.token()?);
    let protocols = format!(
        "Sec-WebSocket-Protocol: base64url.bearer.authorization.k8s.io.{token}, base64.binary.k8s.io"
    );
    let reply = hub
        .http()?
        .websocket()
        .with("Origin: https://localhost")
        .with(&protocols)
        .get("/api/v1/namespaces?watch=1")?;
    assert_eq!(
        (reply.status, reply.header("sec-websocket-protocol")),
        (101, Some("base64.binary.k8s.io"))
    );
    Ok(())
}
