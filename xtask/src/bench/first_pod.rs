//! How long it takes from `plane create` to a first running pod, on a clean machine from a pool.

use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result};
use serde_json::json;
use towline_testkit::{Hub, MachineRoom, Netns, Run, eventually};

use super::{median_and_range, table_head};

const MILESTONES: [&str; 3] = ["the API answers", "the node is ready", "the pod runs"];

/// Returns the seconds until each of [`MILESTONES`]. The pod is created as soon as the API answers.
fn measure(hub: &Hub) -> Result<[f64; 3]> {
    let spec = json!({"images": {"dns": "coredns:local"}, "extensions": [{"name": "ssh-pool"}]});
    let plane = json!({"apiVersion": "towline.dev/v1", "kind": "Plane", "metadata": {"name": "dev"}, "spec": spec});
    let start = Instant::now();
    let seconds = |_| start.elapsed().as_secs_f64();
    hub.cli("apply -f -").run_with(&plane.to_string())?.ok()?;
    let env = hub.kube_env("dev")?;
    let api = env.kubectl("get --raw /readyz").ok().map(seconds)?;
    eventually("the pod is created", || {
        env.kubectl("run first --image busybox:local --command sleep 3600").ok()
    })?;
    let wait = |what: &str| env.kubectl(&format!("wait --timeout 100s {what}")).ok().map(seconds);
    wait("node/m1 --for create")?;
    let times =
        [api, wait("node/m1 --for condition=Ready")?, wait("pod/first --for condition=Ready")?];
    hub.cli("plane delete dev --yes").ok().map(|_| times)
}

pub(super) fn run(binary: &Path, rounds: u8) -> Result<()> {
    MachineRoom::fetch()?;
    let samples = Netns::new()?.enter(|| {
        let room = MachineRoom::start()?;
        let address = MachineRoom::ADDRESS;
        let url = format!("--url=https://{address}:8443");
        let hub = Hub::start_on(
            binary,
            8443,
            &["--listen", "0.0.0.0:8443", &url, "--plane-address", address],
        )?;
        let machine = room.machine(1, "")?;
        let pool = room.pool(&hub, &room.inventory(&[&machine])?)?;
        // The first round only fills the page cache.
        let all: Result<Vec<_>> = (0..=rounds).map(|_| measure(&hub)).collect();
        all.map(|all| all[1..].to_vec()).with_context(|| pool.log())
    })?;
    table_head(&["from the creation of a plane until", "s"]);
    for (index, milestone) in MILESTONES.into_iter().enumerate() {
        let times = samples.iter().map(|times| times[index]);
        println!("| {milestone} | {} |", median_and_range(times, 1));
    }
    Ok(())
}
