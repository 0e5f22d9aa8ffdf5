//! Tests with real kubelets, in network namespaces of their own that accept no inbound connection.

use std::net::TcpListener;

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;
use serde_json::{Value, json};
use towline_pki::Authority;
use towline_testkit::{
    Hub, Image, KubeEnv, Netns, Node, Process, Run, SingleNodeCluster, eventually, scratch,
};

use super::machines::{deploy_with_claim, fetch};
use super::{create, large_map, object, plane, processes_in, programs_of, reachable_hub, step};
use crate::access::{apply, assert_fails, json_of};
use crate::{World, assert_says, binary};

suite! {
    Exclusive: [a_machine_joins_by_hand_and_serves_a_webhook],
    ExclusiveConformance: [the_extensions_nodes_run_pods_and_are_drained_for_hibernation],
}

/// Creates the network namespace that stands for the hub's machine.
fn machine() -> Result<Netns> {
    let machine = Netns::new()?;
    machine.shell(&format!("ip address add {}/32 dev lo", SingleNodeCluster::NODE_IP))?;
    Ok(machine)
}

fn create_plane(hub: &Hub, addons: Value, extensions: Value) -> Result<KubeEnv> {
    let spec = json!({"domain": "corp.example", "images": {"dns": "coredns:local"}, "addons": addons, "extensions": extensions});
    hub.cli("apply --wait -f -").run_with(&object("Plane", "dev", spec).to_string())?.ok()?;
    hub.kube_env("dev")
}

/// Waits for the web server that [`deploy`] starts, and calls it by name from its own pod.
fn serve_and_call(env: &KubeEnv) -> Result<()> {
    env.kubectl("rollout status deployment/web --timeout 100s").ok()?;
    assert_says(
        &eventually("its log is read", || env.kubectl("logs deployment/web").ok())?,
        "serving",
    );
    let page = eventually("the name leads to it", || {
        env.kubectl(
            "exec deployment/web -- timeout 3 wget -qO- http://web.default.svc.corp.example:8080/name",
        )
        .ok()
    })?;
    assert!(page.starts_with("web-"), "{page}");
    Ok(())
}

fn deploy(env: &KubeEnv) -> Result<()> {
    let script = "hostname > /name; echo serving; trap exit TERM; httpd -f -p 8080 -h / & wait";
    env.kubectl("create deployment web --image busybox:local -- sh -c").arg(script).ok()?;
    env.kubectl("expose deployment web --port 8080").ok().map(drop)
}

fn the_extensions_nodes_run_pods_and_are_drained_for_hibernation(_: &World) -> Result<()> {
    let dir = scratch("workers")?;
    let images = [Image::basics()?, Image::default_addons()?, vec![Image::node_addons()?]].concat();
    std::fs::create_dir(dir.path().join("images"))?;
    for (number, image) in images.iter().enumerate() {
        std::os::unix::fs::symlink(image, dir.path().join(format!("images/{number}")))?;
    }
    machine()?.enter(|| {
        let hub = reachable_hub()?;
        apply(&hub, &[object("Extension", "local-workers", json!({"provides": "workers"}))])?
            .ok()?;
        let mut command = hub.cli(
            "extension local-workers --data-dir data --images images --pause-image pause:local",
        );
        let extension = Process::start(command.current_dir(&dir), &dir.path().join("log"))?;
        let env = create_plane(
            &hub,
            json!({}),
            json!([{"name": "local-workers", "config": {"count": 2}}]),
        )
        .with_context(|| extension.log())?;
        assert_eq!(env.kubectl("get nodes -o name").ok()?, "node/local-1\nnode/local-2\n");
        deploy(&env)?;
        serve_and_call(&env)?;
        deploy_with_claim(&env, "store", json!({}))?;
        let written = fetch(&env, "web", "http://store:8080/data/name")?;
        assert_eq!(
            env.kubectl("get pods -n kube-system -l k8s-app=towline-flannel -o name").ok()?,
            ""
        );

        hub.cli("plane hibernate dev").ok()?;
        let asleep = plane(&hub, "dev")?;
        for name in [
            "drain nodes",
            "remove workers",
            "wait for no nodes",
            "wait for no running pods",
            "wait for no pod endpoints",
        ] {
            assert_eq!(step(&asleep, name)?["state"], "done");
        }
        assert_eq!((programs_of(&hub), processes_in(&dir.path().join("data"))), (vec![], vec![]));

        hub.cli("plane wake dev").ok()?;
        serve_and_call(&env)?;
        assert_eq!(fetch(&env, "web", "http://store:8080/data/name")?, written);

        // The worker restarts its kubelet, and nothing else of the node.
        env.kubectl("delete node local-2").ok()?;
        eventually("the node is back", || env.kubectl("get node local-2").ok())?;
        assert!(!extension.log().contains("started again"), "{}", extension.log());

        let without = object("Plane", "dev", json!({"domain": "corp.example"})).to_string();
        assert_fails(
            hub.cli("apply --wait -f -").run_with(&without)?,
            1,
            "holds the data of claims",
        );

        hub.cli("plane delete dev --yes").ok()?;
        assert_eq!(processes_in(&dir.path().join("data")), []);
        Ok(())
    })
}

