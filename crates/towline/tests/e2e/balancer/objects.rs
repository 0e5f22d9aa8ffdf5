//! MetalLB's objects, shared addresses and the health of nodes, as a real router sees them.

use std::sync::mpsc::{RecvTimeoutError, sync_channel};
use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use towline_testkit::{KubeEnv, Neighbour, Router, RouterKind, Run, eventually};

use super::routed::{self, BOTH, ROUTER, Routed, hosts_for, wait_for_hosts};
use super::{
    LanCluster, addresses_of, apply, fetch, neighbour, service, wait_for_addresses, wait_for_event,
    wait_for_neighbour, wait_for_status,
};
use crate::access::assert_fails;
use crate::{World, assert_says, binary};

suite! {
    Root: [edits_apply_at_once_and_a_bad_one_changes_nothing],
    Conformance: [only_fit_nodes_announce_and_layer_2_goes_to_the_preferred_one],
}

const DEFINITIONS: &str = include_str!("../../../../../deploy/crds/metallb.json");
const FLAGS: &str = "--metallb-namespace default --health-listen :80 --node-name";

fn object(kind: &str, name: &str, spec: Value) -> Value {
    let version = if kind == "BGPPeer" { "metallb.io/v1beta2" } else { "metallb.io/v1beta1" };
    json!({"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec})
}

fn pool(name: &str, range: &str) -> Value {
    object("IPAddressPool", name, json!({"addresses": [range], "avoidBuggyIPs": true}))
}

fn define_kinds(kube_env: &KubeEnv) -> Result<()> {
    kube_env.kubectl("apply -f -").run_with(DEFINITIONS)?.ok()?;
    eventually("the kinds are served", || {
        kube_env.kubectl("wait --for condition=Established crd --all").ok()
    })
    .map(drop)
}

fn dns(name: &str, protocol: &str) -> Value {
    let mut dns = service(name, json!({"metallb.io/allow-shared-ip": "dns"}), json!({}));
    dns["spec"]["ports"] = json!([{"port": 53, "protocol": protocol}]);
    dns
}

fn edits_apply_at_once_and_a_bad_one_changes_nothing(_: &World) -> Result<()> {
    let lan_cluster = LanCluster::start()?;
    let kube_env = &lan_cluster.cluster.direct;
    let routed = Routed::new(&lan_cluster.lan)?;
    let host = routed::node(&lan_cluster.lan, 2)?;
    let node = Neighbour {
        address: "10.203.0.2",
        asn: 64500,
        password: Some("correct-horse"),
        multihop_to: None,
    };
    let router = Router::start(RouterKind::Bird, &routed.gateway, &[node])?;
    define_kinds(kube_env)?;
    let start = || lan_cluster.balancer(&host, &format!("{FLAGS} node2"));
    let mut speaker = start()?;
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "bgp"},
        "type": "kubernetes.io/basic-auth", "stringData": {"password": "correct-horse"}});
    let mut peer = json!({"myASN": 64500, "peerASN": Router::ASN, "peerAddress": ROUTER[0], "passwordSecret": {"name": "bgp"}});
    let advertisement = |spec| object("BGPAdvertisement", "all", spec);
    apply(
        kube_env,
        &[
            secret,
            object("BGPPeer", "top", peer.clone()),
            pool("main", "198.51.100.0/28"),
            advertisement(json!({})),
            dns("tcp", "TCP"),
            dns("udp", "UDP"),
        ],
    )?;
    wait_for_hosts(&router, &[BOTH[0]], &[2])?;
    wait_for_status(kube_env, &[BOTH[0], "default/tcp,default/udp - node2"])?;

    peer["bfdProfile"] = json!("slow");
    apply(
        kube_env,
        &[
            object(
                "BFDProfile",
                "slow",
                json!({"transmitInterval": 2000, "receiveInterval": 2000}),
            ),
            object("BGPPeer", "top", peer.clone()),
            object(
                "Community",
                "names",
                json!({"communities": [{"name": "quiet", "value": "64500:7"}]}),
            ),
            advertisement(json!({"aggregationLength": 30, "communities": ["quiet"]})),
        ],
    )?;
    let aggregate = "198.51.100.0/30";
    wait_for_hosts(&router, &[aggregate], &[2])?;
    wait_for_hosts(&router, &[BOTH[0]], &[])?;
    assert_says(&router.describe(aggregate)?, "(64500,7)");
    wait_for_status(kube_env, &["top (10.203.0.8) up", "s up 1"])?;
    assert_eq!(speaker.process.log().matches("is established").count(), 1);

    peer["vrf"] = json!("red");
    apply(kube_env, &[object("BGPPeer", "top", peer), advertisement(json!({}))])?;
    let refusal = "BGPPeer top: spec.vrf: VRFs are not supported";
    wait_for_event(kube_env, "top", &format!("Warning Refused: {refusal}"))?;
    wait_for_status(kube_env, &["the last good set stays in force", refusal])?;
    let check = kube_env.command(binary()).args("balancer check -n default".split(' ')).run()?;
    assert_says(&check.stdout, refusal);
    assert_fails(check, 1, "would refuse");
    speaker.stop()?;
    wait_for_hosts(&router, &[aggregate], &[])?;
    speaker = start()?;
    wait_for_hosts(&router, &[aggregate], &[2])?;

    apply(kube_env, &[pool("main", "203.0.113.0/28")])?;
    kube_env.kubectl(r#"patch bgppeer top --type merge -p {"spec":{"vrf":null}}"#).ok()?;
    wait_for_event(kube_env, "main", &format!("the Service default/tcp would lose {}", BOTH[0]))?;
    assert_says(&fetch(&host, "http://127.0.0.1/metrics")?, "towline_balancer_objects_refused 1\n");
    eventually("check finds what only the balancer knows", || {
        let check =
            kube_env.command(binary()).args("balancer check -n default".split(' ')).run()?;
        ensure!(check.code == Some(1) && check.stdout.contains("would lose"));
        Ok(())
    })?;
    kube_env.kubectl("delete secret towline-balancer").ok()?;
    eventually("the Secret is back", || kube_env.kubectl("get secret towline-balancer").ok())?;
    assert_eq!(
        (addresses_of(kube_env, "udp")?, hosts_for(&router, aggregate)?),
        (BOTH[0].to_owned(), vec![2])
    );
    kube_env.kubectl("delete service tcp udp").ok()?;
    speaker.wait_for_log("the pools are main=203.0.113.0/28")?;
    apply(kube_env, &[dns("tcp", "TCP")])?;
    wait_for_hosts(&router, &["203.0.113.1"], &[2])?;
    kube_env.kubectl("delete bgppeer top").ok()?;
    wait_for_hosts(&router, &["203.0.113.1"], &[])?;
    wait_for_status(kube_env, &["default/tcp - - no node announces it"])?;
    wait_for_event(
        kube_env,
        "main",
        "Warning NoEffect: IPAddressPool main: its addresses are not announced",
    )?;
    assert!(!speaker.process.log().contains("correct-horse"));
    Ok(())
}

