//! Plans, carried out in a model of a cluster.

use std::collections::HashSet;

use serde_json::{Value, json};
use towline_kube::ObjectKey;

use super::allocations::Entries;
use super::plan::{Plan, Snapshot, list, plan};
use crate::class::ClassFilter;
use crate::cluster::NamespaceLabels;
use crate::config::metallb::Kind::IPAddressPool;
use crate::config::metallb::tests::{config, object};
use crate::node::NodeAddresses;
use crate::pool::tests::pools;
use crate::pool::{MAX_ADDRESSES, Pool};
use crate::service::{Service, Services};

/// A cluster in which plans are carried out.
#[derive(Default)]
struct Cluster {
    pools: &'static str,
    /// The pools that objects give.
    more_pools: Vec<Pool>,
    namespaces: NamespaceLabels,
    nodes: NodeAddresses,
    services: Services,
    allocations: Entries,
    warnings: String,
}

fn key(name: &str) -> ObjectKey {
    ObjectKey::new("shop", name)
}

fn asking(address: &str) -> Value {
    json!({"spec": {"loadBalancerIP": address}})
}

fn in_pool(name: &str) -> Value {
    json!({"metadata": {"annotations": {"metallb.io/address-pool": name}}})
}

fn having(entry: Value) -> Value {
    json!({"status": {"loadBalancer": {"ingress": [entry]}}})
}

fn dual(policy: &str) -> Value {
    json!({"spec": {"ipFamilies": ["IPv6", "IPv4"], "ipFamilyPolicy": policy}})
}

impl Cluster {
    fn new(pools: &'static str, services: &[(&str, Value)]) -> Self {
        let mut cluster = Self { pools, ..Self::default() };
        services.iter().for_each(|(name, fields)| cluster.put(name, fields.clone()));
        cluster
    }

    /// Creates or replaces a Service. An existing Service keeps its status.
    fn put(&mut self, name: &str, fields: Value) {
        let mut service = Service::sample(name, fields);
        if let Some(earlier) = self.services.get(&key(name)) {
            service = service.with_addresses(&earlier.addresses().collect::<Vec<_>>());
        }
        self.services.insert(key(name), service);
    }

    /// Runs one pass, in which only the writes that `arrives` lets through are made. Returns whether nothing
    /// was left to do.
    fn round(&mut self, mut arrives: impl FnMut() -> bool) -> bool {
        let Plan { entries, freed, changes, warnings } = plan(
            &pools(self.pools).unwrap().with(self.more_pools.clone()).unwrap(),
            &ClassFilter::default(),
            &Snapshot {
                services: &self.services,
                namespaces: &self.namespaces,
                nodes: &self.nodes,
            },
            &self.allocations,
        );
        let is_settled = freed.is_empty() && changes.is_empty();
        self.allocations = entries;
        for (service, addresses) in changes.into_iter().filter(|_| arrives()) {
            self.services.insert(service.key().clone(), service.with_addresses(&addresses));
        }
        let lines = warnings.iter().map(|one| format!("{}: {}\n", one.service.name, one.message));
        self.warnings = lines.collect();
        is_settled
    }

    /// Runs passes until nothing changes, and returns each Service's addresses, in the order of the
    /// Services' names.
    fn settle(&mut self) -> Vec<String> {
        assert!((0..20).any(|_| self.round(|| true)), "it never settles");
        self.services.values().map(|one| list(&one.addresses().collect::<Vec<_>>())).collect()
    }
}

