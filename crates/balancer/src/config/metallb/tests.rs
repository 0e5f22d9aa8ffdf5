//! Valid and invalid sets of objects.

use std::time::Duration;

use serde_json::{Value, json};

use super::Kind::*;
use super::*;
use crate::config::{Flags, PeerAsn};

pub(crate) fn object(kind: Kind, name: &str, spec: Value) -> Object {
    let manifest = json!({"metadata": {"name": name, "labels": {"name": name}}, "spec": spec});
    Object::of_kind(kind, &manifest).unwrap()
}

pub(crate) fn config(objects: &[Object]) -> Config {
    read(&Config::default(), objects).config.unwrap()
}

/// Returns a valid peer with `fields` merged into its spec.
pub(crate) fn peer(name: &str, fields: Value) -> Object {
    let mut spec = json!({"myASN": 64500, "peerASN": 64501, "peerAddress": "10.0.0.1"});
    spec.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    object(BGPPeer, name, spec)
}

pub(crate) fn pool(name: &str, range: &str) -> Object {
    object(IPAddressPool, name, json!({"addresses": [range]}))
}

#[test]
fn a_peer_takes_its_profile_its_secret_and_the_timers_that_follow_from_one_another() {
    let secret = json!({"metadata": {"name": "key"}, "data": {"password": "aHVudGVyMgo="}});
    let fields = json!({
        "peerASN": 0, "dynamicASN": "external", "localASN": 64999, "keepaliveTime": "10s", "holdTime": null,
        "passwordSecret": {"name": "key"}, "bfdProfile": "fast", "disableMP": false, "peerPort": 1179,
    });
    let config = config(&[
        peer("a", fields),
        object(BFDProfile, "fast", json!({"transmitInterval": 50, "minimumTtl": 250})),
        Object::of_kind(Secret, &secret).unwrap(),
    ]);
    let peer = &config.peers[0];
    assert_eq!((peer.asn, peer.own_asn.to_string()), (PeerAsn::External, "64999".to_owned()));
    assert_eq!((peer.hold_seconds, peer.address.port()), (30, 1179));
    assert_eq!(peer.password.as_ref().unwrap().expose(), b"hunter2");
    let profile = peer.bfd.unwrap();
    assert_eq!((profile.transmit_interval, profile.minimum_ttl), (Duration::from_millis(50), 250));
    assert!(!format!("{config:?}").contains("hunter2"));
}

#[test]
fn a_bad_object_is_refused_with_its_field_and_cause() {
    let bgp = |spec| object(BGPAdvertisement, "x", spec);
    let bad_selector = json!([{"matchExpressions": [{"key": "a", "operator": "In"}]}]);
    let many: Vec<_> = (0..201).map(|n| format!("1:{n}")).collect();
    for (object, expected) in [
        (
            pool("x", "192.0.2.5"),
            "IPAddressPool x: spec.addresses: 192.0.2.5 in the pool x overlaps",
        ),
        (pool("x", "10.9.0.0/24"), "overlaps 10.9.0.0/28 in the pool default"),
        (pool("default", "10.8.0.0/24"), "--pool has a pool called default too"),
        (pool("x", "10.8.0.9-10.8.0.1"), "spec.addresses.0: "),
        (object(IPAddressPool, "x", json!(null)), "at least one range"),
        (
            object(IPAddressPool, "x", json!({"addresses": "10.8.0.1"})),
            "spec.addresses: invalid type",
        ),
        (peer("x", json!({})), "spec.peerAddress: the peer a has the same address"),
        (peer("x", json!({"vrf": "red"})), "spec.vrf: VRFs are not supported"),
        (peer("x", json!({"interface": "eth1"})), "unnumbered peers are not supported"),
        (peer("x", json!({"holdtime": "9s"})), "spec.holdtime: there is no such field"),
        (peer("x", json!({"holdTime": "2s"})), "spec.holdTime: a hold time is"),
        (peer("x", json!({"holdTime": "9s", "keepaliveTime": "10s"})), "longer than holdTime"),
        (peer("x", json!({"dynamicASN": "internal"})), "not both"),
        (peer("x", json!({"peerASN": 64500, "ebgpMultiHop": true})), "another AS"),
        (peer("x", json!({"bfdProfile": "none"})), "no valid BFDProfile none"),
        (peer("x", json!({"password": 31337})), "spec.password: it must be text"),
        (peer("x", json!({"passwordSecret": {"name": "none"}})), "the Secret none must be"),
        (
            peer("x", json!({"nodeSelectors": [{"matchLabel": {}}]})),
            "spec.nodeSelectors.0.matchLabel: there is no",
        ),
        (object(BFDProfile, "x", json!({"receiveInterval": 5})), "from 10 to 60000 ms"),
        (
            bgp(json!({"nodeSelectors": bad_selector})),
            "spec.nodeSelectors: In and NotIn need values",
        ),
        (bgp(json!({"aggregationLength": 16})), "a /16 is larger than"),
        (bgp(json!({"aggregationLength": 33})), "up to 32"),
        (bgp(json!({"aggregationLength": 30, "serviceSelectors": [{}]})), "remove one of the two"),
        (bgp(json!({"communities": ["vpn-only"]})), "or name it in a Community"),
        (bgp(json!({"communities": many})), "more than 200"),
        (bgp(json!({"localPref": 7})), "spec.localPref: a gives the same routes"),
        (object(L2Advertisement, "x", json!({"interfaces": ["a b"]})), "spec.interfaces.0: "),
    ] {
        let preferring = self::object(BGPAdvertisement, "a", json!({"localPref": 5}));
        let objects = [pool("a", "192.0.2.9/24"), peer("a", json!({})), preferring, object];
        let flags = Flags::sample("10.9.0.0/28", &[]).config().unwrap();
        let errors = read(&flags, &objects).config.unwrap_err();
        let message = errors[0].to_string();
        assert!(message.contains(expected) && !message.contains("31337"), "{expected}: {message}");
    }
}

#[test]
fn what_has_no_effect_is_reported_and_the_rest_is_used() {
    let Reading { config, warnings } = read(
        &Config::default(),
        &[
            pool("a", "192.0.2.0/24"),
            object(BFDProfile, "echo", json!({"echoMode": true})),
            object(BGPAdvertisement, "b", json!({"ipAddressPools": ["z"], "peers": ["y"]})),
        ],
    );
    assert_eq!(config.unwrap().pools.to_string(), "a=192.0.2.0/24");
    let warnings: Vec<_> = warnings.iter().map(ToString::to_string).collect();
    let expected =
        ["echoMode: it is not supported", "no BGPPeer y", "no pool z", "are not announced"];
    assert_eq!(warnings.len(), expected.len());
    assert!(warnings.iter().zip(expected).all(|(text, part)| text.contains(part)), "{warnings:?}");
}

#[test]
fn a_family_that_no_session_carries_is_reported() {
    for (is_dual_stack, expected) in [(false, 1), (true, 0)] {
        let peer = peer("a", json!({"dualStackAddressFamily": is_dual_stack}));
        let objects =
            [pool("six", "2001:db8::/64"), peer, object(BGPAdvertisement, "b", json!({}))];
        let warnings = read(&Config::default(), &objects).warnings;
        assert_eq!(
            warnings.iter().filter(|one| one.cause.contains("its IPv6 addresses")).count(),
            expected
        );
    }
}
