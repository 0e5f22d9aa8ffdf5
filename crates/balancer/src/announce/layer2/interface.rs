//! The node's network interfaces.

use std::collections::BTreeMap;
use std::io;
use std::net::IpAddr;

use ipnet::IpNet;
use nix::ifaddrs::getifaddrs;
use nix::net::if_::InterfaceFlags;
use nix::sys::socket::{LinkAddr, SockaddrStorage};
use towline_api::checked_text;

use super::frame::Mac;
use crate::pool::Pools;

checked_text!(
    /// The name of a network interface, such as `eth0`.
    InterfaceName,
    "interface name",
    "use up to 15 characters, with no space, '/', ',' or ':'",
    |text| (1..=15).contains(&text.len())
        && text.bytes().all(|byte| byte.is_ascii_graphic() && !b"/,:".contains(&byte))
);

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

fn ip_of(address: &SockaddrStorage) -> Option<IpAddr> {
    let v4 = address.as_sockaddr_in().map(|address| address.ip().into());
    v4.or(address.as_sockaddr_in6().map(|address| address.ip().into()))
}

impl Interfaces {
    pub(super) fn read() -> io::Result<Self> {
        let mut interfaces = Vec::new();
        let mut networks = BTreeMap::<String, Vec<IpNet>>::new();
        let needed =
            InterfaceFlags::IFF_UP | InterfaceFlags::IFF_RUNNING | InterfaceFlags::IFF_BROADCAST;
        for entry in getifaddrs()? {
            let Some(address) = &entry.address else { continue };
            // An IPv4 address may have a label, as in eth0:1.
            let name = entry.interface_name.split(':').next().unwrap_or_default().to_owned();
            if let (Some(ip), Some(mask)) = (ip_of(address), entry.netmask.as_ref().and_then(ip_of))
            {
                networks.entry(name).or_default().extend(IpNet::with_netmask(ip, mask).ok());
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

    /// Returns the interfaces that are `named` or, if that list is empty, those whose subnet holds
    /// `address`.
    pub(super) fn reaching(
        &self,
        address: IpAddr,
        named: &[InterfaceName],
    ) -> impl Iterator<Item = &Interface> {
        self.choose(named, move |network| network.contains(&address))
    }

    /// Returns the interfaces that may reach some address of the pools.
    pub(super) fn leading_to(
        &self,
        pools: &Pools,
        named: &[InterfaceName],
    ) -> impl Iterator<Item = &Interface> {
        self.choose(named, |network| pools.overlaps(*network))
    }

    fn choose(
        &self,
        named: &[InterfaceName],
        is_near: impl Fn(&IpNet) -> bool,
    ) -> impl Iterator<Item = &Interface> {
        let fits = move |(interface, networks): &&(Interface, Vec<IpNet>)| match named {
            [] => networks.iter().any(&is_near),
            named => named.iter().any(|name| name.as_str() == interface.name),
        };
        self.usable.iter().filter(fits).map(|(interface, _)| interface)
    }

    /// Returns the interface that has `address` as its own.
    pub(super) fn owning(&self, address: IpAddr) -> Option<&Interface> {
        let owns = |networks: &[IpNet]| networks.iter().any(|network| network.addr() == address);
        self.usable.iter().find(|(_, networks)| owns(networks)).map(|(interface, _)| interface)
    }
}
