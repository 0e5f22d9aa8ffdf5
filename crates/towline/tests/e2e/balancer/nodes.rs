//! Real pods behind two real kube-proxies.

use std::time::Instant;

use anyhow::{Result, ensure};
use serde_json::json;
use towline_testkit::{
    Neighbour, Netns, PrivateCluster, Process, Router, RouterKind, Run, SingleNodeCluster, command,
    eventually,
};

use super::routed::{BOTH, POOLS, ROUTER, Routed, wait_for_hosts};
use super::{
    Lan, Replica, addresses_of, apply, fetch, neighbour, seen_at, wait_for_addresses,
    wait_for_event,
};
use crate::{World, assert_says, binary};

suite! {
    Conformance: [an_exposed_addon_answers_from_outside_and_outlives_a_speaker, bird_spreads_a_client_over_two_nodes_to_pods, frr_spreads_a_client_over_two_nodes_to_pods],
}

/// The second speaker's node name. It is not that of the Node, which has no kubelet and so becomes NotReady.
const SECOND: &str = "host2";
const ADDRESS: &str = "10.203.0.100";

/// Starts host 2, with a kube-proxy and no kubelet. It reaches the pods through the real node, host 1.
fn second_node(single_node: &SingleNodeCluster, lan: &Lan) -> Result<(Netns, Process)> {
    let host = lan.host(2)?;
    let kube_env = &single_node.cluster.direct;
    host.shell(
        "ip route add default via 10.203.0.1; echo 1 > /proc/sys/net/ipv4/ip_forward
        ip route add default via fd00:203::1; echo 1 > /proc/sys/net/ipv6/conf/all/forwarding",
    )?;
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
    let mut speakers = [speaker(&single_node.inside, "node")?, speaker(&second, SECOND)?];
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
    speakers = [speaker(&single_node.inside, "node")?, speaker(&second, SECOND)?];
    kube_env.kubectl(r#"patch service web -p {"spec":{"externalTrafficPolicy":"Local"}}"#).ok()?;
    speakers[0].wait_for_log("the node node announces")?;
    assert_says(&answers_through(1)?, "web-");
    Ok(())
}

fn bird_spreads_a_client_over_two_nodes_to_pods(_: &World) -> Result<()> {
    spreads_a_client_to_pods(RouterKind::Bird)
}

fn frr_spreads_a_client_over_two_nodes_to_pods(_: &World) -> Result<()> {
    spreads_a_client_to_pods(RouterKind::Frr)
}

fn spreads_a_client_to_pods(kind: RouterKind) -> Result<()> {
    let single_node = SingleNodeCluster::dual_stack(binary())?;
    let lan = Lan::new()?;
    lan.plug(&single_node.inside, 1)?;
    let (second, _proxy) = second_node(&single_node, &lan)?;
    let routed = Routed::new(&lan)?;
    let neighbours = ["10.203.0.1", "10.203.0.2"].map(|address| Neighbour {
        address,
        asn: 64500,
        ..Neighbour::default()
    });
    let router = Router::start(kind, &routed.gateway, &neighbours)?;
    let kube_env = &single_node.cluster.direct;
    let hosts = [(&single_node.inside, "node"), (&second, SECOND)];
    let mut speakers = Vec::new();
    for (host, name) in hosts {
        Routed::add_way_back(host)?;
        let flags = format!(
            "--pool {POOLS} --asn 64500 --peer {},asn={} --node-name {name}",
            ROUTER[0],
            Router::ASN
        );
        speakers.push(Replica::start(
            host,
            &seen_at(kube_env, SingleNodeCluster::NODE_IP)?,
            &flags,
        )?);
    }
    kube_env.kubectl("apply -f -").run_with(PrivateCluster::deployment())?.ok()?;
    let mut web = super::service(
        "web",
        json!({}),
        json!({"ipFamilyPolicy": "RequireDualStack", "selector": {"app": "web"}}),
    );
    web["spec"]["ports"][0]["targetPort"] = json!(8080);
    apply(kube_env, &[web])?;
    wait_for_hosts(&router, &BOTH, &[1, 2])?;
    let urls = [format!("http://{}", BOTH[0]), format!("http://[{}]", BOTH[1])];
    for (url, iptables) in urls.iter().zip(["iptables-save", "ip6tables-save"]) {
        // kube-proxy's rule for the address counts the connections that a node has taken.
        let has_taken_some = |host: &Netns| {
            let rules = host.shell(&format!("{iptables} -c -t nat"))?;
            ensure!(
                rules
                    .lines()
                    .any(|rule| rule.contains("loadbalancer IP") && !rule.starts_with("[0:"))
            );
            Ok(())
        };
        eventually("both nodes have passed a connection on", || {
            ensure!(fetch(&routed.client, url)?.starts_with("web-"));
            hosts.iter().try_for_each(|(host, _)| has_taken_some(host))
        })?;
        eventually("twenty connections in a row reach pods", || {
            (0..20)
                .try_for_each(|_| fetch(&routed.client, url).map(|page| assert_says(&page, "web-")))
        })?;
    }

    // Only the first node has pods.
    kube_env.kubectl(r#"patch service web -p {"spec":{"externalTrafficPolicy":"Local"}}"#).ok()?;
    wait_for_hosts(&router, &BOTH, &[1])?;
    urls.iter()
        .try_for_each(|url| eventually("a pod answers", || fetch(&routed.client, url)).map(drop))?;
    kube_env.kubectl("scale deployment web --replicas 0").ok()?;
    wait_for_hosts(&router, &BOTH, &[])?;
    super::wait_for_status(kube_env, &["default/web - - it has no ready pod"])
}