#[test]
fn new_services_get_what_they_request_or_a_warning() {
    let any = || json!({});
    let since =
        |day: &str| json!({"metadata": {"creationTimestamp": format!("2030-01-{day}T00:00:00Z")}});
    let external = json!({"spec": {"type": "ClusterIP", "externalIPs": ["10.0.0.1"]}});
    let of_another_class = json!({"spec": {"loadBalancerClass": "example.com/other"}});
    for (pools, a, b, expected, warning) in [
        ("10.0.0.0/24", any(), any(), ["10.0.0.1", "10.0.0.2"], ""),
        ("10.0.0.0/24", any(), asking("10.0.0.1"), ["10.0.0.2", "10.0.0.1"], ""),
        ("10.0.0.0/24", external, any(), ["", "10.0.0.2"], ""),
        ("10.0.0.0/24", of_another_class.clone(), asking("10.0.0.255"), ["", "10.0.0.255"], ""),
        ("x=10.0.0.1 y=10.0.0.2", any(), any(), ["10.0.0.1", "10.0.0.2"], ""),
        ("10.0.0.1 y=10.0.0.2", in_pool("y"), any(), ["10.0.0.2", "10.0.0.1"], ""),
        (
            "10.0.0.1 y=10.0.0.2",
            any(),
            any(),
            ["10.0.0.1", ""],
            "b: no IPv4 address is free in the pool default",
        ),
        ("10.0.0.1", since("02"), since("01"), ["", "10.0.0.1"], "a: no IPv4 address is free"),
        (
            "10.0.0.0/24",
            asking("10.0.0.9"),
            asking("10.0.0.9"),
            ["10.0.0.9", ""],
            "b: 10.0.0.9 is in use by shop/a",
        ),
        (
            "10.0.0.0/24",
            in_pool("z"),
            any(),
            ["", "10.0.0.1"],
            "a: metallb.io/address-pool: there is no pool",
        ),
        (
            "x=10.0.0.1 y=10.0.0.2,fd00::/64",
            dual("RequireDualStack"),
            any(),
            ["fd00::1 and 10.0.0.2", "10.0.0.1"],
            "",
        ),
        (
            "x=fd00::9 y=10.0.0.2,fd00::1",
            dual("PreferDualStack"),
            of_another_class.clone(),
            ["fd00::1 and 10.0.0.2", ""],
            "",
        ),
        (
            "10.0.0.1",
            dual("RequireDualStack"),
            any(),
            ["", "10.0.0.1"],
            "it requires both families",
        ),
        (
            "10.0.0.0/24",
            dual("PreferDualStack"),
            any(),
            ["10.0.0.1", "10.0.0.2"],
            "meanwhile it has 10.0.0.1",
        ),
    ] {
        let mut cluster = Cluster::new(pools, &[("a", a), ("b", b)]);
        assert_eq!(cluster.settle(), expected, "{pools}");
        let message = &cluster.warnings;
        assert!(message.contains(warning) && message.is_empty() == warning.is_empty(), "{message}");
    }
}

#[test]
fn an_address_from_elsewhere_is_taken_over_or_left_but_never_cleared() {
    let mut unwanted = having(json!({"ip": "10.0.0.2"}));
    unwanted["spec"] = json!({"loadBalancerIP": "10.0.0.7"});
    let mut cluster = Cluster::new(
        "10.0.0.0/24",
        &[
            ("a", json!({})),
            ("b", having(json!({"ip": "10.0.0.1"}))),
            ("c", having(json!({"ip": "10.0.0.1"}))),
            ("d", having(json!({"ip": "192.0.2.1"}))),
            ("e", having(json!({"hostname": "lb.example"}))),
            ("f", unwanted),
        ],
    );
    assert_eq!(cluster.settle(), ["10.0.0.3", "10.0.0.1", "10.0.0.1", "192.0.2.1", "", "10.0.0.2"]);
    assert_eq!(
        Vec::from_iter(cluster.allocations.values().flatten().map(|owner| &*owner.key.name)),
        ["b", "a"]
    );
    for cause in ["belongs to shop/b", "is in no pool", "lb.example", "is not what it asks for"] {
        assert!(cluster.warnings.contains(cause), "{}", cluster.warnings);
    }
}

#[test]
fn an_address_stays_until_it_can_be_replaced_and_then_goes_to_a_waiting_service() {
    let mut cluster = Cluster::new("10.0.0.1 y=10.0.0.2", &[("a", json!({})), ("b", json!({}))]);
    assert_eq!(cluster.settle(), ["10.0.0.1", ""]);
    cluster.put("a", in_pool("misspelt"));
    assert_eq!(cluster.settle(), ["10.0.0.1", ""]);
    cluster.put("a", in_pool("y"));
    assert_eq!(cluster.settle(), ["10.0.0.2", "10.0.0.1"]);
    cluster.allocations.clear();
    assert_eq!(cluster.settle(), ["10.0.0.2", "10.0.0.1"]);
    cluster.pools = "10.0.0.9 y=10.0.0.2";
    assert_eq!(cluster.settle(), ["10.0.0.2", "10.0.0.9"]);
    cluster.put("a", json!({"spec": {"type": "ClusterIP"}}));
    cluster.services.remove(&key("b"));
    assert_eq!((cluster.settle(), cluster.allocations.len()), (vec![String::new()], 0));
}

