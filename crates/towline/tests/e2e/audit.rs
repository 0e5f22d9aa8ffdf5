//! Tests of what the audit log records, and of what it does when it cannot keep up.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use towline_testkit::{Http, Hub, Postgres, Run, eventually};

use crate::access::{Ci, JOB_USER, apply, grant, json_of};
use crate::space::Space;
use crate::{World, assert_says, binary, namespace};

suite! {
    Unprivileged: [
        every_request_is_there_once_even_after_a_stop,
        a_dry_run_is_never_taken_for_a_deletion,
        old_events_go_and_strangers_push_out_only_their_own,
        without_its_database_the_log_waits_then_counts_or_refuses,
    ],
    Root: [an_event_says_who_did_what_and_holds_no_secret],
    Exclusive: [an_exec_has_its_container_program_and_exit_code],
}

fn events(hub: &Hub, flags: &str) -> Result<Vec<Value>> {
    Ok(serde_json::from_value(json_of(&mut hub.cli(&format!("audit -o json {flags}")))?)?)
}

/// Requests `path` repeatedly on one connection, and returns each request's id and status.
fn ask(http: &Http, path: &str, times: usize) -> Result<Vec<(String, u16)>> {
    let mut reply = http.get(path)?;
    let mut seen = Vec::new();
    loop {
        seen.push((reply.header("towline-request-id").unwrap().to_owned(), reply.status));
        reply.skip_rest()?;
        if seen.len() == times {
            return Ok(seen);
        }
        reply = http.get_after(reply, path)?;
    }
}

/// Returns a path that the API server refuses at once, and whose audit event is larger than 1 KiB.
fn long_path() -> String {
    format!("/clusters/one/{}", "x".repeat(2000))
}

