//! Tests of what a grant allows, for how long, and how a refusal is explained.

use anyhow::{Result, ensure};
use jiff::Timestamp;
use serde_json::json;
use towline_testkit::{Hub, Issuer, KubeEnv, Reply, Run, eventually};

use crate::access::{
    Ci, JOB_USER, apply, assert_fails, bare_token, grant, holding, json_of, stranger,
};
use crate::identity::whoami;
use crate::{World, assert_says, binary, namespace};

suite! {
    Root: [
        plain_kubectl_is_seen_as_the_job_with_that_clusters_groups,
        a_job_may_impersonate_exactly_whom_the_cluster_allows,
        streams_end_when_their_grant_or_session_does_and_no_sooner,
        a_grant_follows_a_clusters_labels,
        each_providers_own_spelling_of_a_claim_is_understood,
        a_request_that_waits_is_not_sent_once_its_grant_is_gone,
        a_kubeconfig_outlasts_the_jobs_token_and_the_hub,
        a_job_finds_only_the_token_that_is_meant_for_the_hub,
        a_refusal_is_explained_without_telling_of_others,
        replicas_share_grants_sessions_and_the_audit_log,
    ],
}

fn plain_kubectl_is_seen_as_the_job_with_that_clusters_groups(world: &World) -> Result<()> {
    let ci = Ci::start(world)?;
    let _two = ci.hub.connect("two", world.kubeconfig()?, &[])?;
    ci.hub.add("three")?;
    apply(
        &ci.hub,
        &[grant("wider", json!({"clusters": {"names": ["one", "two"]}, "groups": ["wide"]}))],
    )?
    .ok()?;
    let empty = KubeEnv::new("")?;
    let token = ci.token()?;
    let kubectl = |cluster: &str, arguments: &str| {
        let server = format!("https://127.0.0.1:{}/clusters/{cluster}", ci.hub.port);
        let mut kubectl = empty.kubectl(&format!("{arguments} --server {server} --token {token}"));
        kubectl.env("SSL_CERT_FILE", ci.hub.file("ca.crt"));
        kubectl
    };
    for (cluster, groups) in [
        ("one", json!(["towline:shop", "towline:wide", "system:authenticated"])),
        ("two", json!(["towline:wide", "system:authenticated"])),
    ] {
        let extra = json!({"towline.dev/project": ["shop/api"], "towline.dev/ref": ["main"], "towline.dev/job": ["302"]});
        let seen = json_of(&mut kubectl(cluster, "auth whoami -o json"))?;
        assert_eq!(
            seen["status"]["userInfo"],
            json!({"username": JOB_USER, "groups": groups, "extra": extra})
        );
    }
    let [existing, absent] = ["three", "seven"]
        .map(|name| kubectl(name, "get --raw /api/v1/pods").run().unwrap().stderr);
    assert_eq!(existing, absent.replace("seven", "three"));
    for arguments in ["get pods", "auth whoami", "version", "apply -f -"] {
        let refused = kubectl("three", arguments).run_with(
            "{\"apiVersion\": \"v1\", \"kind\": \"ConfigMap\", \"metadata\": {\"name\": \"a\"}}",
        )?;
        assert_fails(refused, 1, &format!("{JOB_USER} has no access to a cluster named \"three\""));
    }
    assert_fails(
        kubectl("two", "get secrets").run()?,
        1,
        &format!(
            "cluster \"two\" refused {JOB_USER}, who is there in the groups [towline:wide] by the grants [wider]"
        ),
    );
    Ok(())
}

fn a_job_may_impersonate_exactly_whom_the_cluster_allows(world: &World) -> Result<()> {
    let ci = Ci::start(world)?;
    let direct = &world.cluster()?.direct;
    let space = namespace(direct)?;
    apply(&ci.hub, &[grant("acts", json!({"groups": ["actors"], "namespace": space}))])?.ok()?;
    let env = ci.kube_env(&ci.token()?)?;
    let as_account = |space: &str| format!("--as system:serviceaccount:{space}:default");
    assert_fails(
        env.kubectl(&format!("get --raw /api/v1 {}", as_account(&space))).run()?,
        1,
        "cannot impersonate",
    );

    direct
        .kubectl(&format!(
            "create role act -n {space} --verb impersonate --resource serviceaccounts"
        ))
        .ok()?;
    direct
        .kubectl("apply -f -")
        .run_with(&ci.hub.cli("rolebinding acts --role act").ok()?)?
        .ok()?;
    let seen = eventually("the binding holds", || whoami(&env, &as_account(&space)))?;
    assert_eq!(seen["extra"], json!({"towline.dev/caller": [JOB_USER]}));
    assert_fails(
        env.kubectl(&format!("get --raw /api/v1 {}", as_account("default"))).run()?,
        1,
        "cannot impersonate",
    );
    Ok(())
}

