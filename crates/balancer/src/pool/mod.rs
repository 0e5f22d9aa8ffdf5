//! The addresses that may be given out.

mod range;
mod reservation;
#[cfg(test)]
pub(crate) mod tests;

use std::collections::HashMap;
use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use ipnet::IpNet;
use towline_api::{ObjectName, ParseError, checked_text, serde_as_text};

use self::range::is_special;
pub(crate) use self::range::{Family, Range};
pub(crate) use self::reservation::{Applicant, Reservation};
use crate::selectors::Labels;

/// The most addresses that one balancer allocates. A shared address counts once for each of its Services.
/// With the longest names, the ledger then still fits a ConfigMap.
pub(crate) const MAX_ADDRESSES: usize = 4000;
const DEFAULT: &str = "default";
const MAX_RANGES: usize = 4096;

checked_text!(
    /// The name of a pool, by which a Service's annotation requests it.
    PoolName,
    "pool name",
    "use lower-case letters, digits, '-' and '.', with a letter or digit at each end",
    |text| text.parse::<ObjectName>().is_ok()
);

/// A named set of address ranges, written as `[NAME=]RANGE,...`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Pool {
    pub(crate) name: PoolName,
    ranges: Vec<Range>,
    pub(crate) labels: Labels,
    /// Whether a Service that names no pool may get an address from this one.
    pub(crate) is_automatic: bool,
    /// Whether addresses such as `.0` and `.255` go only to a Service that requests them.
    pub(crate) avoids_special: bool,
    pub(crate) reservation: Option<Reservation>,
}

impl Pool {
    pub(crate) fn new(name: PoolName, ranges: Vec<Range>) -> Self {
        let labels = Labels::new();
        Self { name, ranges, labels, is_automatic: true, avoids_special: true, reservation: None }
    }

    pub(crate) fn contains(&self, address: IpAddr) -> bool {
        self.ranges.iter().any(|range| (range.first..=range.last).contains(&address))
    }

    fn ranges(&self, family: Family) -> impl Iterator<Item = Range> {
        self.ranges.iter().copied().filter(move |range| Family::of(range.first) == family)
    }

    pub(crate) fn has(&self, family: Family) -> bool {
        self.ranges(family).next().is_some()
    }

    pub(crate) fn admits(&self, service: Applicant<'_>) -> bool {
        self.reservation.as_ref().is_none_or(|reservation| reservation.admits(service))
    }

    /// Returns, in order, the addresses that can be allocated to a Service that requests none.
    pub(crate) fn assignable(&self, family: Family) -> impl Iterator<Item = IpAddr> {
        let all = self.ranges(family).flat_map(Range::addresses);
        all.filter(|address| !(self.avoids_special && is_special(*address)))
    }

    /// Returns how many addresses of `family` are assignable.
    pub(crate) fn size(&self, family: Family) -> u128 {
        let size = if self.avoids_special { Range::size_without_special } else { Range::size };
        self.ranges(family).map(size).sum()
    }

    /// Returns a range of `family` that is smaller than any network with a prefix of `length`.
    pub(crate) fn range_smaller_than(&self, family: Family, length: u8) -> Option<Range> {
        self.ranges(family).find(|range| range.shortest_prefix() > Some(length))
    }
}

impl FromStr for Pool {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let (name, ranges) = text.split_once('=').unwrap_or((DEFAULT, text));
        let ranges = ranges.split(',').map(|range| range.trim().parse());
        Ok(Self::new(name.trim().parse()?, ranges.collect::<Result<_, _>>()?))
    }
}

impl fmt::Display for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ranges: Vec<_> = self.ranges.iter().map(Range::to_string).collect();
        write!(f, "{}={}", self.name, ranges.join(","))
    }
}

serde_as_text!(Pool);

/// Why pools cannot be used together.
#[derive(Debug)]
pub(crate) struct PoolConflict {
    /// The later of the pools that conflict.
    pub(crate) pool: PoolName,
    pub(crate) cause: String,
}

/// All pools of a balancer. No address is in two.
#[derive(Debug, Clone, Default)]
pub struct Pools {
    pools: Vec<Pool>,
    by_name: HashMap<String, usize>,
    /// Every range with the index of its pool, in the order of the addresses.
    by_address: Vec<(Range, usize)>,
}

