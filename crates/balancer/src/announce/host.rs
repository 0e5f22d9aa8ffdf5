//! The node's own addresses, and the socket option that differs between their families.

use std::io;
use std::net::IpAddr;

use ipnet::IpNet;
use nix::ifaddrs::{InterfaceAddress, getifaddrs};
use nix::sys::socket::SockaddrStorage;
use socket2::Socket;

fn ip_of(address: &SockaddrStorage) -> Option<IpAddr> {
    let v4 = address.as_sockaddr_in().map(|address| address.ip().into());
    v4.or(address.as_sockaddr_in6().map(|address| address.ip().into()))
}

/// Returns the name of an entry's interface. An IPv4 address may add a label, as in `eth0:1`.
pub(super) fn interface_of(entry: &InterfaceAddress) -> &str {
    entry.interface_name.split(':').next().unwrap_or_default()
}

/// Returns an entry's address with its prefix length, if it is an IP address.
pub(super) fn network_of(entry: &InterfaceAddress) -> Option<IpNet> {
    IpNet::with_netmask(ip_of(entry.address.as_ref()?)?, ip_of(entry.netmask.as_ref()?)?).ok()
}

/// Returns the routable addresses of the interface that has `address`.
pub(super) fn siblings(address: IpAddr) -> io::Result<Vec<IpAddr>> {
    let all: Vec<_> = getifaddrs()?.collect();
    let ip = |entry: &InterfaceAddress| network_of(entry).map(|network| network.addr());
    let name = all.iter().find(|entry| ip(entry) == Some(address)).map(interface_of);
    let is_routable = |address: &IpAddr| match address {
        IpAddr::V4(address) => !address.is_loopback() && !address.is_link_local(),
        IpAddr::V6(address) => !address.is_loopback() && !address.is_unicast_link_local(),
    };
    Ok(all
        .iter()
        .filter(|entry| Some(interface_of(entry)) == name)
        .filter_map(ip)
        .filter(is_routable)
        .collect())
}

/// Returns whether `address` is in one of the node's subnets.
pub(super) fn is_neighbour(address: IpAddr) -> bool {
    getifaddrs()
        .into_iter()
        .flatten()
        .any(|entry| network_of(&entry).is_some_and(|one| one.contains(&address)))
}

/// Sets how many routers the packets to `peer` may pass.
pub(super) fn set_ttl(socket: &Socket, peer: IpAddr, ttl: u32) -> io::Result<()> {
    if peer.is_ipv4() { socket.set_ttl_v4(ttl) } else { socket.set_unicast_hops_v6(ttl) }
}
