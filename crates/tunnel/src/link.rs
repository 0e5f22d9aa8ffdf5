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
use crate::{LinkError, MemoryBudget, StreamError, StreamReceiver, StreamSender};

/// The most streams that one link carries at once.
pub const MAX_STREAMS: u32 = 10_000;
/// What one stream may have in flight or unread, in each direction. It moves this much a round trip.
pub const STREAM_WINDOW: u32 = 3 << 20;
/// The largest there is. Budgets, which are far smaller, bound memory, so this is never used up.
const LINK_WINDOW: u32 = (1 << 31) - 1;
const FRAME_BYTES: u32 = 64 << 10;
const SEND_BUFFER_BYTES: usize = 128 << 10;
/// Twice what the hub takes from a caller, which leaves room for the identity.
const HEADER_BYTES: u32 = 128 << 10;

/// h2's two builders have the same methods and no trait in common.
macro_rules! configured {
    ($builder:expr) => {
        $builder
            .initial_window_size(STREAM_WINDOW)
            .initial_connection_window_size(LINK_WINDOW)
            .max_frame_size(FRAME_BYTES)
            .max_send_buffer_size(SEND_BUFFER_BYTES)
            .max_header_list_size(HEADER_BYTES)
            // Callers hang up in crowds, which h2 would by default take for an attack on the link.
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
}

impl Opener {
    /// The link works while the returned future is polled. Its output says why the link ended.
    pub async fn start<I>(
        io: I,
        budget: Arc<MemoryBudget>,
    ) -> Result<(Self, impl Future<Output = LinkError>), StreamError>
    where
        I: AsyncRead + AsyncWrite + Unpin,
    {
        let (io, batch) = Batched::pair(io);
        let handshake = configured!(h2::client::Builder::new()).enable_push(false).handshake(io);
        let (requests, mut connection) = batch.drive(handshake).await.map_err(StreamError::Link)?;
        let pings = Arc::new(connection.ping_pong().into());
        let driver = async move {
            after_others(batch.drive(connection)).await.err().unwrap_or(LinkError::Closed)
        };
        Ok((Self { requests, pings, budget }, driver))
    }

    /// Takes one round trip. Returns whether the other end answered.
    pub async fn ping(&self) -> bool {
        match &mut *self.pings.lock().await {
            Some(pings) => pings.ping(h2::Ping::opaque()).await.is_ok(),
            None => false,
        }
    }

    /// The request's URI needs a scheme and an authority. There is a sender only `with_body`.
    pub fn open(
        &self,
        request: Request<()>,
        with_body: bool,
    ) -> Result<(PendingResponse, Option<StreamSender>), StreamError> {
        let (response, body) = self.requests.clone().send_request(request, !with_body)?;
        Ok((
            PendingResponse { response, budget: self.budget.clone() },
            with_body.then_some(StreamSender(body)),
        ))
    }

    /// Opens a two-way stream by extended CONNECT (RFC 8441), whatever the request's method was.
    /// It may be used once any stream of this link has been answered.
    pub fn connect(
        &self,
        mut request: Request<()>,
        protocol: &'static str,
    ) -> Result<(PendingResponse, StreamSender), StreamError> {
        *request.method_mut() = Method::CONNECT;
        request.extensions_mut().insert(h2::ext::Protocol::from_static(protocol));
        let (response, body) = self.requests.clone().send_request(request, false)?;
        Ok((PendingResponse { response, budget: self.budget.clone() }, StreamSender(body)))
    }
}

pub struct PendingResponse {
    response: h2::client::ResponseFuture,
    budget: Arc<MemoryBudget>,
}

impl PendingResponse {
    pub async fn wait(self) -> Result<Response<StreamReceiver>, StreamError> {
        Ok(self.response.await?.map(|stream| StreamReceiver::new(stream, self.budget)))
    }
}

/// The end of a link that answers streams.
pub struct Acceptor<I> {
    connection: h2::server::Connection<Batched<I>, Bytes>,
    batch: Batched<I>,
    budget: Arc<MemoryBudget>,
    is_closing: bool,
}

impl<I: AsyncRead + AsyncWrite + Unpin> Acceptor<I> {
    pub async fn start(io: I, budget: Arc<MemoryBudget>) -> Result<Self, StreamError> {
        let mut builder = h2::server::Builder::new();
        configured!(builder).max_concurrent_streams(MAX_STREAMS).enable_connect_protocol();
        let (io, batch) = Batched::pair(io);
        let connection = batch.drive(builder.handshake(io)).await.map_err(StreamError::Link)?;
        Ok(Self { connection, batch, budget, is_closing: false })
    }

    /// The link works only while this is polled. It can be cancelled. The error says why the link ended.
    pub async fn accept(&mut self) -> Result<(Request<StreamReceiver>, Responder), LinkError> {
        let next = self.batch.drive(async { self.connection.accept().await.transpose() });
        let (request, respond) = next.await?.ok_or(LinkError::Closed)?;
        let protocol = request.extensions().get::<h2::ext::Protocol>().cloned();
        Ok((
            request.map(|stream| StreamReceiver::new(stream, self.budget.clone())),
            Responder { respond, protocol },
        ))
    }

    /// As [`Self::accept`]. After `stop`, the link ends once its open streams have, and all their
    /// bytes are sent. A stream that comes too late for it is [refused](StreamError::Refused).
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

pub struct Responder {
    respond: h2::server::SendResponse<Bytes>,
    protocol: Option<h2::ext::Protocol>,
}

impl Responder {
    /// The protocol of a stream that [`Opener::connect`] opened.
    pub fn protocol(&self) -> Option<&str> {
        self.protocol.as_ref().map(h2::ext::Protocol::as_str)
    }

    /// Ends once nobody waits for the response any more.
    pub async fn abandoned(&mut self) {
        let _ = poll_fn(|cx| self.respond.poll_reset(cx)).await;
    }

    /// Sends a whole response, its body as it comes.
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

    pub fn respond(mut self, head: Response<()>) -> Result<StreamSender, StreamError> {
        Ok(StreamSender(self.respond.send_response(head, false)?))
    }
}
