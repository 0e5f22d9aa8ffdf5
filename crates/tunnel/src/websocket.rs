//! A WebSocket, and the HTTP/1.1 handshake that opens it, from both ends.

use aws_lc_rs::rand::SystemRandom;
use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;
use bytes::Bytes;
use http::header::{self, HeaderMap, HeaderValue};
use http::{Request, Response, StatusCode};
use http_body_util::{BodyExt, Empty, Limited};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_websockets::{ClientBuilder, Limits, ServerBuilder, WebSocketStream};
use towline_api::link::ChannelBinding;

/// The suffix from which the accept key is computed (RFC 6455, section 1.3).
const ACCEPT_SUFFIX: &[u8] = b"258EAFA5-E914-47DA-95CA-C5AB0DC85B11";
const MAX_REFUSAL_BYTES: usize = 16 << 10;
const MAX_MESSAGE_BYTES: usize = 256 << 10;

pub(crate) trait Io: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}

/// The socket on which a [`Pipe`](crate::Pipe) starts or resumes.
pub struct WebSocket {
    pub(crate) messages: Box<WebSocketStream<Box<dyn Io>>>,
    /// The TLS session that carries the socket, if that is known.
    pub(crate) binding: Option<ChannelBinding>,
}

impl std::fmt::Debug for WebSocket {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("WebSocket").finish_non_exhaustive()
    }
}

impl WebSocket {
    /// Creates the server's end, on a connection that has sent the [`accept_response`].
    pub fn server(io: impl AsyncRead + AsyncWrite + Send + Unpin + 'static) -> Self {
        Self {
            messages: ServerBuilder::new().limits(limits()).serve(Box::new(io) as _).into(),
            binding: None,
        }
    }

    /// Creates the client's end, on a connection whose other end is already a [`Self::server`].
    pub fn client(io: impl AsyncRead + AsyncWrite + Send + Unpin + 'static) -> Self {
        Self {
            messages: ClientBuilder::new().limits(limits()).take_over(Box::new(io) as _).into(),
            binding: None,
        }
    }

    /// Notes the TLS session that carries the socket.
    #[must_use]
    pub fn within(self, binding: Option<ChannelBinding>) -> Self {
        Self { binding, ..self }
    }

    /// Returns what [`Self::within`] has noted.
    pub fn binding(&self) -> Option<ChannelBinding> {
        self.binding
    }
}

/// Why a client could not open a WebSocket.
#[derive(Debug, thiserror::Error)]
pub enum HandshakeError {
    /// The HTTP exchange failed.
    #[error("the WebSocket request failed")]
    Http(#[from] hyper::Error),
    /// The server answered with another status than 101.
    #[error("the WebSocket request got {status}")]
    Refused {
        /// The response's status.
        status: StatusCode,
        /// The response's body. It is empty if it was over 16 KiB, or could not be read.
        body: Bytes,
    },
    /// The request could not be built, or the 101 had a wrong accept key or protocol.
    #[error("the WebSocket handshake was not valid")]
    Invalid,
}

fn accept_key(key: &[u8]) -> String {
    BASE64.encode(aws_lc_rs::digest::digest(
        &aws_lc_rs::digest::SHA1_FOR_LEGACY_USE_ONLY,
        &[key, ACCEPT_SUFFIX].concat(),
    ))
}

fn limits() -> Limits {
    Limits::default().max_payload_len(Some(MAX_MESSAGE_BYTES))
}

/// Asks the server at the other end of `io` for a WebSocket that speaks `protocol`.
pub async fn connect<I>(
    io: I,
    host: &str,
    path: &str,
    protocol: &str,
) -> Result<WebSocket, HandshakeError>
where
    I: AsyncRead + AsyncWrite + Send + Unpin + 'static,
{
    let nonce: [u8; 16] = aws_lc_rs::rand::generate(&SystemRandom::new())
        .map_err(|_| HandshakeError::Invalid)?
        .expose();
    let key = BASE64.encode(nonce);
    let request = Request::get(path)
        .header(header::HOST, host)
        .header(header::USER_AGENT, concat!("towline/", env!("CARGO_PKG_VERSION")))
        .header(header::CONNECTION, "Upgrade")
        .header(header::UPGRADE, "websocket")
        .header(header::SEC_WEBSOCKET_VERSION, "13")
        .header(header::SEC_WEBSOCKET_KEY, &key)
        .header(header::SEC_WEBSOCKET_PROTOCOL, protocol)
        .body(Empty::<Bytes>::new())
        .map_err(|_| HandshakeError::Invalid)?;

    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(io)).await?;
    let _driver =
        tokio_util::task::AbortOnDropHandle::new(tokio::spawn(connection.with_upgrades()));
    let response = sender.send_request(request).await?;
    let status = response.status();
    if status != StatusCode::SWITCHING_PROTOCOLS {
        let body = Limited::new(response.into_body(), MAX_REFUSAL_BYTES).collect().await;
        return Err(HandshakeError::Refused {
            status,
            body: body.map(|all| all.to_bytes()).unwrap_or_default(),
        });
    }
    let says =
        |name, expected: &str| response.headers().get(name).is_some_and(|value| value == expected);
    if !says(header::SEC_WEBSOCKET_ACCEPT, &accept_key(key.as_bytes()))
        || !says(header::SEC_WEBSOCKET_PROTOCOL, protocol)
    {
        return Err(HandshakeError::Invalid);
    }
    Ok(WebSocket::client(TokioIo::new(hyper::upgrade::on(response).await?)))
}

/// Returns the 101 response for a request with these headers, or `None` if they hold no WebSocket key.
pub fn accept_response(request: &HeaderMap, protocol: &'static str) -> Option<Response<()>> {
    let key = request.get(header::SEC_WEBSOCKET_KEY)?;
    Response::builder()
        .status(StatusCode::SWITCHING_PROTOCOLS)
        .header(header::CONNECTION, "Upgrade")
        .header(header::UPGRADE, "websocket")
        .header(header::SEC_WEBSOCKET_ACCEPT, accept_key(key.as_bytes()))
        .header(header::SEC_WEBSOCKET_PROTOCOL, HeaderValue::from_static(protocol))
        .body(())
        .ok()
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_accept_key_is_that_of_the_rfc() {
        assert_eq!(super::accept_key(b"dGhlIHNhbXBsZSBub25jZQ=="), "s3pPLMBiTxaQ9kYGzzhZRbK+xOo=");
    }
}
