//! Addresses for Services of type LoadBalancer, where no cloud gives any.
//!
//! [`run`] has two halves. One replica at a time *allocates* addresses from the [`Pools`], through the
//! API server. Every replica is a *speaker*, which announces addresses by BGP, or by ARP and NDP. The
//! [`Config`] comes from [`Flags`] and from MetalLB's objects. This crate does not know the hub.

mod accept;
mod allocate;
mod announce;
mod class;
mod cluster;
mod config;
mod context;
mod endpoints;
mod events;
mod metrics;
mod node;
mod pool;
mod run;
mod selectors;
mod service;
mod shared_secret;
mod status;

pub use accept::objects_in;
pub use allocate::{AllocationsError, allocated_addresses};
pub use announce::SpeakerOptions;
pub use class::{ClassFilter, ClassName};
pub use config::{Announcement, Asn, Config, Flags, InterfaceName, metallb};
pub use node::EXCLUDE_LABEL;
pub use pool::{Pool, PoolName, Pools};
pub use run::{Options, run};
pub use status::{NodeReport, SessionReport, StoredReport, node_reports};

/// What a speaker reads from the network. It is public for the fuzzer.
pub mod packet {
    pub use crate::announce::bfd::Packet as BfdPacket;
    pub use crate::announce::bgp::Session as BgpSession;
    pub use crate::announce::layer2::claim::{Claim, ClaimKind};
    pub use crate::announce::layer2::frame::{EtherType, Frame, Mac, parse_frame};
    pub use crate::announce::layer2::neighbour::{Message, answer, probe};
}
