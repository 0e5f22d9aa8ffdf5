//! Sets of client addresses.

use std::net::IpAddr;
use std::str::FromStr;
use std::sync::Arc;

use ipnet::IpNet;

/// A set of addresses and CIDRs. Its clones share their memory.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Networks(Arc<[IpNet]>);

/// One item of a list of networks is malformed.
#[derive(Debug, thiserror::Error)]
#[error("{item:?} is neither an address nor a CIDR")]
pub struct InvalidNetwork {
    item: String,
}

impl Networks {
    pub(crate) fn contains(&self, address: IpAddr) -> bool {
        self.0.iter().any(|network| network.contains(&address))
    }

    /// Returns whether the set has no network.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl FromStr for Networks {
    type Err = InvalidNetwork;

    /// Commas or white space separate the items.
    fn from_str(text: &str) -> Result<Self, InvalidNetwork> {
        let network = |item: &str| {
            item.parse::<IpNet>()
                .or_else(|_| item.parse().map(|address: IpAddr| address.to_canonical().into()))
                .map_err(|_| InvalidNetwork { item: item.to_owned() })
        };
        let items = text.split(|c: char| c == ',' || c.is_whitespace());
        items.filter(|item| !item.is_empty()).map(network).collect::<Result<_, _>>().map(Self)
    }
}
