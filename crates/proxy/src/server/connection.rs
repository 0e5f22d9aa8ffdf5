//! One client's connection, from its first byte to its last.

use std::net::IpAddr;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::Poll;

use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use hyper_util::server::conn::auto;
use parking_lot::Mutex;
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;
use towline_http1::MAX_HEAD_BYTES;
use towline_runtime::{Coalesced, DrainGuard, Socket};

use super::port::{self, Opened};
use super::routing::Routes;
use super::streams::StreamExecutor;
use super::watchdog::{Activity, ConnectionState, HEAD_TIME, MonitoredIo, TICK};
use super::{handler, proxy_protocol, relay, tls};
use crate::exchange::Downstream;
use crate::limits::{ConcurrencyPermit, LimitScope, Rate};
use crate::metrics::Refusal;
use crate::request::PortPair;
use crate::upstream::{ClientBody, STREAM_WINDOW_BYTES};
use crate::worker::{SharedState, Worker};

pub(super) const MAX_STREAMS: u32 = 128;
pub(super) const CONNECTION_WINDOW_BYTES: u32 = 2 << 20;
/// What one stream may queue for a client that is slow to read.
const SEND_BUFFER_BYTES: usize = 64 << 10;

/// Counts one open connection, for the connection limit and for the drain.
pub(super) struct ConnectionGuard {
    open: Arc<AtomicUsize>,
    shared: Arc<SharedState>,
    _drain: DrainGuard,
}

impl ConnectionGuard {
    /// Counts a connection among the `open` ones of its thread, until the guard is dropped.
    pub(super) fn new(open: &Arc<AtomicUsize>, shared: &Arc<SharedState>) -> Self {
        open.fetch_add(1, Relaxed);
        shared.metrics.connections.inc();
        Self { open: open.clone(), shared: shared.clone(), _drain: shared.drain.guard() }
    }
}

impl Drop for ConnectionGuard {
    fn drop(&mut self) {
        self.open.fetch_sub(1, Relaxed);
        self.shared.metrics.connections.dec();
    }
}

pub(super) struct AcceptedConnection {
    pub(super) stream: std::net::TcpStream,
    pub(super) peer: IpAddr,
    pub(super) tls: Option<Arc<rustls::ServerConfig>>,
    /// Whether the same address serves HTTP/3.
    pub(super) has_http3: bool,
    pub(super) routes: Routes,
    pub(super) ports: Option<PortPair>,
    pub(super) guard: ConnectionGuard,
}

/// The state that a connection's requests share. An upgraded connection keeps it alive too.
pub(super) struct Connection {
    pub(super) worker: Arc<Worker>,
    pub(super) routes: Routes,
    pub(super) downstream: Downstream,
    pub(super) activity: Arc<Mutex<Activity>>,
    /// Whether responses tell the client of HTTP/3.
    pub(super) offers_http3: bool,
    pub(super) _held: (ConnectionGuard, Option<ConcurrencyPermit>),
}

/// Applies the per-address connection limits. A trusted proxy is exempt, since it carries many clients.
pub(super) async fn admit(
    worker: &Worker,
    peer: IpAddr,
) -> Result<Option<ConcurrencyPermit>, Refusal> {
    let options = &worker.shared.options;
    if options.trusted_proxies.contains(peer) {
        return Ok(None);
    }
    let rate = options.connection_rate.map(|count| Rate::per_second(count.get()));
    if rate.is_some()
        && worker.limiter.admit(peer, None, LimitScope::Connections, rate.as_slice()).await.is_err()
    {
        return Err(Refusal::ConnectionRate);
    }
    let permit = |limit: std::num::NonZeroU32| {
        worker
            .shared
            .counters
            .acquire_permit(LimitScope::Connections, peer, limit.get())
            .ok_or(Refusal::Connections)
    };
    options.connections_per_address.map(permit).transpose()
}

