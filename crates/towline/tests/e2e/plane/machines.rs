//! `towline node` on a machine with a real systemd.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use towline_testkit::{Hub, KubeEnv, Machine, MachineRoom, Netns, Run, eventually};

use super::{create, object, reachable_hub, reaches};
use crate::access::assert_fails;
use crate::{World, assert_says, binary};

suite! {
    ExclusiveConformance: [one_command_makes_a_node_that_comes_back_and_another_cleans_the_machine],
}

/// Runs a test in a network namespace with a [`MachineRoom`].
pub(super) fn in_a_room(test: impl FnOnce(&MachineRoom) -> Result<()> + Send) -> Result<()> {
    MachineRoom::fetch()?;
    Netns::new()?.enter(|| test(&MachineRoom::start()?))
}

/// Applies the plane `dev`, with these fields.
pub(super) fn apply_plane(hub: &Hub, mut spec: Value) -> Result<()> {
    spec["images"] = json!({"dns": "coredns:local"});
    let plane = object("Plane", "dev", spec).to_string();
    hub.cli("apply -f -").run_with(&plane)?.ok().map(drop)
}

/// Returns a Deployment of a web server whose page `/data/name` is the name of its first pod.
pub(super) fn web(name: &str, mut pod: Value) -> Value {
    let script = "mkdir -p /data; [ -e /data/name ] || hostname > /data/name; trap exit TERM; httpd -f -p 8080 -h / & wait";
    let mounts = pod["volumes"].as_array().map(|_| json!([{"name": "data", "mountPath": "/data"}]));
    let probe = json!({"tcpSocket": {"port": 8080}, "periodSeconds": 1});
    pod["containers"] = json!([{"name": "web", "image": "busybox:local", "args": ["-c", script], "volumeMounts": mounts, "readinessProbe": probe}]);
    let template = json!({"metadata": {"labels": {"app": name}}, "spec": pod});
    json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": {"selector": {"matchLabels": {"app": name}}, "template": template}})
}

/// Creates a web server with a claim of the default class, and its Service.
pub(super) fn deploy_with_claim(env: &KubeEnv, name: &str, mut pod: Value) -> Result<()> {
    let spec =
        json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}});
    let claim = json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name}, "spec": spec});
    pod["volumes"] = json!([{"name": "data", "persistentVolumeClaim": {"claimName": name}}]);
    create(env, &[claim, web(name, pod)])?;
    env.kubectl(&format!("expose deployment {name} --port 8080")).ok().map(drop)
}

/// Gets a page from a pod of the Deployment `from`, once that works.
pub(super) fn fetch(env: &KubeEnv, from: &str, url: &str) -> Result<String> {
    let get = format!("exec deployment/{from} -- timeout 3 wget -qO- {url}");
    eventually(&format!("{from} gets {url}"), || env.kubectl(&get).ok())
        .with_context(|| env.kubectl("get nodes,pods,events -A -o wide").ok().unwrap_or_default())
}

/// Lists what a node could leave on a machine: programs, mounts, devices, firewall rules and files.
pub(super) fn traces(machine: &Machine) -> Result<String> {
    let script = "cat /proc/[0-9]*/comm 2>/dev/null | grep -E 'containerd|kube|towline|flannel|httpd|sleep|coredns'
        cut -d' ' -f5 /proc/1/mountinfo | grep -E 'kubelet|towline|containerd|netns'
        ls /sys/class/net | grep -v '^veth'; iptables-save | grep '^-A'
        find /etc/systemd /etc/cni /opt /var/lib /var/log ! -type d 2>/dev/null | sort";
    machine.ssh(script).ok()
}

