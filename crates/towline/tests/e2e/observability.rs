//! Tests of metrics and logs.

use std::io::{Read, Write};

use anyhow::Result;
use serde_json::Value;
use towline_testkit::free_port;

use crate::{World, assert_says};

suite! {
    Unprivileged: [errors_are_counted_by_fault_and_logged_with_the_requests_id, metrics_need_a_token_or_their_own_listener],
}

fn errors_are_counted_by_fault_and_logged_with_the_requests_id(world: &World) -> Result<()> {
    let json = ["--log-format", "json", "--log-level", "debug"];
    let (hub, mut agent) = world.linked(&[&json[..], &["--request-wait", "0"]].concat(), &json)?;
    let http = hub.admin_http()?;
    let served = http.get("/clusters/one/version?command=hunter2")?;
    let by_agent = http.send("TRACE", "/clusters/one/version", "")?;
    assert_eq!(hub.http()?.get("/clusters/one/version")?.status, 401);
    agent.terminate()?;
    agent.exit_code()?;
    let failed = http.get("/clusters/one/version")?;

    let counts = ["caller", "hub", "link", "cluster"]
        .map(|fault| hub.metric(&format!("errors_total{{fault=\"{fault}\"}}")).unwrap());
    assert_eq!((counts, hub.metric("request_duration_seconds_count")?), ([1, 0, 1, 0], 4));

    let entry = |log: String, reply: &towline_testkit::Reply| {
        let entries: Vec<Value> =
            log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        entries
            .into_iter()
            .find(|entry| entry["request"] == reply.header("towline-request-id").unwrap())
            .unwrap()
    };
    assert_eq!(entry(hub.process.log(), &served)["status"], 200);
    assert_eq!(entry(hub.process.log(), &failed)["fault"], "link");
    assert_says(&entry(agent.process.log(), &by_agent).to_string(), "does not forward TRACE");
    assert!(!hub.process.log().contains("hunter2"));
    Ok(())
}

fn metrics_need_a_token_or_their_own_listener(world: &World) -> Result<()> {
    let address = format!("127.0.0.1:{}", free_port()?);
    let (hub, _agent) = world.linked(&["--metrics-listen", &address], &[])?;
    assert_eq!(hub.http()?.get("/towline/metrics")?.status, 401);
    assert_eq!(
        hub.http()?.bearer(&hub.kube_env("one")?.token()?).get("/towline/metrics")?.status,
        403
    );

    let plain = |path: &str| {
        let mut socket = std::net::TcpStream::connect(&address)?;
        let mut answer = String::new();
        write!(
            socket,
            "GET {path} HTTP/1.1\r\nHost: hub\r\nAuthorization: Bearer {}\r\n\r\n",
            hub.admin_token()?
        )?;
        socket.read_to_string(&mut answer)?;
        anyhow::Ok(answer)
    };
    assert_says(&plain("/metrics")?, "towline_links{state=\"whole\"} 1\n");
    assert_says(&plain("/readyz")?, "200 OK");
    assert_says(&plain("/clusters/one/version")?, "404 Not Found");
    Ok(())
}
