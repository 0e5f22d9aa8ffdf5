//! Reading a BGPPeer and a BFDProfile.

use std::num::{NonZeroU8, NonZeroU16, NonZeroU32};
use std::time::Duration;

use serde::Deserialize;
use towline_api::Period;

use super::check_selectors;
use super::object::{Kind, Object, Problem};
use crate::config::peer::{self, Asn, BfdProfile, Password, Peer, PeerAsn};
use crate::selectors::Selectors;

/// Go's tools write a field that is not set as zero or as empty text, so those mean the same as no field.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PeerSpec {
    #[serde(rename = "myASN")]
    my_asn: u32,
    #[serde(rename = "localASN")]
    local_asn: u32,
    #[serde(rename = "peerASN")]
    peer_asn: u32,
    #[serde(rename = "dynamicASN")]
    dynamic_asn: String,
    peer_address: String,
    peer_port: u16,
    source_address: String,
    #[serde(rename = "routerID")]
    router_id: String,
    hold_time: Option<Period>,
    keepalive_time: Option<Period>,
    connect_time: Option<Period>,
    password: String,
    password_secret: SecretReference,
    ebgp_multi_hop: bool,
    bfd_profile: String,
    enable_graceful_restart: bool,
    node_selectors: Selectors,
    dual_stack_address_family: bool,
    /// MetalLB has deprecated this field, and ignores it.
    #[serde(rename = "disableMP")]
    _disable_mp: bool,
    interface: String,
    vrf: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct SecretReference {
    name: String,
    /// MetalLB too looks only in its own namespace.
    #[serde(rename = "namespace")]
    _namespace: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ProfileSpec {
    receive_interval: Option<u32>,
    transmit_interval: Option<u32>,
    detect_multiplier: Option<u8>,
    echo_mode: bool,
    #[serde(rename = "echoInterval")]
    _echo_interval: Option<u32>,
    passive_mode: bool,
    minimum_ttl: Option<NonZeroU8>,
}

pub(super) fn read_profile(
    object: &Object,
    warnings: &mut Vec<Problem>,
) -> Result<BfdProfile, Problem> {
    let spec: ProfileSpec = object.spec()?;
    let default = BfdProfile::default();
    let interval = |field, millis: Option<u32>, default| {
        let interval = millis.map_or(default, |millis| Duration::from_millis(millis.into()));
        peer::bfd_interval(interval).map_err(|problem| object.problem(field, problem))
    };
    if spec.detect_multiplier.is_some_and(|multiplier| multiplier < 2) {
        return Err(object.problem("detectMultiplier", "give a number from 2 to 255"));
    }
    if spec.echo_mode {
        let cause = "it is not supported, so only receiveInterval and transmitInterval set how soon a failure is found";
        warnings.push(object.problem("echoMode", cause));
    }
    Ok(BfdProfile {
        receive_interval: interval(
            "receiveInterval",
            spec.receive_interval,
            default.receive_interval,
        )?,
        transmit_interval: interval(
            "transmitInterval",
            spec.transmit_interval,
            default.transmit_interval,
        )?,
        detect_multiplier: spec.detect_multiplier.unwrap_or(default.detect_multiplier),
        is_passive: spec.passive_mode,
        minimum_ttl: spec.minimum_ttl.map_or(default.minimum_ttl, NonZeroU8::get),
    })
}

/// Returns the node's own ASN and the router's.
fn asns(object: &Object, spec: &PeerSpec) -> Result<(Asn, PeerAsn), Problem> {
    let asn = |number| NonZeroU32::new(number).map(Asn);
    let own = asn(spec.my_asn).ok_or_else(|| object.problem("myASN", "give the nodes' own ASN"))?;
    let theirs = match (asn(spec.peer_asn), spec.dynamic_asn.as_str()) {
        (Some(theirs), "") => PeerAsn::Is(theirs),
        (None, "internal") => PeerAsn::Is(own),
        (None, "external") => PeerAsn::External,
        (None, "") => return Err(object.problem("peerASN", "give the router's ASN, or dynamicASN")),
        (None, _) => return Err(object.problem("dynamicASN", "choose internal or external")),
        (Some(_), _) => return Err(object.problem("dynamicASN", "give it or peerASN, not both")),
    };
    Ok((asn(spec.local_asn).unwrap_or(own), theirs))
}

fn set_timers(peer: &mut Peer, object: &Object, spec: &PeerSpec) -> Result<(), Problem> {
    let positive = |time: Option<Period>| time.map(Period::duration).filter(|time| !time.is_zero());
    peer.keepalive_interval = positive(spec.keepalive_time);
    let derived = peer.keepalive_interval.map(|interval| interval.saturating_mul(3));
    if let Some(time) = spec.hold_time.map(Period::duration).or(derived) {
        peer.hold_seconds =
            peer::hold_seconds(time).map_err(|problem| object.problem("holdTime", problem))?;
    }
    if peer.keepalive_interval > Some(Duration::from_secs(peer.hold_seconds.into())) {
        return Err(object.problem("keepaliveTime", "it is longer than holdTime"));
    }
    if let Some(time) = positive(spec.connect_time) {
        if !(1..=65535).contains(&time.as_secs()) {
            return Err(object.problem("connectTime", "give a time from 1s to 65535s"));
        }
        peer.connect_interval = time;
    }
    Ok(())
}

fn password(
    object: &Object,
    spec: &PeerSpec,
    objects: &[Object],
) -> Result<Option<Password>, Problem> {
    let (field, text) = match (spec.password.as_str(), spec.password_secret.name.as_str()) {
        ("", "") => return Ok(None),
        (text, "") => ("password", text),
        ("", name) => {
            let secret =
                objects.iter().find(|one| one.id.kind == Kind::Secret && one.id.name == name);
            let cause = format!(
                "the Secret {name} must be in the peer's namespace, have the type kubernetes.io/basic-auth, and have the key password"
            );
            let text = secret.and_then(|secret| secret.spec.as_str());
            ("passwordSecret", text.ok_or_else(|| object.problem("passwordSecret", cause))?)
        }
        _ => return Err(object.problem("passwordSecret", "give it or password, not both")),
    };
    // A Secret that was made from a file or by `echo` ends in a line break, which no router's password does.
    let password = Password::new(text.trim_end_matches(['\r', '\n']));
    password.map(Some).map_err(|problem| object.problem(field, problem))
}

pub(super) fn read(
    object: &Object,
    profiles: &[(&Object, BfdProfile)],
    objects: &[Object],
) -> Result<Peer, Problem> {
    let spec: PeerSpec = object.spec()?;
    let at = |field| move |problem| object.problem(field, problem);
    if !spec.vrf.is_empty() {
        return Err(object.problem("vrf", "VRFs are not supported"));
    }
    if !spec.interface.is_empty() {
        return Err(
            object.problem("interface", "unnumbered peers are not supported; give peerAddress")
        );
    }
    check_selectors(object, [("nodeSelectors", &spec.node_selectors)])?;
    let (own_asn, asn) = asns(object, &spec)?;
    let address = peer::host_address(&spec.peer_address).map_err(at("peerAddress"))?;
    let mut peer = Peer::new(object.id.name.clone(), address, own_asn, asn);
    if let Some(port) = NonZeroU16::new(spec.peer_port) {
        peer.address.set_port(port.get());
    }
    if !spec.source_address.is_empty() {
        peer.set_source(&spec.source_address).map_err(at("sourceAddress"))?;
    }
    if !spec.router_id.is_empty() {
        peer.router_id = Some(peer::router_id(&spec.router_id).map_err(at("routerID"))?);
    }
    if !spec.bfd_profile.is_empty() {
        let profile = profiles.iter().find(|(profile, _)| profile.id.name == spec.bfd_profile);
        let missing = || {
            object
                .problem("bfdProfile", format!("there is no valid BFDProfile {}", spec.bfd_profile))
        };
        peer.bfd = Some(profile.ok_or_else(missing)?.1);
    }
    if spec.ebgp_multi_hop && peer.is_internal() {
        return Err(object.problem("ebgpMultiHop", "it is only for a router in another AS"));
    }
    set_timers(&mut peer, object, &spec)?;
    Ok(Peer {
        password: password(object, &spec, objects)?,
        is_multihop: spec.ebgp_multi_hop,
        restarts_gracefully: spec.enable_graceful_restart,
        is_dual_stack: spec.dual_stack_address_family,
        nodes: spec.node_selectors,
        ..peer
    })
}