fn refusals_change_nothing(machine: &Machine, line: &str, clean: &str) -> Result<()> {
    let run = |line: &str| machine.ssh("sh").run_with(line);
    assert_fails(
        run(&format!("{} | towline node install", &line[..200]))?,
        2,
        "incomplete or damaged",
    );
    machine.ssh("mv /usr/sbin/iptables /usr/sbin/away; mkdir -p /var/lib/kubelet/pods").ok()?;
    let refusal = run(line)?;
    machine.ssh("mv /usr/sbin/away /usr/sbin/iptables; rmdir /var/lib/kubelet/pods").ok()?;
    assert_says(&refusal.stderr, "install the package iptables");
    assert_fails(refusal, 1, "/var/lib/kubelet holds files");
    assert_eq!(traces(machine)?, clean);
    Ok(())
}

fn one_command_makes_a_node_that_comes_back_and_another_cleans_the_machine(
    _: &World,
) -> Result<()> {
    in_a_room(|room| {
        let hub = reachable_hub()?;
        let setup =
            "ln -s /towline /usr/local/bin; mkdir -p /opt/cni/bin; echo mine >/opt/cni/bin/mine";
        let mut machine = room.machine(1, &format!("{}{setup}", MachineRoom::BARE))?;
        std::fs::copy(binary(), machine.file("/towline"))?;
        let clean = traces(&machine)?;
        apply_plane(&hub, json!({}))?;
        reaches(&hub, "dev", "ready")?;
        let env = hub.kube_env("dev")?;
        let line = |node: &str| {
            let printed = hub.cli(&format!("plane join dev --node {node} --command")).ok()?;
            anyhow::Ok(format!(
                "{} --mirror {} --images /images --pause-image pause:local\n",
                printed.trim(),
                room.mirror_url()
            ))
        };
        refusals_change_nothing(&machine, &line("edge-1")?, &clean)?;

        let checksum =
            room.mirror.root().join("dl.k8s.io/release/v1.34.3/bin/linux/amd64/kubelet.sha256");
        let digest = std::fs::read_to_string(&checksum)?;
        std::fs::write(&checksum, "0".repeat(64))?;
        assert_fails(machine.ssh("sh").run_with(&line("edge-1")?)?, 1, "does not have the digest");
        std::fs::write(&checksum, &digest[..64])?;
        assert_says(&machine.ssh("sh").run_with(&line("edge-1")?)?.ok()?, "has joined");
        assert_fails(machine.ssh("sh").run_with(&line("edge-2")?)?, 1, "already the node edge-1");
        deploy_with_claim(&env, "web", json!({}))?;
        let page = || fetch(&env, "web", "http://web:8080/data/name");
        let first = page().with_context(|| machine.journal())?;

        let container = || env.kubectl("get pods -o jsonpath={..containerID}").ok();
        let before = container()?;
        machine.ssh("sh").run_with(&line("edge-1")?)?.ok()?;
        assert_eq!((page()?, container()?), (first.clone(), before.clone()));

        machine.switch_off();
        machine.switch_on()?;
        assert_eq!(page()?, first);
        assert_ne!(container()?, before);

        hub.cli("plane hibernate dev").ok()?;
        hub.cli("plane wake dev").ok()?;
        assert_eq!(page().with_context(|| machine.journal())?, first);
        reaches(&hub, "dev", "ready")?;

        // A Node that someone deletes comes back, once Kubernetes has deleted its pods.
        env.kubectl("delete node edge-1").ok()?;
        eventually("its pods are deleted", || holds!(container()?.is_empty()))?;
        assert_eq!(page().with_context(|| machine.journal())?, first);

        assert_fails(machine.ssh("towline node uninstall").run()?, 2, "--delete-volumes");
        assert_eq!(page()?, first);
        machine.ssh("towline node uninstall --delete-volumes").ok()?;
        eventually("nothing is left", || {
            let left = traces(&machine)?;
            ensure!(left == clean, "it has:\n{left}\nand had:\n{clean}");
            Ok(())
        })?;
        assert_says(&machine.ssh("towline node uninstall").ok()?, "there is no node");
        Ok(())
    })
}
