//! The CPU that a local plane takes with nothing to do, on the pinned etcd and on the one that hosted planes run.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use towline_testkit::{Hub, Run, current_etcd};

use super::paths::cpu_seconds;
use super::{table_head, target};

/// The controllers have finished starting by then.
const SETTLING: Duration = Duration::from_secs(45);
const PERIOD: Duration = Duration::from_secs(60);
const COLUMNS: [&str; 5] =
    ["etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "towline"];

/// Returns the CPU seconds of each program that runs in `folder`, by the program's column.
fn cpu_times(folder: &Path) -> Result<BTreeMap<&'static str, f64>> {
    let mut times = BTreeMap::new();
    for process in std::fs::read_dir("/proc")?.flatten() {
        if process.path().join("cwd").read_link().is_ok_and(|cwd| cwd.starts_with(folder)) {
            let program = process.path().join("exe").read_link()?;
            let column =
                COLUMNS.into_iter().find(|column| program.ends_with(column)).unwrap_or("towline");
            times.insert(column, cpu_seconds(&[process.file_name().to_string_lossy().parse()?])?);
        }
    }
    Ok(times)
}

/// Returns each program's percentage of one core.
fn measure(binary: &Path, hub_flags: &[&str], plane_flags: &str) -> Result<[f64; 5]> {
    let hub = Hub::start(binary, hub_flags)?;
    hub.cli(&format!("plane create dev {plane_flags}")).ok()?;
    std::thread::sleep(SETTLING);
    let before = cpu_times(&hub.file("planes"))?;
    let start = Instant::now();
    std::thread::sleep(PERIOD);
    let after = cpu_times(&hub.file("planes"))?;
    Ok(COLUMNS.map(|name| (after[name] - before[name]) / start.elapsed().as_secs_f64() * 100.0))
}

pub(super) fn run(binary: &Path) -> Result<()> {
    let programs = current_etcd::plane_programs()?;
    let current = format!("--plane-programs={}", programs.path().display());
    let rows = [
        ("etcd 3.4.16", measure(binary, &[], "")?),
        ("etcd 3.6.5", measure(binary, &[&current], "")?),
        ("etcd 3.6.5, recording its changes", measure(binary, &[&current], "--history 1d")?),
    ];
    table_head(&[
        "% of a core",
        "etcd",
        "API server",
        "controller manager",
        "scheduler",
        "agent",
        "in all",
    ]);
    for (name, shares) in rows {
        let total: f64 = shares.iter().sum();
        println!(
            "| {name} | {} | {total:.1} |",
            shares.map(|share| format!("{share:.1}")).join(" | ")
        );
    }
    println!();
    for (name, shares) in rows {
        let total: f64 = shares.iter().sum();
        target(
            total < 8.0,
            &format!("an idle plane on {name} takes under 8% of a core ({total:.1}%)"),
        );
    }
    Ok(())
}
