//! Several hubs on one database.
//!
//! The replica that holds an agent's link has a lease on it. The others forward that cluster's
//! requests to the holder, in one hop and never further, and splice the link's resumes through to it.

mod dial;
mod leases;
mod membership;
mod serve;

use std::convert::Infallible;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;

use http::HeaderName;
use serde::{Deserialize, Serialize};
use tokio::net::{TcpListener, UdpSocket};
use towline_api::{ClusterId, LinkId, ReplicaId};
use towline_runtime::Failure;
use towline_store::{PostgresUrl, Store};
use towline_tunnel::MemoryBudget;

use self::dial::PeerConnections;
pub(crate) use self::leases::Leases;
use self::membership::Membership;
use crate::certificates::Certificates;
use crate::database::store_call;
use crate::fleet::{Fleet, LinkTable};
use crate::metrics::Metrics;
use crate::mirror::Mirror;
use crate::shutdown::Shutdown;

/// The header of a forwarded request, whose value is `LINK FENCE RETRY_CLASS`.
const LEASE_HEADER: HeaderName = HeaderName::from_static("towline-lease");

/// The first message from a dialling replica, inside mutual TLS. The reply is a boolean that says whether it
/// may proceed.
#[derive(Serialize, Deserialize)]
struct PeerHello {
    /// The replica that the dialler means to reach. Another replica may have taken over that address.
    to: ReplicaId,
    purpose: Purpose,
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "camelCase")]
enum Purpose {
    /// HTTP/2 follows, over a pipe, with the dialler as client.
    Requests,
    /// The WebSocket of an agent that wants to resume this link follows. It came in the TLS session `binding`.
    Resume { link: LinkId, binding: Option<towline_api::link::ChannelBinding> },
    /// The [`LinkStats`](crate::fleet::LinkStats) of each cluster follow.
    #[serde(rename = "vitals")]
    Stats { clusters: Vec<ClusterId> },
    /// Nothing follows. The dialler only checks that the replica is reachable.
    Check,
    #[serde(other)]
    Unknown,
}

/// The parts of the hub that replication uses.
pub(crate) struct ReplicaParts {
    pub(crate) store: Arc<Store>,
    pub(crate) mirror: Arc<Mirror>,
    pub(crate) certificates: Arc<Certificates>,
    pub(crate) fleet: Arc<Fleet>,
    pub(crate) link_table: Arc<LinkTable>,
    pub(crate) leases: Arc<Leases>,
    pub(crate) metrics: Arc<Metrics>,
    pub(crate) budget: Arc<MemoryBudget>,
    pub(crate) shutdown: Shutdown,
}

/// This replica, and what it knows of the others.
pub(crate) struct Replicas {
    id: ReplicaId,
    /// The address at which the other replicas reach this one.
    address: SocketAddr,
    parts: ReplicaParts,
    membership: Membership,
    peers: PeerConnections,
}

/// Returns this machine's address on the route to the database, where the other replicas are likely to be
/// too.
async fn own_ip(database: &PostgresUrl) -> Option<IpAddr> {
    let server =
        tokio::net::lookup_host(database.host_and_port()?).await.ok()?.find(SocketAddr::is_ipv4)?;
    // Connecting a UDP socket sends nothing.
    let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)).await.ok()?;
    socket.connect(server).await.ok()?;
    Some(socket.local_addr().ok()?.ip())
}

/// Returns the address that other replicas should dial, for a listener that is `bound` here.
pub(crate) async fn advertised_address(
    mut bound: SocketAddr,
    given_ip: Option<IpAddr>,
    database: &PostgresUrl,
) -> SocketAddr {
    if let Some(ip) = given_ip {
        bound.set_ip(ip);
    } else if bound.ip().is_unspecified() {
        bound.set_ip(own_ip(database).await.unwrap_or(Ipv4Addr::LOCALHOST.into()));
    }
    bound
}

/// Returns whether this hub does the work that one replica does for all: the one with the lowest id. For a
/// moment two may think so, which that work has to bear.
pub(crate) fn is_leader(replicas: Option<&Replicas>) -> bool {
    replicas.is_none_or(|replicas| !replicas.membership.has_lower_than(replicas.id))
}

impl Replicas {
    pub(crate) fn new(id: ReplicaId, address: SocketAddr, parts: ReplicaParts) -> Self {
        Self {
            id,
            address,
            parts,
            membership: Membership::default(),
            peers: PeerConnections::default(),
        }
    }

    pub(crate) fn is_listed(&self, id: ReplicaId) -> bool {
        self.membership.has(id)
    }

    /// Registers this replica. This must precede any link, so that a replica which sees a lease can find its
    /// holder.
    pub(crate) async fn join(&self) -> Result<(), Failure> {
        let Self { id, address, parts, .. } = self;
        store_call(parts.store.heartbeat(*id, *address)).await.map_err(Failure::access)?;
        // This reads the others' addresses too, which a later outage of the database would hide.
        self.membership.address(parts, *id).await.map_err(Failure::access)?;
        tracing::info!(
            "replica {id} on {}; the others reach it at {address}",
            parts.store.location()
        );
        Ok(())
    }

    pub(crate) async fn run(self: Arc<Self>, listener: TcpListener) -> Infallible {
        tokio::select! {
            never = serve::accept(&self, listener) => never,
            never = self.parts.leases.maintain(&self) => never,
            never = self.membership.maintain(&self) => never,
        }
    }
}
