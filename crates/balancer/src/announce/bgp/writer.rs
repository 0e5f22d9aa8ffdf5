//! Writing the messages that a node sends.

use std::net::{IpAddr, Ipv4Addr};

use ipnet::IpNet;
use netgauze_bgp_pkt::capabilities::{
    BgpCapability, ExtendedNextHopEncoding, ExtendedNextHopEncodingCapability,
    FourOctetAsCapability, GracefulRestartAddressFamily, GracefulRestartCapability,
    MultiProtocolExtensionsCapability,
};
use netgauze_bgp_pkt::nlri::{Ipv4Unicast, Ipv4UnicastAddress, Ipv6Unicast, Ipv6UnicastAddress};
use netgauze_bgp_pkt::open::{BgpOpenMessage, BgpOpenMessageParameter};
use netgauze_bgp_pkt::path_attribute::{
    As2PathSegment, As4Path, As4PathSegment, AsPath, AsPathSegmentType, Communities,
    LargeCommunities, LocalPreference, MpReach, MpUnreach, NextHop, Origin, PathAttribute,
    PathAttributeValue as Value,
};
use netgauze_bgp_pkt::update::BgpUpdateMessage;
use netgauze_bgp_pkt::{BgpMessage, community};
use netgauze_iana::address_family::{AddressFamily, AddressType};
use netgauze_parse_utils::WritablePdu;

use super::error::{Code, Notification};
use super::message::{HEADER, MARKER, MAX_MESSAGE, NOTIFICATION};
use crate::announce::plan::Attributes;
use crate::config::{Community, MAX_COMMUNITIES, Peer};
use crate::pool::Family;

/// The ASN that stands for one of four bytes where only two fit (RFC 6793).
const AS_TRANS: u16 = 23456;
/// How long a router keeps the routes of a node that is restarting.
const RESTART_SECONDS: u16 = 120;
const DEFAULT_LOCAL_PREFERENCE: u32 = 100;
/// The most that an UPDATE needs beside its prefixes and communities.
const MAX_UPDATE_OVERHEAD: usize = 128;
const MAX_COMMUNITY_BYTES: usize = 12;

/// The bytes that wait to be sent.
#[derive(Default)]
pub(super) struct Outbox(pub(super) Vec<u8>);

/// How the node's routes are written for one router.
#[derive(Clone, Copy)]
pub(super) struct Path {
    pub(super) own_asn: u32,
    pub(super) is_internal: bool,
    pub(super) has_long_asns: bool,
    pub(super) next_hop: IpAddr,
}

pub(super) fn address_type(family: Family) -> AddressType {
    if family == Family::V4 { AddressType::Ipv4Unicast } else { AddressType::Ipv6Unicast }
}

fn ipv4(prefixes: &[IpNet]) -> Box<[Ipv4UnicastAddress]> {
    let each = prefixes.iter().filter_map(|prefix| match prefix {
        IpNet::V4(prefix) => Ipv4Unicast::from_net(*prefix).ok(),
        IpNet::V6(_) => None,
    });
    each.map(Ipv4UnicastAddress::new_no_path_id).collect()
}

fn ipv6(prefixes: &[IpNet]) -> Box<[Ipv6UnicastAddress]> {
    let each = prefixes.iter().filter_map(|prefix| match prefix {
        IpNet::V6(prefix) => Ipv6Unicast::from_net(*prefix).ok(),
        IpNet::V4(_) => None,
    });
    each.map(|prefix| Ipv6UnicastAddress::new(None, prefix)).collect()
}

fn attribute(value: Value) -> PathAttribute {
    let is_well_known = matches!(
        value,
        Value::Origin(_) | Value::AsPath(_) | Value::NextHop(_) | Value::LocalPreference(_)
    );
    let is_transitive = !matches!(value, Value::MpReach(_) | Value::MpUnreach(_));
    let may_be_long = !is_well_known && !matches!(value, Value::As4Path(_));
    PathAttribute::from(!is_well_known, is_transitive, false, may_be_long, value)
        .expect("the flags are those of the attribute's RFC")
}

