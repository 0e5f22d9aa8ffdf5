//! What an ID token and the audit log cost.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use towline_testkit::{FakeApiServer, Hub, Issuer, Run};

use super::{median, paths, table_head, target, wrk};

const CONNECTIONS: u32 = 32;
const GRANTS: usize = 1000;
/// A path as long as a real request's, since the audit log stores the path.
const PATH: &str = "/api/v1/namespaces/shop/configmaps/settings";

fn grant(number: usize) -> Value {
    let project = if number == 0 { "shop/*".to_owned() } else { format!("team{number}/*") };
    let spec = json!({"issuer": "gitlab", "claims": {"project_path": project, "ref_protected": "true"}, "clusters": {}, "groups": ["deployers"]});
    json!({"apiVersion": "towline.dev/v1", "kind": "Grant", "metadata": {"name": format!("grant-{number}")}, "spec": spec})
}

pub(super) fn run(binary: &Path, rounds: u8, duration: Duration) -> Result<()> {
    let upstream = FakeApiServer::start(&format!(
        "location = {PATH} {{ return 200 '{}'; }}",
        "x".repeat(1024)
    ))?;
    let issuer = Issuer::start()?;
    let hubs =
        [Hub::start(binary, &["--no-audit"])?, Hub::start(binary, &[])?, Hub::start(binary, &[])?];
    let mut endpoints =
        hubs.iter().map(|hub| paths::through(hub, &upstream, &[])).collect::<Result<Vec<_>>>()?;
    let objects: Value =
        [issuer.object("gitlab", "gitlab")?].into_iter().chain((0..GRANTS).map(grant)).collect();
    hubs[2].cli("apply -f -").run_with(&objects.to_string())?.ok()?;
    endpoints[2].token = issuer.gitlab_token(&json!({}))?;

    let mut samples = [const { Vec::new() }; 3];
    let mut sent = wrk::run(&endpoints[2], PATH, 1, Duration::from_secs(1))?.requests;
    for round in 0..usize::from(rounds) {
        eprintln!("Round {} of {rounds}", round + 1);
        for index in (0..endpoints.len()).map(|turn| (turn + round) % endpoints.len()) {
            let processes = endpoints[index].processes()?;
            let before = paths::cpu_seconds(&processes)?;
            let report = wrk::run(&endpoints[index], PATH, CONNECTIONS, duration)?;
            // The audit log's last batch is part of the cost.
            hubs[index].cli("audit --limit 1").ok()?;
            sent += if index == 2 { report.requests } else { 0.0 };
            samples[index].push((
                report.per_second,
                (paths::cpu_seconds(&processes)? - before) * 1e6 / report.requests,
            ));
        }
    }
    // The ratio is taken within each round, since the machine's speed drifts.
    let ratio = |index: usize| {
        median(samples[index].iter().zip(&samples[0]).map(|(own, base)| own.0 / base.0))
    };
    table_head(&["caller", "requests/s", "of the first", "CPU µs/request"]);
    let id_token = format!("ID token of {} bytes, audit", endpoints[2].token.len());
    for (index, name) in ["hub token, no audit", "hub token, audit", &id_token].iter().enumerate() {
        let of = |figure: fn(&(f64, f64)) -> f64| median(samples[index].iter().map(figure));
        println!(
            "| {name} | {:.0} | {:.2} | {:.1} |",
            of(|sample| sample.0),
            ratio(index),
            of(|sample| sample.1)
        );
    }

    ensure!(hubs[2].metric("audit_lost_total")? == 0, "the audit log lost events");
    let started = Instant::now();
    hubs[2].cli("audit --name absent").ok()?;
    let search = started.elapsed();
    let bytes = hubs[2].file("towline.db").metadata()?.len();
    println!(
        "\n{sent:.0} events, none lost, take {:.0} bytes each on disk; a search through all takes {search:.1?}.\n",
        bytes as f64 / sent
    );
    target(
        ratio(2) >= 0.9,
        &format!("90% of the requests a second with an ID token and audit ({:.2} times)", ratio(2)),
    );
    Ok(())
}
