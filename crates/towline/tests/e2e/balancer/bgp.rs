//! BGP and BFD with real routers.

use std::time::Instant;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use towline_testkit::{Neighbour, Router, RouterKind, Run, eventually};

use super::routed::{self, BOTH, POOLS, ROUTER, Routed, answering_node, hosts_for, wait_for_hosts};
use super::{LanCluster, Replica, apply, fetch, service, wait_for_status};
use crate::{World, assert_says, binary};

suite! {
    Root: [
        bird_spreads_both_families_and_keeps_a_restarting_node_but_not_a_dead_one,
        frr_spreads_both_families_and_keeps_a_restarting_node_but_not_a_dead_one,
        a_session_that_is_down_says_why,
    ],
    Conformance: [bird_takes_ibgp_multihop_and_ipv6_next_hops, frr_takes_ibgp_multihop_and_ipv6_next_hops],
}

const ASN: u32 = 4_200_000_000;
const PASSWORD: &str = "correct-horse";

fn dual_stack(name: &str) -> Value {
    service(name, json!({}), json!({"ipFamilyPolicy": "RequireDualStack"}))
}

fn neighbour(address: &str) -> Neighbour<'_> {
    Neighbour { address, asn: ASN, ..Neighbour::default() }
}

fn bird_spreads_both_families_and_keeps_a_restarting_node_but_not_a_dead_one(
    _: &World,
) -> Result<()> {
    spreads_and_keeps(RouterKind::Bird)
}

fn frr_spreads_both_families_and_keeps_a_restarting_node_but_not_a_dead_one(
    _: &World,
) -> Result<()> {
    spreads_and_keeps(RouterKind::Frr)
}

fn spreads_and_keeps(kind: RouterKind) -> Result<()> {
    let lan_cluster = LanCluster::start()?;
    let kube_env = &lan_cluster.cluster.direct;
    let routed = Routed::new(&lan_cluster.lan)?;
    let hosts = [routed::node(&lan_cluster.lan, 2)?, routed::node(&lan_cluster.lan, 3)?];
    let neighbours = ["10.203.0.2", "fd00:203::3"]
        .map(|one| Neighbour { password: Some(PASSWORD), ..neighbour(one) });
    let router = Router::start(kind, &routed.gateway, &neighbours)?;
    let password = kube_env.home().join("password");
    std::fs::write(&password, format!("{PASSWORD}\n"))?;
    // One node dials by IPv4 and one by IPv6. No wait of this test is as long as the hold time.
    let start = |options: &str| -> Result<[Replica; 2]> {
        let [first, second] = [0, 1].map(|index| {
            let peer = format!(
                "{},asn={},hold-time=10m,password-file={},{options}",
                ROUTER[index],
                Router::ASN,
                password.display()
            );
            let name = format!("node{}", index + 2);
            let flags = format!(
                "--pool {POOLS} --asn {ASN} --peer {peer} --node-name {name} --health-listen :80"
            );
            lan_cluster.balancer(&hosts[index], &flags)
        });
        Ok([first?, second?])
    };
    let wait_for_attribute = |text: &str| {
        eventually(&format!("both routes have {text}"), || {
            let described = router.describe(&format!("{}/32", BOTH[0]))?;
            ensure!(described.matches(text).count() == 2, "{described}");
            Ok(())
        })
    };
    let [first, second, large] = match kind {
        RouterKind::Bird => ["(64500,1)", "(64500,2)", "(4200000000, 1, 2)"],
        RouterKind::Frr => ["64500:1", "64500:2", "4200000000:1:2"],
    };

    let mut speakers = start("graceful-restart,community=64500:1,community=large:4200000000:1:2")?;
    apply(
        kube_env,
        &[dual_stack("web"), service("gone", json!({}), json!({"loadBalancerIP": "198.51.100.9"}))],
    )?;
    wait_for_hosts(&router, &[BOTH[0], BOTH[1], "198.51.100.9"], &[2, 3])?;
    wait_for_attribute(first)?;
    wait_for_attribute(large)?;
    wait_for_status(kube_env, &[BOTH[1], "default/web - node2,node3"])?;
    let mut streams = routed.connections_to_both_nodes()?;
    let mut nodes_of_streams =
        || streams.iter_mut().map(answering_node).collect::<Result<Vec<_>>>();
    let before = nodes_of_streams()?;

    speakers[0].stop()?;
    speakers[1].process.kill();
    kube_env.kubectl("delete service gone").ok()?;
    assert_eq!(nodes_of_streams()?, before);
    speakers = start("graceful-restart,community=64500:2")?;
    eventually("the route that went stale is dropped", || {
        assert_eq!(nodes_of_streams().unwrap(), before);
        assert_eq!(BOTH.map(|address| hosts_for(&router, address).unwrap()), [[2, 3]; 2]);
        ensure!(hosts_for(&router, "198.51.100.9")?.is_empty());
        Ok(())
    })?;
    wait_for_attribute(second)?;
    assert_eq!(nodes_of_streams()?, before);

    speakers.iter_mut().try_for_each(Replica::stop)?;
    speakers = start("bfd=1s")?;
    for node in ["node2", "node3"] {
        wait_for_status(kube_env, &[node, "8 up", "s up 2"])?;
    }
    let metrics = fetch(&hosts[0], "http://127.0.0.1/metrics")?;
    assert_says(&metrics, "towline_balancer_bfd_session_up{peer=\"10.203.0.8\"} 1\n");
    assert_says(&metrics, "towline_balancer_bgp_routes{peer=\"10.203.0.8\"} 2\n");
    lan_cluster.cluster.plane.kill();
    let cut = Instant::now();
    lan_cluster.lan.set_port(3, "down")?;
    wait_for_hosts(&router, &BOTH, &[2])?;
    eprintln!("{kind:?} had dropped the node {:.2?} after its cable was pulled.", cut.elapsed());
    speakers[1].wait_for_log("BFD found the router unreachable")?;
    lan_cluster.lan.set_port(3, "up")?;
    wait_for_hosts(&router, &BOTH, &[2, 3])?;
    speakers[0].stop()?;
    wait_for_hosts(&router, &BOTH, &[3])?;
    assert!(speakers.iter().all(|speaker| !speaker.process.log().contains(PASSWORD)));
    Ok(())
}

