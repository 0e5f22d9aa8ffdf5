//! HTTP/2 over a pipe, set up so that no stream can hold up another.

use std::fmt::Display;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;

use bytes::Bytes;
use http::{Method, Request, Response};
use http_body::Body;
use tokio::io::{AsyncRead, AsyncWrite};

use crate::batch::{Batched, after_others};
use crate::compression::{Decoder, Encoder};
use crate::window::WindowSizer;
use crate::{
    CompressionOffer, LinkError, MemoryBudget, Pacer, STREAM_WINDOW, StreamError, StreamReceiver,
    StreamSender,
};

/// The most streams that one link carries at once.
pub const MAX_STREAMS: u32 = 10_000;
/// The largest window that HTTP/2 allows. The budgets, which are far smaller, bound memory, so this window
/// is never used up.
const LINK_WINDOW: u32 = (1 << 31) - 1;
const FRAME_BYTES: u32 = 64 << 10;
const SEND_BUFFER_BYTES: usize = 128 << 10;
/// The limit on headers. It is twice what the hub accepts from a caller, which leaves room for the identity.
const HEADER_BYTES: u32 = 128 << 10;

/// Applies the link's settings. It is a macro because h2's two builders have the same methods but no common
/// trait.
macro_rules! configured {
    ($builder:expr) => {
        $builder
            .initial_window_size(STREAM_WINDOW)
            .initial_connection_window_size(LINK_WINDOW)
            .max_frame_size(FRAME_BYTES)
            .max_send_buffer_size(SEND_BUFFER_BYTES)
            .max_header_list_size(HEADER_BYTES)
            // Many callers may hang up at once, which h2 would by default treat as an attack on the link.
            .max_concurrent_reset_streams(MAX_STREAMS as usize)
            .max_pending_accept_reset_streams(MAX_STREAMS as usize)
            .max_local_error_reset_streams(None)
    };
}

/// The end of a link that opens streams.
#[derive(Clone)]
pub struct Opener {
    requests: h2::client::SendRequest<Bytes>,
    pings: Arc<tokio::sync::Mutex<Option<h2::PingPong>>>,
    budget: Arc<MemoryBudget>,
    pacer: Arc<Pacer>,
}

impl Opener {
    /// Makes the HTTP/2 handshake on `io`. The link works while the returned future is polled, and that
    /// future's output says why the link ended. `pacer` is that of the pipe under `io`, if there is one.
    pub async fn start<I>(
        io: I,
        budget: Arc<MemoryBudget>,
        pacer: Arc<Pacer>,
    ) -> Result<(Self, impl Future<Output = LinkError>), StreamError>
    where
        I: AsyncRead + AsyncWrite + Unpin,
    {
        let (io, batch) = Batched::pair(io);
        let handshake = configured!(h2::client::Builder::new()).enable_push(false).handshake(io);
        let (requests, mut connection) = batch.drive(handshake).await.map_err(StreamError::Link)?;
        let pings = Arc::new(connection.ping_pong().into());
        let mut sizer = WindowSizer::new(pacer.clone(), budget.clone());
        let connection = poll_fn(move |cx| {
            let polled = Pin::new(&mut connection).poll(cx);
            sizer.adjust(cx, |size| connection.set_initial_window_size(size));
            polled
        });
        let driver = async move {
            after_others(batch.drive(connection)).await.err().unwrap_or(LinkError::Closed)
        };
        Ok((Self { requests, pings, budget, pacer }, driver))
    }

    /// Sends an HTTP/2 ping, and returns whether the other end answered.
    pub async fn ping(&self) -> bool {
        match &mut *self.pings.lock().await {
            Some(pings) => pings.ping(h2::Ping::opaque()).await.is_ok(),
            None => false,
        }
    }

    /// Returns what is known of the link's line.
    pub fn pacer(&self) -> &Pacer {
        &self.pacer
    }

    /// Opens a stream. The request's URI needs a scheme and an authority. A sender is returned only if
    /// `with_body` is true. Ask for `compression` only of a peer that has said that it knows it.
    pub fn open(
        &self,
        mut request: Request<()>,
        with_body: bool,
        compression: Option<CompressionOffer>,
    ) -> Result<(PendingResponse, Option<StreamSender>), StreamError> {
        compression.iter().for_each(|offer| offer.add_to(request.headers_mut()));
        let encoder = compression
            .filter(|_| with_body)
            .and_then(|offer| Encoder::for_body(offer, request.headers_mut()));
        let (response, body) = self.requests.clone().send_request(request, !with_body)?;
        Ok((
            PendingResponse {
                response,
                budget: self.budget.clone(),
                may_be_compressed: compression.is_some(),
            },
            with_body.then(|| StreamSender::new(body, self.pacer.clone(), encoder)),
        ))
    }

    /// Opens a two-way stream by extended CONNECT (RFC 8441), which replaces the request's method. Call it
    /// only after some stream of this link has been answered.
    pub fn connect(
        &self,
        mut request: Request<()>,
        protocol: &'static str,
    ) -> Result<(PendingResponse, StreamSender), StreamError> {
        *request.method_mut() = Method::CONNECT;
        request.extensions_mut().insert(h2::ext::Protocol::from_static(protocol));
        let (response, body) = self.requests.clone().send_request(request, false)?;
        let pending =
            PendingResponse { response, budget: self.budget.clone(), may_be_compressed: false };
        Ok((pending, StreamSender::new(body, self.pacer.clone(), None)))
    }
}