#[test]
fn a_cleared_status_gets_the_same_address_again() {
    let mut cluster = Cluster::new("10.0.0.0/24", &[("a", json!({})), ("b", json!({}))]);
    cluster.settle();
    cluster.services.clear();
    cluster.put("b", json!({}));
    assert_eq!(cluster.settle(), ["10.0.0.2"]);
}

#[test]
fn the_limit_is_kept_and_named() {
    let mut cluster = Cluster::new("10.0.0.0/8", &[]);
    for n in 0..MAX_ADDRESSES {
        cluster.put(&format!("s{n}"), json!({}));
    }
    cluster.put("z", json!({}));
    assert_eq!(
        (cluster.settle()[MAX_ADDRESSES].as_str(), cluster.allocations.len()),
        ("", MAX_ADDRESSES)
    );
    assert!(cluster.warnings.contains("which is its limit"));
}

#[test]
fn no_order_of_changes_and_lost_writes_gives_an_address_twice() {
    for seed in 0..200 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut cluster = Cluster::new("10.0.0.1-10.0.0.3,fd00::1 y=10.0.0.4", &[]);
        for _ in 0..60 {
            let name = random.char('a'..='f').to_string();
            match random.u8(..6) {
                0 => drop(cluster.services.remove(&key(&name))),
                1 => cluster.put(&name, asking(&format!("10.0.0.{}", random.u8(1..=5)))),
                2 => cluster.put(&name, in_pool("y")),
                3 => cluster.put(&name, dual("RequireDualStack")),
                _ => cluster.put(&name, json!({})),
            }
            cluster.round(|| random.bool());
            let mut seen = HashSet::new();
            for service in cluster.services.values() {
                for address in service.addresses() {
                    assert!(seen.insert(address), "seed {seed}: {address} twice");
                    assert_eq!(cluster.allocations[&address], [service.into()], "seed {seed}");
                }
            }
        }
        cluster.settle();
        let given = cluster.services.values().flat_map(Service::addresses).count();
        assert_eq!(cluster.allocations.len(), given, "seed {seed}: an entry is left over");
    }
}

fn sharing(key: &str, port: u16, protocol: &str) -> Value {
    json!({
        "metadata": {"annotations": {"metallb.io/allow-shared-ip": key}},
        "spec": {"ports": [{"port": port, "protocol": protocol}]},
    })
}

fn with_spec(mut service: Value, spec: Value) -> Value {
    service["spec"].as_object_mut().unwrap().extend(spec.as_object().unwrap().clone());
    service
}

#[test]
fn services_share_an_address_only_by_the_rules() {
    let tcp = || sharing("dns", 53, "TCP");
    let udp = || sharing("dns", 53, "UDP");
    let local = |service, app| {
        with_spec(service, json!({"externalTrafficPolicy": "Local", "selector": {"app": app}}))
    };
    for (a, b, obstacle) in [
        (tcp(), udp(), None),
        (local(tcp(), "x"), local(udp(), "x"), None),
        (tcp(), tcp(), Some("shop/a, which has the port 53/TCP too")),
        (tcp(), sharing("web", 80, "TCP"), Some("another value of allow-shared-ip")),
        (sharing("", 53, "TCP"), sharing("", 53, "UDP"), Some("in use by shop/a\n")),
        (local(tcp(), "x"), udp(), Some("another externalTrafficPolicy")),
        (local(tcp(), "x"), local(udp(), "y"), Some("selects other pods")),
    ] {
        let mut unasked = Cluster::new("10.0.0.0/24", &[("a", a.clone()), ("b", b.clone())]);
        assert_eq!(unasked.settle(), ["10.0.0.1", obstacle.map_or("10.0.0.1", |_| "10.0.0.2")]);
        let [a, b] =
            [a, b].map(|service| with_spec(service, json!({"loadBalancerIP": "10.0.0.9"})));
        let mut asked = Cluster::new("10.0.0.0/24", &[("a", a), ("b", b)]);
        assert_eq!(asked.settle(), ["10.0.0.9", obstacle.map_or("10.0.0.9", |_| "")]);
        assert!(asked.warnings.contains(obstacle.unwrap_or_default()), "{}", asked.warnings);
    }
}

