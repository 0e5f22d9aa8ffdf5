//! Reaching the replica that holds a link.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use http::Request;
use parking_lot::Mutex;
use tokio::task::JoinHandle;
use tokio::time::{Instant, timeout};
use towline_api::link::{ChannelBinding, LinkAddress};
use towline_api::{HUB_SERVER_NAME, ReplicaId, Status};
use towline_runtime::{Dialer, TlsIo, causes};
use towline_store::{Lease, Replica};
use towline_tunnel::websocket::WebSocket;
use towline_tunnel::{Opener, Pipe, StreamError, message};

use super::{LEASE_HEADER, PeerHello, Purpose, Replicas};
use crate::error::{BoxError, NoAnswer};
use crate::fleet::{Cluster, LinkRoute, LinkStats, MuxConnection, RetryClass, StreamPermit};
use crate::limits;

const DIAL_TIME: Duration = Duration::from_secs(3);
/// For this long, the requests that waited for a dial share its failure.
const FAILURE_MEMORY: Duration = Duration::from_millis(250);

/// The connections to each other replica.
#[derive(Default)]
pub(super) struct PeerConnections(
    Mutex<HashMap<ReplicaId, Arc<tokio::sync::Mutex<PeerConnection>>>>,
);

#[derive(Default)]
struct PeerConnection {
    /// The connections, each with the task that drives it. Another is opened only when these are full.
    connections: Vec<(Arc<MuxConnection>, JoinHandle<Option<()>>)>,
    failure: Option<(Instant, Arc<PeerError>)>,
}

impl PeerConnections {
    /// Drops the connections to replicas that are not listed. A dropped connection closes when its last
    /// request ends.
    pub(super) fn retain(&self, replicas: &[Replica]) {
        self.0.lock().retain(|id, _| replicas.iter().any(|replica| replica.id == *id));
    }
}

/// Why a replica cannot be reached.
#[derive(Debug, thiserror::Error)]
pub(crate) enum GreetError {
    #[error("{}", causes(&**.0))]
    Connection(BoxError),
    #[error("it hung up")]
    HungUp,
    #[error(transparent)]
    Timeout(NoAnswer),
}

/// Why a request cannot be forwarded to another replica.
#[derive(Debug, thiserror::Error)]
pub(crate) enum PeerError {
    #[error("cannot reach replica {replica} at {address}: {cause}")]
    Unreachable { replica: ReplicaId, address: SocketAddr, cause: GreetError },
    #[error("its replica is stopping")]
    Stopping,
    #[error(transparent)]
    Stream(StreamError),
}

impl Replicas {
    /// Dials a replica and states the purpose. Returns `None` if the replica is reachable but declines.
    pub(super) async fn greet(
        &self,
        to: ReplicaId,
        address: SocketAddr,
        purpose: Purpose,
    ) -> Result<Option<TlsIo>, PeerError> {
        let dial = async {
            let dialer = Dialer::direct(&address.ip().to_string(), address.port());
            let mut stream = dialer
                .tls(self.parts.certificates.as_replica(), Some(HUB_SERVER_NAME))
                .await
                .map_err(|error| GreetError::Connection(error.into()))?;
            message::write(&mut stream, &PeerHello { to, purpose })
                .await
                .map_err(|error| GreetError::Connection(error.into()))?;
            let may_go_on: bool =
                message::read(&mut stream).await.map_err(|_| GreetError::HungUp)?;
            Ok(may_go_on.then_some(stream))
        };
        let dialled =
            timeout(DIAL_TIME, dial).await.unwrap_or(Err(GreetError::Timeout(NoAnswer(DIAL_TIME))));
        dialled.map_err(|cause| PeerError::Unreachable { replica: to, address, cause })
    }

    /// Returns a connection on which the link's holder awaits the agent's WebSocket, or `None` if the link is
    /// gone.
    pub(crate) async fn connect_to_holder(
        &self,
        LinkAddress { replica, link }: LinkAddress,
        binding: Option<ChannelBinding>,
    ) -> Result<Option<TlsIo>, Status> {
        let Some(address) = self.membership.address(&self.parts, replica).await? else {
            return Ok(None);
        };
        // A holder that this replica cannot reach is of no use to this replica's callers, so the agent
        // should make a new link.
        Ok(self.greet(replica, address, Purpose::Resume { link, binding }).await.ok().flatten())
    }

    /// Replaces the entry in `all` of each cluster whose link another replica holds, if that replica answers.
    pub(crate) async fn fetch_remote_stats(
        &self,
        clusters: &[Arc<Cluster>],
        all: &mut [LinkStats],
    ) {
        let mut held: HashMap<_, Vec<usize>> = HashMap::new();
        for (index, cluster) in clusters.iter().enumerate() {
            if let Some(LinkRoute::Remote(lease)) = cluster.route() {
                held.entry((lease.replica, lease.address)).or_default().push(index);
            }
        }
        let ask = async |((replica, address), indexes): (_, Vec<usize>)| {
            let clusters = indexes.iter().map(|index| clusters[*index].record.id).collect();
            let mut stream =
                self.greet(replica, address, Purpose::Stats { clusters }).await.ok()??;
            let mut found = Vec::new();
            for index in indexes {
                found.push((index, message::read(&mut stream).await.ok()?));
            }
            Some(found)
        };
        let answers = join_all(held.into_iter().map(|one| timeout(DIAL_TIME, ask(one)))).await;
        answers
            .into_iter()
            .flatten()
            .flatten()
            .flatten()
            .for_each(|(index, stats)| all[index] = stats);
    }

    /// Reserves a stream on a connection to the lease's holder, and adds the lease header to `head`.
    pub(crate) async fn reserve_stream(
        &self,
        lease: &Lease,
        head: &mut Request<()>,
        retry_class: RetryClass,
    ) -> Result<StreamPermit, Arc<PeerError>> {
        let named = format!("{} {} {}", lease.link.link, lease.fence.0, retry_class.name());
        head.headers_mut().insert(LEASE_HEADER, named.parse().expect("it is plain ASCII"));
        self.parts.metrics.forwarded.inc();

        let hop = self.peers.0.lock().entry(lease.replica).or_default().clone();
        let mut hop = hop.lock().await;
        hop.connections.retain(|(connection, driver)| {
            !driver.is_finished() && !connection.needs_replacement.is_cancelled()
        });
        if let Some(permit) =
            hop.connections.iter().find_map(|(connection, _)| connection.reserve_stream())
        {
            return Ok(permit);
        }
        if let Some((_, cause)) =
            hop.failure.as_ref().filter(|(at, _)| at.elapsed() < FAILURE_MEMORY)
        {
            return Err(cause.clone());
        }
        let connect = async {
            let stream = self.greet(lease.replica, lease.address, Purpose::Requests).await?;
            // The pipe provides a heartbeat, so a frozen replica is noticed as quickly as a frozen agent.
            let pipe = Pipe::new(WebSocket::client(stream.ok_or(PeerError::Stopping)?));
            pipe.never_resume();
            let pacer = pipe.pacer();
            Opener::start(pipe, self.parts.budget.child(limits::HOP_BUFFER_BYTES), pacer)
                .await
                .map_err(PeerError::Stream)
        };
        let (opener, driver) = connect
            .await
            .map_err(Arc::new)
            .inspect_err(|cause| hop.failure = Some((Instant::now(), cause.clone())))?;
        let connection = MuxConnection::new(opener, None);
        hop.connections.push((
            connection.clone(),
            self.parts.shutdown.spawn(async move {
                driver.await;
            }),
        ));
        Ok(connection.reserve_stream().expect("a new connection has room"))
    }
}
