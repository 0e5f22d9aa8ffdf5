//! Tests of how long responses start, stall and end.

use anyhow::{Result, ensure};
use towline_testkit::{
    FakeApiServer, Http, Hub, Nginx, Reply, Run, Signal, eventually, free_port, signal,
};

use crate::{World, assert_says, hostile, namespace};

suite! {
    Unprivileged: [
        a_caller_that_hangs_up_frees_its_watch_upstream,
        a_caller_has_a_limit_on_open_requests,
        revoking_a_token_ends_its_streams,
        a_watch_that_takes_only_protobuf_gets_it_untouched,
        a_watch_outlasts_its_agents_sigterm_and_ends_cleanly_at_the_hubs,
    ],
    Root: [
        a_quiet_watchs_headers_pass_a_proxy_that_waits_for_a_body,
        a_caller_that_hangs_up_before_the_headers_frees_the_request,
        fifty_stalled_streams_stop_no_other_and_lose_nothing,
        past_the_budget_the_longest_stalled_stream_is_cut,
        sigterm_lets_a_download_finish_until_the_deadline,
    ],
}

/// A watch that gets no events, since no lease is ever created in this namespace.
const QUIET_WATCH: &str =
    "/clusters/one/apis/coordination.k8s.io/v1/namespaces/default/leases?watch=1";
const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";

