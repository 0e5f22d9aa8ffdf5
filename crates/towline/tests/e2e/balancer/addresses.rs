//! Address allocation, against a real API server.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use serde_json::json;
use towline_testkit::{KubeEnv, Netns, Run, Signal, command, eventually, signal};

use super::{LanCluster, addresses_of, apply, service, wait_for_addresses, wait_for_event};
use crate::{World, assert_says, binary};

suite! {
    Root: [
        services_get_what_they_ask_for_keep_it_and_hear_why_not,
        replicas_never_give_an_address_twice_even_when_two_lead,
        what_cannot_work_is_refused_at_the_start,
    ],
}

fn services_get_what_they_ask_for_keep_it_and_hear_why_not(_: &World) -> Result<()> {
    let lan_cluster = LanCluster::start()?;
    let kube_env = &lan_cluster.cluster.direct;
    let plain = |name| service(name, json!({}), json!({}));
    let status = |name: &str, address: &str| {
        let patch = json!({"status": {"loadBalancer": {"ingress": [{"ip": address}]}}});
        kube_env.kubectl(&format!("patch service {name} --subresource status -p {patch}")).ok()
    };
    apply(kube_env, &[plain("moved-in"), plain("foreign")])?;
    status("moved-in", "192.0.2.2")?;
    status("foreign", "203.0.113.1")?;
    let pools =
        "--no-announce --pool 192.0.2.1-192.0.2.2 --pool spare=198.51.100.0/28,2001:db8::/64";
    let mut balancer = lan_cluster.balancer(&lan_cluster.server, pools)?;
    let metallb =
        json!({"metallb.universe.tf/address-pool": "spare", "metallb.io/allow-sharing": "a"});
    apply(
        kube_env,
        &[
            plain("first"),
            service("pooled", metallb, json!({"ipFamilyPolicy": "PreferDualStack"})),
            service("fixed", json!({}), json!({"loadBalancerIP": "198.51.100.9"})),
            service("classy", json!({}), json!({"loadBalancerClass": "example.com/other"})),
        ],
    )?;
    wait_for_addresses(kube_env, "first", "192.0.2.1")?;
    wait_for_addresses(kube_env, "pooled", "198.51.100.1 2001:db8::1")?;
    wait_for_addresses(kube_env, "fixed", "198.51.100.9")?;
    let rival = service("rival", json!({"metallb.io/loadBalancerIPs": "198.51.100.9"}), json!({}));
    apply(kube_env, &[plain("waiting"), rival])?;
    for (name, event) in [
        ("waiting", "Warning AddressNotAssigned: no IPv4 address is free in the pool default"),
        ("rival", "Warning AddressNotAssigned: 198.51.100.9 is in use by default/fixed"),
        ("pooled", "Warning IgnoredAnnotation: the annotation metallb.io/allow-sharing has no"),
        ("foreign", "Warning ForeignAddress: it has 203.0.113.1 from elsewhere"),
    ] {
        wait_for_event(kube_env, name, event)?;
    }

    // Restart with the pools in another order, with no ledger, and after changes made while it was stopped.
    balancer.stop()?;
    let versions = || {
        kube_env.kubectl("get service moved-in foreign pooled classy -o jsonpath={.items[*].metadata.resourceVersion}")
            .ok()
    };
    let before = versions()?;
    kube_env.kubectl("delete configmap/towline-balancer service/first").ok()?;
    let pools =
        "--no-announce --pool spare=2001:db8::/64,198.51.100.0/28 --pool 192.0.2.2,192.0.2.1";
    let _balancer = lan_cluster.balancer(&lan_cluster.server, pools)?;
    wait_for_addresses(kube_env, "waiting", "192.0.2.1")?;
    kube_env.kubectl(r#"patch service fixed -p {"spec":{"type":"ClusterIP"}}"#).ok()?;
    wait_for_addresses(kube_env, "rival", "198.51.100.9")?;
    apply(kube_env, &[plain("last")])?;
    kube_env.kubectl("annotate service waiting towline.dev/address-pool=spare").ok()?;
    wait_for_addresses(kube_env, "waiting", "198.51.100.2")?;
    wait_for_addresses(kube_env, "last", "192.0.2.1")?;
    wait_for_event(kube_env, "waiting", "AddressWithdrawn: 192.0.2.1 is taken back")?;
    assert_eq!((versions()?, addresses_of(kube_env, "classy")?), (before, String::new()));

    // A Service whose status cannot be written gets an Event, and does not hold up other Services.
    kube_env.kubectl("apply -f -").run_with(include_str!("veto.yaml"))?.ok()?;
    let spare = |name| service(name, json!({"towline.dev/address-pool": "spare"}), json!({}));
    eventually("the policy holds", || {
        let patch =
            r#"patch service classy --subresource status --dry-run=server -p {"status":{}}"#;
        ensure!(kube_env.kubectl(patch).run()?.stderr.contains("not this one"));
        Ok(())
    })?;
    apply(kube_env, &[spare("vetoed"), spare("welcome")])?;
    wait_for_event(kube_env, "vetoed", "AddressNotAssigned: cannot write its status")?;
    wait_for_addresses(kube_env, "welcome", "198.51.100.4")?;
    kube_env.kubectl("delete validatingadmissionpolicybinding veto").ok()?;
    wait_for_addresses(kube_env, "vetoed", "198.51.100.3")
}

/// Waits until `count` Services have an address, and fails at once if two have the same.
fn wait_for_assignments(kube_env: &KubeEnv, count: usize) -> Result<BTreeMap<String, String>> {
    eventually(&format!("{count} Services have an address"), || {
        let columns = ":.status.loadBalancer.ingress[0].ip,:.metadata.name";
        let table = kube_env
            .kubectl(&format!("get services --no-headers -o custom-columns={columns}"))
            .ok()?;
        let mut owners = BTreeMap::new();
        for (address, name) in table.lines().filter_map(|line| line.split_once(' ')) {
            if address != "<none>" {
                assert_eq!(
                    owners.insert(address.to_owned(), name.trim().to_owned()),
                    None,
                    "{table}"
                );
            }
        }
        ensure!(owners.len() == count, "{table}");
        Ok(owners)
    })
}

fn replicas_never_give_an_address_twice_even_when_two_lead(_: &World) -> Result<()> {
    let lan_cluster = LanCluster::start()?;
    let kube_env = &lan_cluster.cluster.direct;
    let batch = |prefix: &str| {
        let one = |number| service(&format!("{prefix}{number}"), json!({}), json!({}));
        apply(kube_env, &Vec::from_iter((0..15).map(one)))
    };
    // The two replicas list the pool in different orders, so they would choose differently if uncoordinated.
    let start = |pool: &str| {
        lan_cluster.balancer(&lan_cluster.server, &format!("--no-announce --pool {pool}"))
    };
    let old = start("192.0.2.1-192.0.2.40")?;
    batch("a")?;
    let first = wait_for_assignments(kube_env, 15)?;

    // A frozen leader does not learn that its Lease is gone.
    signal(old.process.id(), Signal::STOP)?;
    kube_env.kubectl("delete lease towline-balancer").ok()?;
    let mut new = start("192.0.2.16-192.0.2.40,192.0.2.1-192.0.2.15")?;
    batch("z")?;
    wait_for_assignments(kube_env, 30)?;
    signal(old.process.id(), Signal::CONT)?;
    batch("m")?;
    let all = wait_for_assignments(kube_env, 40)?;
    assert!(first.iter().all(|(address, name)| all[address] == *name));
    old.wait_for_log("has lost the Lease")?;

    new.stop()?;
    kube_env.kubectl("delete service a0 a1 a2 a3 a4").ok()?;
    wait_for_assignments(kube_env, 40).map(drop)
}

fn what_cannot_work_is_refused_at_the_start(_: &World) -> Result<()> {
    let nowhere = Netns::new()?;
    let kube_env = KubeEnv::new(include_str!("nowhere.yaml"))?;
    for (flags, code, cause) in [
        ("", 2, "--pool"),
        ("--pool 192.0.2.5/28", 2, "that network starts at 192.0.2.0/28"),
        ("--pool 192.0.2.0/28;b=192.0.2.9", 2, "192.0.2.9 in the pool b overlaps 192.0.2.0/28"),
        ("--pool 192.0.2.1 --no-announce --interface lan", 2, "--interface does nothing"),
        ("--pool 192.0.2.1", 4, "run it with the capability NET_RAW"),
    ] {
        let mut balancer = command("setpriv");
        balancer.arg("--bounding-set=-net_raw").arg(binary()).arg("balancer");
        balancer.args(flags.split_whitespace()).env("KUBECONFIG", kube_env.kubeconfig());
        let output = nowhere.enter(|| balancer.run())?;
        assert_says(&output.stderr, cause);
        assert_eq!(output.code, Some(code));
    }
    Ok(())
}
