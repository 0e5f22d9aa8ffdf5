//! `cargo xtask bench`: each part prints a Markdown table, and whether its targets are met.

mod access;
mod addon;
mod balancer;
mod distance;
mod edge;
mod first_pod;
mod fleet;
mod gitops;
mod h2load;
mod hosted_plane;
mod idle_plane;
mod keystroke;
mod paths;
mod plane;
mod proxies;
mod query;
mod recovery;
mod rollout;
mod s3;
mod stalled;
mod thin_line;
mod wait;
mod wrk;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use towline_testkit::{is_root, programs};

use crate::cargo::build_towline;
use crate::debian;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The parts to run [default: all]
    parts: Vec<Part>,
    /// How many times every path is measured, in turn
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u8).range(1..))]
    rounds: u8,
    /// How long each measurement lasts
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..))]
    seconds: u8,
    /// How many agents the fleet has. Each takes about 3 MiB
    #[arg(long, default_value_t = 2000, value_parser = clap::value_parser!(u16).range(1..))]
    agents: u16,
    /// How many Ingresses the edge follows
    #[arg(long, default_value_t = 10_000, value_parser = clap::value_parser!(u16).range(1..))]
    ingresses: u16,
    /// How many HTTPRoutes the edge follows
    #[arg(long, default_value_t = 5000, value_parser = clap::value_parser!(u16).range(50..))]
    routes: u16,
    /// Measure this binary, and build none
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,
    /// In the parts `proxies` and `edge`, compare with this other build of towline, and not with other programs
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Part {
    /// Latency, rate, CPU and memory beside other ways to the same nginx
    Proxies,
    /// The rate with an ID token and the audit log, beside that with neither
    Access,
    /// Latency and memory while 50 streams are stalled
    Stalled,
    /// One stream over a line with a long round trip; needs root
    Distance,
    /// A deploy job, and a keystroke beside a download, over 100 ms and 10 Mbit/s; needs root
    ThinLine,
    /// How long faults are felt, and what a hop between replicas costs
    Recovery,
    /// Memory and return time of a large fleet, and of a tenth of it
    Fleet,
    /// `towline fleet get` over 500 agents, also with 50 of them dead
    Query,
    /// The echo of a key in `kubectl exec`, with and without recording; needs root
    Keystroke,
    /// `towline wait` beside `kubectl wait`
    Wait,
    /// `towline addon apply` beside `kubectl apply --server-side`, and how soon drift is mended
    Addon,
    /// From a webhook to the objects applied, on 1, 20 and 200 clusters, and the cost of an idle source
    Gitops,
    /// Creating and waking a local plane, beside the start of bare etcd and kube-apiserver
    Plane,
    /// The CPU of a local plane that has nothing to do, on an old and a current etcd
    IdlePlane,
    /// Creating and waking a hosted plane, with and without high availability; needs root
    HostedPlane,
    /// From `plane create` to a first running pod, on a machine from a pool; needs root
    FirstPod,
    /// The edge's CPU beside nginx, HAProxy and Traefik, and its pace and memory with many Ingresses; needs root
    Edge,
    /// An HTTPRoute's CPU beside an Ingress and Traefik, and the edge's pace and memory with many; needs root
    Gateway,
    /// The firewall's CPU beside nginx with libmodsecurity, and as bodies grow; needs root
    Firewall,
    /// `kubectl rollout status` on a real node, directly and through nginx and the hub; needs root
    Rollout,
    /// How soon the balancer's routes reach a router and leave it, and its memory with 4,000; needs root
    Balancer,
    /// The S3 service beside MinIO, SeaweedFS and Garage; needs root
    S3,
    /// A page of the S3 service's listing in a large bucket, and in one ten times as large
    Listing,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let wants = |part| args.parts.is_empty() || args.parts.contains(&part);
    debian::install(debian::BENCHMARKS)?;
    programs::fetch(programs::KUBECTL)?;
    let towline = match &args.binary {
        Some(file) => file.canonicalize()?,
        None => build_towline("--release")?,
    };
    let duration = Duration::from_secs(args.seconds.into());
    if wants(Part::Proxies) {
        match &args.baseline {
            Some(file) => {
                proxies::run_beside(&towline, &file.canonicalize()?, args.rounds, duration)?
            }
            None => proxies::run(&towline, args.rounds, duration)?,
        }
    }
    if wants(Part::Access) {
        access::run(&towline, args.rounds, duration)?;
    }
    if wants(Part::Stalled) {
        stalled::run(&towline, duration)?;
    }
    if (wants(Part::Distance) || wants(Part::ThinLine)) && !is_root() {
        println!("\nLong and thin lines were not measured: they need root.");
    } else {
        if wants(Part::Distance) {
            debian::install(&["iproute2"])?;
            distance::run(&towline, duration * args.rounds.into())?;
        }
        if wants(Part::ThinLine) {
            debian::install(debian::NODE)?;
            programs::fetch(programs::ALL)?;
            thin_line::run(&towline, args.rounds)?;
        }
    }
    if wants(Part::Recovery) {
        recovery::run(&towline, args.rounds, duration)?;
    }
    if wants(Part::Fleet) {
        programs::fetch(programs::CONTROL_PLANE)?;
        fleet::run(&towline, args.agents.into())?;
    }
    if wants(Part::Query) {
        debian::install(&["time"])?;
        programs::fetch(programs::CONTROL_PLANE)?;
        query::run(&towline, args.rounds)?;
    }
    if wants(Part::Keystroke) && !is_root() {
        println!("\nThe keystroke was not measured: it needs root.");
    } else if wants(Part::Keystroke) {
        debian::install(debian::NODE)?;
        programs::fetch(programs::ALL)?;
        keystroke::run(&towline, args.rounds)?;
    }
    if wants(Part::Wait) {
        programs::fetch(programs::CONTROL_PLANE)?;
        wait::run(&towline, args.rounds)?;
    }
    if wants(Part::Addon) {
        programs::fetch(programs::CONTROL_PLANE)?;
        addon::run(&towline, args.rounds)?;
    }
    if wants(Part::Gitops) {
        debian::install(debian::SOURCES)?;
        programs::fetch(programs::CONTROL_PLANE)?;
        gitops::run(&towline, args.rounds)?;
    }
    if wants(Part::Plane) {
        programs::fetch(programs::CONTROL_PLANE)?;
        plane::run(&towline, args.rounds)?;
    }
    if wants(Part::IdlePlane) {
        programs::fetch(programs::CONTROL_PLANE)?;
        idle_plane::run(&towline)?;
    }
    if wants(Part::HostedPlane) && !is_root() {
        println!("\nThe hosted plane was not measured: it needs root.");
    } else if wants(Part::HostedPlane) {
        debian::install(debian::NODE)?;
        programs::fetch(programs::ALL)?;
        hosted_plane::run(&towline, args.rounds)?;
    }
    if wants(Part::FirstPod) && !is_root() {
        println!("\nThe first pod was not measured: it needs root.");
    } else if wants(Part::FirstPod) {
        debian::install(&[debian::NODE, &["systemd"]].concat())?;
        first_pod::run(&towline, args.rounds)?;
    }
    let wants_edge = [Part::Edge, Part::Gateway, Part::Firewall].into_iter().any(wants);
    if wants_edge && !is_root() {
        println!("\nThe edge was not measured: it needs root.");
    } else if wants_edge {
        debian::install(debian::EDGE_BENCHMARK)?;
        programs::fetch(programs::CONTROL_PLANE)?;
        if wants(Part::Edge) {
            match &args.baseline {
                Some(baseline) => edge::run_beside(&towline, baseline, args.rounds, duration)?,
                None => edge::run(&towline, args.rounds, duration, args.ingresses.into())?,
            }
        }
        if wants(Part::Gateway) {
            edge::run_gateway(&towline, args.rounds, duration, args.routes.into())?;
        }
        if wants(Part::Firewall) {
            edge::run_firewall(&towline, args.rounds, duration)?;
        }
    }
    if wants(Part::Rollout) && !is_root() {
        println!("\nThe rollout was not measured: it needs root.");
    } else if wants(Part::Rollout) {
        debian::install(debian::NODE)?;
        programs::fetch(programs::ALL)?;
        rollout::run(&towline, args.rounds)?;
    }
    if wants(Part::Balancer) && !is_root() {
        println!("\nThe balancer was not measured: it needs root.");
    } else if wants(Part::Balancer) {
        debian::install(&["bird2", "curl", "frr", "iproute2"])?;
        programs::fetch(programs::CONTROL_PLANE)?;
        balancer::run(&towline, args.rounds)?;
    }
    if wants(Part::Listing) {
        s3::listings(&towline, args.rounds, duration)?;
    }
    if wants(Part::S3) && !is_root() {
        println!("\nThe S3 service was not measured: it needs root.");
    } else if wants(Part::S3) {
        debian::install(&["iproute2"])?;
        s3::run(&towline, args.rounds, duration)?;
    }
    Ok(())
}

fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut sorted: Vec<f64> = values.into_iter().collect();
    sorted.sort_by(f64::total_cmp);
    (sorted[(sorted.len() - 1) / 2] + sorted[sorted.len() / 2]) / 2.0
}

fn table_head(titles: &[&str]) {
    println!("\n| {} |\n|---|{}", titles.join(" | "), "---:|".repeat(titles.len() - 1));
}

fn target(met: bool, text: &str) {
    println!("{}: {text}", if met { "met" } else { "MISSED" });
}

fn resident_mib(ids: &[u32]) -> Result<f64> {
    let kib: u64 = ids.iter().map(|id| towline_testkit::resident_kib(*id)).sum::<Result<_>>()?;
    Ok(kib as f64 / 1024.0)
}

/// Formats samples as their median, followed by their range in brackets.
fn median_and_range(samples: impl Iterator<Item = f64> + Clone, decimals: usize) -> String {
    let least = samples.clone().fold(f64::MAX, f64::min);
    let most = samples.clone().fold(0.0, f64::max);
    format!("{:.decimals$} ({least:.decimals$} to {most:.decimals$})", median(samples))
}
