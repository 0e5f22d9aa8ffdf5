//! A link's inner TLS, and doing without it where the outer TLS already joins the two ends.
//!
//! Such a link is *bound*. Its pipe holds plain text, so every later socket must be end to end too. If a proxy
//! ends the TLS of a later socket, the two ends run a TLS of their own inside that socket.

use std::io;
use std::sync::Arc;

use rustls::pki_types::ServerName;
use rustls::{ConnectionCommon, ProtocolVersion};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_rustls::{TlsAcceptor, TlsConnector, TlsStream};
use tokio_util::either::Either;
use towline_api::link::ChannelBinding;
use towline_api::{Digest, HUB_SERVER_NAME, LinkId};

use crate::websocket::WebSocket;
use crate::{Pacer, Pipe, ResumeError, Resumer};

/// The labels under which both ends export a value from a TLS session (RFC 8446, section 7.5).
const KEY_LABEL: &[u8] = b"EXPORTER-towline-resume";
const BINDING_LABEL: &[u8] = b"EXPORTER-Channel-Binding";

/// Returns a session's binding. An older TLS than 1.3 has none, since a proxy could make two sessions agree.
pub fn channel_binding<Side>(session: &ConnectionCommon<Side>) -> Option<ChannelBinding> {
    let value = session.export_keying_material([0; 32], BINDING_LABEL, None).ok()?;
    (session.protocol_version() == Some(ProtocolVersion::TLSv1_3))
        .then_some(ChannelBinding(Digest(value)))
}

/// Starts the agent's end of the inner TLS.
pub fn connect(tls: &TlsConnector, pipe: Pipe) -> tokio_rustls::Connect<Pipe> {
    tls.connect(ServerName::try_from(HUB_SERVER_NAME).expect("a valid DNS name"), pipe)
}

/// A byte stream that only the agent and the hub can read or write.
pub struct SecurePipe {
    /// The stream, on which HTTP/2 runs.
    pub io: Either<Box<TlsStream<Pipe>>, Pipe>,
    /// The pacer for the streams on it.
    pub pacer: Arc<Pacer>,
}

impl SecurePipe {
    /// Takes the inner TLS after the hub's reply to the greeting, and drops it if that reply says `is_bound`.
    pub async fn after_greeting(
        tls: TlsStream<Pipe>,
        link: LinkId,
        is_bound: bool,
    ) -> io::Result<(Self, Resumer)> {
        let secret = match &tls {
            TlsStream::Client(tls) => {
                tls.get_ref().1.export_keying_material([0; 32], KEY_LABEL, None)
            }
            TlsStream::Server(tls) => {
                tls.get_ref().1.export_keying_material([0; 32], KEY_LABEL, None)
            }
        };
        let secret = secret.map_err(io::Error::other)?;

        // The agent's TLS reads ahead. So the hub sends no plain text until one byte shows that it is gone.
        let io = match tls {
            TlsStream::Client(tls) if is_bound => {
                let mut pipe = tls.into_inner().0;
                pipe.bind();
                pipe.write_u8(0).await?;
                pipe.flush().await?;
                Either::Right(pipe)
            }
            TlsStream::Server(tls) if is_bound => {
                let mut pipe = tls.into_inner().0;
                pipe.bind();
                pipe.read_u8().await?;
                Either::Right(pipe)
            }
            tls => Either::Left(Box::new(tls)),
        };
        let pipe = match &io {
            Either::Left(tls) => tls.get_ref().0,
            Either::Right(pipe) => pipe,
        };
        let (pacer, resumer) = (pipe.pacer(), pipe.resumer(link, &secret));
        Ok((Self { io, pacer }, resumer))
    }

    /// Returns whether the inner TLS has been dropped.
    pub fn is_bound(&self) -> bool {
        matches!(self.io, Either::Right(_))
    }
}

/// Returns the byte stream of one socket. The pipe above it does the resuming.
fn carrier(socket: WebSocket) -> Pipe {
    let pipe = Pipe::new(socket);
    pipe.never_resume();
    pipe
}

/// Resumes a link at the hub's end, through `tls` if the socket's own TLS does not protect the link.
/// Returns whether `tls` was needed.
pub async fn accept_resume(
    resumer: &Resumer,
    socket: WebSocket,
    tls: &TlsAcceptor,
) -> Result<bool, ResumeError> {
    let socket = match resumer.accept(socket).await {
        Err(ResumeError::Unbound(socket)) => socket,
        done => return done.map(|()| false),
    };
    let stream = Box::pin(tls.accept(carrier(socket))).await.map_err(|_| ResumeError::Unproven)?;
    let binding = channel_binding(stream.get_ref().1);
    resumer.accept(WebSocket::server(stream).within(binding)).await.map(|()| true)
}

/// Resumes a link at the agent's end, through `tls` if the socket's own TLS does not protect the link.
pub async fn resume(
    resumer: &Resumer,
    socket: WebSocket,
    tls: &TlsConnector,
) -> Result<(), ResumeError> {
    let socket = match resumer.resume(socket).await {
        Err(ResumeError::Unbound(socket)) => socket,
        done => return done,
    };
    let stream =
        Box::pin(connect(tls, carrier(socket))).await.map_err(|_| ResumeError::Unproven)?;
    let binding = channel_binding(stream.get_ref().1);
    resumer.resume(WebSocket::client(stream).within(binding)).await
}
