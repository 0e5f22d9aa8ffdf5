//! Dials hosts outside the plane, such as a webhook's `url`, for a plane's API server.
//!
//! A plane's administrator chooses those addresses, so they must not reach services that trust this machine.

use std::net::{IpAddr, Ipv6Addr};

use tokio::net::{TcpStream, lookup_host};

use super::EgressError;

/// The IPv6 address of Amazon's metadata service. Its IPv4 address is link-local, and needs no entry.
const METADATA: Ipv6Addr = Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254);

fn is_local_address(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(v4) => v4.is_loopback() || v4.is_link_local() || v4.octets()[0] == 0,
        IpAddr::V6(v6) => {
            v6.is_loopback() || v6.is_unicast_link_local() || v6.is_unspecified() || v6 == METADATA
        }
    }
}

/// Resolves `HOST:PORT` once, and dials only the addresses that have passed the check.
pub(super) async fn dial_outside(target: &str) -> Result<TcpStream, EgressError> {
    let failed = |source| EgressError::Unreachable { target: target.to_owned(), source };
    let found = lookup_host(target).await.map_err(failed)?;
    let allowed: Vec<_> = found.filter(|address| !is_local_address(address.ip())).collect();
    if allowed.is_empty() {
        return Err(EgressError::LocalAddress(target.to_owned()));
    }
    let stream = TcpStream::connect(&allowed[..]).await.map_err(failed)?;
    stream.set_nodelay(true).map(|()| stream).map_err(failed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn loopback_and_link_local_addresses_are_known_in_every_spelling() {
        let is_refused = |text: &str| is_local_address(text.parse().unwrap());
        let refused = "127.9.0.1 0.0.0.0 169.254.1.1 ::1 :: fe80::1 ::ffff:127.0.0.1 fd00:ec2::254";
        assert!(refused.split(' ').all(is_refused));
        assert!(!["10.0.0.1", "192.0.2.1", "2001:db8::1"].into_iter().any(is_refused));
    }
}
