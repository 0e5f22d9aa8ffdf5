//! Tests of recorded sessions.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use towline_testkit::{Hub, Issuer, KubeEnv, Run, S3Service, Shell, eventually};

use super::{linked, space_with_pod};
use crate::access::{apply, assert_fails, grant, holding, json_of};
use crate::{World, assert_says, binary};

suite! {
    Root: [
        exec_attach_and_debug_are_recorded_over_both_protocols_and_a_pipe_is_not,
        a_grant_that_requires_recording_leaves_no_way_round_it,
        a_malformed_frame_ends_the_session_and_is_recorded_as_such,
        recordings_go_to_s3_and_are_deleted_after_their_retention,
    ],
}

/// Waits until the hub has this many recordings that have ended, and returns them.
fn recordings(hub: &Hub, count: usize) -> Result<Vec<Value>> {
    eventually(&format!("there are {count} recordings"), || {
        let all: Vec<Value> =
            serde_json::from_value(json_of(&mut hub.cli("session list -o json"))?)?;
        ensure!(all.len() == count && all.iter().all(|it| !it["ending"].is_null()), "{all:?}");
        Ok(all)
    })
}

fn transcript(hub: &Hub, recording: &Value) -> Result<String> {
    hub.cli(&format!("session play {}", recording["id"].as_str().context("no id")?)).ok()
}

