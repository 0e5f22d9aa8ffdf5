//! How much longer `kubectl rollout status` takes through nginx and the hub than directly.

use std::path::Path;
use std::time::Instant;

use anyhow::Result;
use towline_testkit::{KubeEnv, PrivateCluster, Run};

use super::{median, table_head, target};

/// Returns the milliseconds that `rollout status` takes right after the apply, and again after the rollout.
fn measure(env: &KubeEnv, direct: &KubeEnv) -> Result<[f64; 2]> {
    env.kubectl("apply -f -").run_with(PrivateCluster::deployment())?.ok()?;
    let timed = || {
        let start = Instant::now();
        env.kubectl("rollout status deployment/web --timeout 5s").ok()?;
        anyhow::Ok(start.elapsed().as_secs_f64() * 1000.0)
    };
    let times = [timed()?, timed()?];
    direct.kubectl("delete deployment web --cascade=foreground").ok()?;
    // The kubelet tears pods down after they have left the API, which would slow the next ones.
    std::thread::sleep(std::time::Duration::from_secs(3));
    Ok(times)
}

pub(super) fn run(binary: &Path, rounds: u8) -> Result<()> {
    let site = PrivateCluster::start(binary)?;
    let endpoints = [&site.single_node.cluster.direct, &site.tunnelled];
    let mut samples = [Vec::new(), Vec::new()];
    // Starting pods takes far longer, and varies far more, than what is measured, so there are more rounds.
    for round in 0..=usize::from(rounds) * 4 {
        for index in [round % 2, 1 - round % 2] {
            let times = measure(endpoints[index], &site.single_node.cluster.direct)?;
            // The first round fills kubectl's caches.
            samples[index].extend((round > 0).then_some(times));
        }
    }
    table_head(&["rollout status", "direct ms", "through the hub ms"]);
    let mut added = Vec::new();
    for (when, name) in ["at once", "after the rollout"].into_iter().enumerate() {
        let [direct, tunnelled] =
            samples.each_ref().map(|all| all.iter().map(|times| times[when]).collect::<Vec<_>>());
        let shown = |times: &[f64]| {
            let (least, most) = times.iter().fold((f64::MAX, 0.0_f64), |(least, most), time| {
                (least.min(*time), most.max(*time))
            });
            format!("{:.0} ({least:.0} to {most:.0})", median(times.iter().copied()))
        };
        println!("| {name} | {} | {} |", shown(&direct), shown(&tunnelled));
        added.push((name, median(tunnelled) - median(direct)));
    }
    println!();
    for (name, added) in added {
        target(added <= 200.0, &format!("at most 200 ms longer, {name} ({added:+.0} ms)"));
    }
    Ok(())
}