impl Pools {
    /// Reads the pools of `--pool`, and merges those that share a name. If one is called `default`, no other
    /// is automatic. It fails if there are too many ranges, or if two overlap.
    pub fn new(given: &[Pool]) -> Result<Self, ParseError> {
        let has_default = given.iter().any(|pool| pool.name.as_str() == DEFAULT);
        let mut pools: Vec<Pool> = Vec::new();
        for next in given {
            let is_automatic = !has_default || next.name.as_str() == DEFAULT;
            match pools.iter_mut().find(|pool| pool.name == next.name) {
                Some(pool) => pool.ranges.extend(&next.ranges),
                None => pools.push(Pool { is_automatic, ..next.clone() }),
            }
        }
        Self::default().with(pools).map_err(|conflict| ParseError::new(conflict.cause))
    }

    /// Returns these pools and `more`.
    pub(crate) fn with(&self, more: Vec<Pool>) -> Result<Self, PoolConflict> {
        let pools = [self.pools.clone(), more].concat();
        let refuse = |index: usize, cause| PoolConflict { pool: pools[index].name.clone(), cause };
        let mut by_name = HashMap::new();
        let mut by_address = Vec::new();
        for (index, pool) in pools.iter().enumerate() {
            if by_name.insert(pool.name.to_string(), index).is_some() {
                return Err(refuse(index, format!("--pool has a pool called {} too", pool.name)));
            }
            by_address.extend(pool.ranges.iter().map(|range| (*range, index)));
            if by_address.len() > MAX_RANGES {
                let cause = format!("the pools have too many ranges; the limit is {MAX_RANGES}");
                return Err(refuse(index, cause));
            }
        }
        by_address.sort_by_key(|(range, _)| range.first);
        if let Some(pair) = by_address.windows(2).find(|pair| pair[0].0.overlaps(pair[1].0)) {
            let mut pair = [pair[0], pair[1]];
            pair.sort_by_key(|(_, index)| *index);
            let [earlier, later] =
                pair.map(|(range, index)| format!("{range} in the pool {}", pools[index].name));
            return Err(refuse(
                pair[1].1,
                format!("{later} overlaps {earlier}; list each address once"),
            ));
        }
        Ok(Self { pools, by_name, by_address })
    }

    /// Returns every pool.
    pub fn all(&self) -> &[Pool] {
        &self.pools
    }

    pub(crate) fn named(&self, name: &str) -> Option<&Pool> {
        self.by_name.get(name).map(|index| &self.pools[*index])
    }

    fn first_overlapping(&self, wanted: Range) -> Option<&Pool> {
        let position = self.by_address.partition_point(|(range, _)| range.last < wanted.first);
        let (range, index) = self.by_address.get(position)?;
        range.overlaps(wanted).then(|| &self.pools[*index])
    }

    pub(crate) fn holding(&self, address: IpAddr) -> Option<&Pool> {
        self.first_overlapping(Range { first: address, last: address })
    }

    /// Returns whether any pool holds `address`.
    pub fn contains(&self, address: IpAddr) -> bool {
        self.holding(address).is_some()
    }

    pub(crate) fn overlaps(&self, network: IpNet) -> bool {
        self.first_overlapping(network.into()).is_some()
    }

    /// Returns the pools for a Service that names none, in the order in which they are tried. The pools that
    /// are reserved for the Service come first.
    pub(crate) fn automatic(&self, service: Applicant<'_>) -> Vec<&Pool> {
        let mut pools: Vec<_> =
            self.pools.iter().filter(|pool| pool.is_automatic && pool.admits(service)).collect();
        pools.sort_by_key(|pool| {
            (pool.reservation.is_none(), pool.reservation.as_ref().map(Reservation::order))
        });
        pools
    }

    /// Returns whether some pool is reserved by the labels of a namespace.
    pub(crate) fn selects_namespaces(&self) -> bool {
        let mut reservations = self.pools.iter().filter_map(|pool| pool.reservation.as_ref());
        reservations.any(|reservation| !reservation.namespace_selectors.is_empty())
    }
}

impl fmt::Display for Pools {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.pools.iter().map(Pool::to_string).collect::<Vec<_>>().join(" "))
    }
}