fn a_session_that_is_down_says_why(_: &World) -> Result<()> {
    let lan_cluster = LanCluster::start()?;
    let kube_env = &lan_cluster.cluster.direct;
    let routed = Routed::new(&lan_cluster.lan)?;
    let host = routed::node(&lan_cluster.lan, 2)?;
    host.shell("for n in 21 22 23 24 25; do ip address add 10.203.0.$n/24 dev lan; done")?;
    let neighbours = [
        neighbour("10.203.0.2"),
        neighbour("10.203.0.21"),
        Neighbour { asn: 65000, ..neighbour("10.203.0.22") },
        Neighbour { password: Some(PASSWORD), ..neighbour("10.203.0.23") },
        Neighbour { password: Some(PASSWORD), ..neighbour("10.203.0.24") },
    ];
    let router = Router::start(RouterKind::Bird, &routed.gateway, &neighbours)?;
    let password = kube_env.home().join("password");
    std::fs::write(&password, "wrong-horse")?;
    let wrong_password =
        format!("10.203.0.8,asn=64501,source=10.203.0.23,password-file={}", password.display());
    let cases = [
        ("10.203.0.8,asn=64501", " up "),
        (
            "10.203.0.8,asn=64999,source=10.203.0.21",
            "wrong ASN: the router has 64501, and 64999 is expected",
        ),
        ("10.203.0.8,asn=64501,source=10.203.0.22", "it expects another ASN of this node"),
        (&wrong_password, "the password is wrong"),
        ("10.203.0.8,asn=64501,source=10.203.0.24", "it expects a password"),
        ("10.203.0.8,asn=64501,source=10.203.0.25", "check that it has 10.203.0.25 as a neighbour"),
        ("10.203.0.8,asn=64501,port=1179", "the router's port is closed"),
        ("10.203.0.77,asn=64501", "no route to the router"),
        ("10.205.0.1,asn=64501,multihop", "no route to the router: Network is unreachable"),
        ("10.204.0.9,asn=64501", "needs multihop"),
    ];
    let peers = cases.map(|(peer, _)| peer).join(";");
    let speaker = lan_cluster
        .balancer(&host, &format!("--pool {POOLS} --asn {ASN} --peer {peers} --node-name node2"))?;
    apply(kube_env, &[dual_stack("web")])?;
    cases.iter().try_for_each(|(_, reason)| wait_for_status(kube_env, &["node2", reason]))?;
    let status = kube_env.command(binary()).args(["balancer", "status", "-o", "json"]).run()?;
    assert_says(&status.stderr, "BGP sessions that are down: 9 of 10");
    let status: Value = serde_json::from_str(&status.stdout)?;
    assert_eq!(status["sessions"][0]["established"], true);

    wait_for_hosts(&router, &BOTH, &[2])?;
    router.ask("disable bgp1 \"back at noon\"")?;
    speaker.wait_for_log("it is shutting the session down (notification 6/2): \"back at noon\"")?;
    wait_for_hosts(&router, &BOTH, &[])?;
    router.ask("enable bgp1")?;
    wait_for_hosts(&router, &BOTH, &[2])
}

