//! Tests of what happens to requests during an outage of the link, the agent or the API server.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::Duration;

use anyhow::{Result, ensure};
use towline_testkit::{Agent, FakeApiServer, FaultProxy, Hub, Run, eventually};

use crate::{World, assert_says, binary, hostile, namespace};

suite! {
    Unprivileged: [
        a_new_request_waits_for_the_agent_but_not_for_ever,
        each_write_happens_once_however_often_the_link_is_cut,
        a_link_that_is_not_resumed_in_time_is_made_anew,
        a_second_agent_takes_over,
    ],
    Root: [
        a_read_is_sent_again_and_a_write_that_may_have_arrived_is_not,
        a_write_waits_for_an_api_server_that_it_never_reached,
    ],
}

const OPEN: &str = r#"streams{kind="other"}"#;
pub(crate) const RESUMES: &str = r#"link_resumes_total{result="resumed"}"#;

fn linked_through_proxy(world: &World, flags: &[&str]) -> Result<(Hub, FaultProxy, Agent)> {
    let hub = Hub::start(binary(), flags)?;
    let proxy = FaultProxy::to(&[hub.port])?;
    let agent = hub.connect("one", world.kubeconfig()?, &["--hub", &proxy.url()])?;
    Ok((hub, proxy, agent))
}

