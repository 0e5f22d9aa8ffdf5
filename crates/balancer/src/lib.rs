//! Addresses for Services of type LoadBalancer, where no cloud gives any.
//!
//! [`run`] has two halves. One replica at a time *allocates* addresses from the [`Pools`], through the
//! API server. Every replica is a *speaker*: on each link, the speakers agree among themselves which
//! of them answers ARP and NDP for an address. This crate does not know the hub.

mod allocate;
mod announce;
mod class;
mod cluster;
mod context;
mod events;
mod metrics;
mod pool;
mod run;
mod service;

pub use allocate::{AllocationsError, allocated_addresses};
pub use announce::layer2::{InterfaceName, Layer2Options};
pub use class::{ClassFilter, ClassName};
pub use pool::{Pool, PoolName, Pools};
pub use run::{Options, run};

/// The frames that a speaker reads and writes. They are public for the fuzzer.
pub mod packet {
    pub use crate::announce::layer2::claim::Claim;
    pub use crate::announce::layer2::frame::{EtherType, Frame, Mac, parse_frame};
    pub use crate::announce::layer2::neighbour::{Message, answer, probe};
}
