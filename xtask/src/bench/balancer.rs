//! How soon the balancer's routes reach a router's kernel and leave it, and what 4,000 of them cost.

use std::io::{BufRead, BufReader};
use std::net::Ipv4Addr;
use std::path::Path;
use std::process::{Child, Stdio};
use std::sync::mpsc::{Receiver, sync_channel};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::json;
use towline_testkit::{
    Cluster, Http, Neighbour, Netns, Process, Router, RouterKind, Run, Signal, command, eventually,
    peak_resident_kib, signal,
};

use super::{median, median_and_range, table_head, target};

const NODE: Ipv4Addr = Ipv4Addr::new(10, 203, 0, 2);
const NEIGHBOUR: Neighbour<'static> =
    Neighbour { address: "10.203.0.2", asn: 64500, password: None, multihop_to: None };
const MANY: usize = 4000;
const FLOOD: u32 = 200_000;
const SERVICES: &str = "/api/v1/namespaces/default/services";

/// The changes to the pool's routes in a kernel's table, each with the time at which it was seen.
struct RouteMonitor {
    process: Child,
    changes: Receiver<(bool, Instant)>,
}

impl RouteMonitor {
    fn start(netns: &Netns) -> Result<Self> {
        let mut monitor = command("ip");
        monitor.args(["-rcvbuf", "50000000", "monitor", "route"]).stdout(Stdio::piped());
        let mut process = netns.enter(|| Ok(monitor.spawn()?))?;
        let lines = BufReader::new(process.stdout.take().context("no stdout")?).lines();
        let (sender, changes) = sync_channel(10 * MANY);
        std::thread::spawn(move || {
            let mut ours = lines.map_while(Result::ok).filter(|line| line.contains("198.18."));
            ours.try_for_each(|line| sender.send((!line.starts_with("Deleted"), Instant::now())))
        });
        Ok(Self { process, changes })
    }

    /// Waits for `count` routes to be added or deleted, and returns when the first and the last were.
    fn wait(&self, is_added: bool, count: usize) -> Result<[Instant; 2]> {
        let mut times = Vec::new();
        while times.len() < count {
            let (was_added, time) = self.changes.recv_timeout(Duration::from_secs(120))?;
            times.extend((was_added == is_added).then_some(time));
        }
        Ok([times[0], times[count - 1]])
    }
}

impl Drop for RouteMonitor {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

/// A node with the control plane, joined by a cable to a router's namespace.
struct Site<'a> {
    binary: &'a Path,
    cluster: Cluster,
    http: Http,
    node: Netns,
    gateway: Netns,
}

fn millis(start: Instant, end: Instant) -> f64 {
    end.duration_since(start).as_secs_f64() * 1000.0
}

impl<'a> Site<'a> {
    fn start(binary: &'a Path) -> Result<Self> {
        let (node, gateway) = (Netns::new()?, Netns::new()?);
        node.shell(&format!(
            "ip link add lan up type veth peer name lan netns {}; ip address add {NODE}/24 dev lan",
            gateway.id()
        ))?;
        gateway.shell("ip link set lan up; ip address add 10.203.0.8/24 dev lan")?;
        let mut cluster = node.enter(|| Cluster::dual_stack(NODE))?;
        cluster.direct.move_into(&node);
        let http = cluster.http()?;
        Ok(Self { binary, cluster, http, node, gateway })
    }

    fn balancer(&self, options: &str) -> Result<Process> {
        let kube_env = &self.cluster.direct;
        let mut balancer = command(self.binary);
        balancer
            .args("balancer --pool 198.18.0.0/19 --node-name bench --asn 64500 --peer".split(' '));
        balancer
            .arg(format!("10.203.0.8,asn={}{options}", Router::ASN))
            .env("KUBECONFIG", kube_env.kubeconfig());
        self.node
            .enter(|| Ok(Process::start(&mut balancer, &kube_env.home().join("balancer.log"))?))
    }

    /// Sends one request to the API server, and returns when it was begun.
    fn request(&self, method: &str, path: &str, body: &str) -> Result<Instant> {
        self.node.enter(|| {
            let began = Instant::now();
            let mut reply =
                self.http.with("Content-Type: application/json").send(method, path, body)?;
            ensure!(reply.status < 300, "{}", reply.text()?);
            Ok(began)
        })
    }

    fn create(&self, number: usize) -> Result<Instant> {
        let spec = json!({"type": "LoadBalancer", "allocateLoadBalancerNodePorts": false, "ports": [{"port": 80}]});
        let metadata =
            json!({"name": format!("web-{number}"), "labels": {"app": format!("web-{number}")}});
        self.request("POST", SERVICES, &json!({"metadata": metadata, "spec": spec}).to_string())
    }

    fn wait_for_bfd(&self) -> Result<()> {
        eventually("BFD is up", || {
            let status = self
                .cluster
                .direct
                .command(self.binary)
                .args(["balancer", "status", "-o", "json"])
                .ok()?;
            ensure!(
                serde_json::from_str::<serde_json::Value>(&status)?["sessions"][0]["bfdUp"] == true
            );
            Ok(())
        })
    }
}

