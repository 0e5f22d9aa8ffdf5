//! Real pods behind two real kube-proxies.

use std::time::Instant;

use anyhow::{Result, ensure};
use serde_json::json;
use towline_testkit::{
    Netns, PrivateCluster, Process, Run, SingleNodeCluster, command, eventually,
};

use super::{
    Lan, Replica, addresses_of, apply, fetch, neighbour, seen_at, wait_for_addresses,
    wait_for_event,
};
use crate::{World, assert_says, binary};

suite! {
    Conformance: [an_exposed_addon_answers_from_outside_and_outlives_a_speaker],
}

const ADDRESS: &str = "10.203.0.100";

/// Starts host 2, with a kube-proxy and no kubelet. It reaches the pods through the real node, host 1.
fn second_node(single_node: &SingleNodeCluster, lan: &Lan) -> Result<(Netns, Process)> {
    let host = lan.host(2)?;
    let kube_env = &single_node.cluster.direct;
    host.shell("ip route add default via 10.203.0.1; echo 1 > /proc/sys/net/ipv4/ip_forward")?;
    let status = json!({"addresses": [{"type": "InternalIP", "address": "10.203.0.2"}]});
    apply(
        kube_env,
        &[
            json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "second"}, "spec": {"unschedulable": true}, "status": status}),
        ],
    )?;
    let mut proxy = command("kube-proxy");
    proxy.arg("--kubeconfig").arg(seen_at(kube_env, SingleNodeCluster::NODE_IP)?).args([
        "--hostname-override=second",
        "--oom-score-adj=0",
        "--conntrack-max-per-core=0",
        "--conntrack-tcp-timeout-established=0",
        "--conntrack-tcp-timeout-close-wait=0",
    ]);
    let proxy =
        host.enter(|| Ok(Process::start(&mut proxy, &kube_env.home().join("proxy.log"))?))?;
    Ok((host, proxy))
}

fn an_exposed_addon_answers_from_outside_and_outlives_a_speaker(_: &World) -> Result<()> {
    let single_node = SingleNodeCluster::start(binary(), "cluster.local")?;
    let lan = Lan::new()?;
    lan.plug(&single_node.inside, 1)?;
    let (second, _proxy) = second_node(&single_node, &lan)?;
    let client = lan.host(9)?;
    let kube_env = &single_node.cluster.direct;
    let url = format!("http://{ADDRESS}");
    let speaker = |host, name| {
        let flags = format!("--pool {ADDRESS}-10.203.0.110 --node-name {name}");
        Replica::start(host, &seen_at(kube_env, SingleNodeCluster::NODE_IP)?, &flags)
    };
    let mut speakers = [speaker(&single_node.inside, "node")?, speaker(&second, "second")?];
    let addon = || {
        let mut apply = kube_env.command(binary());
        apply
            .args("addon apply web -f - --wait".split(' '))
            .run_with(PrivateCluster::deployment())?
            .ok()
    };
    addon()?;
    kube_env
        .kubectl("expose deployment web --type=LoadBalancer --port 80 --target-port 8080")
        .ok()?;
    wait_for_addresses(kube_env, "web", ADDRESS)?;
    assert_says(&eventually("a pod answers", || fetch(&client, &url))?, "web-");
    wait_for_event(kube_env, "web", &format!("Normal AddressAssigned: it is given {ADDRESS}"))?;

    kube_env.kubectl("scale deployment web --replicas 4").ok()?;
    addon()?;
    assert_eq!(kube_env.kubectl("get deployment web -o jsonpath={.spec.replicas}").ok()?, "3");
    assert_eq!(addresses_of(kube_env, "web")?, ADDRESS);
    eventually("the second kube-proxy has its rules", || fetch(&second, &url))?;

    let answers_through = |number: u8| {
        eventually(&format!("a pod answers through host {number}"), || {
            ensure!(neighbour(&client, ADDRESS)? == number);
            fetch(&client, &url)
        })
    };
    let holder = neighbour(&client, ADDRESS)?;
    let killed = Instant::now();
    speakers[usize::from(holder) - 1].process.kill();
    assert_says(&answers_through(3 - holder)?, "web-");
    eprintln!("A pod answered through the other node {:.2?} after the kill.", killed.elapsed());

    // Only the first node has pods.
    speakers = [speaker(&single_node.inside, "node")?, speaker(&second, "second")?];
    kube_env.kubectl(r#"patch service web -p {"spec":{"externalTrafficPolicy":"Local"}}"#).ok()?;
    speakers[0].wait_for_log("the node node announces")?;
    assert_says(&answers_through(1)?, "web-");
    Ok(())
}