fn a_caller_that_hangs_up_frees_its_watch_upstream(world: &World) -> Result<()> {
    let (hub, _agent) = world.linked(&[], &[])?;
    let http = hub.admin_http()?;
    let env = hub.kube_env("one")?;
    let direct = &world.cluster()?.direct;
    let expect_open = |count: usize| {
        eventually(&format!("{count} watches are open"), || {
            let metrics = direct.kubectl("get --raw /metrics").ok()?;
            let is_ours = |line: &&str| {
                line.starts_with("apiserver_longrunning_requests")
                    && line.contains(r#"resource="podtemplates",scope="namespace""#)
            };
            ensure!(
                metrics
                    .lines()
                    .find(is_ours)
                    .is_some_and(|line| line.ends_with(&format!(" {count}")))
            );
            Ok(())
        })
    };
    let path = "/clusters/one/api/v1/namespaces/default/podtemplates?watch=1";
    let over_http1 = http.get(path)?;
    let over_websocket = http.websocket().with("Origin: https://localhost").get(path)?;
    let over_http2 = env.kubectl("get podtemplates -w").start()?;
    expect_open(3)?;
    drop((over_http1, over_websocket, over_http2));
    expect_open(0)
}

fn a_caller_has_a_limit_on_open_requests(world: &World) -> Result<()> {
    let (hub, _agent) = world.linked(&["--streams-per-caller", "2"], &[])?;
    let http = hub.admin_http()?;
    let open = [http.get(QUIET_WATCH)?, http.get(QUIET_WATCH)?];
    let refused = http.get(QUIET_WATCH)?;
    assert_eq!(
        (open[1].status, refused.status, refused.header("retry-after")),
        (200, 429, Some("1"))
    );
    assert_says(&refused.refusal()?.1, "has 2 requests open, which is the limit");
    hub.kube_env("one")?.kubectl("get --raw /version").ok()?;
    drop(open);
    eventually("there is room again", || {
        ensure!(http.get(QUIET_WATCH)?.status == 200);
        Ok(())
    })
}

fn revoking_a_token_ends_its_streams(world: &World) -> Result<()> {
    let (hub, _agent) = world.linked(&[], &[])?;
    let token = hub.kube_env("one")?.token()?;
    let http = hub.http()?.bearer(&token);
    let mut watch = http.get(QUIET_WATCH)?;
    assert_eq!(watch.status, 200);
    hub.cli(&format!("token revoke {}", token.split('_').nth(1).unwrap())).ok()?;
    assert!(watch.is_cut());
    assert_eq!(http.get(QUIET_WATCH)?.status, 401);
    Ok(())
}

fn a_watch_that_takes_only_protobuf_gets_it_untouched(world: &World) -> Result<()> {
    let (hub, _agent) = world.linked(&[], &[])?;
    let space = namespace(&world.cluster()?.direct)?;
    let path =
        format!("/clusters/one/api/v1/namespaces/{space}/configmaps?watch=1&timeoutSeconds=1");
    let mut watch = hub.admin_http()?.with(&format!("Accept: {PROTOBUF}")).get(&path)?;
    assert_says(watch.header("content-type").unwrap(), PROTOBUF);
    let bytes = std::iter::from_fn(|| watch.chunk().unwrap()).collect::<Vec<_>>().concat();
    let (length, event) = bytes.split_first_chunk().unwrap();
    assert_eq!(u32::from_be_bytes(*length) as usize, event.len());
    Ok(())
}

fn a_watch_outlasts_its_agents_sigterm_and_ends_cleanly_at_the_hubs(world: &World) -> Result<()> {
    let (mut hub, mut agent) =
        world.linked(&["--drain-timeout", "1h"], &["--drain-timeout", "1h"])?;
    let mut watch = hub.admin_http()?.get(QUIET_WATCH)?;
    agent.terminate()?;
    assert_eq!(agent.exit_code()?, Some(0));

    agent.restart()?;
    hub.metric_reaches(r#"stream_resumes_total{result="resumed"}"#, 1)?;
    let kubectl = hub.kube_env("one")?;
    let mut over_http2 = kubectl.kubectl("get namespace default -w -o name").start()?;
    over_http2.line()?;
    signal(hub.process.id(), Signal::TERM)?;
    assert_eq!((watch.text()?.trim(), hub.exit_code()?), ("", Some(0)));
    Ok(())
}

fn a_quiet_watchs_headers_pass_a_proxy_that_waits_for_a_body(world: &World) -> Result<()> {
    let (hub, _agent) = world.linked(&[], &[])?;
    let balancer = Nginx::in_front_of("127.0.0.1", free_port()?, hub.port)?;
    let http = Http::new(balancer.port, &balancer.tls.ca())?
        .bearer(&hub.admin_token()?)
        .with("Accept-Encoding: gzip");
    for accept in ["application/json", &format!("{PROTOBUF}, application/json")] {
        let mut watch = http
            .with(&format!("Accept: {accept}"))
            .get(&format!("{QUIET_WATCH}&allowWatchBookmarks=false"))?;
        assert_eq!((watch.status, watch.chunk()?), (200, Some(b" ".to_vec())));
    }
    Ok(())
}

/// Waits until nginx has `count` requests open, not counting the request that asks for the number.
fn expect_open(api_server: &FakeApiServer, count: usize) -> Result<()> {
    let http = Http::new(api_server.nginx.port, &api_server.nginx.tls.ca())?;
    eventually(&format!("{count} requests are open"), || {
        let status = http.get("/connections")?.text()?;
        ensure!(status.contains(&format!("Writing: {} ", count + 1)), "{status}");
        Ok(())
    })
}

fn a_caller_that_hangs_up_before_the_headers_frees_the_request(_: &World) -> Result<()> {
    let never_answers = std::net::TcpListener::bind("127.0.0.1:0")?;
    let location = format!(
        "location = /hang {{ proxy_pass http://{}; proxy_read_timeout 1h; }}",
        never_answers.local_addr()?
    );
    let (api_server, hub, _agent) = hostile::linked(&location, &[])?;
    let waiting = hub.admin_http()?.start_request("GET", "/clusters/one/hang", "")?;
    expect_open(&api_server, 1)?;
    drop(waiting);
    expect_open(&api_server, 0)
}

fn stall(hub: &Hub, count: usize) -> Result<Vec<Reply>> {
    let http = hub.admin_http()?;
    (0..count).map(|_| http.get("/clusters/one/large")).collect()
}

fn fifty_stalled_streams_stop_no_other_and_lose_nothing(_: &World) -> Result<()> {
    let (api_server, hub, _agent) = hostile::linked("", &[])?;
    let mut stalled = stall(&hub, 50)?;
    assert_eq!(stall(&hub, 1)?[0].skip_rest()?, FakeApiServer::LARGE_BYTES);
    assert_eq!(hub.admin_http()?.get("/clusters/one/small")?.text()?.len(), 1024);
    // The API server is still waiting to send the responses, so neither the agent nor the hub has buffered them.
    expect_open(&api_server, 50)?;
    assert_eq!(stalled[0].skip_rest()?, FakeApiServer::LARGE_BYTES);
    Ok(())
}

fn past_the_budget_the_longest_stalled_stream_is_cut(_: &World) -> Result<()> {
    for flag in ["--link-buffer-mib", "--hub-buffer-mib"] {
        let (api_server, hub, _agent) = hostile::linked("", &[flag, "4"])?;
        let mut stalled = stall(&hub, 20)?;
        let http = Http::new(api_server.nginx.port, &api_server.nginx.tls.ca())?;
        eventually("all but a few are freed", || {
            let status = http.get("/connections")?.text()?;
            ensure!((2..=5).any(|open| status.contains(&format!("Writing: {open} "))), "{status}");
            Ok(())
        })?;
        assert!(stalled[0].is_cut(), "a cut response must not look whole");
        assert_eq!(hub.admin_http()?.get("/clusters/one/small")?.status, 200);
    }
    Ok(())
}

fn sigterm_lets_a_download_finish_until_the_deadline(_: &World) -> Result<()> {
    let (_api_server, mut hub, mut agent) = hostile::linked("", &["--drain-timeout", "1h"])?;
    agent.command.env("TOWLINE_DRAIN_TIMEOUT", "1h");
    agent.restart()?;
    agent.logs("linked to", 1)?;
    hub.wait("one")?;
    let mut download = stall(&hub, 1)?;
    signal(hub.process.id(), Signal::TERM)?;
    agent.terminate()?;
    hub.logs("draining")?;
    agent.logs("stopping", 1)?;
    assert!(hub.http()?.get("/towline/readyz").is_err(), "it takes no new connection");
    assert_eq!(download[0].skip_rest()?, FakeApiServer::LARGE_BYTES);
    assert_eq!((hub.exit_code()?, agent.exit_code()?), (Some(0), Some(0)));

    hub.restart(&["--drain-timeout", "200ms"])?;
    agent.restart()?;
    hub.wait("one")?;
    let mut download = stall(&hub, 1)?;
    signal(hub.process.id(), Signal::TERM)?;
    assert_eq!(hub.exit_code()?, Some(0));
    assert!(download[0].is_cut());
    Ok(())
}
