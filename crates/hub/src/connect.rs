//! `/towline/connect`: an agent's WebSocket, its inner TLS and its greeting.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use http::header::SEC_WEBSOCKET_PROTOCOL;
use http::{Request, Response};
use hyper::body::Incoming;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use towline_api::Status;
use towline_api::headers::items;
use towline_api::link::{PROTOCOL, Reply};
use towline_api::request::Upgrade;
use towline_pki::Certificate;
use towline_runtime::causes;
use towline_tunnel::{message, websocket};

use crate::link::Offer;
use crate::{Hub, enrol, limits, link};

pub(crate) fn accept(
    hub: &Arc<Hub>,
    peer: SocketAddr,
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

    let upgrade = hyper::upgrade::on(&mut request);
    let shared = hub.clone();
    hub.spawn(async move {
        // Boxed, so that its state is not kept for as long as the link.
        let greeted = Box::pin(tokio::time::timeout(
            limits::AGENT_HANDSHAKE,
            handshake(&shared, peer, upgrade),
        ))
        .await;
        drop(permit);
        match greeted.unwrap_or_else(|late| Err(late.into())) {
            Ok(Some((stream, offer))) => {
                let name = offer.cluster.record.name.clone();
                let reason = link::run(&shared, stream, offer).await;
                tracing::info!(
                    "a link of cluster \"{name}\" from {peer} ended: {}",
                    towline_api::printable(&reason, 300)
                );
            }
            Ok(None) => {}
            Err(error) => {
                tracing::info!("an agent's handshake from {peer} failed: {}", causes(&error))
            }
        }
    });
    Ok(response)
}

/// Returns the stream if the agent offered a link and may have one.
async fn handshake(
    hub: &Hub,
    peer: SocketAddr,
    upgrade: OnUpgrade,
) -> io::Result<Option<(impl AsyncRead + AsyncWrite + Unpin + use<>, Offer)>> {
    let pipe = websocket::server_pipe(TokioIo::new(upgrade.await.map_err(io::Error::other)?));
    let mut stream = hub.certificates.inner.accept(pipe).await?;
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
    if offer.is_none() {
        let _ = stream.shutdown().await;
    }
    Ok(offer.map(|offer| (stream, offer)))
}
