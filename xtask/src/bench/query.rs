//! `towline fleet get` over 500 real agents, with all alive and with a tenth of them dead.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use towline_testkit::{Cluster, Hub, Run, Signal, command, peak_resident_kib, signal};

use super::{fleet, median, median_and_range, table_head, target};

const CLUSTERS: usize = 500;
const DEAD: usize = 50;
const DEADLINE: Duration = Duration::from_secs(3);
/// How many ConfigMaps of 4 KiB the large query finds in each cluster.
const LARGE_COUNT: usize = 200;

/// One API server stands in for 500, so it must not throttle the burst that they would share.
const UNTHROTTLED: &str = "---
{apiVersion: flowcontrol.apiserver.k8s.io/v1, kind: FlowSchema, metadata: {name: query}, spec: {
  matchingPrecedence: 2, priorityLevelConfiguration: {name: exempt}, rules: [{
    subjects: [{kind: Group, group: {name: 'towline:admins'}}],
    resourceRules: [{verbs: [list], apiGroups: [''], resources: [configmaps], namespaces: ['*']}]}]}}";

struct Sample {
    seconds: f64,
    peak_mib: f64,
}

/// Runs one query, and checks its exit code and how many lines of its output hold `marker`.
fn sample(
    binary: &Path,
    hub: &Hub,
    arguments: &str,
    marker: &str,
    expected: (i32, usize),
) -> Result<Sample> {
    let output = tempfile::NamedTempFile::new()?;
    let mut time = command("sh");
    time.args(["-c", r#"exec /usr/bin/time -f %M "$@" > "$0""#]).arg(output.path()).arg(binary);
    time.args(["fleet", "get"])
        .args(arguments.split(' '))
        .env("TOWLINE_CONFIG", hub.file("admin.yaml"));
    let start = Instant::now();
    let ended = time.output()?;
    let seconds = start.elapsed().as_secs_f64();
    let stderr = String::from_utf8(ended.stderr)?;
    let lines: usize =
        command("grep").args(["-c", marker]).arg(output.path()).run()?.stdout.trim().parse()?;
    ensure!(
        (ended.status.code(), lines) == (Some(expected.0), expected.1),
        "{lines} lines: {stderr}"
    );
    Ok(Sample {
        seconds,
        peak_mib: stderr.lines().last().unwrap_or_default().parse::<f64>()? / 1024.0,
    })
}

/// Prints a row, and returns the median seconds.
fn row(
    name: &str,
    rounds: u8,
    hub: &Hub,
    mut query: impl FnMut() -> Result<Sample>,
) -> Result<f64> {
    let samples = (0..rounds).map(|_| query()).collect::<Result<Vec<_>>>()?;
    let seconds = samples.iter().map(|it| it.seconds);
    let peak = samples.iter().map(|it| it.peak_mib).fold(0.0, f64::max);
    let hub_peak = peak_resident_kib(hub.process.id())? / 1024;
    println!("| {name} | {} | {peak:.0} | {hub_peak} |", median_and_range(seconds.clone(), 2));
    Ok(median(seconds))
}

pub(super) fn run(binary: &Path, rounds: u8) -> Result<()> {
    towline_runtime::raise_open_file_limit();
    let planes = [Cluster::start()?];
    let map = |name: String, namespace: &str| {
        serde_json::json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "namespace": namespace}, "data": {"text": "x".repeat(4096)}}).to_string()
    };
    let small = (0..10).map(|number| map(format!("map{number}"), "default"));
    let large = (0..LARGE_COUNT).map(|number| map(format!("map{number}"), "kube-public"));
    planes[0]
        .direct
        .kubectl("create -f -")
        .run_with(&String::from_iter(small.chain(large)))?
        .ok()?;
    planes[0].direct.kubectl("create -f -").run_with(UNTHROTTLED)?.ok()?;
    let hub = Hub::start(binary, &[])?;
    eprintln!("Starting {CLUSTERS} agents");
    let mut agents = fleet::start_agents(&hub, &planes, CLUSTERS)?;
    let query = |flags: &str, alive: usize| {
        let code = if alive == CLUSTERS { 0 } else { 4 };
        sample(binary, &hub, &format!("configmaps{flags}"), " map", (code, alive * 10))
    };

    table_head(&["query of 500 clusters", "seconds", "CLI's peak MiB", "hub's peak MiB"]);
    let first = row("10 objects each, the first time", 1, &hub, || query("", CLUSTERS))?;
    let whole = row("10 objects each", rounds, &hub, || query("", CLUSTERS))?;
    let large = "configmaps -n kube-public -o json --timeout 5m";
    row("200 objects of 4 KiB each, as JSON", 1, &hub, || {
        sample(binary, &hub, large, r#""name": "map"#, (0, CLUSTERS * LARGE_COUNT))
    })?;
    let with_deadline = format!(" --timeout {}s", DEADLINE.as_secs());
    // A frozen agent keeps its link open and answers nothing, which is the worst way to be dead.
    agents
        .iter()
        .step_by(CLUSTERS / DEAD)
        .try_for_each(|agent| signal(agent.process.id(), Signal::STOP))?;
    let frozen = row("50 frozen, deadline 3 s", rounds.min(3), &hub, || {
        query(&with_deadline, CLUSTERS - DEAD)
    })?;
    agents.iter_mut().step_by(CLUSTERS / DEAD).for_each(|agent| agent.process.kill());
    row("50 killed, deadline 3 s", rounds, &hub, || query(&with_deadline, CLUSTERS - DEAD))?;
    println!();
    target(
        first.max(whole) <= 2.0,
        &format!("500 clusters answer within 2 s ({first:.2} s, then {whole:.2} s)"),
    );
    target(
        frozen - whole <= DEADLINE.as_secs_f64(),
        &format!("50 dead ones add no more than the deadline ({:+.2} s)", frozen - whole),
    );
    Ok(())
}