/// Opens two watches, one over plain HTTP and one over a WebSocket.
fn streams(hub: &Hub, token: &str) -> Result<[Reply; 2]> {
    let http = hub.http()?.bearer(token);
    let path = "/clusters/one/api/v1/namespaces?watch=1&fieldSelector=metadata.name%3Dnone";
    let replies = [http.get(path)?, http.websocket().with("Origin: https://localhost").get(path)?];
    assert_eq!(replies.each_ref().map(|reply| reply.status), [200, 101]);
    Ok(replies)
}

fn admins(name: &str, branch: &str, groups: &[&str]) -> serde_json::Value {
    grant(
        name,
        json!({"claims": {"project_id": 20, "ref": branch}, "groups": groups, "allowAdmin": true}),
    )
}

fn streams_end_when_their_grant_or_session_does_and_no_sooner(world: &World) -> Result<()> {
    let ci = Ci::start(world)?;
    let open = |count: u64| {
        let found = ci.hub.metric("streams{kind=\"followed\"}")?
            + ci.hub.metric("streams{kind=\"other\"}")?;
        ensure!(found == count, "{found} are open");
        Ok(())
    };
    let branches = ["deleted", "narrowed", "revoked", "kept"];
    apply(&ci.hub, &branches.map(|branch| admins(branch, branch, &["admins", "extra"])))?.ok()?;
    let mut held = Vec::new();
    for branch in branches {
        let token = ci.issuer.gitlab_token(&json!({"ref": branch}))?;
        let session = bare_token(&ci.kube_env(&token)?)?;
        held.push((streams(&ci.hub, &token)?, streams(&ci.hub, &session)?, session));
    }
    // A grant that is renamed or widened still allows everything that it allowed before.
    apply(&ci.hub, &[admins("renamed", "kept", &["extra", "more", "admins"])])?.ok()?;
    ci.hub.cli("delete grant kept").ok()?;
    open(16)?;

    ci.hub.cli("delete grant deleted").ok()?;
    assert!(held[0].0[0].is_cut() && held[0].1[0].is_cut());
    eventually("a deleted grant's streams end", || open(12))?;
    apply(&ci.hub, &[admins("narrowed", "narrowed", &["admins"])])?.ok()?;
    eventually("a narrowed grant's streams end", || open(8))?;
    ci.hub.cli(&format!("token revoke {}", held[2].2.split('_').nth(1).unwrap())).ok()?;
    eventually("a revoked session's streams end", || open(6))?;

    assert_fails(ci.hub.cli("delete issuer gitlab").run()?, 1, "is used by grant \"narrowed\"");
    let all = ci.hub.cli("get issuers -o yaml").ok()?
        + "---\n"
        + &ci.hub.cli("get grants -o json").ok()?;
    ci.hub.cli("delete -f -").run_with(&all)?.ok()?;
    eventually("an issuer's streams end", || open(0))?;
    ci.hub.cli("apply -f -").run_with(&all)?.ok()?;
    assert_eq!(ci.answer(&held[3].2)?.0, 401, "its sessions do not come back");
    Ok(())
}

fn each_providers_own_spelling_of_a_claim_is_understood(_: &World) -> Result<()> {
    let issuer = Issuer::start()?;
    let hub = Hub::start(binary(), &[])?;
    hub.add("one")?;
    let whoami = |claims| holding(&hub, &issuer.gitlab_token(&claims)?, "whoami").run();
    let granted = |claims| grant("shop", json!({"claims": claims, "groups": ["granted"]}));

    apply(
        &hub,
        &[issuer.object("gitlab", "github")?, granted(json!({"sub": "repo:shop/api:**"}))],
    )?
    .ok()?;
    let github =
        |repository: &str| json!({"sub": format!("repo:{repository}:ref:refs/heads/main")});
    assert_says(&whoami(github("shop@65/api@74"))?.stdout, "towline:granted");
    assert!(!whoami(github("shop@65/apiary@75"))?.stdout.contains("towline:granted"));

    let mut for_people = issuer.object("gitlab", "generic")?;
    for_people["spec"]["login"] = json!({});
    apply(&hub, &[for_people, granted(json!({"groups": "shop/team"}))])?.ok()?;
    let person = |claim: &str, value| json!({"job_id": null, "pipeline_id": null, "runner_id": null, claim: value});
    assert_says(&whoami(person("groups_direct", json!(["shop/team"])))?.ok()?, "towline:granted");
    let in_too_many = issuer.gitlab_token(&person("_claim_names", json!({"groups": "src1"})))?;
    assert_fails(holding(&hub, &in_too_many, "kubeconfig one").run()?, 4, "as Entra does");
    Ok(())
}