fn a_new_request_waits_for_the_agent_but_not_for_ever(world: &World) -> Result<()> {
    let (mut hub, mut agent) = world.linked(&["--request-wait", "1h"], &[])?;
    let env = hub.kube_env("one")?;
    let space = namespace(&world.cluster()?.direct)?;
    agent.process.kill();
    hub.metric_reaches(r#"links{state="cut"}"#, 1)?;
    let waiting = [
        env.kubectl("get --raw /version").start()?,
        env.kubectl(&format!("create configmap made -n {space}")).start()?,
    ];
    hub.metric_reaches(OPEN, 2)?;
    agent.restart()?;
    for request in waiting {
        let end = request.finish()?;
        assert_eq!((end.code, end.stderr.as_str()), (Some(0), ""));
    }

    agent.process.kill();
    hub.restart(&["--request-wait", "1s"])?;
    let (code, message) = hub.admin_http()?.get("/clusters/one/version")?.refusal()?;
    assert!(code == 503 && message.contains("has had no agent"), "{message}");
    Ok(())
}

fn each_write_happens_once_however_often_the_link_is_cut(world: &World) -> Result<()> {
    let (hub, proxy, _agent) = linked_through_proxy(world, &[])?;
    let direct = &world.cluster()?.direct;
    let space = namespace(direct)?;
    let http = hub.admin_http()?.with("Content-Type: application/json");
    proxy.cut_every(Duration::from_millis(150));
    // Each write gets a generated name, so a write that was sent twice would create two objects.
    let object = format!(
        r#"{{"metadata": {{"generateName": "w", "labels": {{"once": "y"}}}}, "data": {{"k": "{}"}}}}"#,
        "x".repeat(20_000)
    );
    let mut writes = 0;
    while hub.metric(RESUMES)? < 20 {
        for _ in 0..5 {
            let mut reply = http.send(
                "POST",
                &format!("/clusters/one/api/v1/namespaces/{space}/configmaps"),
                &object,
            )?;
            assert_eq!((reply.status, reply.text()?.len() > 20_000), (201, true));
            writes += 1;
        }
    }
    assert_eq!(
        direct
            .kubectl(&format!("get configmaps -n {space} -l once --no-headers"))
            .ok()?
            .lines()
            .count(),
        writes
    );
    Ok(())
}

fn a_link_that_is_not_resumed_in_time_is_made_anew(world: &World) -> Result<()> {
    let (hub, proxy, agent) = linked_through_proxy(world, &["--resume-timeout", "1s"])?;
    proxy.set_targets(&[]);
    proxy.cut();
    hub.logs("did not resume it within 1s")?;
    agent.logs("it could not be resumed", 1)?;
    proxy.set_targets(&[hub.port]);
    hub.kube_env("one")?.kubectl("get namespace default").ok()?;
    assert_eq!((hub.metric("links_made_total")?, hub.metric(RESUMES)?), (2, 0));
    Ok(())
}

fn a_second_agent_takes_over(world: &World) -> Result<()> {
    let (hub, _first) = world.linked(&["--resume-timeout", "1h"], &[])?;
    let token = hub.cli("cluster token one").ok()?;
    let mut second = hub.agent(world.kubeconfig()?, &[("TOWLINE_JOIN", token.as_ref())], &[])?;
    eventually("there are two agents", || {
        ensure!(hub.cluster("one")?["agents"] == 2);
        Ok(())
    })?;
    let env = hub.kube_env("one")?;
    let direct = &world.cluster()?.direct;
    let space = namespace(direct)?;
    let mut watch = env.kubectl(&format!("get configmaps -n {space} -w -o name")).start()?;
    watch.line()?;
    hub.metric_reaches(r#"streams{kind="followed"}"#, 1)?;
    second.process.kill();
    direct.kubectl(&format!("create configmap later -n {space}")).ok()?;
    assert_eq!(watch.line()?, "configmap/later\n");
    env.kubectl(&format!("delete configmap later -n {space}")).ok()?;
    assert_eq!(hub.cluster("one")?["agents"], 1);
    Ok(())
}

/// Returns a listener, and an nginx location that puts it behind the fake API server. With them a test decides
/// when a request is answered.
fn backend() -> Result<(TcpListener, String)> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    listener.set_nonblocking(true)?;
    let location = format!(
        "location = /slow {{ proxy_pass http://{}; proxy_read_timeout 1h; }}",
        listener.local_addr()?
    );
    Ok((listener, location))
}

/// Accepts the next connection, and reads its request up to `end`.
fn arrival(listener: &TcpListener, end: &str) -> Result<(TcpStream, String)> {
    let (mut socket, _) = eventually("a request arrives", || Ok(listener.accept()?))?;
    let mut text = Vec::new();
    while !text.ends_with(end.as_bytes()) {
        let mut byte = [0];
        socket.read_exact(&mut byte)?;
        text.extend(byte);
    }
    Ok((socket, String::from_utf8(text)?))
}

const ANSWER: &[u8] = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok";

fn a_read_is_sent_again_and_a_write_that_may_have_arrived_is_not(_: &World) -> Result<()> {
    let (listener, location) = backend()?;
    let (_api_server, hub, mut agent) = hostile::linked(&location, &[])?;
    let http = hub.admin_http()?;
    for (http, method) in [(&http, "POST"), (&http, "DELETE"), (&http.websocket(), "GET")] {
        let sent = http.start_request(method, "/clusters/one/slow", "")?;
        let _unanswered = arrival(&listener, "\r\n\r\n")?;
        agent.restart()?;
        let (code, message) = sent.reply()?.refusal()?;
        assert!(code == 502 && message.contains("the request's outcome is unknown"), "{message}");
    }

    let sent = http.with("X-Which: read").start_request("GET", "/clusters/one/slow", "")?;
    let (_unanswered, request) = arrival(&listener, "\r\n\r\n")?;
    assert_says(&request, "x-which: read");
    agent.restart()?;
    arrival(&listener, "\r\n\r\n")?.0.write_all(ANSWER)?;
    assert_eq!(sent.reply()?.text()?, "ok");
    assert!(listener.accept().is_err(), "nothing else was sent again");
    Ok(())
}

fn a_write_waits_for_an_api_server_that_it_never_reached(_: &World) -> Result<()> {
    let (listener, location) = backend()?;
    let api_server = FakeApiServer::start(&location)?;
    let proxy = FaultProxy::to(&[api_server.nginx.port])?;
    let hub = Hub::start(binary(), &["--request-wait", "1h"])?;
    let kubeconfig = std::fs::read_to_string(api_server.direct.kubeconfig())?;
    let behind_proxy = towline_testkit::KubeEnv::new(
        &kubeconfig.replace(&format!(":{}", api_server.nginx.port), &format!(":{}", proxy.port)),
    )?;
    let _agent = hub.connect("one", &behind_proxy.kubeconfig(), &[])?;
    proxy.set_targets(&[]);
    proxy.cut();
    // Once this command has failed, the agent has no connection left on which a write could be lost.
    assert_eq!(hub.cli("cluster wait one --timeout 0").run()?.code, Some(3));

    let body = format!("{}the end", "x".repeat(200_000));
    let sent = hub.admin_http()?.start_request("PUT", "/clusters/one/slow", &body)?;
    hub.metric_reaches("request_retries_total", 2)?;
    proxy.set_targets(&[api_server.nginx.port]);
    let (mut socket, request) = arrival(&listener, "the end")?;
    assert!(request.ends_with(&format!("\r\n\r\n{body}")));
    socket.write_all(ANSWER)?;
    assert_eq!(sent.reply()?.text()?, "ok");
    Ok(())
}
