//! Compares every path to the same nginx in one run, with the rounds interleaved.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use towline_testkit::{FakeApiServer, Hub};

use super::paths::{self, Endpoint};
use super::{median, resident_mib, table_head, target, wrk};

const CONNECTIONS: u32 = 32;

struct Figures {
    p50_ms: f64,
    p99_ms: f64,
    per_second: f64,
    cpu_us: f64,
    bulk_mb: f64,
}

fn measure(endpoint: &Endpoint, duration: Duration) -> Result<Figures> {
    let serial = wrk::run(endpoint, "/small", 1, duration)?;
    let before = paths::cpu_seconds(&endpoint.processes()?)?;
    let concurrent = wrk::run(endpoint, "/small", CONNECTIONS, duration)?;
    let cpu_us = (paths::cpu_seconds(&endpoint.processes()?)? - before) * 1e6 / concurrent.requests;
    let bulk_mb = wrk::run(endpoint, "/large", 1, duration)?.bytes_per_second / 1e6;
    Ok(Figures {
        p50_ms: serial.p50_ms,
        p99_ms: serial.p99_ms,
        per_second: concurrent.per_second,
        cpu_us,
        bulk_mb,
    })
}

fn medians(rounds: &[Figures]) -> Figures {
    let of = |figure: fn(&Figures) -> f64| median(rounds.iter().map(figure));
    Figures {
        p50_ms: of(|f| f.p50_ms),
        p99_ms: of(|f| f.p99_ms),
        per_second: of(|f| f.per_second),
        cpu_us: of(|f| f.cpu_us),
        bulk_mb: of(|f| f.bulk_mb),
    }
}

pub(super) fn run(binary: &Path, rounds: u8, duration: Duration) -> Result<()> {
    let upstream = FakeApiServer::start("")?;
    let (tunnel, _hub) = paths::towline(binary, &upstream)?;
    let agent = tunnel.processes()?.split_off(1);
    let variant = |name, flags| {
        let hub = Hub::start(binary, flags)?;
        anyhow::Ok((paths::through(&hub, &upstream, &[])?.named(name), hub))
    };
    let (two_layers, _hub) = variant("towline, --inner-tls always", &["--inner-tls", "always"])?;
    let (two_threads, _hub) = variant("towline, --threads 2", &["--threads", "2"])?;
    let endpoints = [
        paths::direct(&upstream),
        paths::kubectl_proxy(&upstream)?,
        paths::two_nginx(&upstream)?,
        paths::reverse_ssh(&upstream)?,
        tunnel,
        two_layers,
        two_threads,
    ];
    let mut idle = Vec::new();
    for endpoint in &endpoints {
        wrk::run(endpoint, "/small", 1, Duration::from_secs(1))?;
        idle.push(resident_mib(&endpoint.processes()?)?);
    }
    let agent_idle = resident_mib(&agent)?;

    let mut samples = endpoints.each_ref().map(|_| Vec::new());
    for round in 0..usize::from(rounds) {
        eprintln!("Round {} of {rounds}", round + 1);
        // A different endpoint goes first in each round.
        for index in (0..endpoints.len()).map(|turn| (turn + round) % endpoints.len()) {
            samples[index].push(measure(&endpoints[index], duration)?);
        }
    }
    let figures = samples.each_ref().map(|rounds| medians(rounds));
    table_head(&[
        "way",
        "p50 ms",
        "p99 ms",
        "requests/s",
        "CPU µs/request",
        "bulk MB/s",
        "idle MiB",
    ]);
    for ((endpoint, Figures { p50_ms, p99_ms, per_second, cpu_us, bulk_mb }), idle) in
        endpoints.iter().zip(&figures).zip(idle)
    {
        println!(
            "| {} | {p50_ms:.3} | {p99_ms:.3} | {per_second:.0} | {cpu_us:.1} | {bulk_mb:.0} | {idle:.1} |",
            endpoint.name
        );
    }

    let [direct, _, nginx, ssh, towline, ..] = figures;
    let added = towline.p50_ms - direct.p50_ms;
    let agent_after = resident_mib(&agent)?;
    println!();
    let rate = towline.per_second / nginx.per_second;
    target(rate >= 1.25, &format!("1.25 times the requests of two nginx ({rate:.2} times)"));
    let cpu = towline.cpu_us / nginx.cpu_us;
    target(cpu <= 0.75, &format!("at most 0.75 of their CPU for a request ({cpu:.2} times)"));
    let bulk = towline.bulk_mb / ssh.bulk_mb;
    target(bulk >= 1.0, &format!("at least the bulk rate of ssh ({bulk:.2} times)"));
    target(added < 0.5, &format!("under 0.5 ms added at p50 ({added:.3} ms)"));
    target(
        agent_idle.max(agent_after) < 20.0,
        &format!(
            "an idle agent under 20 MiB ({agent_idle:.1} MiB; {agent_after:.1} MiB after the load)"
        ),
    );
    Ok(())
}

/// Compares two builds of towline. The machine's speed drifts, so each ratio is taken within one round.
pub(super) fn run_beside(
    binary: &Path,
    baseline: &Path,
    rounds: u8,
    duration: Duration,
) -> Result<()> {
    let upstream = FakeApiServer::start("")?;
    let builds = [paths::towline(baseline, &upstream)?, paths::towline(binary, &upstream)?];
    let mut idle_agents = Vec::new();
    for (endpoint, _) in &builds {
        wrk::run(endpoint, "/small", 1, Duration::from_secs(1))?;
        idle_agents.push(resident_mib(&endpoint.processes()?.split_off(1))?);
    }
    let mut samples = [Vec::new(), Vec::new()];
    for round in 0..usize::from(rounds) {
        for index in [round % 2, 1 - round % 2] {
            samples[index].push(measure(&builds[index].0, duration)?);
        }
    }
    table_head(&["figure", "baseline", "this build", "ratio"]);
    let row = |name: &str, figure: fn(&Figures) -> f64| {
        let [before, after] = samples.each_ref().map(|rounds| median(rounds.iter().map(figure)));
        let pairs = samples[0].iter().zip(&samples[1]);
        let ratio = median(pairs.map(|(before, after)| figure(after) / figure(before)));
        println!("| {name} | {before:.3} | {after:.3} | {ratio:.3} |");
    };
    row("p50 ms", |figures| figures.p50_ms);
    row("requests/s", |figures| figures.per_second);
    row("CPU µs/request", |figures| figures.cpu_us);
    row("bulk MB/s", |figures| figures.bulk_mb);
    let (before, after) = (idle_agents[0], idle_agents[1]);
    println!("| idle agent MiB | {before:.3} | {after:.3} | {:.3} |", after / before);
    Ok(())
}