fn exec_attach_and_debug_are_recorded_over_both_protocols_and_a_pipe_is_not(
    world: &World,
) -> Result<()> {
    let node = &world.site()?.single_node;
    let cluster = &node.cluster;
    let (hub, _agent) = linked(node, &[])?;
    let space = space_with_pod(cluster)?;
    let via = hub.kube_env("one")?;
    let piped = via.kubectl(&format!("exec -i -n {} pod -- cat", space.name)).run_with("plain")?;
    assert_eq!((&*piped.stdout, &*piped.stderr), ("plain", ""));
    let commands = [
        "exec -it pod -c pod -- sh",
        "attach -it pod -c pod",
        "debug -it pod --image busybox:local --profile general",
    ];
    let mut count = 0;
    for uses_websocket in [true, false] {
        for command in commands {
            space.kubectl("wait pod/pod --for condition=Ready --timeout 100s").ok()?;
            let line = format!(
                "KUBECTL_REMOTE_COMMAND_WEBSOCKETS={uses_websocket} kubectl -n {} {command}",
                space.name
            );
            let mut shell = Shell::start(&via, &line)?;
            shell.shows("towline records the output of this session")?;
            shell.press("echo größe $((6 * 7))\r")?;
            shell.shows("größe 42")?;
            // An exit would end the pod's own shell.
            let code = match command.starts_with("exec") {
                true => shell.press("exit 3\r").and_then(|()| shell.finish())?.0,
                false => Some(shell).and(None),
            };
            count += 1;
            let recording = recordings(&hub, count)?.pop().unwrap();
            assert_eq!(
                (&recording["exitCode"], &recording["ending"]),
                (&json!(code), &json!("closed")),
                "{line}"
            );
            assert_says(&transcript(&hub, &recording)?, "größe 42");
            let cast =
                hub.cli(&format!("session export {}", recording["id"].as_str().unwrap())).ok()?;
            ensure!(cast.contains(r#""r","160x4"#) && !cast.contains(r#","i","#), "{cast}");
        }
    }
    let viewer = hub.cli("token create --role viewer").ok()?;
    assert_fails(holding(&hub, viewer.trim(), "session list").run()?, 4, "replay");
    Ok(())
}

fn a_grant_that_requires_recording_leaves_no_way_round_it(world: &World) -> Result<()> {
    let node = &world.site()?.single_node;
    let cluster = &node.cluster;
    let (hub, _agent) = linked(node, &["--record-sessions", "none"])?;
    let space = space_with_pod(cluster)?;
    let issuer = Issuer::start()?;
    let strict = grant(
        "strict",
        json!({"groups": ["admins"], "allowAdmin": true, "requireRecording": true}),
    );
    apply(&hub, &[issuer.object("gitlab", "gitlab")?, strict])?.ok()?;
    let via = KubeEnv::new(&holding(&hub, &issuer.gitlab_token(&json!({}))?, "kubeconfig").ok()?)?;
    let kubectl = |arguments: &str| via.kubectl(&format!("-n {} {arguments}", space.name));
    let node = space.kubectl("get pod pod -o jsonpath={.spec.nodeName}").ok()?;
    for arguments in [
        format!("get --raw /api/v1/nodes/{node}/proxy/pods"),
        format!("get --raw /api/v1/nodes/{node}/%70roxy/pods"),
        format!("get --raw /api/v1/namespaces/{}/pods/pod:80/proxy/", space.name),
        "port-forward pod :80".to_owned(),
    ] {
        assert_fails(
            kubectl(&arguments).run()?,
            1,
            "your grant requires that sessions are recorded",
        );
    }
    kubectl("logs pod").ok()?;

    let piped = kubectl("exec -i pod -- sh").run_with("echo $((6 * 7))")?;
    assert_eq!(piped.stdout, "42\n");
    assert_says(&piped.stderr, "towline records the output");
    assert_eq!(transcript(&hub, &recordings(&hub, 1)?[0])?.trim(), "42");

    space.kubectl("exec pod -- dd if=/dev/urandom of=/tmp/large bs=1M count=20").ok()?;
    kubectl("cp pod:/tmp/large down").ok()?;
    assert_eq!(via.home().join("down").metadata()?.len(), 20 << 20);
    kubectl("cp down pod:/tmp/up").ok()?;
    space.kubectl("exec pod -- cmp /tmp/large /tmp/up").ok()?;
    let stored: u64 = recordings(&hub, 4)?.iter().filter_map(|it| it["bytes"].as_u64()).sum();
    ensure!(stored < 2 << 20, "two copies take {stored} bytes");
    Ok(())
}

fn a_malformed_frame_ends_the_session_and_is_recorded_as_such(world: &World) -> Result<()> {
    let node = &world.site()?.single_node;
    let cluster = &node.cluster;
    let (hub, _agent) = linked(node, &[])?;
    let space = space_with_pod(cluster)?;
    let http = hub.admin_http()?.websocket().with("Sec-WebSocket-Protocol: v5.channel.k8s.io");
    let path = format!(
        "/clusters/one/api/v1/namespaces/{}/pods/pod/exec?command=sh&stdin=1&stdout=1&tty=1",
        space.name
    );
    let session = http.get(&path)?;
    assert_eq!(session.status, 101);
    // Read as a frame, the first letter of an HTTP request sets a reserved bit.
    let _ = http.get_after(session, "/");
    assert_eq!(recordings(&hub, 1)?[0]["ending"], "malformed");
    eventually("the audit log says so", || {
        holds!(hub.cli("audit --resource pods/exec").ok()?.contains("malformed"))
    })
}

fn recordings_go_to_s3_and_are_deleted_after_their_retention(world: &World) -> Result<()> {
    let node = &world.site()?.single_node;
    let cluster = &node.cluster;
    let service = S3Service::start(binary(), "")?;
    let store = service.client()?;
    store.ask("PUT /audit")?.ok()?;
    let (mut hub, _agent) = linked(node, &[])?;
    let (id, secret) = store.key.clone().context("no key")?;
    hub.variables = vec![
        ("AWS_ACCESS_KEY_ID", id),
        ("AWS_SECRET_ACCESS_KEY", secret),
        ("AWS_ENDPOINT_URL", store.endpoint.clone()),
        ("AWS_CA_BUNDLE", service.path("data/ca.crt").display().to_string()),
    ];
    let flags = [
        "--recordings",
        "s3://audit/sessions",
        "--record-sessions",
        "all",
        "--recording-retention",
        "1s",
    ];
    hub.restart(&flags[..4])?;
    hub.wait("one")?;
    let space = space_with_pod(cluster)?;
    let via = hub.kube_env("one")?;
    assert_eq!(via.kubectl(&format!("exec -n {} pod -- hostname", space.name)).ok()?, "pod\n");
    assert_eq!(transcript(&hub, &recordings(&hub, 1)?[0])?.trim(), "pod");
    let is_stored =
        || anyhow::Ok(store.ask("GET /audit?list-type=2")?.text().contains("<Key>sessions/"));
    assert!(is_stored()?);
    hub.restart(&flags)?;
    recordings(&hub, 0)?;
    eventually("the parts are gone", || holds!(!is_stored()?))
}
