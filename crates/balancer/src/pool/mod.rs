//! The addresses that may be given out.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::str::FromStr;

use ipnet::IpNet;
use serde::Deserialize;
use towline_api::{Namespace, ParseError, checked_text, serde_as_text};

/// The most addresses that one balancer allocates. With the longest names, the ledger then still fits a
/// ConfigMap.
pub(crate) const MAX_ADDRESSES: usize = 4000;
const DEFAULT: &str = "default";
const MAX_RANGES: usize = 256;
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

checked_text!(
    /// The name of a pool, by which a Service's annotation requests it.
    PoolName,
    "pool name",
    "use up to 63 lower-case letters, digits and '-', with a letter or digit at each end",
    |text| text.parse::<Namespace>().is_ok()
);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Deserialize)]
pub(crate) enum Family {
    #[serde(rename = "IPv4")]
    V4,
    #[serde(rename = "IPv6")]
    V6,
}

impl Family {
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
fn is_special(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => matches!(address.octets()[3], 0 | 255),
        IpAddr::V6(address) => address.segments()[4..] == [0; 4],
    }
}

/// An inclusive range of addresses of one family.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct Range {
    first: IpAddr,
    last: IpAddr,
}

impl From<IpNet> for Range {
    fn from(network: IpNet) -> Self {
        Self { first: network.network(), last: network.broadcast() }
    }
}

impl Range {
    fn overlaps(self, other: Self) -> bool {
        self.first <= other.last && other.first <= self.last
    }

    fn addresses(self) -> impl Iterator<Item = IpAddr> {
        (number(self.first)..=number(self.last)).map(move |bits| match u32::try_from(bits) {
            Ok(bits) if self.first.is_ipv4() => Ipv4Addr::from_bits(bits).into(),
            _ => Ipv6Addr::from_bits(bits).into(),
        })
    }

    /// Returns how many of the range's addresses are not special.
    fn size(self) -> u128 {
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

/// A named set of address ranges, written as `[NAME=]RANGE,...`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Pool {
    pub(crate) name: PoolName,
    ranges: Vec<Range>,
}

impl Pool {
    pub(crate) fn contains(&self, address: IpAddr) -> bool {
        self.ranges.iter().any(|range| (range.first..=range.last).contains(&address))
    }

    fn ranges(&self, family: Family) -> impl Iterator<Item = Range> {
        self.ranges.iter().copied().filter(move |range| Family::of(range.first) == family)
    }

    pub(crate) fn has(&self, family: Family) -> bool {
        self.ranges(family).next().is_some()
    }

    /// Returns, in order, the addresses that can be allocated to a Service that requests none.
    pub(crate) fn assignable(&self, family: Family) -> impl Iterator<Item = IpAddr> {
        self.ranges(family).flat_map(Range::addresses).filter(|address| !is_special(*address))
    }

    /// Returns how many addresses of `family` are assignable.
    pub(crate) fn size(&self, family: Family) -> u128 {
        self.ranges(family).map(Range::size).sum()
    }
}

impl FromStr for Pool {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let (name, ranges) = text.split_once('=').unwrap_or((DEFAULT, text));
        let ranges = ranges.split(',').map(|range| range.trim().parse());
        Ok(Self { name: name.trim().parse()?, ranges: ranges.collect::<Result<_, _>>()? })
    }
}

impl fmt::Display for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ranges: Vec<_> = self.ranges.iter().map(Range::to_string).collect();
        write!(f, "{}={}", self.name, ranges.join(","))
    }
}

serde_as_text!(Pool);

/// All pools of a balancer. There is at least one pool, and no address is in two.
#[derive(Debug, Clone)]
pub struct Pools(Vec<Pool>);

impl Pools {
    /// Merges the pools that share a name. It fails if there is no range, if there are too many, or if two
    /// overlap.
    pub fn new(given: &[Pool]) -> Result<Self, ParseError> {
        let ranges: Vec<_> = given
            .iter()
            .flat_map(|pool| pool.ranges.iter().map(|range| (&pool.name, *range)))
            .collect();
        if ranges.is_empty() {
            return Err(ParseError::new("there is no pool; give one, as in --pool 192.0.2.16/28"));
        }
        if ranges.len() > MAX_RANGES {
            let count = ranges.len();
            return Err(ParseError::new(format!(
                "the pools have {count} ranges, and the limit is {MAX_RANGES}"
            )));
        }
        let mut pools: Vec<Pool> = Vec::new();
        for (index, &(name, range)) in ranges.iter().enumerate() {
            if let Some((other, theirs)) = ranges[..index].iter().find(|one| one.1.overlaps(range))
            {
                return Err(ParseError::new(format!(
                    "{range} in the pool {name} overlaps {theirs} in the pool {other}; list each address once"
                )));
            }
            match pools.iter_mut().find(|pool| pool.name == *name) {
                Some(pool) => pool.ranges.push(range),
                None => pools.push(Pool { name: name.clone(), ranges: vec![range] }),
            }
        }
        Ok(Self(pools))
    }

    pub(crate) fn all(&self) -> &[Pool] {
        &self.0
    }

    pub(crate) fn named(&self, name: &str) -> Option<&Pool> {
        self.0.iter().find(|pool| pool.name.as_str() == name)
    }

    pub(crate) fn holding(&self, address: IpAddr) -> Option<&Pool> {
        self.0.iter().find(|pool| pool.contains(address))
    }

    /// Returns whether any pool holds `address`.
    pub fn contains(&self, address: IpAddr) -> bool {
        self.holding(address).is_some()
    }

    pub(crate) fn overlaps(&self, network: IpNet) -> bool {
        self.0.iter().flat_map(|pool| &pool.ranges).any(|range| range.overlaps(network.into()))
    }

    /// Returns the pools for a Service that names none: the pool called `default`, or else all pools.
    pub(crate) fn automatic(&self) -> &[Pool] {
        self.named(DEFAULT).map_or(&self.0, std::slice::from_ref)
    }
}

impl fmt::Display for Pools {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.iter().map(Pool::to_string).collect::<Vec<_>>().join(" "))
    }
}

#[cfg(test)]
pub(crate) mod tests;
