//! What towline stores in a cluster. It is kept in the plane's etcd, where every object keeps its UID.

use std::path::Path;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use towline_testkit::sample::{self, Edge, Sample, start_balancer};
use towline_testkit::{Hub, KubeEnv, Run, command};

use super::{input, record};

const POD_OPTIONS: &str = "--image towline:sample --image-pull-secret pull --node-selector disk=ssd
    --env TOWLINE_LOG_LEVEL=debug";
const INSTALLATIONS: [(&str, &str); 4] = [
    (
        "hub",
        "--ingress-host hub.example.com --ingress-class public --ingress-annotation example.com/tier=gold
         --db-volume-size 7Gi --storage-class fast --cluster-domain dev.internal",
    ),
    (
        "agent",
        "--name shop-eu --hub https://hub.example.com --replicas 2 --no-admin-binding --allow-groups deployers,viewers",
    ),
    (
        "edge",
        "--class public --default-class --replicas 3 --acme-email ops@example.com --access-log --rules rules/main.conf
         --trusted-proxies 10.1.0.0/16 --proxy-protocol --node-ports 30080,30443 --publish-address 192.0.2.1",
    ),
    (
        "balancer",
        "--pool 198.51.100.0/28 --pool public=203.0.113.8-203.0.113.15 --class example.com/metal --interface eth7 --health-port 9500",
    ),
];

/// Writes `chart` and `cluster.json`.
pub(super) fn fill(binary: &Path, hub: &Hub, plane: &KubeEnv, sample: &Sample) -> Result<()> {
    let history = apply_chart(binary, plane, sample)?;
    install_parts(binary, hub, plane)?;
    let challenge = run_edge(binary, plane)?;
    run_balancer(binary, plane)?;
    let objects = record::objects(plane)?;
    let recorded = json!({"history": history, "challenge": challenge, "objects": objects});
    sample.write_json("cluster.json", &recorded)
}

/// Makes two revisions of the addon `web`, and returns its history.
fn apply_chart(binary: &Path, plane: &KubeEnv, sample: &Sample) -> Result<Value> {
    command("cp").arg("-R").arg(input("chart")?).arg(sample.file("chart")).ok()?;
    for word in ["first", "second"] {
        let apply = format!("addon apply web -n web --set word={word} --set extra={word} -f");
        plane.command(binary).args(apply.split(' ')).arg(sample.file("chart")).ok()?;
    }
    Ok(plane.command(binary).args("addon history web -o json".split(' ')).ok()?.parse()?)
}

/// Installs each component. With no node, an installation fails while it waits for its pods, but it has
/// stored its options by then.
fn install_parts(binary: &Path, hub: &Hub, plane: &KubeEnv) -> Result<()> {
    let join = hub.add("shop-eu")?;
    for (part, options) in INSTALLATIONS {
        let arguments = format!("install {part} --timeout 5s {POD_OPTIONS} {options}");
        let mut install = plane.command(binary);
        install.args(arguments.split_whitespace()).current_dir(input("")?);
        let output = install.env("TOWLINE_JOIN", &join).run()?;
        let namespace = if part == "balancer" { "towline-balancer" } else { "towline" };
        let get = format!("get -n {namespace} configmap towline-{part}-options");
        plane.kubectl(&get).ok().context(output.stderr)?;
    }
    Ok(())
}

/// Lets the namespace `shop` claim a host, and then adds that host to an older Ingress. Returns the edge's
/// answer to an ACME challenge.
fn run_edge(binary: &Path, plane: &KubeEnv) -> Result<String> {
    let mut edge = Edge::start(binary, plane)?;
    edge.get("shop.test", "/", 301)?;
    let patch = json!([{"op": "replace", "path": "/spec/rules/0/host", "value": "shop.test"}]);
    plane.kubectl("patch -n blog ingress site --type json -p").arg(patch.to_string()).ok()?;
    let challenge = edge.answer_challenge()?;
    let stored = "wait -n ingress secret/towline-edge-towline --for jsonpath={.data.hosts\\.json}";
    plane.kubectl(stored).ok()?;
    sample::stop(&mut edge.process)?;
    Ok(challenge)
}

/// Three Services get addresses, and the first is deleted. So the first free address is below those in the ledger.
fn run_balancer(binary: &Path, plane: &KubeEnv) -> Result<()> {
    let mut balancer = start_balancer(binary, plane)?;
    for name in ["first", "second", "third"] {
        plane.kubectl(&format!("create -n shop service loadbalancer {name} --tcp 80")).ok()?;
        let address = "jsonpath={.status.loadBalancer.ingress}";
        plane.kubectl(&format!("wait -n shop service/{name} --for {address}")).ok()?;
    }
    sample::stop(&mut balancer)?;
    plane.kubectl("delete -n shop service first").ok().map(drop)
}
