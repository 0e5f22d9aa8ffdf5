//! Agents' links: who gets one, running each until it ends, and sending requests over them.

mod enrol;
mod failure;
mod forward;
mod handshake;
mod probe;
mod supervisor;
mod upload;

use std::sync::Arc;

pub(crate) use self::enrol::{Enroller, LinkOffer, check_join_ttl};
pub(crate) use self::failure::RelayError;
pub(crate) use self::forward::{
    ClusterRequest, Forwarder, RequestBody, StreamHandle, read_refusal,
};
pub(crate) use self::handshake::AcceptedLink;
pub(crate) use self::supervisor::LinkSupervisor;
pub(crate) use self::upload::{CallerBody, Upload};
use crate::fleet::LinkTable;

/// The parts of the hub that deal with links, grouped for the code that needs several of them.
pub(crate) struct Links {
    pub(crate) table: Arc<LinkTable>,
    pub(crate) enroller: Enroller,
    pub(crate) supervisor: LinkSupervisor,
    pub(crate) forwarder: Arc<Forwarder>,
}
