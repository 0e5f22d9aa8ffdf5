//! The node's network interfaces.

use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, Ipv6Addr};

use ipnet::IpNet;
use nix::ifaddrs::getifaddrs;
use nix::net::if_::InterfaceFlags;
use nix::sys::socket::LinkAddr;

use super::frame::Mac;
use crate::announce::host;
use crate::announce::plan::Plan;
use crate::config::InterfaceChoice;

/// An interface that is up, has a carrier, and is of a kind on which ARP works.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Interface {
    pub(super) name: String,
    pub(super) link: LinkAddr,
    pub(super) mac: Mac,
}

#[derive(Debug, Default, PartialEq)]
pub(super) struct Interfaces {
    /// The interfaces, each with its own addresses and their prefix lengths.
    pub(super) usable: Vec<(Interface, Vec<IpNet>)>,
}

impl Interfaces {
    pub(super) fn read() -> io::Result<Self> {
        let mut interfaces = Vec::new();
        let mut networks = BTreeMap::<String, Vec<IpNet>>::new();
        let needed =
            InterfaceFlags::IFF_UP | InterfaceFlags::IFF_RUNNING | InterfaceFlags::IFF_BROADCAST;
        for entry in getifaddrs()? {
            let Some(address) = &entry.address else { continue };
            let name = host::interface_of(&entry).to_owned();
            if let Some(network) = host::network_of(&entry) {
                networks.entry(name).or_default().push(network);
            } else if let Some(&link) = address.as_link_addr()
                && let Some(mac) = link.addr().filter(|_| link.halen() == 6).map(Mac)
                && entry.flags.contains(needed)
                && !entry.flags.contains(InterfaceFlags::IFF_NOARP)
            {
                interfaces.push(Interface { name, link, mac });
            }
        }
        let with_networks = |one: Interface| {
            let networks = networks.remove(&one.name).unwrap_or_default();
            (one, networks)
        };
        Ok(Self { usable: interfaces.into_iter().map(with_networks).collect() })
    }

    /// Returns the interfaces on which `choice` has `address` announced. `node` holds the Node's addresses.
    pub(super) fn reaching(
        &self,
        address: IpAddr,
        choice: &InterfaceChoice,
        node: &[IpAddr],
    ) -> Vec<&Interface> {
        let near = self.having(|network| network.contains(&address));
        match choice {
            InterfaceChoice::Named(names) => {
                let all = self.usable.iter().map(|(interface, _)| interface);
                all.filter(|one| names.iter().any(|name| name.as_str() == one.name)).collect()
            }
            InterfaceChoice::BySubnetOrNode if near.is_empty() => {
                self.having(|network| node.contains(&network.addr()))
            }
            InterfaceChoice::BySubnet | InterfaceChoice::BySubnetOrNode => near,
        }
    }

    /// Returns the interfaces that some address of the pools may need. One may come more than once.
    pub(super) fn needed_by(&self, plan: &Plan) -> Vec<&Interface> {
        let no_address = Ipv6Addr::UNSPECIFIED.into();
        let mut needed = Vec::new();
        for choice in &plan.interfaces {
            needed.extend(self.reaching(no_address, choice, &plan.node.addresses));
            if !matches!(choice, InterfaceChoice::Named(_)) {
                needed.extend(self.having(|network| plan.config.pools.overlaps(*network)));
            }
        }
        needed
    }

    fn having(&self, fits: impl Fn(&IpNet) -> bool) -> Vec<&Interface> {
        let fitting = self.usable.iter().filter(|(_, networks)| networks.iter().any(&fits));
        fitting.map(|(interface, _)| interface).collect()
    }

    pub(super) fn link_local(&self, interface: &Interface) -> Option<Ipv6Addr> {
        let (_, networks) = self.usable.iter().find(|(one, _)| one == interface)?;
        networks.iter().find_map(|network| match network {
            IpNet::V6(network) => Some(network.addr()).filter(Ipv6Addr::is_unicast_link_local),
            IpNet::V4(_) => None,
        })
    }

    /// Returns the interface that has `address` as its own.
    pub(super) fn owning(&self, address: IpAddr) -> Option<&Interface> {
        let owns = |networks: &[IpNet]| networks.iter().any(|network| network.addr() == address);
        self.usable.iter().find(|(_, networks)| owns(networks)).map(|(interface, _)| interface)
    }
}
