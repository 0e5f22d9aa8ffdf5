//! `towline addon apply` beside `kubectl apply --server-side`, and an agent correcting drift, on a real API server.

use std::path::Path;
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use towline_testkit::{Cluster, Http, Hub, Run};

use super::{median, resident_mib, table_head, target};

const MANY: usize = 1000;
const ALL: usize = 10_000;
const EDITS: usize = 20;

struct Fixture<'a> {
    cluster: Cluster,
    http: Http,
    binary: &'a Path,
}

fn manifests(count: usize) -> String {
    let one = |number| {
        let settings: String =
            (0..10).map(|index| format!("  setting-{index}: value-{number}-{index}\n")).collect();
        format!(
            "---\napiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: map-{number}\n  labels: {{app: shop}}\ndata:\n{settings}"
        )
    };
    (0..count).map(one).collect()
}

fn seconds(command: &mut Command) -> Result<f64> {
    let started = Instant::now();
    ensure!(command.stdout(Stdio::null()).status()?.success());
    Ok(started.elapsed().as_secs_f64())
}

impl Fixture<'_> {
    /// Returns the API server's count of writes to ConfigMaps and Secrets.
    fn writes(&self) -> Result<u64> {
        let metrics = self.http.get("/metrics")?.text()?;
        let has = |line: &str, label: &str, values: &[&str]| {
            values.iter().any(|value| line.contains(&format!("{label}=\"{value}\"")))
        };
        let is_write = |line: &&str| {
            line.starts_with("apiserver_request_total{")
                && has(line, "resource", &["configmaps", "secrets"])
                && !has(line, "verb", &["GET", "LIST", "WATCH"])
        };
        metrics
            .lines()
            .filter(is_write)
            .map(|line| Ok(line.rsplit(' ').next().unwrap_or_default().parse::<u64>()?))
            .sum()
    }

    fn namespace(&self, name: &str) -> Result<()> {
        self.cluster.direct.kubectl(&format!("create namespace {name}")).ok()?;
        self.cluster
            .direct
            .kubectl(&format!("wait -n {name} --for create configmap/kube-root-ca.crt"))
            .ok()
            .map(drop)
    }

    /// Returns the seconds of a first apply, the seconds of an unchanged apply, and the latter's writes.
    fn applies(&self, name: &str, count: usize, with_towline: bool) -> Result<[f64; 3]> {
        self.namespace(name)?;
        let env = &self.cluster.direct;
        let file = format!("{name}.yaml");
        std::fs::write(env.home().join(&file), manifests(count))?;
        let mut apply = if with_towline {
            env.command(self.binary)
        } else {
            env.kubectl("apply --server-side")
        };
        apply
            .args(if with_towline { vec!["addon", "apply", name] } else { Vec::new() })
            .args(["-n", name, "-f", &file]);
        let first = seconds(&mut apply)?;
        let before = self.writes()?;
        Ok([first, seconds(&mut apply)?, (self.writes()? - before) as f64])
    }

    /// Returns how many Secrets hold an addon's inventory and history, and the KiB of the largest.
    fn inventory_size(&self, name: &str) -> Result<(usize, usize)> {
        let list: Value = self
            .cluster
            .direct
            .kubectl(&format!("get secrets -n kube-system -l towline.dev/inventory={name} -o json"))
            .ok()?
            .parse()?;
        let sizes = list["items"]
            .as_array()
            .context("no list")?
            .iter()
            .map(|secret| secret["data"].to_string().len() * 3 / 4 / 1024);
        Ok((sizes.clone().count(), sizes.max().unwrap_or(0)))
    }

    /// Returns the milliseconds from sending each edit until a read shows it undone, and the agent's MiB.
    fn drift_corrections(&self) -> Result<(Vec<f64>, f64)> {
        self.namespace("kept")?;
        let hub = Hub::start(self.binary, &[])?;
        let agent = hub.connect("one", self.cluster.plane.admin_kubeconfig(), &[])?;
        let spec = json!({"clusters": {}, "namespace": "kept", "source": {"files": {"all.yaml": manifests(MANY)}}});
        let addon = json!({"apiVersion": "towline.dev/v1", "kind": "Addon", "metadata": {"name": "kept"}, "spec": spec});
        hub.cli("apply --wait -f -").run_with(&addon.to_string())?.ok()?;
        let patcher = self.http.with("Content-Type: application/merge-patch+json");
        let one = |number| {
            sleep(Duration::from_secs(1));
            let path = format!("/api/v1/namespaces/kept/configmaps/map-{}", number * 37);
            let started = Instant::now();
            ensure!(
                patcher
                    .send("PATCH", &path, r#"{"data": {"setting-0": "edited"}}"#)?
                    .text()?
                    .contains("edited")
            );
            while self.http.get(&path)?.text()?.contains("edited") {
                ensure!(
                    started.elapsed().as_secs() < 60,
                    "it is not mended:\n{}",
                    agent.process.log()
                );
                sleep(Duration::from_millis(10));
            }
            Ok(started.elapsed().as_secs_f64() * 1000.0)
        };
        Ok(((0..EDITS).map(one).collect::<Result<_>>()?, resident_mib(&[agent.process.id()])?))
    }
}

