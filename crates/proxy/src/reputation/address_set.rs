//! A large set of networks, which is searched in logarithmic time.

use std::net::IpAddr;
use std::sync::LazyLock;

use ipnet::IpNet;

use crate::networks::Networks;

/// Returns the networks that are not routed on the internet, and so have no country and no reputation.
pub fn private_networks() -> &'static Networks {
    const PRIVATE: &str = "0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 \
        172.16.0.0/12 192.168.0.0/16 ::/127 fc00::/7 fe80::/10";
    static PARSED: LazyLock<Networks> = LazyLock::new(|| PRIVATE.parse().expect("they are CIDRs"));
    &PARSED
}

/// Parses a CIDR or a single address.
pub fn parse_network(text: &str) -> Option<IpNet> {
    text.parse().ok().or_else(|| Some(text.parse::<IpAddr>().ok()?.to_canonical().into()))
}

/// Sorted ranges that do not overlap. Each has its first and its last number.
#[derive(Default)]
struct Ranges<T>(Vec<(T, T)>);

impl<T: Ord + Copy> Ranges<T> {
    fn merge(&mut self) {
        self.0.sort_unstable();
        self.0.dedup_by(|later, earlier| {
            let overlaps = later.0 <= earlier.1;
            if overlaps {
                earlier.1 = earlier.1.max(later.1);
            }
            overlaps
        });
        self.0.shrink_to_fit();
    }

    fn contains(&self, number: T) -> bool {
        let started = self.0.partition_point(|(first, _)| *first <= number);
        self.0[..started].last().is_some_and(|(_, last)| number <= *last)
    }
}

/// A set of addresses.
#[derive(Default)]
pub struct AddressSet {
    v4: Ranges<u32>,
    v6: Ranges<u128>,
}

impl FromIterator<IpNet> for AddressSet {
    fn from_iter<I: IntoIterator<Item = IpNet>>(networks: I) -> Self {
        let mut set = Self::default();
        for network in networks {
            match network {
                IpNet::V4(net) => set.v4.0.push((net.network().into(), net.broadcast().into())),
                IpNet::V6(net) => set.v6.0.push((net.network().into(), net.broadcast().into())),
            }
        }
        set.v4.merge();
        set.v6.merge();
        set
    }
}

impl AddressSet {
    pub(super) fn contains(&self, address: IpAddr) -> bool {
        match address {
            IpAddr::V4(ip) => self.v4.contains(ip.into()),
            IpAddr::V6(ip) => self.v6.contains(ip.into()),
        }
    }

    pub(super) fn memory_bytes(&self) -> usize {
        size_of_val(&*self.v4.0) + size_of_val(&*self.v6.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_a_scan_of_its_networks() {
        let mut random = fastrand::Rng::with_seed(1);
        let address = |number: u32| match number % 2 {
            0 => IpAddr::V4((number / 2).into()),
            _ => IpAddr::V6(u128::from(number / 2).into()),
        };
        let networks = Vec::from_iter((0..200).map(|_| {
            let start = address(random.u32(..8192));
            IpNet::new(start, IpNet::from(start).max_prefix_len() - random.u8(..6)).unwrap()
        }));
        let set = AddressSet::from_iter(networks.iter().copied());
        for address in (0..8400).map(address) {
            let expected = networks.iter().any(|network| network.contains(&address));
            assert_eq!(set.contains(address), expected, "{address}");
        }
    }
}
