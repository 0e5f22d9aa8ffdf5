//! How long each fault delays a request, and what a hop between replicas costs.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use towline_testkit::{FakeApiServer, FaultProxy, Hub, Postgres, eventually};

use super::{median, paths, table_head, target, wrk};

const ONE_THREAD: &[&str] = &["--threads", "1"];

/// Prints a row, and returns the longest time.
fn row(name: &str, rounds: u8, mut measure: impl FnMut() -> Result<Duration>) -> Result<Duration> {
    let times = (0..rounds).map(|_| measure()).collect::<Result<Vec<_>>>()?;
    let longest = times.iter().copied().max().unwrap_or_default();
    println!(
        "| {name} | {:.0} | {:.0} |",
        median(times.iter().map(|time| time.as_secs_f64() * 1000.0)),
        longest.as_secs_f64() * 1000.0
    );
    Ok(longest)
}

/// Returns the time from `fault` until a request that is sent right after it is answered.
fn request_delay(hub: &Hub, fault: impl FnOnce()) -> Result<Duration> {
    let http = hub.admin_http()?;
    // Once a link has lasted a second, the agent reconnects with no backoff.
    std::thread::sleep(Duration::from_millis(1100));
    let start = Instant::now();
    fault();
    ensure!(http.get("/clusters/faults/small")?.status == 200, "the request failed");
    Ok(start.elapsed())
}

fn revocation(at: &Hub, elsewhere: &Hub) -> Result<Duration> {
    let admin = at.admin_http()?;
    let issued: Value = serde_json::from_str(
        &admin.send("POST", "/towline/v1/tokens", r#"{"groups": []}"#)?.text()?,
    )?;
    let token = issued["token"].as_str().context("no token")?;
    let http = elsewhere.http()?.bearer(token);
    ensure!(http.get("/clusters/faults/small")?.status == 200, "a new token was refused");
    let start = Instant::now();
    admin.send(
        "DELETE",
        &format!("/towline/v1/tokens/{}", token.split('_').nth(1).unwrap_or_default()),
        "",
    )?;
    eventually("it is refused", || {
        ensure!(http.get("/clusters/faults/small")?.status == 401);
        Ok(start.elapsed())
    })
}

pub(super) fn run(binary: &Path, rounds: u8, duration: Duration) -> Result<()> {
    let upstream = FakeApiServer::start("")?;
    let server = Postgres::start()?;
    let database = server.database()?;
    let mut holder = Hub::replica(binary, &database, ONE_THREAD)?;
    let other = Hub::replica(binary, &database, ONE_THREAD)?;
    table_head(&["caller at", "p50 ms", "requests/s", "bulk MB/s"]);
    let mut endpoint = paths::through(&holder, &upstream, &[])?;
    for (name, hub) in [("the agent's replica", &holder), ("another replica", &other)] {
        endpoint.url = format!("https://127.0.0.1:{}/clusters/bench", hub.port);
        let serial = wrk::run(&endpoint, "/small", 1, duration)?;
        let concurrent = wrk::run(&endpoint, "/small", 32, duration)?;
        let bulk = wrk::run(&endpoint, "/large", 1, duration)?.bytes_per_second / 1e6;
        println!("| {name} | {:.3} | {:.0} | {bulk:.0} |", serial.p50_ms, concurrent.per_second);
    }

    let proxy = FaultProxy::to(&[holder.port, other.port])?;
    let mut agent = holder.connect(
        "faults",
        &upstream.direct.kubeconfig(),
        &["--no-admin-binding", "--hub", &proxy.url()],
    )?;
    table_head(&["fault", "median ms", "longest ms"]);
    row("a cut", rounds, || request_delay(&other, || proxy.cut()))?;
    let black_hole = row("a black hole", rounds, || {
        request_delay(&other, || {
            proxy.black_hole();
            proxy.heal();
        })
    })?;
    row("the agent killed and started", rounds, || {
        request_delay(&other, || drop(agent.restart()))
    })?;
    row("the agent's replica killed", rounds, || {
        let time = request_delay(&other, || holder.process.kill())?;
        holder.restart(ONE_THREAD)?;
        agent.restart()?;
        agent.logs("linked to", 1).map(|()| time)
    })?;
    let revoked = row("a token revoked at another replica", rounds.saturating_mul(4), || {
        revocation(&holder, &other)
    })?;
    println!();
    target(
        black_hole.as_secs() < 10,
        &format!("a black hole is found and mended within 10 s ({black_hole:.1?})"),
    );
    target(
        revoked.as_secs() < 2,
        &format!("a revocation reaches another replica within 2 s ({revoked:.0?})"),
    );
    Ok(())
}