pub(super) async fn serve(worker: Arc<Worker>, accepted: AcceptedConnection) {
    let AcceptedConnection { stream, mut peer, tls, has_http3, routes, ports, guard } = accepted;
    let shared = worker.shared.clone();
    let open = async {
        let of_port = match &routes {
            Routes::Port(table) => table.load().proxy_protocol,
            Routes::Hosts(_) => None,
        };
        let ends = of_port
            .filter(|it| it.to_backends)
            .map(|_| Ok((stream.peer_addr()?, stream.local_addr()?)));
        let ends = ends.transpose().map_err(|_: std::io::Error| Refusal::Handshake)?;
        let mut socket =
            TcpStream::from_std(stream).and_then(Socket::new).map_err(|_| Refusal::Handshake)?;
        let is_trusted = || shared.options.trusted_proxies.contains(peer);
        if of_port
            .map_or_else(|| shared.options.proxy_protocol && is_trusted(), |it| it.from_clients)
        {
            let is_trusted = is_trusted();
            let named =
                proxy_protocol::client(&mut socket).await.map_err(|_| Refusal::Handshake)?;
            peer = named.filter(|_| is_trusted).unwrap_or(peer);
        }
        let permit = admit(&worker, peer).await?;
        let mut opened = match (&routes, tls) {
            (Routes::Port(table), _) => port::open(socket, table).await?,
            (Routes::Hosts(table), Some(config)) => tls::open(socket, config, table).await?,
            (Routes::Hosts(_), None) => {
                Opened::Http { io: Box::new(socket), is_tls: false, port: None }
            }
        };
        if let (Opened::Stream(stream), Some((remote, local))) = (&mut opened, ends) {
            stream.early = proxy_protocol::header((peer, remote.port()).into(), local);
        }
        Ok((opened, permit))
    };
    // The future is boxed, or every connection would keep the handshake's memory for its whole life.
    let (opened, permit) =
        match Box::pin(timeout(HEAD_TIME, open)).await.unwrap_or(Err(Refusal::Slow)) {
            Ok(opened) => opened,
            Err(refusal) => return shared.metrics.refuse(refusal),
        };
    let (io, downstream) = match opened {
        Opened::Http { io, is_tls, port } => {
            (io, Downstream { port, ..Downstream::new(peer, is_tls, ports) })
        }
        Opened::Asked { io, chain } => {
            (io, Downstream { shown_chain: Some(chain), ..Downstream::new(peer, true, ports) })
        }
        Opened::Stream(stream) => return Box::pin(relay::serve(shared, peer, *stream)).await,
    };

    let activity = Activity::new();
    let connection = Arc::new(Connection {
        worker,
        routes,
        offers_http3: has_http3 && downstream.shown_chain.is_none(),
        downstream,
        activity: activity.clone(),
        _held: (guard, permit),
    });
    let service = service_fn(|request: http::Request<_>| {
        handler::handle(connection.clone(), request.map(ClientBody::Hyper))
    });
    let mut builder =
        auto::Builder::new(StreamExecutor { activity: activity.clone(), shared: shared.clone() });
    builder.http1().max_buf_size(MAX_HEAD_BYTES as usize).header_read_timeout(None);
    builder.http2().max_header_list_size(MAX_HEAD_BYTES).max_concurrent_streams(MAX_STREAMS);
    builder
        .http2()
        .max_send_buf_size(SEND_BUFFER_BYTES)
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES);
    let parsed = activity.clone();
    let io = Coalesced::new(MonitoredIo::new(io, activity.clone()), move || {
        parsed.lock().framing.is_http2()
    });
    let mut serving = pin!(builder.serve_connection_with_upgrades(TokioIo::new(io), service));
    // The watchdog is a task of its own, so that serving a request polls no timer.
    let watch = |is_closing: bool| {
        let activity = activity.clone();
        let shared = shared.clone();
        AbortOnDropHandle::new(tokio::spawn(async move {
            loop {
                tokio::select! {
                    () = shared.drain.started(), if !is_closing => return ConnectionState::Idle,
                    () = sleep(TICK) => {}
                }
                match activity.lock().tick() {
                    ConnectionState::Slow => return ConnectionState::Slow,
                    ConnectionState::Idle if !is_closing => return ConnectionState::Idle,
                    _ => {}
                }
            }
        }))
    };
    for is_closing in [false, true] {
        let mut watching = watch(is_closing);
        let next = std::future::poll_fn(|cx| match serving.as_mut().poll(cx) {
            Poll::Ready(ended) => Poll::Ready(Err(ended)),
            Poll::Pending => std::pin::Pin::new(&mut watching).poll(cx).map(Ok),
        });
        match next.await {
            Ok(Ok(ConnectionState::Idle)) => serving.as_mut().graceful_shutdown(),
            Ok(_) => return shared.metrics.refuse(Refusal::Slow),
            Err(Err(error)) if error.downcast_ref().is_some_and(hyper::Error::is_parse) => {
                return shared.metrics.refuse(Refusal::Malformed);
            }
            Err(_) => return,
        }
    }
}
