//! How long a key takes to echo in `kubectl exec -it`, with and without recording.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use towline_testkit::{Hub, KubeEnv, Run, Shell, SingleNodeCluster};

use super::{median, table_head, target};

const KEYS_PER_ROUND: usize = 400;

/// Starts a program that leaves the echo to the pod's terminal.
fn open(env: &KubeEnv) -> Result<Shell> {
    let mut shell =
        Shell::start(env, "kubectl exec -it pod -- sh -c 'echo ready; cat > /dev/null'")?;
    shell.shows("ready")?;
    Ok(shell)
}

fn measure(binary: &Path, node: &SingleNodeCluster, rounds: u8) -> Result<()> {
    let direct = &node.cluster.direct;
    direct.kubectl("run pod --image busybox:local --stdin --tty --attach=false").ok()?;
    direct.kubectl("wait pod/pod --for condition=Ready --timeout 100s").ok()?;
    let hubs = [Hub::start(binary, &["--record-sessions", "none"])?, Hub::start(binary, &[])?];
    let kubeconfig = node.cluster.plane.admin_kubeconfig();
    let _agents =
        [hubs[0].connect("one", kubeconfig, &[])?, hubs[1].connect("one", kubeconfig, &[])?];
    let homes = [hubs[0].kube_env("one")?, hubs[1].kube_env("one")?];
    let mut shells = [open(direct)?, open(&homes[0])?, open(&homes[1])?];
    let mut samples = [Vec::new(), Vec::new(), Vec::new()];
    for number in 0..KEYS_PER_ROUND * usize::from(rounds) {
        for index in (0..3).map(|turn| (turn + number) % 3) {
            let (key, echo) = if number % 80 == 79 { ("\r", "\n") } else { ("x", "x") };
            std::thread::sleep(Duration::from_millis(3));
            let start = Instant::now();
            shells[index].press(key)?;
            shells[index].shows(echo)?;
            samples[index].push(start.elapsed().as_secs_f64() * 1000.0);
        }
    }
    ensure!(
        hubs[1].cli("session list").ok()?.contains("default/pod"),
        "the session was not recorded"
    );
    table_head(&["echo of a key", "median ms", "99th percentile ms"]);
    let mut figures = Vec::new();
    for (name, mut times) in
        ["direct", "through the hub", "through the hub, recorded"].into_iter().zip(samples)
    {
        times.sort_by(f64::total_cmp);
        let [middle, tail] = [median(times.iter().copied()), times[times.len() * 99 / 100]];
        println!("| {name} | {middle:.3} | {tail:.3} |");
        figures.push(middle);
    }
    println!();
    let added = figures[2] - figures[1];
    target(added < 1.0, &format!("recording adds under 1 ms to a keystroke ({added:+.3} ms)"));
    Ok(())
}

pub(super) fn run(binary: &Path, rounds: u8) -> Result<()> {
    let node = SingleNodeCluster::start(binary, "cluster.local")?;
    node.inside.enter(|| measure(binary, &node, rounds))
}
