//! The start of an agent's connection: mutual TLS, its greeting, and the hub's reply.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::io::AsyncWriteExt;
use towline_api::link::{ChannelBinding, HelloReply};
use towline_pki::Certificate;
use towline_tunnel::tls::SecurePipe;
use towline_tunnel::websocket::WebSocket;
use towline_tunnel::{Pipe, Resumer, message};

use super::enrol::{Enroller, LinkOffer};

/// A connection whose agent has been told that its link is accepted.
pub(crate) struct AcceptedLink {
    pub(crate) stream: SecurePipe,
    pub(crate) offer: LinkOffer,
    pub(crate) resumer: Arc<Resumer>,
}

impl Enroller {
    /// Runs the handshake. Returns `None` if the agent only enrolled or renewed its certificate, or was
    /// rejected.
    pub(crate) async fn handshake(
        &self,
        peer: SocketAddr,
        binding: Option<ChannelBinding>,
        upgrade: OnUpgrade,
    ) -> io::Result<Option<AcceptedLink>> {
        let socket = WebSocket::server(TokioIo::new(upgrade.await.map_err(io::Error::other)?));
        let mut stream = self.certificates.inner().accept(Pipe::new(socket)).await?;
        let presented = stream
            .get_ref()
            .1
            .peer_certificates()
            .and_then(|chain| Certificate::from_der(chain.first()?).ok());
        let hello = message::read(&mut stream).await?;
        let (reply, offer) =
            self.answer(presented.as_ref(), binding, hello).await.unwrap_or_else(|rejection| {
                tracing::info!("refused an agent from {peer}: {rejection}");
                (HelloReply::Refused(rejection), None)
            });
        message::write(&mut stream, &reply).await?;
        let Some(offer) = offer else {
            let _ = stream.shutdown().await;
            return Ok(None);
        };
        let is_bound = matches!(reply, HelloReply::Linked { is_bound: true, .. });
        let (stream, resumer) =
            SecurePipe::after_greeting(stream.into(), offer.record.link, is_bound).await?;
        Ok(Some(AcceptedLink { stream, offer, resumer: Arc::new(resumer) }))
    }
}
