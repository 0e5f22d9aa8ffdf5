//! `towline balancer`, always in network namespaces of the test's own.

pub(crate) mod addresses;
pub(crate) mod bgp;
pub(crate) mod nodes;
pub(crate) mod objects;
mod routed;
pub(crate) mod speakers;

use std::net::Ipv4Addr;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tempfile::TempDir;
use towline_testkit::{
    Cluster, KubeEnv, Netns, Process, Run, Signal, command, eventually, scratch, signal,
};

use crate::binary;

/// A bridge with 10.203.0.0/24 and fd00:203::/64 on it.
pub(crate) struct Lan(Netns);

impl Lan {
    pub(crate) fn new() -> Result<Self> {
        let switch = Netns::new()?;
        switch.shell("ip link add switch up type bridge")?;
        Ok(Self(switch))
    }

    /// Connects `host` to the bridge by an interface named `lan`, whose addresses and MAC end in `number`.
    pub(crate) fn plug(&self, host: &Netns, number: u8) -> Result<()> {
        self.0.shell(&format!(
            "ip link add port{number} type veth peer name lan address {} netns {}
            ip link set port{number} master switch up",
            mac(number),
            host.id()
        ))?;
        host.shell(&format!(
            "ip address add 10.203.0.{number}/24 dev lan
            ip address add fd00:203::{number}/64 dev lan nodad; ip link set lan up"
        ))
        .map(drop)
    }

    pub(crate) fn host(&self, number: u8) -> Result<Netns> {
        let host = Netns::new()?;
        self.plug(&host, number).map(|()| host)
    }

    fn set_port(&self, number: u8, state: &str) -> Result<()> {
        self.0.shell(&format!("ip link set port{number} {state}")).map(drop)
    }
}

fn mac(number: u8) -> String {
    format!("02:00:00:00:02:{number:02}")
}

/// A dual-stack control plane that runs on host 1 of a LAN.
struct LanCluster {
    cluster: Cluster,
    server: Netns,
    lan: Lan,
}

impl LanCluster {
    const SERVER: Ipv4Addr = Ipv4Addr::new(10, 203, 0, 1);

    fn start() -> Result<Self> {
        let lan = Lan::new()?;
        let server = lan.host(1)?;
        let mut cluster = server.enter(|| Cluster::dual_stack(Self::SERVER))?;
        cluster.direct.move_into(&server);
        Ok(Self { cluster, server, lan })
    }

    fn balancer(&self, host: &Netns, flags: &str) -> Result<Replica> {
        Replica::start(host, &seen_at(&self.cluster.direct, &Self::SERVER.to_string())?, flags)
    }
}

/// Writes a copy of the kubeconfig for a host that reaches the API server at `address`, and returns its path.
fn seen_at(kube_env: &KubeEnv, address: &str) -> Result<PathBuf> {
    let path = kube_env.home().join(address);
    if !path.exists() {
        let own = std::fs::read_to_string(kube_env.kubeconfig())?;
        std::fs::write(&path, own.replace("127.0.0.1", address))?;
    }
    Ok(path)
}

struct Replica {
    process: Process,
    _dir: TempDir,
}

impl Replica {
    fn start(host: &Netns, kubeconfig: &std::path::Path, flags: &str) -> Result<Self> {
        let dir = scratch("balancer")?;
        let mut balancer = command(binary());
        balancer.arg("balancer").args(flags.split_whitespace()).env("KUBECONFIG", kubeconfig);
        let process = host.enter(|| Ok(Process::start(&mut balancer, &dir.path().join("log"))?))?;
        Ok(Self { process, _dir: dir })
    }

    fn wait_for_log(&self, expected: &str) -> Result<()> {
        eventually(&format!("it says {expected:?}"), || {
            ensure!(self.process.log().contains(expected), "it said:\n{}", self.process.log());
            Ok(())
        })
    }

    fn stop(&mut self) -> Result<()> {
        signal(self.process.id(), Signal::TERM)?;
        let status = eventually("it ends", || self.process.exit_status().context("it runs"))?;
        ensure!(status.success(), "{}", self.process.log());
        Ok(())
    }
}

/// Returns a LoadBalancer Service with no selector and with the other fields of `spec`.
fn service(name: &str, annotations: Value, mut spec: Value) -> Value {
    spec["type"] = json!("LoadBalancer");
    spec["ports"] = json!([{"port": 80}]);
    json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": name, "annotations": annotations}, "spec": spec})
}

fn apply(kube_env: &KubeEnv, objects: &[Value]) -> Result<()> {
    let list = json!({"apiVersion": "v1", "kind": "List", "items": objects});
    kube_env.kubectl("apply -f -").run_with(&list.to_string())?.ok().map(drop)
}

/// Returns the Service's load balancer addresses, separated by spaces.
fn addresses_of(kube_env: &KubeEnv, name: &str) -> Result<String> {
    kube_env
        .kubectl(&format!("get service {name} -o jsonpath={{.status.loadBalancer.ingress[*].ip}}"))
        .ok()
}

fn wait_for_addresses(kube_env: &KubeEnv, name: &str, expected: &str) -> Result<()> {
    eventually(&format!("{name} has {expected:?}"), || {
        let addresses = addresses_of(kube_env, name)?;
        ensure!(addresses == expected, "it has {addresses:?}");
        Ok(())
    })
}

/// Waits until `towline balancer status` prints a line that has each of `parts`.
fn wait_for_status(kube_env: &KubeEnv, parts: &[&str]) -> Result<()> {
    eventually(&format!("the status has {parts:?}"), || {
        let output = kube_env.command(binary()).args(["balancer", "status"]).run()?;
        let text = output.stdout + &output.stderr;
        let words = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ");
        let is_found =
            text.lines().map(words).any(|line| parts.iter().all(|part| line.contains(part)));
        ensure!(is_found, "it is:\n{text}");
        Ok(())
    })
}

/// Waits for an event that reads `TYPE REASON: MESSAGE`.
fn wait_for_event(kube_env: &KubeEnv, name: &str, expected: &str) -> Result<()> {
    eventually(&format!("{name} hears {expected:?}"), || {
        let events = kube_env
            .kubectl(&format!("get events --field-selector involvedObject.name={name} -o"))
            .arg(r#"jsonpath={range .items[*]}{.type} {.reason}: {.message}{"\n"}{end}"#)
            .ok()?;
        ensure!(events.contains(expected), "it heard:\n{events}");
        Ok(())
    })
}

/// Fetches `url` once from `host`. The connect timeout is short, because no host may hold the address.
pub(crate) fn fetch(host: &Netns, url: &str) -> Result<String> {
    let flags = ["--silent", "--show-error", "--globoff", "--connect-timeout", "0.2", "-m", "10"];
    host.enter(|| command("curl").args(flags).arg(url).ok())
}

/// Returns the number of the host whose MAC is in `host`'s neighbour table for `address`. Sends no packet.
fn neighbour(host: &Netns, address: &str) -> Result<u8> {
    let entry = host.shell(&format!("ip neighbour show {address} dev lan"))?;
    (1..10)
        .find(|number| entry.contains(&mac(*number)))
        .with_context(|| format!("it has {entry:?}"))
}

fn wait_for_neighbour(host: &Netns, address: &str, number: u8) -> Result<()> {
    eventually(&format!("{address} is at host {number}"), || {
        ensure!(neighbour(host, address)? == number);
        Ok(())
    })
}
