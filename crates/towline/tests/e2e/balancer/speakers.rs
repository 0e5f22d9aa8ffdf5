//! Which node answers, as a Linux neighbour sees it.

use std::time::Instant;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use towline_testkit::{Netns, eventually};

use super::{
    LanCluster, Replica, apply, fetch, mac, neighbour, service, wait_for_addresses, wait_for_event,
    wait_for_neighbour,
};
use crate::{World, assert_says};

suite! {
    Root: [both_families_move_on_a_stop_a_kill_and_a_pulled_cable_with_no_api_server],
    Conformance: [a_local_service_follows_its_pods_and_what_cannot_be_announced_is_told],
}

const BOTH: [&str; 2] = ["10.203.0.100", "fd00:203::100"];

/// Adds a host that accepts traffic for both addresses as kube-proxy would. Its kernel answers no ARP or NDP
/// request for them.
fn node(lan_cluster: &LanCluster, number: u8) -> Result<Netns> {
    let [v4, v6] = BOTH;
    let host = lan_cluster.lan.host(number)?;
    host.shell(&format!(
        "echo 1 > /proc/sys/net/ipv4/conf/all/arp_ignore
        echo 1 > /proc/sys/net/ipv6/conf/lan/keep_addr_on_down
        ip address add {v4}/32 dev lo; ip address add {v6}/128 dev lo"
    ))?;
    Ok(host)
}

fn speaker(lan_cluster: &LanCluster, host: &Netns, number: u8) -> Result<Replica> {
    let pools =
        "--pool 10.203.0.100-10.203.0.110,fd00:203::100/120 --pool odd=198.51.100.1,fd00:203::1";
    let flags = format!("{pools} --node-name node{number} --health-listen [::]:80");
    let speaker = lan_cluster.balancer(host, &flags)?;
    eventually("it is ready", || {
        ensure!(fetch(host, "http://127.0.0.1/readyz")? == "ok\n", "{}", speaker.process.log());
        Ok(())
    })?;
    Ok(speaker)
}

fn metrics_at(client: &Netns, address: &str) -> Result<String> {
    let host = if address.contains(':') { format!("[{address}]") } else { address.to_owned() };
    eventually(&format!("{address} answers"), || fetch(client, &format!("http://{host}/metrics")))
}

/// Checks that `act` moves both addresses to host `to`. The client sends nothing meanwhile, so it can learn
/// of the move only from an announcement.
fn moves(client: &Netns, to: u8, cause: &str, act: impl FnOnce() -> Result<()>) -> Result<()> {
    let began = Instant::now();
    act()?;
    BOTH.iter().try_for_each(|address| wait_for_neighbour(client, address, to))?;
    eprintln!("Both addresses had moved {:.2?} after {cause}.", began.elapsed());
    for address in BOTH {
        metrics_at(client, address)?;
        assert_eq!(neighbour(client, address)?, to);
    }
    Ok(())
}

fn both_families_move_on_a_stop_a_kill_and_a_pulled_cable_with_no_api_server(
    _: &World,
) -> Result<()> {
    let lan_cluster = LanCluster::start()?;
    let kube_env = &lan_cluster.cluster.direct;
    let client = lan_cluster.lan.host(9)?;
    let hosts = [2, 3, 4, 5].map(|number| node(&lan_cluster, number).unwrap());
    let start = |number: u8| speaker(&lan_cluster, &hosts[usize::from(number) - 2], number);
    let mut first = start(2)?;
    apply(kube_env, &[service("web", json!({}), json!({"ipFamilyPolicy": "RequireDualStack"}))])?;
    wait_for_addresses(kube_env, "web", &BOTH.join(" "))?;
    wait_for_event(
        kube_env,
        "web",
        &format!("Announcing: the node node2 announces {} on lan ({})", BOTH[1], mac(2)),
    )?;
    for address in BOTH {
        metrics_at(&client, address)?;
        assert_eq!(neighbour(&client, address)?, 2);
    }
    let metrics = metrics_at(&client, BOTH[0])?;
    assert_says(&metrics, "towline_balancer_announced_addresses 2\n");
    assert_says(&metrics, "pool_used_addresses{pool=\"default\",family=\"IPv6\"} 1\n");
    assert!(!metrics.contains("towline_balancer_answers_total 0\n"));

    // Hosts 4 and 5 stay unplugged until their turn, and know the Services from before the outage.
    let mut others = [start(3)?, start(4)?, start(5)?];
    [4, 5].iter().try_for_each(|number| lan_cluster.lan.set_port(*number, "down"))?;
    lan_cluster.cluster.plane.kill();
    others[0].wait_for_log("going on with the Services as last seen")?;
    client.shell("ip neighbour flush dev lan")?;
    for address in BOTH {
        assert_says(&metrics_at(&client, address)?, "towline_balancer_api_server_up 0\n");
        assert_eq!(neighbour(&client, address)?, 2);
    }
    moves(&client, 3, "a SIGTERM", || first.stop())?;
    first.wait_for_log(&format!("released {}", BOTH[0]))?;

    let plug = |number: u8, speaker: &Replica| {
        speaker.wait_for_log("lan is down")?;
        lan_cluster.lan.set_port(number, "up")?;
        eventually("it listens again", || {
            ensure!(speaker.process.log().matches("listening on lan").count() > 1);
            Ok(())
        })
    };
    plug(4, &others[1])?;
    moves(&client, 4, "a SIGKILL", || {
        others[0].process.kill();
        Ok(())
    })?;
    plug(5, &others[2])?;
    moves(&client, 5, "a pulled cable", || lan_cluster.lan.set_port(4, "down"))
}

