//! Accepting connections, and serving HTTP/1.1 or HTTP/2 over TLS on each.

use std::convert::Infallible;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use http::HeaderValue;
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::time::{Instant, sleep, sleep_until, timeout_at};
use towline_pki::LastDigest;
use towline_runtime::{Failure, Socket, causes};

use crate::carrier::Streams;
use crate::throttle::{Newcomer, Newcomers};
use crate::{Hub, limits, routes};

const BACKLOG: u32 = 4096;

/// The other end of one connection.
pub(crate) struct Peer {
    pub(crate) address: SocketAddr,
    /// Its address, for `X-Forwarded-For`.
    pub(crate) ip: HeaderValue,
    pub(crate) streams: Streams,
    pub(crate) id_token: Mutex<LastDigest>,
    pub(crate) newcomer: Arc<Newcomer>,
    has_asked: AtomicBool,
}

/// An error names `flag` as the way to choose another address.
pub(crate) fn bind(address: SocketAddr, flag: &str) -> Result<(TcpListener, SocketAddr), Failure> {
    let listen = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        let listener = socket.listen(BACKLOG)?;
        let bound = listener.local_addr()?;
        Ok((listener, bound))
    };
    listen().map_err(|error: io::Error| {
        let cause = match error.kind() {
            ErrorKind::AddrInUse => "another program is using that port".to_owned(),
            ErrorKind::AddrNotAvailable => "this machine does not have that address".to_owned(),
            _ => error.to_string(),
        };
        Failure::failed(format!("cannot listen on {address}: {cause}; choose another with {flag}"))
    })
}

pub(crate) async fn accept(hub: &Arc<Hub>, listener: TcpListener) -> Infallible {
    let newcomers = Newcomers::default();
    accept_each(hub, listener, limits::CONNECTIONS, |hub, socket, address| {
        let (work, newcomer) = (hub.drain.guard(), newcomers.enter(address.ip()));
        async move {
            let _work = work;
            let crowded =
                || io::Error::other("its address has too many connections with no credential");
            let newcomer = newcomer.ok_or_else(crowded)?;
            let evicted = newcomer.evicted.clone();
            let served = evicted.run_until_cancelled(serve(hub, socket, address, newcomer)).await;
            served.unwrap_or_else(|| Err(crowded()))
        }
    })
    .await
}

/// Runs `serve` in a task for each connection, for up to `limit` at once.
pub(crate) async fn accept_each<F: Future<Output = io::Result<()>> + Send + 'static>(
    hub: &Arc<Hub>,
    listener: TcpListener,
    limit: u32,
    serve: impl Fn(Arc<Hub>, TcpStream, SocketAddr) -> F,
) -> Infallible {
    let connections = Streams::default();
    loop {
        match listener.accept().await {
            Ok((socket, address)) => {
                // Past the limit, dropping the socket is the quickest refusal.
                let Some(counted) = connections.open(limit) else { continue };
                let serving = Box::pin(serve(hub.clone(), socket, address));
                hub.spawn(async move {
                    if let Err(error) = serving.await {
                        tracing::debug!("the connection from {address} failed: {}", causes(&error));
                    }
                    drop(counted);
                });
            }
            Err(error) if error.kind() == ErrorKind::ConnectionAborted => {}
            Err(error) => {
                tracing::error!("cannot accept a connection: {error}");
                sleep(Duration::from_millis(500)).await;
            }
        }
    }
}

async fn serve(
    hub: Arc<Hub>,
    socket: TcpStream,
    address: SocketAddr,
    newcomer: Arc<Newcomer>,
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
        newcomer,
        streams: Streams::default(),
        has_asked: AtomicBool::new(false),
    });
    let service = service_fn(|request| {
        peer.has_asked.store(true, Ordering::Relaxed);
        let (hub, peer) = (hub.clone(), peer.clone());
        async move { Ok::<_, Infallible>(routes::route(&hub, &peer, request).await) }
    });

    let stream = TokioIo::new(stream);
    if is_http2 {
        let connection = http2::Builder::new(TokioExecutor::new())
            .timer(TokioTimer::new())
            .max_header_list_size(limits::HEADER_BYTES)
            .max_concurrent_streams(limits::STREAMS_PER_CONNECTION)
            .max_pending_accept_reset_streams(limits::STREAMS_PER_CONNECTION as usize)
            .max_send_buf_size(limits::SEND_BUFFER_BYTES)
            .initial_stream_window_size(limits::UPLOAD_WINDOW)
            // More than all streams' windows together, so that a stalled upload stops no other.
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

/// Drives a connection. It is asked to close when the hub drains or it has been idle, and is cut
/// if it never sends a request, or stays idle after being asked.
async fn supervise<C: Future<Output = hyper::Result<()>>>(
    hub: &Hub,
    peer: &Peer,
    first_request: Instant,
    mut connection: Pin<&mut C>,
    close: fn(Pin<&mut C>),
) -> io::Result<()> {
    let mut draining = pin!(hub.drain.started());
    let mut check = pin!(sleep_until(first_request));
    let (mut closing, mut was_used) = (false, false);
    loop {
        tokio::select! {
            biased;
            result = connection.as_mut() => return result.map_err(io::Error::other),
            () = &mut draining, if !closing => {}
            () = &mut check => {
                check.as_mut().reset(Instant::now() + limits::IDLE_CONNECTION);
                if peer.has_asked.swap(false, Ordering::Relaxed) || peer.streams.count() > 0 {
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
