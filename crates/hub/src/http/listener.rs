//! Accepting connections, and serving HTTP/1.1 or HTTP/2 over TLS on each.

use std::convert::Infallible;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use http::HeaderValue;
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{Instant, sleep_until, timeout_at};
use towline_runtime::{Coalesced, Socket};
use towline_tunnel::tls::channel_binding;

use super::router;
use crate::hub::Hub;
use crate::in_flight::InFlight;
use crate::inbound::{Peer, PendingConnection, PendingConnections, accept_each};
use crate::limits;

pub(crate) async fn accept_callers(hub: Arc<Hub>, listener: TcpListener) -> Infallible {
    let pending_connections = PendingConnections::default();
    accept_each(&hub.shutdown, listener, limits::CONNECTIONS, |socket, address| {
        let hub = hub.clone();
        let work = hub.shutdown.drain.guard();
        let pending = pending_connections.enter(address.ip());
        async move {
            let _work = work;
            let crowded =
                || io::Error::other("its address has too many connections with no credential");
            let pending = pending.ok_or_else(crowded)?;
            let evicted = pending.evicted.clone();
            let served = evicted.run_until_cancelled(serve(hub, socket, address, pending)).await;
            served.unwrap_or_else(|| Err(crowded()))
        }
    })
    .await
}

async fn serve(
    hub: Arc<Hub>,
    socket: TcpStream,
    address: SocketAddr,
    pending: Arc<PendingConnection>,
) -> io::Result<()> {
    let deadline = Instant::now() + limits::FIRST_REQUEST;
    let socket = Socket::new(socket)?;
    let stream = Box::pin(timeout_at(deadline, hub.certificates.outer.accept(socket))).await??;
    let is_http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
    let ip =
        HeaderValue::try_from(address.ip().to_canonical().to_string()).map_err(io::Error::other)?;
    let peer = Arc::new(Peer {
        id_token: Mutex::default(),
        address,
        ip,
        binding: (!is_http2).then(|| channel_binding(stream.get_ref().1)).flatten(),
        pending,
        streams: InFlight::default(),
        has_requested: AtomicBool::new(false),
    });
    let service = service_fn(|request| {
        peer.has_requested.store(true, Ordering::Relaxed);
        let hub = hub.clone();
        let peer = peer.clone();
        async move { Ok::<_, Infallible>(router::route(&hub, &peer, request).await) }
    });

    let stream = TokioIo::new(Coalesced::new(stream, move || is_http2));
    if is_http2 {
        let connection = http2::Builder::new(TokioExecutor::new())
            .timer(TokioTimer::new())
            .max_header_list_size(limits::HEADER_BYTES)
            .max_concurrent_streams(limits::STREAMS_PER_CONNECTION)
            .max_pending_accept_reset_streams(limits::STREAMS_PER_CONNECTION as usize)
            .max_send_buf_size(limits::SEND_BUFFER_BYTES)
            .initial_stream_window_size(limits::UPLOAD_WINDOW)
            // The connection's window exceeds all streams' windows together, so that a stalled upload blocks
            // no other.
            .initial_connection_window_size(
                limits::UPLOAD_WINDOW * limits::STREAMS_PER_CONNECTION * 2,
            )
            .serve_connection(stream, service);
        supervise(
            &hub,
            &peer,
            deadline,
            Box::pin(connection).as_mut(),
            http2::Connection::graceful_shutdown,
        )
        .await
    } else {
        let connection = http1::Builder::new()
            .header_read_timeout(None)
            .max_header_size(limits::HEADER_BYTES as usize)
            .max_buf_size(limits::SEND_BUFFER_BYTES)
            .serve_connection(stream, service)
            .with_upgrades();
        supervise(
            &hub,
            &peer,
            deadline,
            Box::pin(connection).as_mut(),
            http1::UpgradeableConnection::graceful_shutdown,
        )
        .await
    }
}

/// Drives a connection. The connection is shut down gracefully when the hub drains or when it has been idle.
/// It is cut if it never sends a request, or stays idle after the graceful shutdown began.
async fn supervise<C: Future<Output = hyper::Result<()>>>(
    hub: &Hub,
    peer: &Peer,
    first_request: Instant,
    mut connection: Pin<&mut C>,
    close: fn(Pin<&mut C>),
) -> io::Result<()> {
    let mut draining = pin!(hub.shutdown.drain.started());
    let mut check = pin!(sleep_until(first_request));
    let mut closing = false;
    let mut was_used = false;
    loop {
        tokio::select! {
            biased;
            result = connection.as_mut() => return result.map_err(io::Error::other),
            () = &mut draining, if !closing => {}
            () = &mut check => {
                check.as_mut().reset(Instant::now() + limits::IDLE_CONNECTION);
                if peer.has_requested.swap(false, Ordering::Relaxed) || peer.streams.count() > 0 {
                    was_used = true;
                    continue;
                }
                if closing || !was_used {
                    return Err(io::Error::new(ErrorKind::TimedOut, "it sent no request in time"));
                }
            }
        }
        closing = true;
        close(connection.as_mut());
    }
}
