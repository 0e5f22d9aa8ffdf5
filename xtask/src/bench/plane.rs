//! How long a local plane takes to create and to wake, beside bare etcd and kube-apiserver with the same flags.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use towline_testkit::{ControlPlane, Hub, Run, scratch};

use super::{median, median_and_range, table_head, target};

/// Lets the controllers finish starting, so that a plane wakes with all that they write.
const SETTLING: Duration = Duration::from_secs(3);

fn timed(work: impl FnOnce() -> Result<()>) -> Result<f64> {
    let start = Instant::now();
    work().map(|()| start.elapsed().as_secs_f64())
}

/// Returns the seconds until `/readyz` passes, first with no data and then with the first start's data.
fn bare(runtime: &tokio::runtime::Runtime) -> Result<[f64; 2]> {
    let dir = scratch("bare")?;
    let plane = ControlPlane::new(dir.path(), "cluster.local", None)?;
    let first = timed(|| runtime.block_on(plane.serve()))?;
    plane.kill();
    Ok([first, timed(|| runtime.block_on(plane.serve()))?])
}

/// Returns the seconds that `plane create` and `plane wake` take.
pub(super) fn create_and_wake(hub: &Hub, flags: &str) -> Result<[f64; 2]> {
    let order = |arguments: &str| timed(|| hub.cli(&format!("plane {arguments}")).ok().map(drop));
    let create = order(&format!("create dev {flags}"))?;
    std::thread::sleep(SETTLING);
    order("hibernate dev")?;
    let wake = order("wake dev")?;
    order("delete dev --yes").map(|_| [create, wake])
}

pub(super) fn run(binary: &Path, rounds: u8) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let hub = Hub::start(binary, &[])?;
    let mut samples = [Vec::new(), Vec::new()];
    // An API server's start varies by more than towline adds, so there are more rounds. The first round
    // only fills the page cache.
    for round in 0..=usize::from(rounds) * 2 {
        for index in [round % 2, 1 - round % 2] {
            let times = if index == 0 { bare(&runtime)? } else { create_and_wake(&hub, "")? };
            samples[index].extend((round > 0).then_some(times));
        }
    }
    table_head(&["", "bare s", "towline s", "ratio"]);
    let ratios = [(0, "create"), (1, "wake")].map(|(when, name)| {
        let [bare, own] = samples.each_ref().map(|all| all.iter().map(move |times| times[when]));
        let ratio = median(own.clone()) / median(bare.clone());
        let [bare, own] = [bare, own].map(|times| median_and_range(times, 2));
        println!("| {name} | {bare} | {own} | {ratio:.2} |");
        (name, ratio)
    });
    println!();
    for (name, ratio) in ratios {
        target(ratio <= 1.2, &format!("a {name} takes at most 1.2 times as long ({ratio:.2})"));
    }
    Ok(())
}