pub(super) fn run(binary: &Path, rounds: u8) -> Result<()> {
    let cluster = Cluster::start()?;
    let fixture = Fixture { http: cluster.http()?, cluster, binary };
    let mut runs = [Vec::new(), Vec::new()];
    for round in 0..usize::from(rounds) {
        for program in [round % 2, 1 - round % 2] {
            runs[program].push(fixture.applies(
                &format!("run-{round}-{program}"),
                MANY,
                program == 1,
            )?);
        }
    }
    let most_writes = runs[1].iter().map(|run| run[2]).fold(0.0, f64::max);
    let [kubectl, many] =
        runs.map(|runs| [0, 1, 2].map(|column| median(runs.iter().map(|run| run[column]))));
    let (drift_corrections, agent_mib) = fixture.drift_corrections()?;
    let all = fixture.applies("all", ALL, true)?;
    let (secrets, largest) = fixture.inventory_size("all")?;

    table_head(&["apply", "first, s", "unchanged, s", "writes when unchanged"]);
    for (name, [first, again, writes]) in [
        ("kubectl, 1,000 objects", kubectl),
        ("towline, 1,000 objects", many),
        ("towline, 10,000 objects", all),
    ] {
        println!("| {name} | {first:.2} | {again:.2} | {writes} |");
    }
    let slowest = drift_corrections.iter().copied().fold(0.0, f64::max);
    let [first, again] = [0, 1].map(|column| kubectl[column] / many[column]);
    let growth = [0, 1].map(|column| all[column] / many[column]);
    println!("\nThe agent that keeps 1,000 objects takes {agent_mib:.1} MiB.\n");
    target(first >= 2.5, &format!("a first apply 2.5 times as fast as kubectl ({first:.2} times)"));
    target(
        again >= 5.0 && most_writes + all[2] == 0.0,
        &format!(
            "an unchanged one 5 times as fast, with no write ({again:.1} times, {most_writes} writes)"
        ),
    );
    target(
        slowest < 1000.0,
        &format!(
            "drift mended within 1 s (median {:.0} ms, slowest of {EDITS} {slowest:.0} ms)",
            median(drift_corrections)
        ),
    );
    target(
        growth.iter().all(|times| *times <= 12.0),
        &format!(
            "ten times the objects in at most 12 times the time ({:.1} and {:.1} times)",
            growth[0], growth[1]
        ),
    );
    target(
        largest < 1024,
        &format!("the inventory of 10,000 fits ({secrets} Secrets, the largest {largest} KiB)"),
    );
    Ok(())
}