/// Returns the times from the creation of a Service to its route, and from a node's death to the route's end.
fn one_route(site: &Site<'_>, kind: RouterKind, rounds: u8) -> Result<[Vec<f64>; 2]> {
    let _router = Router::start(kind, &site.gateway, &[NEIGHBOUR])?;
    let monitor = RouteMonitor::start(&site.gateway)?;
    let balancer = site.balancer(",bfd")?;
    site.wait_for_bfd()?;
    let mut new = Vec::new();
    for number in 0..4 * usize::from(rounds) {
        sleep(Duration::from_millis(300));
        let began = site.create(number)?;
        new.push(millis(began, monitor.wait(true, 1)?[0]));
        site.request("DELETE", &format!("{SERVICES}/web-{number}"), "")?;
        monitor.wait(false, 1)?;
    }
    site.create(0)?;
    let mut dead = Vec::new();
    for _ in 0..rounds {
        monitor.wait(true, 1)?;
        sleep(Duration::from_millis(3000 + fastrand::u64(..300)));
        site.wait_for_bfd()?;
        // A stopped process closes no connection, just as a node that has lost its power does not.
        let died = Instant::now();
        signal(balancer.id(), Signal::STOP)?;
        dead.push(millis(died, monitor.wait(false, 1)?[0]));
        signal(balancer.id(), Signal::CONT)?;
    }
    site.request("DELETE", &format!("{SERVICES}/web-0"), "")?;
    stop(balancer).map(|()| [new, dead])
}

fn stop(mut balancer: Process) -> Result<()> {
    signal(balancer.id(), Signal::TERM)?;
    eventually("the balancer has stopped", || balancer.exit_status().context("it runs")).map(drop)
}

fn peak_mib(process: &Process) -> Result<f64> {
    Ok(peak_resident_kib(process.id())? as f64 / 1024.0)
}

fn many_routes(site: &Site<'_>, rounds: u8) -> Result<()> {
    (0..MANY).try_for_each(|number| site.create(number).map(drop))?;
    let router = Router::start(RouterKind::Bird, &site.gateway, &[NEIGHBOUR])?;
    let monitor = RouteMonitor::start(&site.gateway)?;
    // Returns the seconds from the start of the process to the last route, and the peak memory a while later.
    let start_once = |router: &Router<'_>, sent: u32| -> Result<[f64; 2]> {
        let began = Instant::now();
        let balancer = site.balancer("")?;
        let seconds = millis(began, monitor.wait(true, MANY)?[1]) / 1000.0;
        sleep(Duration::from_secs(5));
        eventually("the router has sent its routes", || {
            ensure!(
                router
                    .ask("show protocols all bgp1")?
                    .contains(&format!("{MANY} imported, {sent} exported"))
            );
            Ok(())
        })?;
        let peak = peak_mib(&balancer)?;
        stop(balancer)?;
        monitor.wait(false, MANY).map(|_| [seconds, peak])
    };
    let first = start_once(&router, 0)?;
    let restarts = (0..rounds).map(|_| start_once(&router, 0)).collect::<Result<Vec<_>>>()?;
    drop(router);
    let flood: String = (0..FLOOD)
        .map(|n| format!("route {}/32 blackhole;", Ipv4Addr::from_bits(0x6440_0000 + n)))
        .collect();
    let router = Router::bird_with(
        &site.gateway,
        &[NEIGHBOUR],
        &format!("protocol static {{ ipv4; {flood} }}"),
    )?;
    let flooded = start_once(&router, FLOOD)?;

    table_head(&["4,000 Services", "from the start to the last route, s", "peak memory, MiB"]);
    let column = |index: usize| restarts.iter().map(move |run| run[index]);
    println!(
        "| that have addresses | {} | {} |",
        median_and_range(column(0), 2),
        median_and_range(column(1), 0)
    );
    println!(
        "| the same, while the router sends {FLOOD} routes | {:.2} | {:.0} |",
        flooded[0], flooded[1]
    );
    println!("| that have none yet | {:.2} | {:.0} |\n", first[0], first[1]);
    target(median(column(0)) <= 2.0, "4,000 addresses are announced within 2 s");
    target(
        column(1).chain([first[1], flooded[1]]).all(|peak| peak < 60.0),
        "the balancer stays under 60 MiB",
    );
    Ok(())
}

pub(super) fn run(binary: &Path, rounds: u8) -> Result<()> {
    let site = Site::start(binary)?;
    let kinds = [RouterKind::Bird, RouterKind::Frr];
    let measured =
        kinds.iter().map(|kind| one_route(&site, *kind, rounds)).collect::<Result<Vec<_>>>()?;
    table_head(&[
        "router",
        "from a new Service to its route, ms",
        "from a node's death to no route, ms",
    ]);
    for (kind, times) in kinds.iter().zip(&measured) {
        let [new, dead] = times.each_ref().map(|times| median_and_range(times.iter().copied(), 0));
        println!("| {kind:?} | {new} | {dead} |");
    }
    println!();
    target(
        measured.iter().all(|[new, _]| median(new.iter().copied()) <= 100.0),
        "a new Service has its route within 100 ms",
    );
    target(
        measured.iter().flat_map(|[_, dead]| dead).all(|time| *time <= 1000.0),
        "a dead node is out within 1 s",
    );
    site.gateway.shell("ip route flush root 198.18.0.0/15")?;
    many_routes(&site, rounds)
}
