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
use towline_api::link::LinkAddress;
use towline_api::{HUB_SERVER_NAME, ReplicaId, Status};
use towline_runtime::{Dialer, TlsIo, causes};
use towline_store::{Lease, Replica};
use towline_tunnel::websocket::WebSocket;
use towline_tunnel::{Opener, Pipe, message};

use super::{Greeting, LEASE_HEADER, Purpose};
use crate::Hub;
use crate::carrier::{Carrier, Lane, Nature};
use crate::cluster::{Cluster, Route};
use crate::vitals::Vitals;

const DIAL_TIME: Duration = Duration::from_secs(3);
/// For so long, the requests that waited for a dial share its failure.
const FAILURE_MEMORY: Duration = Duration::from_millis(250);

/// The connections to each other replica.
#[derive(Default)]
pub(super) struct Hops(Mutex<HashMap<ReplicaId, Arc<tokio::sync::Mutex<Hop>>>>);

#[derive(Default)]
struct Hop {
    /// Each with the task that drives it. There is another only while these are full.
    carriers: Vec<(Arc<Carrier>, JoinHandle<Option<String>>)>,
    failure: Option<(Instant, String)>,
}

impl Hops {
    /// A connection that is let go closes when its last request ends.
    pub(super) fn retain(&self, replicas: &[Replica]) {
        self.0.lock().retain(|id, _| replicas.iter().any(|replica| replica.id == *id));
    }
}

/// None if it is there, and says no.
pub(super) async fn greet(
    hub: &Hub,
    to: ReplicaId,
    address: SocketAddr,
    purpose: Purpose,
) -> Result<Option<TlsIo>, String> {
    let dial = async {
        let dialer = Dialer::direct(&address.ip().to_string(), address.port());
        let mut stream = dialer
            .tls(hub.certificates.as_replica(), Some(HUB_SERVER_NAME))
            .await
            .map_err(|error| causes(&error))?;
        message::write(&mut stream, &Greeting { to, purpose })
            .await
            .map_err(|error| causes(&error))?;
        let may_go_on: bool =
            message::read(&mut stream).await.map_err(|_| "it hung up".to_owned())?;
        Ok(may_go_on.then_some(stream))
    };
    let dialled = timeout(DIAL_TIME, dial)
        .await
        .unwrap_or_else(|_| Err(format!("no answer within {DIAL_TIME:?}")));
    dialled.map_err(|cause| format!("cannot reach replica {to} at {address}: {cause}"))
}

/// A connection on which the link's holder awaits the agent's WebSocket. None if the link is gone.
pub(crate) async fn holder_of(
    hub: &Hub,
    LinkAddress { replica, link }: LinkAddress,
) -> Result<Option<TlsIo>, Status> {
    let Some(replicas) = &hub.replicas else { return Ok(None) };
    let Some(address) = replicas.roster.address(hub, replica).await? else { return Ok(None) };
    // A holder that this replica cannot reach is of no use to its callers, so a new link is better.
    Ok(greet(hub, replica, address, Purpose::Resume { link }).await.ok().flatten())
}

/// Those of each cluster, from the replica that holds its link. One that does not answer leaves this one's.
pub(crate) async fn vitals(hub: &Hub, clusters: &[Arc<Cluster>]) -> Vec<Vitals> {
    let mut all: Vec<Vitals> =
        clusters.iter().map(|cluster| cluster.vitals.lock().clone()).collect();
    let mut held: HashMap<_, Vec<usize>> = HashMap::new();
    for (index, cluster) in clusters.iter().enumerate() {
        if let Some(Route::Remote(lease)) = cluster.route() {
            held.entry((lease.replica, lease.address)).or_default().push(index);
        }
    }
    let ask = async |((replica, address), indexes): (_, Vec<usize>)| {
        let clusters = indexes.iter().map(|index| clusters[*index].record.id).collect();
        let (mut stream, mut found) =
            (greet(hub, replica, address, Purpose::Vitals { clusters }).await.ok()??, Vec::new());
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
        .for_each(|(index, vitals)| all[index] = vitals);
    all
}

/// A place on a connection to the lease's holder, for the request that `head` is made into.
pub(crate) async fn lane(
    hub: &Hub,
    lease: &Lease,
    head: &mut Request<()>,
    nature: Nature,
) -> Result<Lane, String> {
    let replicas = hub.replicas.as_ref().ok_or("this hub is no replica")?;
    let named = format!("{} {} {}", lease.claim.link, lease.fence.0, nature.name());
    head.headers_mut().insert(LEASE_HEADER, named.parse().map_err(|_| "a lease cannot be named")?);
    hub.metrics.forwarded.inc();

    let hop = replicas.hops.0.lock().entry(lease.replica).or_default().clone();
    let mut hop = hop.lock().await;
    hop.carriers
        .retain(|(carrier, driver)| !driver.is_finished() && !carrier.worn_out.is_cancelled());
    if let Some(lane) = hop.carriers.iter().find_map(|(carrier, _)| carrier.lane()) {
        return Ok(lane);
    }
    if let Some((_, cause)) = hop.failure.as_ref().filter(|(at, _)| at.elapsed() < FAILURE_MEMORY) {
        return Err(cause.clone());
    }
    let connect = async {
        let stream = greet(hub, lease.replica, lease.address, Purpose::Requests).await?;
        // A pipe, for its heartbeat: a replica that freezes is noticed as soon as an agent that does.
        let pipe = Pipe::new(WebSocket::client(stream.ok_or("its replica is stopping")?));
        pipe.never_resume();
        Opener::start(pipe, hub.budget.share(crate::limits::HOP_BUFFER_BYTES))
            .await
            .map_err(|error| error.to_string())
    };
    let (opener, driver) =
        connect.await.inspect_err(|cause| hop.failure = Some((Instant::now(), cause.clone())))?;
    let carrier = Carrier::new(opener);
    hop.carriers.push((carrier.clone(), hub.spawn(driver)));
    carrier.lane().ok_or_else(String::new)
}