/// The webhook's address, which is on the node and in the plane's pod network.
const WEBHOOK: &str = "100.96.9.1";

fn call_webhook(env: &KubeEnv, node: &Netns) -> Result<()> {
    let ca = Authority::generate("webhooks")?;
    let listener = node.enter(|| Ok(TcpListener::bind((WEBHOOK, 9443))?))?;
    let _webhook = crate::addon::webhooks::serve(&ca, "hook.default.svc", listener)?;
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let client = json!({"service": {"namespace": "default", "name": "hook"}, "caBundle": BASE64.encode(ca.certificate().to_pem())});
    let rule = json!({"apiGroups": ["shop.test"], "apiVersions": ["*"], "resources": ["gadgets"], "operations": ["CREATE"]});
    create(
        env,
        &[
            json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": "gadgets.shop.test"},
            "spec": {"group": "shop.test", "scope": "Cluster", "names": {"kind": "Gadget", "plural": "gadgets"}, "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}]}}),
            json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "hook"}, "spec": {"ports": [{"port": 443, "targetPort": 9443}]}}),
            json!({"apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "metadata": {"name": "hook", "labels": {"kubernetes.io/service-name": "hook"}},
            "addressType": "IPv4", "ports": [{"name": "", "port": 9443}], "endpoints": [{"addresses": [WEBHOOK], "conditions": {"ready": true}}]}),
            json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": "MutatingWebhookConfiguration", "metadata": {"name": "hook"},
            "webhooks": [{"name": "size.shop.test", "admissionReviewVersions": ["v1"], "sideEffects": "None", "clientConfig": client, "rules": [rule]}]}),
        ],
    )?;
    let gadget = json!({"apiVersion": "shop.test/v1", "kind": "Gadget", "metadata": {"name": "a"}, "spec": {}});
    eventually("the webhook sets its size", || {
        let size = env
            .kubectl("create --dry-run=server -f - -o jsonpath={.spec.size}")
            .run_with(&gadget.to_string())?
            .ok()?;
        ensure!(size == "2");
        Ok(())
    })
}

fn a_machine_joins_by_hand_and_serves_a_webhook(_: &World) -> Result<()> {
    let machine = machine()?;
    let edge = Netns::new()?;
    let hub_ip = SingleNodeCluster::NODE_IP;
    let images = [Image::basics()?, vec![Image::node_addons()?]].concat();
    machine.shell(&format!(
        "ip link add edge up type veth peer name eth0 netns {}; ip route add 10.200.0.2 dev edge",
        edge.id()
    ))?;
    edge.shell(&format!(
        "ip address add 10.200.0.2/24 dev eth0; ip link set eth0 up; ip route add default via {hub_ip}
        ip address add {WEBHOOK}/32 dev lo; echo 1 > /proc/sys/net/ipv4/ip_forward
        iptables -A INPUT -i eth0 -m conntrack --ctstate NEW -j REJECT
        iptables -t nat -A POSTROUTING -o eth0 -j MASQUERADE"
    ))?;
    machine.enter(|| {
        let hub = reachable_hub()?;
        let dir = scratch("node")?;
        let env = create_plane(&hub, json!({"network": false, "storage": false}), json!([]))?;
        hub.cli("plane join dev --node edge-1 --dir").arg(dir.path()).ok()?;
        let file = dir.path().join("kubelet.yaml");
        let mut settings: Value = towline_runtime::yaml::read(&std::fs::read_to_string(&file)?)
            .map_err(anyhow::Error::msg)?;
        settings
            .as_object_mut()
            .unwrap()
            .append(towline_workers::nested_kubelet_settings().as_object_mut().unwrap());
        settings["resolvConf"] = "/run/node/resolv.conf".into();
        std::fs::write(dir.path().join("resolv.conf"), format!("nameserver {hub_ip}\n"))?;
        std::fs::write(file, settings.to_string())?;
        let flags = towline_workers::kubelet_flags(&"edge-1".parse()?);
        let programs = format!(
            "kubelet {flags} --node-ip 10.200.0.2 &\n{:?} worker --data-dir . &\n",
            binary()
        );
        let node = edge.enter(|| Node::run(dir, "100.96.0.0/24", &images, &programs))?;
        deploy(&env)?;
        serve_and_call(&env).with_context(|| node.log())?;
        // Both directions arrive whole, though the caller's ends first.
        let text = large_map("text").to_string().repeat(4);
        let echoed = env.kubectl("exec -i deployment/web -- cat").run_with(&text)?.ok()?;
        ensure!(echoed == text, "{} of {} bytes came back", echoed.len(), text.len());
        call_webhook(&env, &edge)?;

        assert_fails(hub.cli("plane leave dev --node edge-2").run()?, 1, "has no node edge-2");
        // Leaving revokes the node's worker, though the machine keeps running.
        hub.cli("plane leave dev --node edge-1").ok()?;
        eventually("the worker is refused", || {
            ensure!(node.log().contains("this worker was removed from its plane"));
            Ok(())
        })?;
        assert_eq!(json_of(&mut env.kubectl("get nodes -o json"))?["items"], json!([]));
        Ok(())
    })
}
