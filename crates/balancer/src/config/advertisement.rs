//! Which addresses are announced, by which nodes, and in what way.

use std::collections::BTreeSet;

use towline_api::checked_text;
use towline_kube::LabelSelector;

use super::community::Community;
use crate::pool::{Family, Pool, PoolName};
use crate::selectors::{Labels, Selectors};

checked_text!(
    /// The name of a network interface, such as `eth0`.
    InterfaceName,
    "interface name",
    "use up to 15 characters, with no space, '/', ',' or ':'",
    |text| (1..=15).contains(&text.len())
        && text.bytes().all(|byte| byte.is_ascii_graphic() && !b"/,:".contains(&byte))
);

/// What an advertisement applies to.
#[derive(Debug, Clone, Default)]
pub(crate) struct Scope {
    /// `None` stands for every pool.
    pub(crate) pools: Option<BTreeSet<PoolName>>,
    pub(crate) nodes: Selectors,
    pub(crate) services: Selectors,
}

impl Scope {
    pub(crate) fn covers(&self, pool: &Pool) -> bool {
        self.pools.as_ref().is_none_or(|pools| pools.contains(&pool.name))
    }
}

#[derive(Debug, Clone)]
pub(crate) struct BgpAdvertisement {
    pub(crate) scope: Scope,
    /// The names of the peers. An empty set stands for every peer.
    pub(crate) peers: BTreeSet<String>,
    pub(crate) ipv4_length: u8,
    pub(crate) ipv6_length: u8,
    pub(crate) local_preference: Option<u32>,
    pub(crate) communities: BTreeSet<Community>,
}

impl Default for BgpAdvertisement {
    fn default() -> Self {
        Self {
            scope: Scope::default(),
            peers: BTreeSet::new(),
            ipv4_length: 32,
            ipv6_length: 128,
            local_preference: None,
            communities: BTreeSet::new(),
        }
    }
}

impl BgpAdvertisement {
    /// Returns the length of the prefix that is advertised for an address of `family`.
    pub(crate) fn prefix_length(&self, family: Family) -> u8 {
        if family == Family::V4 { self.ipv4_length } else { self.ipv6_length }
    }

    pub(crate) fn goes_to(&self, peer: &str) -> bool {
        self.peers.is_empty() || self.peers.contains(peer)
    }
}

/// The interfaces on which an address is announced.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum InterfaceChoice {
    Named(Vec<InterfaceName>),
    /// The interfaces whose subnet holds the address.
    BySubnet,
    /// The same or, if there is none, the interfaces that have an address of the Node. MetalLB answers on
    /// every interface, so its users have pools outside all subnets.
    BySubnetOrNode,
}

#[derive(Debug, Clone)]
pub(crate) struct Layer2Advertisement {
    pub(crate) scope: Scope,
    pub(crate) interfaces: InterfaceChoice,
    /// The weights that a node earns by its labels.
    pub(crate) preferences: Vec<(u8, LabelSelector)>,
}

impl Layer2Advertisement {
    pub(crate) fn preference(&self, node: &Labels) -> u16 {
        let earned = self.preferences.iter().filter(|(_, selector)| selector.matches(node));
        earned.fold(0, |sum: u16, (weight, _)| sum.saturating_add((*weight).into()))
    }
}