#[test]
fn a_shared_address_is_adopted_whole_and_an_edit_moves_only_the_edited_service() {
    let sharers =
        [("a", 1), ("b", 2), ("c", 3)].map(|(name, port)| (name, sharing("k", port, "TCP")));
    let mut cluster = Cluster::new("10.0.0.1", &sharers);
    assert_eq!(cluster.settle(), ["10.0.0.1"; 3]);
    cluster.allocations.clear();
    assert_eq!((cluster.settle(), cluster.warnings.as_str()), (vec!["10.0.0.1".to_owned(); 3], ""));

    cluster.put("a", sharing("other", 1, "TCP"));
    assert_eq!(cluster.settle(), ["10.0.0.1"; 3]);
    assert!(
        cluster.warnings.starts_with("a: 10.0.0.1 is in use by shop/b"),
        "{}",
        cluster.warnings
    );
    cluster.pools = "10.0.0.1-10.0.0.2";
    assert_eq!(cluster.settle(), ["10.0.0.2", "10.0.0.1", "10.0.0.1"]);

    cluster.services.remove(&key("b"));
    cluster.put("d", json!({}));
    assert_eq!(cluster.settle(), ["10.0.0.2", "10.0.0.1", ""]);
}

#[test]
fn no_order_of_edits_and_lost_writes_leaves_two_services_on_one_port() {
    for seed in 0..100 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut cluster = Cluster::new("10.0.0.0/24", &[]);
        for _ in 0..40 {
            let name = random.char('a'..='f').to_string();
            match random.u8(..5) {
                0 => drop(cluster.services.remove(&key(&name))),
                _ => cluster.put(
                    &name,
                    sharing(["", "x", "y"][random.usize(..3)], random.u16(1..4), "TCP"),
                ),
            }
            cluster.round(|| random.bool());
        }
        let addresses = cluster.settle();
        let ports = cluster.services.values().map(|service| &service.spec.ports);
        let distinct: std::collections::BTreeSet<_> = addresses.iter().zip(ports).collect();
        assert_eq!(
            (distinct.len(), cluster.warnings.as_str()),
            (addresses.len(), ""),
            "seed {seed}"
        );
        assert_eq!(cluster.allocations.values().flatten().count(), addresses.len(), "seed {seed}");
    }
}

#[test]
fn a_reserved_pool_goes_first_to_its_services_and_to_no_others() {
    let reserved = |name, address, allocation| {
        object(
            IPAddressPool,
            name,
            json!({"addresses": [address], "serviceAllocation": allocation}),
        )
    };
    let gold = json!([{"matchLabels": {"tier": "gold"}}]);
    let objects = [
        object(IPAddressPool, "any", json!({"addresses": ["10.0.0.0/32"]})),
        object(IPAddressPool, "manual", json!({"addresses": ["10.0.0.5/32"], "autoAssign": false})),
        reserved("last", "10.0.0.1", json!({"namespaces": ["shop"]})),
        reserved("second", "10.0.0.2", json!({"priority": 20, "namespaceSelectors": gold})),
        reserved("first", "10.0.0.3", json!({"priority": 10, "namespaces": ["shop"]})),
        reserved("theirs", "10.0.0.4", json!({"priority": 1, "serviceSelectors": gold})),
    ];
    let mut cluster = Cluster::new("", &["a", "b", "c", "d", "e"].map(|name| (name, json!({}))));
    cluster.put("f", asking("10.0.0.4"));
    cluster.more_pools = config(&objects).pools.all().to_vec();
    assert_eq!(cluster.settle(), [""; 6], "the namespace's labels are not known yet");
    cluster.namespaces.insert("shop".into(), [("tier".into(), "gold".into())].into());
    let expected = ["10.0.0.3", "10.0.0.2", "10.0.0.1", "10.0.0.0", "", ""];
    assert_eq!(cluster.settle(), expected);
    assert!(cluster.warnings.contains("f: the pool theirs is kept for other Services"));
    cluster.namespaces.insert("shop".into(), [].into());
    assert_eq!(cluster.settle(), expected);
}

#[test]
fn no_service_gets_or_keeps_the_address_of_a_node() {
    let mut cluster = Cluster::new("10.0.0.0/24", &[("a", json!({})), ("b", asking("10.0.0.1"))]);
    cluster.nodes.insert("first".into(), vec![[10, 0, 0, 1].into()]);
    assert_eq!(cluster.settle(), ["10.0.0.2", ""]);
    assert!(cluster.warnings.contains("b: 10.0.0.1 is the node first's own"));
    cluster.nodes.insert("second".into(), vec![[10, 0, 0, 2].into()]);
    assert_eq!(cluster.settle(), ["10.0.0.3", ""]);
}
