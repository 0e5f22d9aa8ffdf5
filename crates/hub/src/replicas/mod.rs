//! Several hubs on one database.
//!
//! The replica that holds an agent's link has a lease on it. The others forward that cluster's
//! requests to the holder, in one hop and never further, and splice the link's resumes through to it.

mod dial;
mod leases;
mod roster;
mod serve;

use std::convert::Infallible;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;

use http::HeaderName;
use serde::{Deserialize, Serialize};
use tokio::net::{TcpListener, UdpSocket};
use towline_api::{ClusterId, LinkId, ReplicaId};
use towline_runtime::Failure;
use towline_store::PostgresUrl;

use self::dial::Hops;
pub(crate) use self::dial::{holder_of, lane, vitals};
use self::leases::Leases;
use self::roster::Roster;
use crate::{Hub, Options, listener, stored};

/// On a forwarded request: `LINK FENCE NATURE`.
const LEASE_HEADER: HeaderName = HeaderName::from_static("towline-lease");

/// What a replica says first, inside mutual TLS. The answer is whether it may go on.
#[derive(Serialize, Deserialize)]
struct Greeting {
    /// The replica that it means to reach. Another may have that address by now.
    to: ReplicaId,
    purpose: Purpose,
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "camelCase")]
enum Purpose {
    /// HTTP/2 follows, over a pipe, with the dialler as client.
    Requests,
    /// The WebSocket of an agent that would resume this link follows.
    Resume { link: LinkId },
    /// The [`Vitals`](crate::vitals::Vitals) of each follow.
    Vitals { clusters: Vec<ClusterId> },
    /// Nothing follows.
    Check,
    #[serde(other)]
    Unknown,
}

pub(crate) struct Replicas {
    /// Where the others reach this one.
    address: SocketAddr,
    pub(crate) leases: Leases,
    roster: Roster,
    hops: Hops,
}

/// This machine's address on the way to the database, where the other replicas are likely to be too.
async fn own_ip(database: &PostgresUrl) -> Option<IpAddr> {
    let server =
        tokio::net::lookup_host(database.host_and_port()?).await.ok()?.find(SocketAddr::is_ipv4)?;
    // Connecting a UDP socket sends nothing.
    let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)).await.ok()?;
    socket.connect(server).await.ok()?;
    Some(socket.local_addr().ok()?.ip())
}

impl Replicas {
    pub(crate) fn is_listed(&self, id: ReplicaId) -> bool {
        self.roster.has(id)
    }

    /// None for a hub with a database of its own. `public` is where it listens for callers.
    pub(crate) async fn bind(
        options: &Options,
        public: SocketAddr,
    ) -> Result<Option<(Self, TcpListener)>, Failure> {
        let Some(database) = &options.storage.database else { return Ok(None) };
        let wanted = options.replica_listen.unwrap_or(SocketAddr::new(public.ip(), 0));
        let (listener, mut address) = listener::bind(wanted, "--replica-listen")?;
        if let Some(ip) = options.replica_ip {
            address.set_ip(ip);
        } else if address.ip().is_unspecified() {
            address.set_ip(own_ip(database).await.unwrap_or(Ipv4Addr::LOCALHOST.into()));
        }
        Ok(Some((
            Self {
                address,
                leases: Leases::default(),
                roster: Roster::default(),
                hops: Hops::default(),
            },
            listener,
        )))
    }
}

/// Before any link is made, so that whoever hears of one can find its holder.
pub(crate) async fn join(hub: &Hub) -> Result<(), Failure> {
    let Some(Replicas { address, roster, .. }) = &hub.replicas else { return Ok(()) };
    stored(hub.store.beat(hub.id, *address)).await.map_err(Failure::access)?;
    // That reads the others' addresses too, which an outage of the database would keep from it.
    roster.address(hub, hub.id).await.map_err(Failure::access)?;
    tracing::info!(
        "replica {} on {}; the others reach it at {address}",
        hub.id,
        hub.store.location()
    );
    Ok(())
}

pub(crate) async fn run(hub: &Arc<Hub>, listener: TcpListener) -> Infallible {
    let Some(replicas) = &hub.replicas else { return std::future::pending().await };
    tokio::select! {
        never = serve::accept(hub, listener) => never,
        never = replicas.leases.keep(hub, replicas.address) => never,
        never = replicas.roster.keep(hub, &replicas.hops) => never,
    }
}
