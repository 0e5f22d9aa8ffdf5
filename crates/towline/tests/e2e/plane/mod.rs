//! Tests of the control planes that a hub runs.

pub(crate) mod availability;
pub(crate) mod backups;
pub(crate) mod crashes;
pub(crate) mod default_addons;
pub(crate) mod extensions;
pub(crate) mod history;
pub(crate) mod hosted;
pub(crate) mod lifecycle;
mod load;
pub(crate) mod machines;
pub(crate) mod pools;
pub(crate) mod refusals;
pub(crate) mod rotation;
pub(crate) mod settings;
pub(crate) mod slow_store;
pub(crate) mod storage;
pub(crate) mod tenants;
pub(crate) mod workers;

use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use towline_testkit::{Hub, KubeEnv, Run, SingleNodeCluster, command, eventually};

use crate::access::json_of;
use crate::binary;

const REACHABLE: [&str; 5] = [
    "--listen",
    "0.0.0.0:8443",
    "--url=https://10.200.0.1:8443",
    "--plane-address",
    SingleNodeCluster::NODE_IP,
];

/// Starts a hub that pods and nodes can reach. Call this in a network namespace that has
/// [`SingleNodeCluster::NODE_IP`].
fn reachable_hub() -> Result<Hub> {
    Hub::start_on(binary(), 8443, &REACHABLE)
}

fn object(kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": "towline.dev/v1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

fn create(env: &KubeEnv, objects: &[Value]) -> Result<()> {
    let list = json!({"apiVersion": "v1", "kind": "List", "items": objects});
    env.kubectl("create -f -").run_with(&list.to_string())?.ok().map(drop)
}

fn plane(hub: &Hub, name: &str) -> Result<Value> {
    json_of(&mut hub.cli(&format!("plane show {name} -o json")))
}

fn reaches(hub: &Hub, name: &str, state: &str) -> Result<Value> {
    eventually(&format!("{name} is {state}"), || {
        let plane = plane(hub, name)?;
        ensure!(plane["state"] == state && plane["asked"] == plane["settled"], "{plane:#}");
        Ok(plane)
    })
}

/// Returns the step of this name in the plane's last flow.
fn step(plane: &Value, name: &str) -> Result<Value> {
    let flow =
        plane["flows"].as_array().and_then(|flows| flows.last()).context("it has no flow")?;
    let mut steps = flow["steps"].as_array().into_iter().flatten();
    steps
        .find(|step| step["name"] == name)
        .cloned()
        .with_context(|| format!("no {name} in {flow:#}"))
}

/// Writes objects of several kinds, and returns their [`contents`].
fn fill(env: &KubeEnv) -> Result<String> {
    for command in [
        "create namespace shop",
        "create -n shop configmap prices --from-literal=tea=3",
        "create -n shop secret generic login --from-literal=password=tiger-lily",
        "create -n shop service clusterip web --tcp=80",
        "create -n shop deployment web --image=busybox:local --replicas=0",
    ] {
        env.kubectl(command).ok()?;
    }
    let contents = contents(env)?;
    ensure!(contents.lines().count() == 5, "{contents}");
    Ok(contents)
}

/// Returns the UID and data of each object that [`fill`] writes.
fn contents(env: &KubeEnv) -> Result<String> {
    let objects = "namespace/shop configmap/prices secret/login service/web deployment/web";
    env.kubectl(&format!("get -n shop {objects} --no-headers -o custom-columns=:.metadata.uid,:.data,:.spec.clusterIP")).ok()
}

/// Returns a ConfigMap of 900 kB that compresses badly.
fn large_map(name: &str) -> Value {
    let mut random = fastrand::Rng::with_seed(name.bytes().map(u64::from).sum());
    let text: String = std::iter::repeat_with(|| random.alphanumeric()).take(900_000).collect();
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "labels": {"size": "large"}}, "data": {"text": text}})
}

/// Lists the files under `folder` that contain `text`.
pub(crate) fn files_holding(folder: &Path, text: &str) -> Result<String> {
    let found = command("grep").args(["-rlF", "--devices=skip", text]).arg(folder).run()?;
    ensure!(found.code != Some(2), "{found:?}");
    Ok(found.stdout)
}

/// Returns the id and program of each process whose working directory is in or under `folder`.
fn processes_in(folder: &Path) -> Vec<(u32, String)> {
    let one = |entry: std::fs::DirEntry| {
        let id = entry.file_name().to_str()?.parse().ok()?;
        let path = entry.path();
        let program = std::fs::read_link(path.join("exe")).ok()?.file_name()?.to_str()?.to_owned();
        std::fs::read_link(path.join("cwd")).ok()?.starts_with(folder).then_some((id, program))
    };
    let mut found: Vec<_> = std::fs::read_dir("/proc").unwrap().flatten().filter_map(one).collect();
    found.sort_by(|one, other| one.1.cmp(&other.1));
    found
}

/// Returns the names of the programs that run for all of a hub's local planes.
fn programs_of(hub: &Hub) -> Vec<String> {
    processes_in(&hub.file("planes")).into_iter().map(|(_, program)| program).collect()
}

const PROGRAMS: [&str; 5] =
    ["etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "towline"];
