//! Ranges of addresses, and how users write them.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::str::FromStr;

use ipnet::{IpNet, IpSubnets, Ipv4Subnets, Ipv6Subnets};
use serde::Deserialize;
use towline_api::ParseError;

const FORM: &str =
    "write it as 192.0.2.16/28, 192.0.2.10-192.0.2.20 or 192.0.2.5, with commas between several";
/// The networks whose addresses no host on a link can have, each with its description.
const UNUSABLE: [(&str, &str); 8] = [
    ("0.0.0.0/8", "unspecified"),
    ("127.0.0.0/8", "loopback"),
    ("169.254.0.0/16", "link-local"),
    ("224.0.0.0/4", "multicast"),
    ("255.255.255.255/32", "broadcast"),
    ("::/64", "unspecified, loopback or IPv4-mapped"),
    ("fe80::/10", "link-local"),
    ("ff00::/8", "multicast"),
];

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
pub(crate) enum Family {
    #[serde(rename = "IPv4")]
    V4,
    #[serde(rename = "IPv6")]
    V6,
}

impl Family {
    pub(crate) const BOTH: [Self; 2] = [Self::V4, Self::V6];

    pub(crate) fn of(address: IpAddr) -> Self {
        if address.is_ipv4() { Self::V4 } else { Self::V6 }
    }
}

impl fmt::Display for Family {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::V4 { "IPv4" } else { "IPv6" })
    }
}

fn number(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(address) => address.to_bits().into(),
        IpAddr::V6(address) => address.to_bits(),
    }
}

/// Returns whether `address` is the network, broadcast or subnet-router address in a subnet of the usual
/// size.
pub(super) fn is_special(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => matches!(address.octets()[3], 0 | 255),
        IpAddr::V6(address) => address.segments()[4..] == [0; 4],
    }
}

/// An inclusive range of addresses of one family.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Range {
    pub(super) first: IpAddr,
    pub(super) last: IpAddr,
}

impl From<IpNet> for Range {
    fn from(network: IpNet) -> Self {
        Self { first: network.network(), last: network.broadcast() }
    }
}

impl Range {
    /// Reads a range as MetalLB does, which takes `192.0.2.5/24` for the whole network.
    pub(crate) fn read_leniently(text: &str) -> Result<Self, ParseError> {
        let text = text.trim();
        text.parse::<IpNet>().map_or(text.to_owned(), |network| network.trunc().to_string()).parse()
    }

    pub(super) fn overlaps(self, other: Self) -> bool {
        self.first <= other.last && other.first <= self.last
    }

    pub(super) fn addresses(self) -> impl Iterator<Item = IpAddr> {
        (number(self.first)..=number(self.last)).map(move |bits| match u32::try_from(bits) {
            Ok(bits) if self.first.is_ipv4() => Ipv4Addr::from_bits(bits).into(),
            _ => Ipv6Addr::from_bits(bits).into(),
        })
    }

    /// Returns the prefix length of the largest network that lies within the range.
    pub(super) fn shortest_prefix(self) -> Option<u8> {
        let networks: IpSubnets = match (self.first, self.last) {
            (IpAddr::V4(first), IpAddr::V4(last)) => Ipv4Subnets::new(first, last, 0).into(),
            (IpAddr::V6(first), IpAddr::V6(last)) => Ipv6Subnets::new(first, last, 0).into(),
            _ => return None,
        };
        networks.map(|network| network.prefix_len()).min()
    }

    pub(super) fn size(self) -> u128 {
        number(self.last) - number(self.first) + 1
    }

    /// Returns how many of the range's addresses are not special.
    pub(super) fn size_without_special(self) -> u128 {
        let below = |end: u128| match Family::of(self.first) {
            Family::V4 => end - end.div_ceil(256) - end / 256,
            Family::V6 => end - end.div_ceil(1 << 64),
        };
        below(number(self.last) + 1) - below(number(self.first))
    }
}

impl FromStr for Range {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let refuse = |rule: &str| ParseError::value("range", text, rule);
        let range = if text.contains('/') {
            let network: IpNet = text.parse().map_err(|_| refuse(FORM))?;
            if network != network.trunc() {
                return Err(refuse(&format!("that network starts at {}", network.trunc())));
            }
            network.into()
        } else {
            let (first, last) = text.split_once('-').unwrap_or((text, text));
            let address = |text: &str| text.trim().parse().map_err(|_| refuse(FORM));
            Self { first: address(first)?, last: address(last)? }
        };
        if Family::of(range.first) != Family::of(range.last) {
            return Err(refuse("one end is IPv4 and the other IPv6"));
        }
        if range.first > range.last {
            return Err(refuse("it ends before it starts"));
        }
        let is_touched =
            |network: &str| network.parse::<IpNet>().is_ok_and(|all| range.overlaps(all.into()));
        match UNUSABLE.iter().find(|(network, _)| is_touched(network)) {
            Some((network, kind)) => Err(refuse(&format!("addresses in {network} are {kind}"))),
            None => Ok(range),
        }
    }
}

impl fmt::Display for Range {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { first, last } = *self;
        let host_bits = (number(first) ^ number(last)).count_ones();
        let length = u8::try_from(if first.is_ipv4() { 32 } else { 128 } - host_bits).ok();
        match length.and_then(|length| IpNet::new(first, length).ok()) {
            _ if first == last => write!(f, "{first}"),
            Some(network) if Self::from(network) == *self => write!(f, "{network}"),
            _ => write!(f, "{first}-{last}"),
        }
    }
}