fn bird_takes_ibgp_multihop_and_ipv6_next_hops(_: &World) -> Result<()> {
    takes_every_kind_of_session(RouterKind::Bird)
}

fn frr_takes_ibgp_multihop_and_ipv6_next_hops(_: &World) -> Result<()> {
    takes_every_kind_of_session(RouterKind::Frr)
}

fn takes_every_kind_of_session(kind: RouterKind) -> Result<()> {
    let lan_cluster = LanCluster::start()?;
    let kube_env = &lan_cluster.cluster.direct;
    let routed = Routed::new(&lan_cluster.lan)?;
    let [internal, far, unnumbered] =
        [2, 3, 4].map(|number| routed::node(&lan_cluster.lan, number).unwrap());
    // This node reaches the router's far address by way of host 5.
    let between = lan_cluster.lan.host(5)?;
    Routed::add_way_back(&between)?;
    between
        .shell("cd /proc/sys/net/ipv4; echo 1 > ip_forward; echo 0 | tee conf/*/send_redirects")?;
    far.shell("ip route add 10.204.0.1 via 10.203.0.5")?;
    // This node's interface has no IPv4 address, though the node can reach the API server by IPv4.
    unnumbered.shell(
        "ip address del 10.203.0.4/24 dev lan; ip address add 10.203.0.4/32 dev lo
        ip route add 10.203.0.0/24 dev lan src 10.203.0.4",
    )?;
    let neighbours = [
        // BIRD takes iBGP for multihop unless it is told otherwise, and FRR goes by the subnet.
        Neighbour {
            asn: Router::ASN,
            multihop_to: (kind == RouterKind::Bird).then_some(ROUTER[0]),
            ..neighbour("10.203.0.2")
        },
        Neighbour { multihop_to: Some("10.204.0.1"), ..neighbour("10.203.0.3") },
        neighbour("fd00:203::4"),
    ];
    let router = Router::start(kind, &routed.gateway, &neighbours)?;
    apply(kube_env, &[dual_stack("web")])?;
    let preference = if kind == RouterKind::Bird { "local_pref: 77" } else { "localpref 77" };
    for (host, number, flags, attribute) in [
        (&internal, 2, "64501 --peer 10.203.0.8,asn=internal,bfd=1s,local-pref=77", preference),
        (&far, 3, "4200000000 --peer 10.204.0.1,asn=external,bfd=1s,multihop", "4200000000"),
        (&unnumbered, 4, "4200000000 --peer fd00:203::8,asn=64501,bfd=1s", "fd00:203::4"),
    ] {
        let mut speaker = lan_cluster
            .balancer(host, &format!("--pool {POOLS} --node-name node{number} --asn {flags}"))?;
        wait_for_hosts(&router, &BOTH, &[number])?;
        assert_says(&router.describe(&format!("{}/32", BOTH[0]))?, attribute);
        wait_for_status(kube_env, &[&format!("node{number}"), "s up 2"])?;
        speaker.stop()?;
        wait_for_hosts(&router, &BOTH, &[])?;
    }
    Ok(())
}