/// Returns how many prefixes of `family` fit one UPDATE beside `communities`.
fn prefixes_per_update(family: Family, communities: usize) -> usize {
    let room =
        MAX_MESSAGE - MAX_UPDATE_OVERHEAD - communities.min(MAX_COMMUNITIES) * MAX_COMMUNITY_BYTES;
    room / if family == Family::V4 { 5 } else { 17 }
}

impl Path {
    /// Returns the attributes for `prefixes` in the order of their types, and the prefixes that go outside
    /// them.
    fn describe(
        self,
        family: Family,
        attributes: &Attributes,
        prefixes: &[IpNet],
    ) -> (Vec<Value>, Box<[Ipv4UnicastAddress]>) {
        let short_asn = u16::try_from(self.own_asn).ok();
        let long_path = || [As4PathSegment::new(AsPathSegmentType::AsSequence, [self.own_asn])];
        let as_path = match (self.is_internal, self.has_long_asns) {
            (true, _) => AsPath::As4PathSegments([].into()),
            (false, true) => AsPath::As4PathSegments(long_path().into()),
            (false, false) => {
                let asns = [short_asn.unwrap_or(AS_TRANS)];
                AsPath::As2PathSegments(
                    [As2PathSegment::new(AsPathSegmentType::AsSequence, asns)].into(),
                )
            }
        };
        let mut values = vec![Value::Origin(Origin::IGP), Value::AsPath(as_path)];
        let mut plain = Box::default();
        let reach = match (family, self.next_hop) {
            (Family::V4, IpAddr::V4(next_hop)) => {
                values.push(Value::NextHop(NextHop::new(next_hop)));
                plain = ipv4(prefixes);
                None
            }
            (Family::V4, next_hop) => {
                Some(MpReach::Ipv4Unicast { next_hop, next_hop_local: None, nlri: ipv4(prefixes) })
            }
            (Family::V6, next_hop) => {
                let next_hop_global = match next_hop {
                    IpAddr::V4(address) => address.to_ipv6_mapped(),
                    IpAddr::V6(address) => address,
                };
                Some(MpReach::Ipv6Unicast {
                    next_hop_global,
                    next_hop_local: None,
                    nlri: ipv6(prefixes),
                })
            }
        };
        if self.is_internal {
            let preference = attributes.local_preference.unwrap_or(DEFAULT_LOCAL_PREFERENCE);
            values.push(Value::LocalPreference(LocalPreference::new(preference)));
        }
        let (mut standard, mut large) = (Vec::new(), Vec::new());
        for one in attributes.communities.iter().take(MAX_COMMUNITIES) {
            match *one {
                Community::Standard([asn, value]) => {
                    standard
                        .push(community::Community::new(u32::from(asn) << 16 | u32::from(value)));
                }
                Community::Large([asn, first, second]) => {
                    large.push(community::LargeCommunity::new(asn, first, second))
                }
            }
        }
        if !standard.is_empty() {
            values.push(Value::Communities(Communities::new(standard)));
        }
        values.extend(reach.map(Value::MpReach));
        if !self.is_internal && !self.has_long_asns && short_asn.is_none() {
            values.push(Value::As4Path(As4Path::new(long_path())));
        }
        if !large.is_empty() {
            values.push(Value::LargeCommunities(LargeCommunities::new(large)));
        }
        (values, plain)
    }
}

impl Outbox {
    fn push(&mut self, message: &BgpMessage) {
        message
            .write(&mut self.0)
            .expect("a message that was built to fit can be written to memory");
    }

