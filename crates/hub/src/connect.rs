//! `/towline/connect`: an agent's WebSocket, for a new link or for one that was cut.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use http::header::SEC_WEBSOCKET_PROTOCOL;
use http::{Request, Response, StatusCode};
use hyper::body::Incoming;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::timeout;
use towline_api::headers::items;
use towline_api::link::{LinkAddress, PROTOCOL, Reply};
use towline_api::request::Upgrade;
use towline_api::{ClusterId, LinkId, Status, printable};
use towline_pki::Certificate;
use towline_runtime::causes;
use towline_tunnel::websocket::{self, WebSocket};
use towline_tunnel::{KEY_LABEL, Pipe, Resumer, message};

use crate::link::Offer;
use crate::listener::Peer;
use crate::throttle::Newcomer;
use crate::{Hub, enrol, limits, link, replicas};

pub(crate) async fn accept(
    hub: &Arc<Hub>,
    peer: &Peer,
    mut request: Request<Incoming>,
) -> Result<Response<()>, Status> {
    let headers = request.headers();
    let response = websocket::acceptance(headers, PROTOCOL)
        .filter(|_| Upgrade::from_headers(headers) == Some(Upgrade::WebSocket));
    let response = response.ok_or_else(|| {
        Status::bad_request("this is not a WebSocket request; a proxy on the way must pass the Upgrade and Connection headers, over HTTP/1.1")
    })?;
    if !items(headers, &SEC_WEBSOCKET_PROTOCOL).any(|offered| offered == PROTOCOL) {
        return Err(Status::bad_request(format!(
            "this hub speaks {PROTOCOL} and the agent does not; upgrade the hub first"
        )));
    }
    let permit = hub
        .handshakes
        .clone()
        .try_acquire_owned()
        .map_err(|_| Status::unavailable("too many agents are connecting at once"))?;

    let (upgrade, newcomer) = (hyper::upgrade::on(&mut request), peer.newcomer.clone());
    match request.uri().query().and_then(LinkAddress::from_query) {
        Some(address) if address.replica == hub.id => {
            let (link, shared) = (hub.resumable(address).ok_or_else(|| gone(hub))?, hub.clone());
            hub.spawn(async move {
                if let Ok(socket) = upgrade.await {
                    let resuming = resume(&shared, &link, TokioIo::new(socket));
                    newcomer.evicted.run_until_cancelled(resuming).await;
                }
                drop(permit);
            });
        }
        Some(address) => {
            let mut holder = replicas::holder_of(hub, address).await?.ok_or_else(|| gone(hub))?;
            // The holder checks the proof, and closes both if that is late or wrong.
            hub.spawn(async move {
                let socket = upgrade.await.map_err(io::Error::other);
                drop(permit);
                tokio::io::copy_bidirectional_with_sizes(
                    &mut TokioIo::new(socket?),
                    &mut holder,
                    32 << 10,
                    32 << 10,
                )
                .await
            });
        }
        None if hub.drain.has_started() => return Err(Status::unavailable("the hub is stopping")),
        None => drop(hub.spawn(greet(hub.clone(), peer.address, newcomer, upgrade, permit))),
    }
    Ok(response)
}

fn gone(hub: &Hub) -> Status {
    hub.metrics.link_resumes_refused.inc();
    Status::new(StatusCode::GONE, "the hub no longer holds that link")
}

/// A link that may be given a new socket.
pub(crate) struct Resumable {
    id: LinkId,
    resumer: Arc<Resumer>,
    /// None for a worker's.
    cluster: Option<ClusterId>,
}

impl Hub {
    pub(crate) fn resumable(&self, LinkAddress { link: id, .. }: LinkAddress) -> Option<Resumable> {
        let of_agent = self
            .links
            .lock()
            .get(&id)
            .and_then(|link| Some((link.resumer.clone()?, Some(link.claim.cluster))));
        let (resumer, cluster) =
            of_agent.or_else(|| Some((self.worker_links.lock().get(&id)?.clone(), None)))?;
        Some(Resumable { id, resumer, cluster })
    }
}