/// Runs `work` while the Leases of `nodes` are renewed, as their kubelets would do.
fn with_heartbeats(
    kube_env: &KubeEnv,
    nodes: &[&str],
    work: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let (done, is_done) = sync_channel::<()>(0);
    std::thread::scope(|scope| {
        scope.spawn(move || {
            while is_done.recv_timeout(Duration::from_secs(10)) == Err(RecvTimeoutError::Timeout) {
                let spec = json!({"renewTime": format!("{:.6}", jiff::Timestamp::now())});
                let lease = |name| {
                    json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease",
                    "metadata": {"name": name, "namespace": "kube-node-lease"}, "spec": spec})
                };
                apply(kube_env, &Vec::from_iter(nodes.iter().map(lease))).unwrap();
            }
        });
        let _done = done;
        work()
    })
}

fn only_fit_nodes_announce_and_layer_2_goes_to_the_preferred_one(_: &World) -> Result<()> {
    let lan_cluster = LanCluster::start()?;
    let kube_env = &lan_cluster.cluster.direct;
    let routed = Routed::new(&lan_cluster.lan)?;
    let hosts = [routed::node(&lan_cluster.lan, 2)?, routed::node(&lan_cluster.lan, 3)?];
    let neighbours = ["10.203.0.2", "10.203.0.3"].map(|address| Neighbour {
        address,
        asn: 64500,
        ..Neighbour::default()
    });
    let router = Router::start(RouterKind::Bird, &routed.gateway, &neighbours)?;
    let client = lan_cluster.lan.host(9)?;
    let address = "10.203.0.100";
    define_kinds(kube_env)?;
    let node = |name: &str| {
        json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": {"name": name}},
 "status": {"addresses": [{"type": "InternalIP", "address": name.replace("node", "10.203.0.")}]}})
    };
    let preferred = json!([{"weight": 10, "preference": {"matchLabels": {"name": "node3"}}}]);
    apply(
        kube_env,
        &[
            node("node2"),
            node("node3"),
            object("IPAddressPool", "lan", json!({"addresses": ["10.203.0.2/31", address]})),
            object(
                "BGPPeer",
                "top",
                json!({"myASN": 64500, "peerASN": Router::ASN, "peerAddress": ROUTER[0]}),
            ),
            object("BGPAdvertisement", "all", json!({})),
            object("L2Advertisement", "all", json!({"preferredNodeSelectors": preferred})),
            service("web", json!({}), json!({})),
        ],
    )?;
    with_heartbeats(kube_env, &["node2", "node3"], || {
        let _second = lan_cluster.balancer(&hosts[0], &format!("{FLAGS} node2"))?;
        wait_for_addresses(kube_env, "web", address)?;
        eventually("the client knows the address", || {
            let _ = fetch(&client, &format!("http://{address}"));
            ensure!(neighbour(&client, address)? == 2);
            Ok(())
        })?;
        let _third = lan_cluster.balancer(&hosts[1], &format!("{FLAGS} node3"))?;
        let condition = |kind: &str, status: &str| {
            format!(
                "patch node node3 --subresource status -p {}",
                json!({"status": {"conditions": [{"type": kind, "status": status}]}})
            )
        };
        let label = |ending| {
            format!(
                "label node node3 node.kubernetes.io/exclude-from-external-load-balancers{ending}"
            )
        };
        for (harm, cause, remedy) in [
            (condition("Ready", "False"), "it is not Ready", condition("Ready", "True")),
            (label("="), "it has the label", label("-")),
            (
                condition("NetworkUnavailable", "True"),
                "network is unavailable",
                condition("NetworkUnavailable", "False"),
            ),
        ] {
            wait_for_hosts(&router, &[address], &[2, 3])?;
            wait_for_neighbour(&client, address, 3)?;
            kube_env.kubectl(&harm).ok()?;
            wait_for_hosts(&router, &[address], &[2])?;
            wait_for_neighbour(&client, address, 2)?;
            wait_for_status(kube_env, &["the node node3 announces nothing", cause])?;
            kube_env.kubectl(&remedy).ok()?;
        }
        wait_for_status(kube_env, &[address, "default/web node3 node2,node3"])?;
        assert_says(
            &fetch(&hosts[0], "http://127.0.0.1/metrics")?,
            "towline_balancer_rejected_claims_total 0\n",
        );
        Ok(())
    })
}
