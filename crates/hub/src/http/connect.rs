//! `/towline/connect`: an agent's WebSocket, for a new link or for one that was cut.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use http::header::SEC_WEBSOCKET_PROTOCOL;
use http::{Request, Response, StatusCode};
use hyper::body::Incoming;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::timeout;
use towline_api::headers::items;
use towline_api::link::{ChannelBinding, LinkAddress, PROTOCOL};
use towline_api::request::Upgrade;
use towline_api::{Status, printable};
use towline_runtime::causes;
use towline_tunnel::websocket::{self, WebSocket};

use crate::hub::Hub;
use crate::inbound::{Peer, PendingConnection};
use crate::limits;

pub(crate) async fn accept(
    hub: &Arc<Hub>,
    peer: &Peer,
    mut request: Request<Incoming>,
) -> Result<Response<()>, Status> {
    let headers = request.headers();
    let response = websocket::accept_response(headers, PROTOCOL)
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
        .anonymous
        .agent_handshakes
        .clone()
        .try_acquire_owned()
        .map_err(|_| Status::unavailable("too many agents are connecting at once"))?;

    let upgrade = hyper::upgrade::on(&mut request);
    let pending = peer.pending.clone();
    let binding = peer.binding;
    match request.uri().query().and_then(LinkAddress::from_query) {
        Some(address) if address.replica == hub.id => {
            let link = hub.links.table.resumable(address.link).ok_or_else(|| gone(hub))?;
            let shared = hub.clone();
            hub.shutdown.spawn(async move {
                if let Ok(socket) = upgrade.await {
                    let socket = WebSocket::server(TokioIo::new(socket)).within(binding);
                    let resuming =
                        shared.links.table.resume(&link, socket, shared.certificates.inner());
                    pending.evicted.run_until_cancelled(resuming).await;
                }
                drop(permit);
            });
        }
        Some(address) => {
            let replicas = hub.replicas.as_ref().ok_or_else(|| gone(hub))?;
            let mut holder =
                replicas.connect_to_holder(address, binding).await?.ok_or_else(|| gone(hub))?;
            // The replica that holds the link checks the agent's proof. Both sockets close if the proof is
            // late or wrong.
            hub.shutdown.spawn(async move {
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
        None if hub.shutdown.drain.has_started() => {
            return Err(Status::unavailable("the hub is stopping"));
        }
        None => drop(hub.shutdown.spawn(greet(
            hub.clone(),
            peer.address,
            binding,
            pending,
            upgrade,
            permit,
        ))),
    }
    Ok(response)
}

fn gone(hub: &Hub) -> Status {
    hub.metrics.link_resumes_refused.inc();
    Status::new(StatusCode::GONE, "the hub no longer holds that link")
}

async fn greet(
    hub: Arc<Hub>,
    peer: SocketAddr,
    binding: Option<ChannelBinding>,
    pending: Arc<PendingConnection>,
    upgrade: OnUpgrade,
    permit: OwnedSemaphorePermit,
) {
    // The future is boxed, so that its memory is freed while the link goes on.
    let greeting = Box::pin(timeout(
        limits::AGENT_HANDSHAKE,
        hub.links.enroller.handshake(peer, binding, upgrade),
    ));
    let Some(greeted) = pending.evicted.run_until_cancelled(greeting).await else { return };
    drop((permit, pending));
    match greeted.unwrap_or_else(|late| Err(late.into())) {
        Ok(Some(accepted)) => {
            let name = accepted.offer.cluster.record.name.clone();
            let reason = match accepted.offer.node.clone() {
                Some(node) => {
                    let end = Box::pin(hub.planes.run_worker_link(accepted, &node)).await;
                    format!("worker {node}: {end}")
                }
                None => {
                    let sync_addons = |cluster, link| hub.addons.serve_link(cluster, link);
                    hub.links.supervisor.run(accepted, sync_addons).await.to_string()
                }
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