fn pods_on(nodes: &[(&str, bool)]) -> Value {
    let endpoints = nodes.iter().zip(1..).map(|((node, is_ready), number)| {
        json!({"addresses": [format!("10.244.0.{number}")], "nodeName": node, "conditions": {"ready": is_ready}})
    });
    json!({"apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "addressType": "IPv4",
        "metadata": {"name": "web", "labels": {"kubernetes.io/service-name": "web"}}, "endpoints": Vec::from_iter(endpoints)})
}

fn a_local_service_follows_its_pods_and_what_cannot_be_announced_is_told(_: &World) -> Result<()> {
    let lan_cluster = LanCluster::start()?;
    let kube_env = &lan_cluster.cluster.direct;
    let client = lan_cluster.lan.host(9)?;
    let hosts = [node(&lan_cluster, 2)?, node(&lan_cluster, 3)?];
    let speakers = [speaker(&lan_cluster, &hosts[0], 2)?, speaker(&lan_cluster, &hosts[1], 3)?];
    let web = service("web", json!({}), json!({"externalTrafficPolicy": "Local"}));
    apply(kube_env, &[web, pods_on(&[("node2", false), ("node3", true)])])?;
    metrics_at(&client, BOTH[0])?;
    assert_eq!(neighbour(&client, BOTH[0])?, 3);
    apply(kube_env, &[pods_on(&[("node2", true), ("node3", false)])])?;
    wait_for_neighbour(&client, BOTH[0], 2)?;
    apply(kube_env, &[pods_on(&[])])?;
    speakers[0].wait_for_log(&format!("released {}", BOTH[0]))?;
    client.shell("ip neighbour flush dev lan")?;
    assert!(fetch(&client, &format!("http://{}/livez", BOTH[0])).is_err());
    assert!(neighbour(&client, BOTH[0]).is_err());

    let at = |name, address: &str, family| {
        service(name, json!({"towline.dev/addresses": address}), json!({"ipFamilies": [family]}))
    };
    let far = at("far", "198.51.100.1", "IPv4");
    apply(kube_env, &[far, at("taken6", "fd00:203::1", "IPv6")])?;
    wait_for_event(
        kube_env,
        "far",
        "Warning NoInterface: a node has no interface for 198.51.100.1",
    )?;
    wait_for_event(
        kube_env,
        "taken6",
        &format!("AddressConflict: the host {} answers for fd00:203::1 too", mac(1)),
    )?;

    let _named = lan_cluster.balancer(
        &hosts[0],
        "--pool 198.51.100.7,10.203.0.9 --class a.example/lb --interface lan",
    )?;
    let of_class = |name, address: &str| {
        service(
            name,
            json!({}),
            json!({"loadBalancerClass": "a.example/lb", "loadBalancerIP": address}),
        )
    };
    apply(kube_env, &[of_class("routed", "198.51.100.7"), of_class("taken", "10.203.0.9")])?;
    client.shell("ip route add 198.51.100.7 dev lan")?;
    eventually("it is announced outside the subnet", || {
        let _ = fetch(&client, "http://198.51.100.7");
        ensure!(neighbour(&client, "198.51.100.7")? == 2);
        Ok(())
    })?;
    wait_for_event(
        kube_env,
        "taken",
        &format!("AddressConflict: the host {} answers for 10.203.0.9 too", mac(9)),
    )
}