/// Gives the link this socket, once the other end has proved that the link is its own.
pub(crate) async fn resume(
    hub: &Hub,
    Resumable { id, resumer, cluster }: &Resumable,
    socket: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
) {
    let resumed = timeout(limits::AGENT_HANDSHAKE, resumer.accept(WebSocket::server(socket))).await;
    match resumed
        .map_err(|_| "no proof came".to_owned())
        .and_then(|done| done.map_err(|error| error.to_string()))
    {
        Ok(()) => {
            hub.metrics.link_resumes.inc();
            // The cut may have been too short for the link's own task to see.
            if let Some(cluster) = cluster.and_then(|id| hub.fleet.by_id(id)) {
                cluster.vitals.lock().resumes += 1;
                cluster.changed.notify_waiters();
            }
            tracing::debug!("link {id} is resumed");
        }
        Err(cause) => {
            hub.metrics.link_resumes_refused.inc();
            tracing::info!("link {id} was not resumed: {cause}");
        }
    }
}

async fn greet(
    hub: Arc<Hub>,
    peer: SocketAddr,
    newcomer: Arc<Newcomer>,
    upgrade: OnUpgrade,
    permit: OwnedSemaphorePermit,
) {
    // Boxed, so that its state is not kept for as long as the link.
    let greeting = Box::pin(timeout(limits::AGENT_HANDSHAKE, handshake(&hub, peer, upgrade)));
    let Some(greeted) = newcomer.evicted.run_until_cancelled(greeting).await else { return };
    drop((permit, newcomer));
    match greeted.unwrap_or_else(|late| Err(late.into())) {
        Ok(Some((stream, offer, resumer))) => {
            let name = offer.cluster.record.name.clone();
            let (node, resumer) = (offer.node.clone(), resumer.map(Arc::new));
            let reason = match node {
                Some(node) => {
                    Box::pin(crate::planes::workers::carry(&hub, stream, (offer, node), resumer))
                        .await
                }
                None => link::run(&hub, stream, offer, resumer).await,
            };
            tracing::info!(
                "a link of cluster \"{name}\" from {peer} ended: {}",
                printable(&reason, 300)
            );
        }
        Ok(None) => {}
        Err(error) => tracing::info!("an agent's handshake from {peer} failed: {}", causes(&error)),
    }
}

type LinkStream = Box<tokio_rustls::server::TlsStream<Pipe>>;

/// Returns the stream if the agent offered a link and may have one.
async fn handshake(
    hub: &Hub,
    peer: SocketAddr,
    upgrade: OnUpgrade,
) -> io::Result<Option<(LinkStream, Offer, Option<Resumer>)>> {
    let socket = WebSocket::server(TokioIo::new(upgrade.await.map_err(io::Error::other)?));
    let mut stream = Box::new(hub.certificates.inner().accept(Pipe::new(socket)).await?);
    let shown = stream
        .get_ref()
        .1
        .peer_certificates()
        .and_then(|chain| Certificate::from_der(chain.first()?).ok());
    let hello = message::read(&mut stream).await?;
    let (reply, offer) =
        enrol::answer(hub, shown.as_ref(), hello).await.unwrap_or_else(|refusal| {
            tracing::info!("refused an agent from {peer}: {refusal}");
            (Reply::Refused(refusal), None)
        });
    message::write(&mut stream, &reply).await?;
    let Some(offer) = offer else {
        let _ = stream.shutdown().await;
        return Ok(None);
    };
    let (pipe, tls) = stream.get_ref();
    let secret = tls.export_keying_material([0; 32], KEY_LABEL, None).map_err(io::Error::other)?;
    let resumer = offer.resumes.then(|| pipe.resumer(offer.claim.link, &secret));
    if resumer.is_none() {
        pipe.never_resume();
    }
    Ok(Some((stream, offer, resumer)))
}
