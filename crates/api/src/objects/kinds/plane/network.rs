//! The networks of a plane's pods and Services.

use std::fmt;
use std::net::Ipv4Addr;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::ParseError;
use crate::text::serde_as_text;

/// The IPv4 networks of a plane's pods and Services.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Networks {
    /// The pod network, from /8 to /23. Each node gets a /24 of it. The default is `100.96.0.0/16`.
    pub pods: Network,
    /// The Service network, from /12 to /27. The default is `100.64.0.0/16`.
    pub services: Network,
}

/// An IPv4 network.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Network(pub ipnet::Ipv4Net);

impl Network {
    /// Returns the address at `offset` from the start of the network.
    pub fn nth(self, offset: u32) -> Ipv4Addr {
        Ipv4Addr::from_bits(self.0.network().to_bits().saturating_add(offset))
    }

    /// Whether the two networks share any address.
    pub fn overlaps(self, other: Self) -> bool {
        self.0.contains(&other.0) || other.0.contains(&self.0)
    }
}

impl FromStr for Network {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let invalid = |rule: &str| ParseError::value("network", text, rule);
        let network: ipnet::Ipv4Net =
            text.parse().map_err(|_| invalid("write it as IPv4, such as 10.4.0.0/16"))?;
        let first = network.network();
        if first != network.addr() {
            return Err(invalid(&format!("did you mean {}?", network.trunc())));
        }
        if first.is_loopback() || first.is_link_local() || !(1..224).contains(&first.octets()[0]) {
            return Err(invalid("it has a special meaning, so use a private one"));
        }
        Ok(Self(network))
    }
}

impl fmt::Display for Network {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

serde_as_text!(Network);

/// The defaults are in the range for carrier-grade NAT, which hosts and their clusters seldom use.
impl Default for Networks {
    fn default() -> Self {
        let network =
            |second| Network(ipnet::Ipv4Net::new_assert(Ipv4Addr::new(100, second, 0, 0), 16));
        Self { pods: network(96), services: network(64) }
    }
}

impl Networks {
    /// Whether `address` is in the pod network or the Service network.
    pub fn contains(self, address: Ipv4Addr) -> bool {
        self.pods.0.contains(&address) || self.services.0.contains(&address)
    }

    /// Returns the address of the cluster DNS Service, which is at offset 10 in the Service network.
    pub fn dns_address(self) -> Ipv4Addr {
        self.services.nth(10)
    }
}