    fn push_update(
        &mut self,
        withdrawn: Box<[Ipv4UnicastAddress]>,
        values: Vec<Value>,
        reachable: Box<[Ipv4UnicastAddress]>,
    ) {
        let attributes: Vec<_> = values.into_iter().map(attribute).collect();
        self.push(&BgpMessage::Update(BgpUpdateMessage::new(withdrawn, attributes, reachable)));
    }

    /// Queues an OPEN. `next_hops` has the families to offer, each with its next hop.
    pub(super) fn open(
        &mut self,
        peer: &Peer,
        router_id: Ipv4Addr,
        next_hops: &[(Family, IpAddr)],
        has_restarted: bool,
    ) {
        let asn = peer.own_asn.0.get();
        let families = || next_hops.iter().map(|(family, _)| address_type(*family));
        let mut capabilities: Vec<_> = families()
            .map(|family| {
                BgpCapability::MultiProtocolExtensions(MultiProtocolExtensionsCapability::new(
                    family,
                ))
            })
            .collect();
        capabilities.push(BgpCapability::RouteRefresh);
        capabilities.push(BgpCapability::FourOctetAs(FourOctetAsCapability::new(asn)));
        if next_hops.iter().any(|(family, next_hop)| *family == Family::V4 && next_hop.is_ipv6()) {
            let encoding =
                ExtendedNextHopEncoding::new(AddressType::Ipv4Unicast, AddressFamily::IPv6);
            capabilities.push(BgpCapability::ExtendedNextHopEncoding(
                ExtendedNextHopEncodingCapability::new([encoding]),
            ));
        }
        if peer.restarts_gracefully {
            // The node forwards whether or not the speaker runs, so its forwarding state is always kept.
            let kept: Vec<_> =
                families().map(|family| GracefulRestartAddressFamily::new(true, family)).collect();
            let restart =
                GracefulRestartCapability::new(has_restarted, false, RESTART_SECONDS, kept);
            capabilities.push(BgpCapability::GracefulRestartCapability(restart));
        }
        let parameters = [BgpOpenMessageParameter::new_capabilities(capabilities)];
        let short_asn = asn.try_into().unwrap_or(AS_TRANS);
        self.push(&BgpMessage::Open(BgpOpenMessage::new(
            short_asn,
            peer.hold_seconds,
            router_id,
            parameters,
        )));
    }

    pub(super) fn keepalive(&mut self) {
        self.push(&BgpMessage::KeepAlive);
    }

    pub(super) fn notify(
        &mut self,
        Notification { code: Code(code, subcode), data }: &Notification,
    ) {
        let length = u16::try_from(HEADER + 2 + data.len()).unwrap_or(u16::MAX);
        self.0.extend(
            [&MARKER[..], &length.to_be_bytes(), &[NOTIFICATION, *code, *subcode], data].concat(),
        );
    }

    pub(super) fn advertise(
        &mut self,
        family: Family,
        path: Path,
        attributes: &Attributes,
        prefixes: &[IpNet],
    ) {
        for some in prefixes.chunks(prefixes_per_update(family, attributes.communities.len())) {
            let (values, plain) = path.describe(family, attributes, some);
            self.push_update(Box::default(), values, plain);
        }
    }

    pub(super) fn withdraw(&mut self, family: Family, prefixes: &[IpNet]) {
        prefixes
            .chunks(prefixes_per_update(family, 0))
            .for_each(|some| self.push_withdrawal(family, some));
    }

    /// Queues the marker that tells the router that it has every route of `family`. It withdraws nothing.
    pub(super) fn end_of_rib(&mut self, family: Family) {
        self.push_withdrawal(family, &[]);
    }

    fn push_withdrawal(&mut self, family: Family, prefixes: &[IpNet]) {
        let unreachable =
            (family == Family::V6).then(|| MpUnreach::Ipv6Unicast { nlri: ipv6(prefixes) });
        self.push_update(
            ipv4(prefixes),
            Vec::from_iter(unreachable.map(Value::MpUnreach)),
            Box::default(),
        );
    }
}
