//! How long each fault is felt, and what a hop between replicas costs.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use towline_testkit::{Hub, Postgres, Upstream, Wire, eventually};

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

/// From `fault` until a request that is made right after it has its answer.
fn felt(hub: &Hub, fault: impl FnOnce()) -> Result<Duration> {
    let http = hub.admin_http()?;
    // A link that has lasted is mended with no backoff.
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

pub(super) fn run(binary: &Path, rounds: u8, length: Duration) -> Result<()> {
    let (upstream, server) = (Upstream::start("")?, Postgres::start()?);
    let database = server.database()?;
    let (mut holder, other) = (
        Hub::replica(binary, &database, ONE_THREAD)?,
        Hub::replica(binary, &database, ONE_THREAD)?,
    );
    table_head(&["caller at", "p50 ms", "requests/s", "bulk MB/s"]);
    let mut way = paths::through(&holder, &upstream, &[])?;
    for (name, hub) in [("the agent's replica", &holder), ("another replica", &other)] {
        way.url = format!("https://127.0.0.1:{}/clusters/bench", hub.port);
        let (alone, crowd) =
            (wrk::run(&way, "/small", 1, length)?, wrk::run(&way, "/small", 32, length)?);
        let bulk = wrk::run(&way, "/large", 1, length)?.bytes_per_second / 1e6;
        println!("| {name} | {:.3} | {:.0} | {bulk:.0} |", alone.p50_ms, crowd.per_second);
    }

    let wire = Wire::to(&[holder.port, other.port])?;
    let mut agent = holder.connect(
        "faults",
        &upstream.direct.kubeconfig(),
        &["--no-admin-binding", "--hub", &wire.url()],
    )?;
    table_head(&["fault", "median ms", "longest ms"]);
    row("a cut", rounds, || felt(&other, || wire.cut()))?;
    let black_hole = row("a black hole", rounds, || {
        felt(&other, || {
            wire.black_hole();
            wire.heal();
        })
    })?;
    row("the agent killed and started", rounds, || felt(&other, || drop(agent.restart())))?;
    row("the agent's replica killed", rounds, || {
        let time = felt(&other, || holder.process.kill())?;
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
