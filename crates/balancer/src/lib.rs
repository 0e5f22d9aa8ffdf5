//! Addresses for Services of type LoadBalancer, where no cloud gives any.
//!
//! [`run`] has two halves. One replica at a time *assigns* addresses from the [`Pools`], through the
//! API server. Every replica is a *speaker*: on each link, the speakers agree among themselves which
//! of them answers ARP and NDP for an address. This crate does not know the hub.

mod announce;
mod assign;
mod class;
mod metrics;
mod notices;
mod pool;
mod run;
mod service;
mod view;

pub use announce::InterfaceName;
pub use assign::given;
pub use class::{ClassName, Classes};
pub use pool::{Pool, PoolName, Pools};
pub use run::{Announcing, Options, run};

/// What a speaker reads from its link and writes to it, for the fuzzer.
pub mod packet {
    pub use crate::announce::claim::Claim;
    pub use crate::announce::frame::{Frame, Mac, Protocol, open};
    pub use crate::announce::neighbour::{Message, answer, probe};
}

/// The most that one balancer gives. With the longest names, their ledger then still fits a ConfigMap.
const MAX_ADDRESSES: usize = 4000;