fn an_event_says_who_did_what_and_holds_no_secret(world: &World) -> Result<()> {
    let ci = Ci::start(world)?;
    let space = namespace(&world.cluster()?.direct)?;
    apply(
        &ci.hub,
        &[grant("all", json!({"groups": ["admins"], "allowAdmin": true, "namespace": space}))],
    )?
    .ok()?;
    let token = ci.token()?;
    let env = ci.kube_env(&token)?;
    let http = ci.http(&token)?;
    env.kubectl("create secret generic password --from-literal a=hunter2").ok()?;
    env.kubectl("label secret password a=b --dry-run=server").ok()?;
    env.kubectl("get secrets --as ann").run()?;
    let pod = format!("/api/v1/namespaces/{space}/pods/web");
    for path in [
        format!("{pod}/exec?command=login&command=hunter2"),
        format!("{pod}/proxy/hunter2"),
        "/api/v1/namespaces/default/%73ecrets%2Fhidden".to_owned(),
        format!("/{token}"),
        format!("/api/v1/nodes/{}", env.token()?),
    ] {
        http.get(&path)?.skip_rest()?;
    }
    let upgraded = http
        .websocket()
        .with("Origin: https://localhost")
        .get(&format!("/api/v1/namespaces/{space}/pods?watch=1"))?;
    assert_eq!(events(&ci.hub, "--outcome open")?[0]["code"], 101);
    drop(upgraded);
    eventually("its end is recorded too", || {
        ensure!(events(&ci.hub, "--verb watch")?.len() == 2);
        Ok(())
    })?;

    let writes = events(&ci.hub, "--project shop/api --job 302 --cluster one --verb create,patch")?;
    assert_eq!(events(&ci.hub, "--cluster one --writes")?, [writes[0].clone(), writes[2].clone()]);
    assert!(writes.len() == 3 && writes[0]["durationMs"].as_f64() > Some(0.0), "{writes:?}");
    let expected = json!({
        "user": JOB_USER, "alias": "release-bot", "project": "shop/api", "ref": "main", "job": "302", "from": "127.0.0.1",
        "cluster": "one", "verb": "create", "resource": "secrets", "namespace": space, "code": 201, "outcome": "ok", "dryRun": false,
    });
    expected
        .as_object()
        .unwrap()
        .iter()
        .for_each(|(field, value)| assert_eq!(&writes[0][field], value, "{field}"));
    assert_eq!(
        [&writes[1]["verb"], &writes[1]["name"], &writes[1]["dryRun"]],
        [&json!("patch"), &json!("password"), &json!(true)]
    );
    assert_eq!(events(&ci.hub, "--resource secrets --verb list")?[0]["as"], "ann");
    assert_eq!(events(&ci.hub, "--resource pods/exec")?, writes[2..]);
    assert_eq!(events(&ci.hub, "--resource secrets -n default")?[0]["name"], "hidden");
    assert_says(
        &ci.hub.cli("audit --user admin.yaml --verb apply").ok()?,
        "changed objects: grant/all created",
    );
    let changed = events(&ci.hub, "--resource grant --name all --writes")?;
    assert_says(changed[0]["detail"].as_str().unwrap(), r#"groups ["admins"]"#);

    let all = ci.hub.cli("audit --limit 1000 -o json").ok()?;
    for secret in
        ["hunter2", token.rsplit('.').next().unwrap(), env.token()?.rsplit('_').next().unwrap()]
    {
        assert!(!all.contains(secret), "{secret}");
    }
    Ok(())
}

fn a_dry_run_is_never_taken_for_a_deletion(world: &World) -> Result<()> {
    let (hub, _agent) = world.linked(&[], &[])?;
    let space = namespace(&world.cluster()?.direct)?;
    let env = hub.kube_env("one")?;
    let http = hub.admin_http()?;
    let path = format!("/clusters/one/api/v1/namespaces/{space}/configmaps/prices");
    let kubectl = |arguments: &str| env.kubectl(&format!("-n {space} {arguments}"));
    kubectl("create configmap prices").ok()?;
    kubectl("delete configmap prices --dry-run=server").ok()?;
    assert_eq!(http.send("DELETE", &format!("{path}?dryRun=All"), "")?.status, 200);
    kubectl("get configmap prices").ok()?;
    // When a request has a body, the API server ignores the options in the query.
    assert_eq!(http.send("DELETE", &format!("{path}?dryRun=All"), "{}")?.status, 200);
    assert_eq!(http.get(&path)?.status, 404);

    let deletions = events(&hub, "--name prices --verb delete")?;
    assert_eq!(Vec::from_iter(deletions.iter().map(|event| &event["dryRun"])), [true, true, false]);
    assert_eq!(events(&hub, "--name prices --writes")?, deletions[2..]);
    Ok(())
}

fn an_exec_has_its_container_program_and_exit_code(world: &World) -> Result<()> {
    let private_cluster = world.site()?;
    let space = Space::new(&private_cluster.tunnelled)?;
    space.kubectl("run shell --image busybox:local --command -- sleep 600").ok()?;
    space.kubectl("wait pod/shell --for condition=Ready --timeout 100s").ok()?;
    for (websockets, code) in [("true", 7), ("false", 8), ("true", 0)] {
        let mut exec = space.kubectl("exec shell -- sh -c");
        exec.arg(format!("echo hunter2; exit {code}"))
            .env("KUBECTL_REMOTE_COMMAND_WEBSOCKETS", websockets);
        let said = exec.run()?;
        assert_eq!(said.code, Some(code), "{said:?}");
    }
    // A role with only the verb `create` refuses kubectl's WebSocket request and allows its SPDY request.
    space.kubectl("create role exec --verb create --resource pods/exec").ok()?;
    space.kubectl("create role look --verb get --resource pods").ok()?;
    for role in ["exec", "look"] {
        space.kubectl(&format!("create rolebinding {role} --role {role} --user ann")).ok()?;
    }
    eventually("ann's role holds", || space.kubectl("auth can-i get pods --as ann").ok())?;
    space.kubectl("exec shell --as ann -- true").ok()?;
    space.kubectl("delete pod shell --now --wait=false").ok()?;

    private_cluster.outside.enter(|| {
        let execs = |flags: &str| {
            events(&private_cluster.hub, &format!("-n {} --resource pods/exec {flags}", space.name))
        };
        let ended = eventually("each end is recorded", || {
            let ended = execs("--outcome ok")?;
            ensure!(ended.len() == 4, "{ended:?}");
            Ok(ended)
        })?;
        let facts = ended
            .iter()
            .map(|event| json!([event["container"], event["program"], event["exitCode"]]));
        let expected = json!([
            ["shell", "sh", 7],
            ["shell", "sh", 8],
            ["shell", "sh", 0],
            ["shell", "true", 0]
        ]);
        assert_eq!(Value::from_iter(facts), expected);
        assert!(!json!(execs("")?).to_string().contains("hunter2"));
        assert_eq!(execs("--outcome denied")?[0]["verb"], "get");
        assert_eq!(execs("--outcome denied --writes")?, Vec::<Value>::new());
        Ok(())
    })
}

fn every_request_is_there_once_even_after_a_stop(world: &World) -> Result<()> {
    let (mut hub, _agent) = world.linked(&["--drain-timeout", "0"], &[])?;
    let mut asked = ask(&hub.admin_http()?, &long_path(), 1500)?;
    asked.extend(ask(&hub.http()?, "/clusters/one/api", 5)?);
    let open = hub
        .admin_http()?
        .websocket()
        .with("Origin: https://localhost")
        .get("/clusters/one/api/v1/pods?watch=1")?;
    hub.stop()?;
    hub.restart(&["--no-audit"])?;
    ask(&hub.http()?, "/clusters/one/api", 5)?;

    let found = events(&hub, "--cluster one --limit 2000")?;
    let pairs: Vec<_> = found
        .iter()
        .map(|event| {
            (
                event["id"].as_str().unwrap().to_owned(),
                u16::try_from(event["code"].as_u64().unwrap()).unwrap(),
            )
        })
        .collect();
    asked.extend(vec![(open.header("towline-request-id").unwrap().to_owned(), 101); 2]);
    assert!(pairs == asked, "{} of {}", pairs.len(), asked.len());
    assert_eq!(events(&hub, "--cluster one --limit 1100")?, found[found.len() - 1100..]);
    let since = &found[700]["time"];
    let until = &found[709]["time"];
    assert_eq!(
        events(
            &hub,
            &format!("--since {} --until {}", since.as_str().unwrap(), until.as_str().unwrap())
        )?,
        found[700..710]
    );
    assert_eq!(events(&hub, &format!("--id {}", asked[3].0))?, found[3..4]);
    assert_says(&hub.cli("audit --outcome denied").ok()?, "the request has no bearer token");
    Ok(())
}

fn old_events_go_and_strangers_push_out_only_their_own(_: &World) -> Result<()> {
    let mut hub = Hub::start(binary(), &["--audit-max-mib", "1"])?;
    hub.add("early")?;
    let is_kept = |hub: &Hub| anyhow::Ok(!events(hub, "--verb create")?.is_empty());
    ask(&hub.http()?, &long_path(), 1500)?;
    eventually("the strangers' share is pruned", || {
        ensure!(events(&hub, "--outcome denied --limit 2000")?.len() < 200);
        Ok(())
    })?;
    assert!(is_kept(&hub)?);
    ask(&hub.admin_http()?, &long_path(), 1500)?;
    eventually("the oldest go for size", || {
        ensure!(!is_kept(&hub)?);
        Ok(())
    })?;
    hub.logs("the audit log has reached --audit-max-mib")?;

    hub.add("late")?;
    assert!(is_kept(&hub)?);
    hub.restart(&["--audit-retention", "1s"])?;
    eventually("the oldest go for age", || {
        ensure!(!is_kept(&hub)?);
        Ok(())
    })
}

fn without_its_database_the_log_waits_then_counts_or_refuses(world: &World) -> Result<()> {
    let mut server = Postgres::start()?;
    for overflow in ["drop", "refuse"] {
        let hub = Hub::replica(
            binary(),
            &server.database()?,
            &["--audit-queue-mib", "1", "--audit-overflow", overflow],
        )?;
        let _agent = hub.connect("one", world.kubeconfig()?, &[])?;
        server.stop()?;
        let asked = ask(&hub.admin_http()?, &long_path(), 1200)?;
        let lost = hub.metric("audit_lost_total")?;
        let statuses: BTreeSet<u16> = asked.iter().map(|(_, status)| *status).collect();
        hub.logs("cannot write the audit log")?;
        server.restart()?;

        let found = eventually("the log catches up", || {
            let found = events(&hub, "--cluster one --limit 2000")?;
            ensure!(
                found.len() as u64 == 1200 - lost + u64::from(lost > 0),
                "{} of them",
                found.len()
            );
            Ok(found)
        })?;
        if overflow == "drop" {
            assert!(statuses == [404].into() && (100..500).contains(&lost), "{statuses:?} {lost}");
            assert_says(
                found.last().unwrap()["detail"].as_str().unwrap(),
                &format!("{lost} events were lost"),
            );
        } else {
            assert_eq!((statuses, lost), ([404, 503].into(), 0));
            assert_eq!(hub.admin_http()?.get("/clusters/one/api")?.status, 200);
        }
    }
    Ok(())
}
