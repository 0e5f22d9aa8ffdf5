//! The pools, the routers and what is announced to whom. Flags and MetalLB's objects both lead to one
//! [`Config`]. This module does no I/O, but for reading the password that a flag names.

mod advertisement;
mod community;
mod flags;
pub mod metallb;
mod peer;

use std::sync::Arc;

pub use self::advertisement::InterfaceName;
pub(crate) use self::advertisement::{
    BgpAdvertisement, InterfaceChoice, Layer2Advertisement, Scope,
};
pub(crate) use self::community::{Community, MAX_COMMUNITIES};
pub use self::flags::{Announcement, Flags};
pub use self::peer::Asn;
pub(crate) use self::peer::{BfdProfile, Peer, PeerAsn};
use crate::pool::Pools;

/// A valid configuration of the balancer.
#[derive(Debug, Clone, Default)]
pub struct Config {
    /// The addresses that may be allocated.
    pub pools: Pools,
    pub(crate) peers: Vec<Arc<Peer>>,
    pub(crate) bgp: Vec<BgpAdvertisement>,
    pub(crate) layer2: Vec<Layer2Advertisement>,
}
