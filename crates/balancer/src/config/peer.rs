//! A router that the nodes speak BGP with.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::num::NonZeroU32;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use towline_api::ParseError;

use crate::selectors::Selectors;

pub(super) const MAX_PEERS: usize = 1024;
const BGP_PORT: u16 = 179;
/// The kernel's limit on the key of a TCP MD5 signature.
const MAX_PASSWORD_BYTES: usize = 80;

/// The number of an autonomous system.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, Serialize)]
#[serde(transparent)]
pub struct Asn(pub(crate) NonZeroU32);

impl FromStr for Asn {
    type Err = ParseError;

    /// Reads a plain number, or two halves with a dot between them as some routers print it.
    fn from_str(text: &str) -> Result<Self, ParseError> {
        let half = |text: &str| text.parse::<u16>().ok().map(u32::from);
        let number = match text.split_once('.') {
            Some((high, low)) => half(high).zip(half(low)).map(|(high, low)| high << 16 | low),
            None => text.parse().ok(),
        };
        let rule = "give a number from 1 to 4294967295";
        number
            .and_then(NonZeroU32::new)
            .map(Self)
            .ok_or_else(|| ParseError::value("ASN", text, rule))
    }
}

impl fmt::Display for Asn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// The ASN that a router must have.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum PeerAsn {
    Is(Asn),
    /// Any ASN but the node's own.
    External,
}

#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Password(String);

impl Password {
    pub(super) fn new(text: &str) -> Result<Self, ParseError> {
        match text.len() {
            0 => Err(ParseError::new("the password is empty")),
            1..=MAX_PASSWORD_BYTES => Ok(Self(text.to_owned())),
            _ => Err(ParseError::new(format!(
                "the password has more than {MAX_PASSWORD_BYTES} bytes"
            ))),
        }
    }

    pub(crate) fn expose(&self) -> &[u8] {
        self.0.as_bytes()
    }
}

impl fmt::Debug for Password {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Password")
    }
}

/// The timers of a BFD session.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct BfdProfile {
    pub(crate) receive_interval: Duration,
    pub(crate) transmit_interval: Duration,
    /// The number of lost packets after which the router takes the node for dead.
    pub(crate) detect_multiplier: u8,
    /// Whether the node waits for the router's first packet.
    pub(crate) is_passive: bool,
    /// The lowest TTL that a packet of a multihop session may arrive with.
    pub(crate) minimum_ttl: u8,
}

impl Default for BfdProfile {
    fn default() -> Self {
        Self {
            receive_interval: Duration::from_millis(300),
            transmit_interval: Duration::from_millis(300),
            detect_multiplier: 3,
            is_passive: false,
            minimum_ttl: 1,
        }
    }
}

pub(super) fn bfd_interval(interval: Duration) -> Result<Duration, ParseError> {
    match interval.as_millis() {
        10..=60_000 => Ok(interval),
        _ => Err(ParseError::new("a BFD interval is from 10 to 60000 ms")),
    }
}

/// Returns a hold time as the seconds that an OPEN message carries.
pub(super) fn hold_seconds(time: Duration) -> Result<u16, ParseError> {
    let seconds =
        u16::try_from(time.as_secs()).ok().filter(|seconds| *seconds >= 3 || time.is_zero());
    seconds.ok_or_else(|| ParseError::new("a hold time is 0s, or from 3s to 65535s"))
}

/// Reads the address of a router, or the one from which the node dials it.
pub(super) fn host_address(text: &str) -> Result<IpAddr, ParseError> {
    let refuse = |rule| Err(ParseError::value("address", text, rule));
    match text.parse::<IpAddr>().map(|address| address.to_canonical()) {
        Err(_) => refuse("give an IP address, with no port or prefix length"),
        Ok(address) if address.is_unspecified() || address.is_multicast() => {
            refuse("give the address of one host")
        }
        Ok(IpAddr::V6(address)) if address.is_unicast_link_local() => {
            refuse("link-local addresses are not supported; give a global one")
        }
        Ok(address) => Ok(address),
    }
}

pub(super) fn router_id(text: &str) -> Result<Ipv4Addr, ParseError> {
    let id = text.parse().ok().filter(|id: &Ipv4Addr| !id.is_unspecified());
    id.ok_or_else(|| {
        ParseError::value("router id", text, "write it as an IPv4 address other than 0.0.0.0")
    })
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Peer {
    /// The name of the BGPPeer, or the address of a peer that a flag gives.
    pub(crate) name: String,
    pub(crate) address: SocketAddr,
    pub(crate) source: Option<IpAddr>,
    pub(crate) own_asn: Asn,
    pub(crate) asn: PeerAsn,
    pub(crate) router_id: Option<Ipv4Addr>,
    pub(crate) hold_seconds: u16,
    /// With `None`, it is a third of the hold time.
    pub(crate) keepalive_interval: Option<Duration>,
    /// The longest wait between two attempts to connect.
    pub(crate) connect_interval: Duration,
    pub(crate) password: Option<Password>,
    pub(crate) is_multihop: bool,
    pub(crate) bfd: Option<BfdProfile>,
    pub(crate) restarts_gracefully: bool,
    /// Whether the session also carries the routes of the family that its own addresses do not have.
    pub(crate) is_dual_stack: bool,
    pub(crate) nodes: Selectors,
}

impl Peer {
    pub(super) fn new(name: String, address: IpAddr, own_asn: Asn, asn: PeerAsn) -> Self {
        Self {
            name,
            address: SocketAddr::new(address, BGP_PORT),
            source: None,
            own_asn,
            asn,
            router_id: None,
            hold_seconds: 90,
            keepalive_interval: None,
            connect_interval: Duration::from_secs(5),
            password: None,
            is_multihop: false,
            bfd: None,
            restarts_gracefully: false,
            is_dual_stack: false,
            nodes: Selectors::default(),
        }
    }

    /// Returns whether the session is iBGP.
    pub(crate) fn is_internal(&self) -> bool {
        self.asn == PeerAsn::Is(self.own_asn)
    }

    pub(super) fn set_source(&mut self, text: &str) -> Result<(), ParseError> {
        let source = host_address(text)?;
        if source.is_ipv4() != self.address.is_ipv4() {
            return Err(ParseError::new(
                "the source and the peer's address are of different families",
            ));
        }
        self.source = Some(source);
        Ok(())
    }

    /// Returns whether some node would open the same session for both peers, of which a router takes one.
    pub(super) fn duplicates(&self, other: &Self) -> bool {
        self.address == other.address
            && self.source == other.source
            && self.nodes.surely_overlaps(&other.nodes)
    }
}