/// The response to an opened stream, before its head has arrived.
pub struct PendingResponse {
    response: h2::client::ResponseFuture,
    budget: Arc<MemoryBudget>,
    may_be_compressed: bool,
}

impl PendingResponse {
    /// Waits for the response's head. The body follows through the [`StreamReceiver`].
    pub async fn wait(self) -> Result<Response<StreamReceiver>, StreamError> {
        let mut response = self.response.await?;
        let decoder =
            self.may_be_compressed.then(|| Decoder::for_body(response.headers_mut())).flatten();
        Ok(response.map(|stream| StreamReceiver::new(stream, self.budget, decoder)))
    }
}

/// The end of a link that answers streams.
pub struct Acceptor<I> {
    connection: h2::server::Connection<Batched<I>, Bytes>,
    batch: Batched<I>,
    budget: Arc<MemoryBudget>,
    pacer: Arc<Pacer>,
    sizer: WindowSizer,
    is_closing: bool,
}

impl<I: AsyncRead + AsyncWrite + Unpin> Acceptor<I> {
    /// Makes the server's side of the HTTP/2 handshake on `io`. Unread request bodies count against
    /// `budget`. `pacer` is that of the pipe under `io`, if there is one.
    pub async fn start(
        io: I,
        budget: Arc<MemoryBudget>,
        pacer: Arc<Pacer>,
    ) -> Result<Self, StreamError> {
        let mut builder = h2::server::Builder::new();
        configured!(builder).max_concurrent_streams(MAX_STREAMS).enable_connect_protocol();
        let (io, batch) = Batched::pair(io);
        let connection = batch.drive(builder.handshake(io)).await.map_err(StreamError::Link)?;
        let sizer = WindowSizer::new(pacer.clone(), budget.clone());
        Ok(Self { connection, batch, budget, pacer, sizer, is_closing: false })
    }

    /// Waits for the next stream. The link works only while this future is polled, and it is safe to cancel.
    /// The error says why the link ended.
    pub async fn accept(&mut self) -> Result<(Request<StreamReceiver>, Responder), LinkError> {
        let next = self.batch.drive(poll_fn(|cx| {
            let polled = self.connection.poll_accept(cx);
            self.sizer.adjust(cx, |size| self.connection.set_initial_window_size(size));
            polled.map(Option::transpose)
        }));
        let (mut request, respond) = next.await?.ok_or(LinkError::Closed)?;
        let protocol = request.extensions().get::<h2::ext::Protocol>().cloned();
        let compression = CompressionOffer::take_from(request.headers_mut());
        let decoder = compression.and_then(|_| Decoder::for_body(request.headers_mut()));
        Ok((
            request.map(|stream| StreamReceiver::new(stream, self.budget.clone(), decoder)),
            Responder { respond, protocol, compression, pacer: self.pacer.clone() },
        ))
    }

    /// Accepts streams as [`Self::accept`] does, and shuts down gracefully after `stop`. The link then ends
    /// once its open streams have ended and all their bytes are sent. A stream that comes too late is
    /// [refused](StreamError::Refused).
    pub async fn accept_until(
        &mut self,
        mut stop: Pin<&mut impl Future<Output = ()>>,
    ) -> Result<(Request<StreamReceiver>, Responder), LinkError> {
        if !self.is_closing {
            tokio::select! {
                biased;
                accepted = self.accept() => return accepted,
                () = &mut stop => {}
            }
            self.is_closing = true;
            self.connection.graceful_shutdown();
        }
        self.accept().await
    }
}

/// The handle through which an accepted stream is answered.
pub struct Responder {
    respond: h2::server::SendResponse<Bytes>,
    protocol: Option<h2::ext::Protocol>,
    compression: Option<CompressionOffer>,
    pacer: Arc<Pacer>,
}

impl Responder {
    /// Returns the protocol of a stream that [`Opener::connect`] opened, and `None` for any other stream.
    pub fn protocol(&self) -> Option<&str> {
        self.protocol.as_ref().map(h2::ext::Protocol::as_str)
    }

    /// Waits until the stream is reset or the link is gone, so that nobody waits for the response.
    pub async fn abandoned(&mut self) {
        let _ = poll_fn(|cx| self.respond.poll_reset(cx)).await;
    }

    /// Sends a complete response, and streams its body.
    pub async fn reply<B>(mut self, response: Response<B>) -> Result<(), StreamError>
    where
        B: Body<Data = Bytes, Error: Display> + Unpin,
    {
        let (head, body) = response.into_parts();
        let head = Response::from_parts(head, ());
        if body.is_end_stream() {
            self.respond.send_response(head, true)?;
            return Ok(());
        }
        self.respond(head)?.send_body(body).await
    }

    /// Sends the response's head, and returns the sender for its body.
    pub fn respond(mut self, mut head: Response<()>) -> Result<StreamSender, StreamError> {
        let encoder =
            self.compression.and_then(|offer| Encoder::for_body(offer, head.headers_mut()));
        Ok(StreamSender::new(self.respond.send_response(head, false)?, self.pacer, encoder))
    }
}
