//! What a node announces, for a configuration and a cluster.

use std::sync::Arc;

use serde_json::{Value, json};

use super::plan::{Plan, plan};
use crate::class::ClassFilter;
use crate::config::metallb::Kind::{BGPAdvertisement, Community, L2Advertisement};
use crate::config::metallb::tests::{config, object, peer, pool};
use crate::config::{Config, Flags};
use crate::endpoints::sample_slices;
use crate::node::{Node, Unfitness};
use crate::service::Service;

fn service(name: &str, address: &str, fields: Value) -> Service {
    Service::sample(name, fields).with_addresses(&[address.parse().unwrap()])
}

fn planned(
    config: Config,
    node: &Node,
    services: Vec<Service>,
    endpoints: &[(&str, Value)],
) -> Plan {
    let services = services.into_iter().map(|service| (service.key().clone(), service)).collect();
    plan(&Arc::new(config), &ClassFilter::default(), node, &services, &sample_slices(endpoints))
}

/// Describes each route as its peer, its prefix, its preference and its communities.
fn routes(plan: &Plan) -> Vec<String> {
    let each =
        plan.peers.iter().flat_map(|one| one.routes.iter().map(|route| (&one.peer.name, route)));
    each.map(|(peer, (prefix, attributes))| {
        let preference = attributes.local_preference.iter().map(ToString::to_string);
        let rest = preference.chain(attributes.communities.iter().map(ToString::to_string));
        [peer.clone(), prefix.to_string()].into_iter().chain(rest).collect::<Vec<_>>().join(" ")
    })
    .collect()
}

#[test]
fn a_node_announces_only_what_it_can_serve() {
    let ready = |node| ("web", json!({"nodeName": node}));
    let unready =
        ("web", json!({"nodeName": "here", "conditions": {"ready": false, "serving": false}}));
    let leaving = (
        "web",
        json!({"nodeName": "here", "conditions": {"ready": false, "serving": true, "terminating": true}}),
    );
    for (policy, address, endpoints, by_layer2, by_bgp) in [
        ("Cluster", "192.0.2.1", vec![ready("there")], true, true),
        ("Cluster", "192.0.2.1", vec![leaving.clone()], true, true),
        ("Cluster", "192.0.2.1", vec![unready.clone()], true, false),
        ("Cluster", "192.0.2.1", vec![], true, false),
        ("Cluster", "198.51.100.1", vec![ready("here")], false, false),
        ("Local", "192.0.2.1", vec![], false, false),
        ("Local", "192.0.2.1", vec![ready("there")], false, false),
        ("Local", "192.0.2.1", vec![ready("there"), ready("here")], true, true),
        ("Local", "2001:db8::1", vec![ready("here")], false, false),
        ("Local", "192.0.2.1", vec![unready], false, false),
        ("Local", "192.0.2.1", vec![leaving.clone()], true, true),
        ("Local", "192.0.2.1", vec![leaving, ready("there")], false, false),
    ] {
        let config =
            Flags::sample("192.0.2.0/28,2001:db8::/64", &["10.0.0.1,asn=1"]).config().unwrap();
        let web = service(
            "web",
            address,
            json!({"spec": {"externalTrafficPolicy": policy, "selector": {"a": "b"}}}),
        );
        let plan = planned(config, &Node::default(), vec![web], &endpoints);
        let found = (plan.layer2.len(), routes(&plan).len());
        assert_eq!(found, (by_layer2.into(), by_bgp.into()), "{policy} {endpoints:?}");
    }
}

#[test]
fn an_unfit_node_keeps_its_sessions_and_announces_nothing() {
    let config = Flags::sample("192.0.2.0/28", &["10.0.0.1,asn=1"]).config().unwrap();
    let node = Node { unfit: Some(Unfitness::NotReady), ..Node::default() };
    let plan = planned(config, &node, vec![service("web", "192.0.2.1", json!({}))], &[]);
    assert_eq!((plan.peers.len(), plan.layer2.len(), routes(&plan).len()), (1, 0, 0));
}

