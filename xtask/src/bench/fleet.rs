//! One hub with thousands of real agents, whose watches are open on real API servers.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tokio::task::JoinSet;
use towline_pki::Trust;
use towline_runtime::{Dialer, files};
use towline_testkit::{Agent, Cluster, Hub, Run};

use super::{median, paths, resident_mib, table_head, target};

const WATCHES_EACH: usize = 10;
/// Each watch is a connection to the API server, which has a limit on open files.
const AGENTS_TO_A_PLANE: usize = 1000;
const FLAGS: &[&str] = &["--streams-per-caller", "100000"];
const CONNECTED: &str = r#"clusters{state="connected"}"#;
/// Long enough for every agent to give up its link, and for its backoff to reach its longest.
const LONG_OUTAGE: Duration = Duration::from_secs(90);
const TEMPLATE: &str = "---\n{apiVersion: v1, kind: PodTemplate, metadata: {name: news}, template: {spec: {containers: [{name: a, image: a}]}}}";

pub(super) fn start_agents(hub: &Hub, planes: &[Cluster], count: usize) -> Result<Vec<Agent>> {
    let admin = hub.admin_http()?;
    let start = |number: usize| {
        let asked = format!(r#"{{"name": "c{number}", "ttl": "1h"}}"#);
        let issued: Value =
            serde_json::from_str(&admin.send("POST", "/towline/v1/clusters", &asked)?.text()?)?;
        let token = [("TOWLINE_JOIN", issued["token"].as_str().context("no token")?.as_ref())];
        let flags: &[&str] = if number < planes.len() { &[] } else { &["--no-admin-binding"] };
        let agent =
            hub.agent(planes[number % planes.len()].plane.admin_kubeconfig(), &token, flags)?;
        if (number + 1).is_multiple_of(50) || number + 1 == count {
            hub.metric_reaches(CONNECTED, number as u64 + 1)?;
        }
        Ok(agent)
    };
    (0..count).map(start).collect()
}

/// Opens a cluster's watches on one HTTP/2 connection, as a controller does.
async fn open_watches(
    port: u16,
    tls: Arc<rustls::ClientConfig>,
    token: String,
    cluster: usize,
) -> Result<Vec<h2::RecvStream>> {
    let (requests, connection) =
        h2::client::handshake(Dialer::direct("127.0.0.1", port).tls(tls, None).await?).await?;
    tokio::spawn(connection);
    let uri =
        format!("https://hub/clusters/c{cluster}/api/v1/namespaces/default/podtemplates?watch=1");
    let mut streams = Vec::new();
    for _ in 0..WATCHES_EACH {
        let request =
            http::Request::get(&uri).header("authorization", format!("Bearer {token}")).body(())?;
        let response = requests.clone().ready().await?.send_request(request, true)?.0.await?;
        ensure!(response.status() == 200, "a watch got {}", response.status());
        streams.push(response.into_body());
    }
    Ok(streams)
}

async fn open_all(hub: &Hub, clusters: usize) -> Result<Vec<h2::RecvStream>> {
    let mut tls =
        Trust::default().with(&files::read_certificates(&hub.file("ca.crt"))?).client_config(None);
    tls.alpn_protocols = vec![b"h2".to_vec()];
    let tls = Arc::new(tls);
    let token = hub.admin_token()?;
    let mut opening = JoinSet::new();
    let mut streams = Vec::new();
    for cluster in 0..clusters {
        opening.spawn(open_watches(hub.port, tls.clone(), token.clone(), cluster));
        while (opening.len() >= 16 || cluster + 1 == clusters)
            && let Some(opened) = opening.join_next().await
        {
            streams.extend(opened??);
        }
    }
    Ok(streams)
}

async fn each_gets_an_event(streams: &mut [h2::RecvStream]) -> Result<()> {
    for stream in streams {
        while !stream
            .data()
            .await
            .context("a watch ended")??
            .trim_ascii_start()
            .starts_with(br#"{"type":"ADDED""#)
        {}
    }
    Ok(())
}

/// Returns the median milliseconds and the size of the hub's answer to the fleet page, which asks every 2 s.
fn page_refresh(hub: &Hub) -> Result<(f64, usize)> {
    let page = hub.http()?.with("Towline-Page: 1");
    let token = serde_json::json!({"token": hub.admin_token()?}).to_string();
    let login = page.send("POST", "/towline/page/session", &token)?;
    let cookie = login.header("set-cookie").and_then(|all| all.split(';').next());
    let page = page.with(&format!("Cookie: {}", cookie.context("the login failed")?));
    let mut times = Vec::new();
    let mut bytes = 0;
    for _ in 0..21 {
        let start = Instant::now();
        let mut reply = page.get("/towline/page/clusters")?;
        ensure!(reply.status == 200, "the page got {}", reply.status);
        bytes = reply.text()?.len();
        times.push(start.elapsed().as_secs_f64() * 1000.0);
    }
    Ok((median(times), bytes))
}

/// Prints a row, and returns the hub's memory and the time until all agents were back.
fn measure(binary: &Path, count: usize) -> Result<(f64, Duration)> {
    let planes = (0..count.div_ceil(AGENTS_TO_A_PLANE))
        .map(|_| Cluster::start())
        .collect::<Result<Vec<_>>>()?;
    let mut hub = Hub::start(binary, FLAGS)?;
    let process = [hub.process.id()];
    let empty = resident_mib(&process)?;
    eprintln!("Starting {count} agents");
    let mut agents = start_agents(&hub, &planes, count)?;
    let linked = resident_mib(&process)?;

    eprintln!("Opening {} watches", count * WATCHES_EACH);
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    let mut streams = runtime.block_on(open_all(&hub, count))?;
    let before = paths::cpu_seconds(&process)?;
    std::thread::sleep(Duration::from_secs(30));
    let idle_percent = (paths::cpu_seconds(&process)? - before) / 30.0 * 100.0;
    let start = Instant::now();
    planes.iter().try_for_each(|plane| {
        plane.direct.kubectl("create --validate=false -f -").run_with(TEMPLATE)?.ok().map(drop)
    })?;
    runtime.block_on(each_gets_an_event(&mut streams))?;
    let fan_out = start.elapsed();
    let watching = resident_mib(&process)?;
    ensure!(
        hub.metric(r#"streams{kind="followed"}"#)? == streams.len() as u64,
        "not every watch is open"
    );
    ensure!(hub.metric("links_made_total")? == count as u64, "some links were lost on the way");

    let (page_millis, page_bytes) = page_refresh(&hub)?;

    eprintln!("Killing the hub");
    hub.process.kill();
    drop((streams, runtime));
    let mut back = Vec::new();
    for outage in [Duration::ZERO, LONG_OUTAGE] {
        hub.process.kill();
        std::thread::sleep(outage);
        let start = Instant::now();
        hub.restart(FLAGS)?;
        hub.metric_reaches(CONNECTED, count as u64)?;
        back.push(start.elapsed());
    }
    agents.iter_mut().try_for_each(|agent| agent.process.check())?;
    println!(
        "| {count} | {} | {empty:.0} | {linked:.0} | {watching:.0} | {idle_percent:.1} | {page_millis:.0} | {} | {:.1} | {:.1} | {:.1} |",
        count * WATCHES_EACH,
        page_bytes / 1024,
        fan_out.as_secs_f64(),
        back[0].as_secs_f64(),
        back[1].as_secs_f64()
    );
    Ok((watching, back[0].max(back[1])))
}

pub(super) fn run(binary: &Path, agents: usize) -> Result<()> {
    towline_runtime::raise_open_file_limit();
    table_head(&[
        "agents",
        "watches",
        "MiB empty",
        "MiB with agents",
        "MiB with watches",
        "idle CPU %",
        "page ms",
        "page KiB",
        "one event to all, s",
        "all back, s",
        "after 90 s down, s",
    ]);
    measure(binary, agents.div_ceil(10))?;
    let (memory, back) = measure(binary, agents)?;
    println!();
    target(
        memory < 1024.0,
        &format!("{agents} agents and their watches in under 1 GiB ({memory:.0} MiB)"),
    );
    target(back.as_secs() < 30, &format!("all agents back within 30 s of a restart ({back:.1?})"));
    Ok(())
}