fn a_grant_follows_a_clusters_labels(world: &World) -> Result<()> {
    let ci = Ci::start(world)?;
    let mut by_label = admins("shop", "main", &["admins"]);
    by_label["spec"]["clusters"] = json!({"matchLabels": {"env": "prod"}});
    apply(&ci.hub, &[by_label])?.ok()?;
    let token = ci.token()?;
    assert_eq!(ci.answer(&token)?.0, 403);
    ci.hub.cli("cluster label one env=prod zone=a").ok()?;
    let [mut watch, _socket] = streams(&ci.hub, &token)?;
    assert_eq!(
        ci.hub.cli("cluster label one zone- tier=1").ok()?,
        "cluster \"one\" has the labels [env=prod,tier=1]\n"
    );
    assert_eq!(ci.hub.metric("streams{kind=\"followed\"}")?, 1);
    ci.hub.cli("cluster label one env=test").ok()?;
    assert!(watch.is_cut() && ci.answer(&token)?.0 == 403);
    let many: String = (0..63).map(|number| format!(" k{number}=v")).collect();
    assert_fails(ci.hub.cli(&format!("cluster label one{many}")).run()?, 2, "at most 64 labels");
    Ok(())
}

fn a_request_that_waits_is_not_sent_once_its_grant_is_gone(world: &World) -> Result<()> {
    let mut ci = Ci::start(world)?;
    let direct = &world.cluster()?.direct;
    let space = namespace(direct)?;
    apply(&ci.hub, &[admins("late", "main", &["admins"])])?.ok()?;
    ci.agent.terminate()?;
    ci.agent.exit_code()?;
    let path = format!("/api/v1/namespaces/{space}/configmaps");
    let sent =
        ci.http(&ci.token()?)?.start_request("POST", &path, r#"{"metadata": {"name": "late"}}"#)?;
    ci.hub.metric_reaches("streams{kind=\"other\"}", 1)?;
    ci.hub.cli("delete grant late").ok()?;
    ci.agent.restart()?;
    assert_eq!(sent.reply()?.refusal()?.0, 401);
    assert_fails(direct.kubectl(&format!("get configmap late -n {space}")).run()?, 1, "NotFound");
    Ok(())
}

fn a_kubeconfig_outlasts_the_jobs_token_and_the_hub(world: &World) -> Result<()> {
    let mut ci = Ci::start(world)?;
    let direct = &world.cluster()?.direct;
    let space = namespace(direct)?;
    apply(
        &ci.hub,
        &[admins("all", "main", &["admins"]), grant("viewer", json!({"role": "viewer"}))],
    )?
    .ok()?;
    let (token, env) = eventually("it is exchanged in time", || {
        let token = ci.issuer.gitlab_token(&json!({"exp": Timestamp::now().as_second() + 3}))?;
        Ok((token.clone(), ci.kube_env(&token)?))
    })?;
    let wait = env
        .kubectl(&format!("wait -n {space} --for create configmap/done --timeout 100s"))
        .start()?;
    eventually("the job's token has expired", || {
        ensure!(ci.answer(&token)?.1.contains("the token expired"));
        Ok(())
    })?;
    env.kubectl(&format!("create configmap done -n {space}")).ok()?;
    wait.finish()?.ok()?;
    ci.hub.restart(&[])?;
    ci.hub.wait("one")?;
    assert_eq!(whoami(&env, "")?["username"], JOB_USER);

    // The session cannot manage the hub or extend itself, and it lasts an hour.
    let session = bare_token(&env)?;
    assert_fails(holding(&ci.hub, &session, "get grants").run()?, 4, "needs the hub's viewer role");
    assert_eq!(
        ci.hub.http()?.bearer(&session).send("POST", "/towline/v1/sessions", "{}")?.refusal()?.0,
        403
    );
    assert_eq!(bare_token(&ci.kube_env(&session)?)?, session);
    let listed =
        json_of(&mut ci.hub.cli("token list -o json"))?.as_array().unwrap().last().unwrap().clone();
    let time = |field: &str| listed[field].as_str().unwrap().parse::<Timestamp>().unwrap();
    assert_eq!(
        (time("expires").duration_since(time("created")).as_secs(), &listed["user"]),
        (3600, &json!(JOB_USER))
    );
    holding(&ci.hub, &token, "logout").env("KUBECONFIG", env.kubeconfig()).ok()?;
    assert_eq!(ci.answer(&session)?.0, 401);
    Ok(())
}

fn a_job_finds_only_the_token_that_is_meant_for_the_hub(world: &World) -> Result<()> {
    let ci = Ci::start(world)?;
    let vault = ci.issuer.gitlab_token(&json!({"aud": "vault"}))?;
    let gitlab = |variables: &[(&str, &str)]| {
        stranger(&ci.hub, "whoami")
            .env("GITLAB_CI", "true")
            .env("VAULT_ID_TOKEN", &vault)
            .envs(variables.iter().copied())
            .run()
    };
    assert_fails(gitlab(&[])?, 2, "add to it: id_tokens: {TOWLINE_ID_TOKEN: {aud: towline}}");
    assert_says(&gitlab(&[("ANY_NAME", &ci.token()?)])?.ok()?, JOB_USER);
    assert_fails(
        stranger(&ci.hub, "whoami").env("GITHUB_ACTIONS", "true").run()?,
        4,
        "no Issuer with profile: github",
    );

    let mut greedy = ci.issuer.object("gitlab", "gitlab")?;
    greedy["spec"]["audience"] = "vault".into();
    apply(&ci.hub, &[greedy, ci.issuer.object("github", "github")?])?.ok()?;
    assert_fails(
        gitlab(&[])?,
        2,
        "could be another service's; if it is the hub's, set TOWLINE_AUDIENCE",
    );
    assert_says(&gitlab(&[("TOWLINE_AUDIENCE", "vault")])?.ok()?, JOB_USER);
    assert_fails(
        stranger(&ci.hub, "whoami").env("GITHUB_ACTIONS", "true").run()?,
        2,
        "permissions: {id-token: write}",
    );
    Ok(())
}

fn a_refusal_is_explained_without_telling_of_others(world: &World) -> Result<()> {
    let ci = Ci::start(world)?;
    apply(&ci.hub, &[grant("merger", json!({"claims": {"project_path": "secret-merger/*"}}))])?
        .ok()?;
    let feature = ci.issuer.gitlab_token(&json!({"ref": "feature", "ref_protected": "false"}))?;
    let failed =
        "grant \"shop\" does not match:\n  ref_protected must be \"true\", and is \"false\"\n";
    for arguments in ["explain one", "kubeconfig", "kubeconfig one"] {
        let told = holding(&ci.hub, &feature, arguments).run()?;
        assert!(!format!("{told:?}").contains("merger"), "{told:?}");
        assert_fails(told, 4, failed);
    }
    assert_says(
        &ci.hub.cli("audit --project shop/api --outcome denied").ok()?,
        "ref_protected must be",
    );
    let outsider = holding(
        &ci.hub,
        &ci.issuer.gitlab_token(&json!({"project_path": "evil/x"}))?,
        "explain one -o json",
    )
    .run()?;
    assert!(
        !outsider.stdout.contains("shop") && !outsider.stdout.contains("merger"),
        "{outsider:?}"
    );
    assert_fails(outsider, 4, "\"failingElsewhere\": [\n    \"project_path\"");
    assert_says(
        &holding(&ci.hub, &ci.token()?, "explain one").ok()?,
        "grant \"shop\" matches: clusters (one), groups [towline:shop]",
    );
    assert_fails(
        holding(&ci.hub, &ci.token()?, "explain two").run()?,
        4,
        "it is for other clusters (one)",
    );
    assert_fails(
        holding(&ci.hub, &ci.token()?, "explain --issuer gitlab --claim a=b").run()?,
        4,
        "needs the viewer role",
    );

    let expired = ci.issuer.gitlab_token(&json!({"ref_protected": "false", "exp": 1000}))?;
    let told = ci.hub.cli("explain one --token-file -").run_with(&format!("{expired}\r\n"))?;
    assert!(
        told.stdout.contains("refused: the token expired at 1970")
            && told.stdout.contains("secret-merger/*"),
        "{told:?}"
    );
    assert_fails(told, 4, failed);
    ci.hub
        .cli("explain one --issuer gitlab --claim project_path=shop/x --claim ref_protected=true")
        .ok()?;
    Ok(())
}

fn replicas_share_grants_sessions_and_the_audit_log(world: &World) -> Result<()> {
    let issuer = Issuer::start()?;
    let database = world.database()?;
    let first = Hub::replica(binary(), &database, &[])?;
    let second = Hub::replica(binary(), &database, &[])?;
    let _agent = first.connect("one", world.kubeconfig()?, &[])?;
    apply(&first, &[issuer.object("gitlab", "gitlab")?, admins("all", "main", &["admins"])])?
        .ok()?;
    let token = issuer.gitlab_token(&json!({}))?;
    let [mut watch, _] = streams(&second, &token)?;
    let session = bare_token(&KubeEnv::new(&holding(&first, &token, "kubeconfig").ok()?)?)?;
    let [mut of_session, _] = streams(&second, &session)?;
    first.cli("delete grant all").ok()?;
    assert!(watch.is_cut() && of_session.is_cut());
    eventually("the first sees the second's events", || {
        let events =
            json_of(&mut first.cli("audit --job 302 --verb watch --outcome failed -o json"))?;
        ensure!(
            events.as_array().unwrap().iter().filter(|event| event["code"] == 200).count() == 2,
            "{events}"
        );
        Ok(())
    })
}