#[test]
fn announce_limits_a_pool_to_one_protocol() {
    let flags = Flags {
        announcements: ["a=bgp", "b=layer2"].map(|text| text.parse().unwrap()).into(),
        ..Flags::sample("a=192.0.2.1 b=192.0.2.2 c=192.0.2.3", &["10.0.0.1,asn=1,community=1:2"])
    };
    let services = ["1", "2", "3"].map(|n| service(n, &format!("192.0.2.{n}"), json!({})));
    let plan = planned(flags.config().unwrap(), &Node::default(), services.into(), &[]);
    assert_eq!(routes(&plan), ["10.0.0.1 192.0.2.1/32 1:2", "10.0.0.1 192.0.2.3/32 1:2"]);
    assert_eq!(Vec::from_iter(plan.layer2.values().map(|target| target.is_routed)), [false, true]);
}

#[test]
fn advertisements_choose_by_pool_node_service_and_peer_and_add_up() {
    let selecting = |key: &str, value| json!([{"matchLabels": {key: value}}]);
    let bgp = |name, spec| object(BGPAdvertisement, name, spec);
    let preferred = json!([{"weight": 30, "preference": {"matchLabels": {"rack": "a"}}}, {"weight": 5, "preference": {}}]);
    let config = config(&[
        pool("one", "192.0.2.0/24"),
        pool("two", "2001:db8::/64"),
        peer("p", json!({})),
        peer("q", json!({"peerAddress": "10.0.0.2", "nodeSelectors": selecting("rack", "a")})),
        peer("far", json!({"peerAddress": "10.0.0.3", "nodeSelectors": selecting("rack", "b")})),
        object(
            Community,
            "names",
            json!({"communities": [{"name": "quiet", "value": "65535:65282"}]}),
        ),
        bgp(
            "hosts",
            json!({"ipAddressPools": ["one"], "peers": ["p"], "localPref": 9, "communities": ["quiet"]}),
        ),
        bgp(
            "gold",
            json!({"serviceSelectors": selecting("tier", "gold"), "communities": ["large:1:2:3"]}),
        ),
        bgp(
            "whole",
            json!({"ipAddressPoolSelectors": selecting("name", "two"), "aggregationLengthV6": 64}),
        ),
        bgp("elsewhere", json!({"nodeSelectors": selecting("rack", "b"), "communities": ["9:9"]})),
        object(
            L2Advertisement,
            "l",
            json!({"serviceSelectors": selecting("tier", "gold"), "preferredNodeSelectors": preferred}),
        ),
    ]);
    let services = vec![
        service("a", "192.0.2.1", json!({"metadata": {"labels": {"tier": "gold"}}})),
        service("b", "192.0.2.2", json!({})),
        service("c", "2001:db8::7", json!({})),
    ];
    let node = Node { labels: [("rack".into(), "a".into())].into(), ..Node::default() };
    let plan = planned(config, &node, services, &[]);
    let expected = [
        "p 192.0.2.1/32 9 65535:65282 large:1:2:3",
        "p 192.0.2.2/32 9 65535:65282",
        "p 2001:db8::/64",
        "q 192.0.2.1/32 large:1:2:3",
        "q 2001:db8::/64",
    ];
    assert_eq!(routes(&plan), expected);
    let layer2: Vec<_> = plan
        .layer2
        .iter()
        .map(|(address, target)| (address.to_string(), target.preference))
        .collect();
    assert_eq!(layer2, [("192.0.2.1".to_owned(), 35)]);
}

#[test]
fn a_shared_address_is_announced_only_where_every_service_with_pods_has_one() {
    let at = |name, node| (name, json!({"nodeName": node}));
    for (endpoints, expected) in [
        (vec![at("tcp", "here"), at("udp", "here")], 1),
        (vec![at("tcp", "here"), at("udp", "there")], 0),
        (vec![at("tcp", "here")], 1),
    ] {
        let local =
            |name| service(name, "192.0.2.1", json!({"spec": {"externalTrafficPolicy": "Local"}}));
        let config = Flags::sample("192.0.2.1", &[]).config().unwrap();
        let plan = planned(config, &Node::default(), vec![local("tcp"), local("udp")], &endpoints);
        assert_eq!(plan.layer2.len(), expected, "{endpoints:?}");
    }
}
