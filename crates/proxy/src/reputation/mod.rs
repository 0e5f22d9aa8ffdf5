//! What is known about a client: the lists that it is on, its country, its network's owner and its name.

mod address_set;
mod client;
mod entries;
mod error;
mod geo;
mod patterns;
mod resolver;

use std::sync::Arc;

use arc_swap::ArcSwap;

pub use self::address_set::{AddressSet, parse_network, private_networks};
pub(crate) use self::client::{Client, Purpose};
pub use self::entries::{Entries, List, ListKind};
pub use self::error::EntryError;
pub use self::geo::{GeoDatabase, InvalidGeoDatabase};
pub use self::patterns::Patterns;
pub use self::resolver::{Resolver, exchange_over_tcp};

/// The sources of facts about addresses, which all routes share.
#[derive(Default)]
pub struct Reputation {
    /// The first database that knows an address's country or ASN decides it.
    pub databases: ArcSwap<Vec<Arc<GeoDatabase>>>,
    /// Asks DNS block lists, and looks up the names of addresses.
    pub resolver: Resolver,
}
