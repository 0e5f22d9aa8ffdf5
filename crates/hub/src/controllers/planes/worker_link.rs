//! A worker's link: offering it to each of its plane's agents, and passing their connections on to it.
//!
//! The plane is taken from the worker's certificate, so no stream can lead to another plane.

use std::collections::HashSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use http::{Request, Response};
use tokio::task::JoinSet;
use tokio::time::timeout;
use towline_api::NodeName;
use towline_api::link::StreamType;
use towline_tunnel::{
    Acceptor, LinkError, MemoryBudget, Opener, Responder, StreamError, StreamReceiver, as_socket,
};

use super::PlaneController;
use crate::database::store_call;
use crate::fleet::LinkRoute;
use crate::limits;
use crate::links::{AcceptedLink, ClusterRequest, LinkOffer};

const CHECK_INTERVAL: Duration = Duration::from_secs(2);
/// The pause before a worker is offered again to an agent that has dropped it.
const OFFER_DELAY: Duration = Duration::from_secs(1);

/// Why a worker's link ended.
#[derive(Debug, thiserror::Error)]
pub(crate) enum WorkerLinkEnd {
    #[error(transparent)]
    NotStarted(StreamError),
    #[error(transparent)]
    Closed(LinkError),
    #[error("the worker was revoked")]
    Revoked,
    #[error("the hub has a new CA")]
    NewCa,
    #[error("it was cut, and not resumed")]
    NotResumed,
}

/// Passes one of an agent's connections on to the worker.
async fn relay_dial(
    worker: Opener,
    request: Request<StreamReceiver>,
    responder: Responder,
) -> Result<(), StreamError> {
    let (head, from_agent) = request.into_parts();
    let (pending, to_worker) = worker.open(Request::from_parts(head, ()), true, None)?;
    let response = pending.wait().await?;
    let Some(to_worker) = to_worker.filter(|_| response.status().is_success()) else {
        return responder.reply(response).await;
    };
    let to_agent = responder.respond(Response::new(()))?;
    let mut inward = std::pin::pin!(to_worker.send_body(from_agent));
    let mut outward = std::pin::pin!(to_agent.send_body(response.into_body()));
    // A worker that has answered in full may stop reading, and its answer must still arrive.
    tokio::select! {
           _ = &mut inward => outward.await,
           sent = &mut outward => {
    sent?;
    inward.await
    }
       }
}

/// A worker whose link is open.
struct LinkedWorker<'a> {
    node: &'a NodeName,
    opener: Opener,
    budget: Arc<MemoryBudget>,
    cluster_request: ClusterRequest,
}

impl LinkedWorker<'_> {
    /// Serves one agent's connections to the worker, until that agent stops or its stream ends.
    async fn offer(&self, route: LinkRoute) -> Option<()> {
        let path = format!("/{}", self.node).parse().ok()?;
        let (receiver, sender, handle) =
            self.cluster_request.connect(route, StreamType::Worker, path).await.ok()?;
        let (socket, carrying) = as_socket(receiver, sender);
        let accepting = async {
            let mut agent =
                Acceptor::start(socket, self.budget.clone(), Arc::default()).await.ok()?;
            let mut dials = JoinSet::new();
            loop {
                let (request, responder) = agent.accept().await.ok()?;
                while dials.try_join_next().is_some() {}
                dials.spawn(relay_dial(self.opener.clone(), request, responder));
            }
        };
        tokio::select! {
            ended = accepting => ended,
            () = carrying => None,
            () = handle.leaving() => None,
        }
    }

    /// Keeps the worker offered to every agent of the plane, since each API server dials through its own.
    async fn offer_to_all(&self) -> Infallible {
        let cluster = &self.cluster_request.cluster;
        let mut offers = FuturesUnordered::new();
        let mut offered = HashSet::new();
        loop {
            let changed = cluster.changed.notified();
            for route in cluster.routes().into_iter().filter(|route| offered.insert(route.link())) {
                offers.push(async move {
                    let link = route.link();
                    self.offer(route).await;
                    tokio::time::sleep(OFFER_DELAY).await;
                    link
                });
            }
            tokio::select! {
                Some(link) = offers.next() => drop(offered.remove(&link)),
                () = changed => {}
            }
        }
    }
}

impl PlaneController {
    /// Runs a worker's link until it ends, and returns the reason. If the plane is disconnected, the link
    /// waits for it.
    pub(crate) async fn run_worker_link(
        &self,
        AcceptedLink { stream, offer, resumer }: AcceptedLink,
        node: &NodeName,
    ) -> WorkerLinkEnd {
        let LinkOffer { cluster, record, process, authority, .. } = offer;
        let join = async {
            let budget = self.links.supervisor.budget.for_link();
            let (opener, driver) =
                match Opener::start(stream.io, budget.clone(), stream.pacer).await {
                    Ok(started) => started,
                    Err(error) => return WorkerLinkEnd::NotStarted(error),
                };
            let cluster_request = self.links.forwarder.request_to(&cluster);
            let worker = LinkedWorker { node, opener, budget, cluster_request };
            tokio::select! {
                error = driver => WorkerLinkEnd::Closed(error),
                never = worker.offer_to_all() => match never {},
            }
        };
        let revoked = async {
            loop {
                let _ = timeout(limits::WORKER_CHECK, cluster.changed.notified()).await;
                if store_call(self.store.node_of(process.agent)).await == Ok(None) {
                    return WorkerLinkEnd::Revoked;
                }
                if self.certificates.authority().certificate().digest() != authority {
                    return WorkerLinkEnd::NewCa;
                }
                tokio::time::sleep(CHECK_INTERVAL).await;
            }
        };
        let lost = async {
            loop {
                resumer.disconnected().await;
                if timeout(self.links.supervisor.resume_timeout.duration(), resumer.connected())
                    .await
                    .is_err()
                {
                    return WorkerLinkEnd::NotResumed;
                }
            }
        };
        self.links.table.add_worker(record.link, resumer.clone());
        let end = tokio::select! {
            end = join => end,
            end = revoked => end,
            end = lost => end,
        };
        self.links.table.remove_worker(record.link);
        end
    }
}
