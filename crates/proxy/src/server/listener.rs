//! Takes connections, and hands each to the worker thread that has the fewest.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use arc_swap::ArcSwap;
use futures_util::future::BoxFuture;
use tokio::net::{TcpListener, UdpSocket};
use tokio::runtime::{Builder, Handle};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::AbortOnDropHandle;
use towline_runtime::Failure;

use super::connection::{self, AcceptedConnection, ConnectionGuard};
use super::routing::Routes;
use super::{http3, tls, udp};
use crate::access_log::AccessLog;
use crate::clock;
use crate::metrics::{Metrics, Refusal};
use crate::request::PortPair;
use crate::table::{PortTable, RouteTable};
use crate::worker::{ProxyOptions, SharedState, Worker};

const POOL_SWEEP_INTERVAL: Duration = Duration::from_secs(5);
const COUNTER_SWEEP_INTERVAL: Duration = Duration::from_secs(30);
const LAST_FLUSH_TIME: Duration = Duration::from_secs(2);

/// A port, and the route table that is served on it. Several listeners may share one table.
pub struct Listener {
    socket: TcpListener,
    routes: Routes,
    tls: Option<Arc<rustls::ServerConfig>>,
    has_http3: bool,
    ports: Option<PortPair>,
}

impl Listener {
    /// Creates a listener for plain HTTP.
    pub fn http(socket: TcpListener, routes: Arc<ArcSwap<RouteTable>>) -> Self {
        Self { socket, routes: Routes::Hosts(routes), tls: None, has_http3: false, ports: None }
    }

    /// Creates a listener whose protocol, certificates and routes all come from `table`.
    pub fn port(socket: TcpListener, table: Arc<ArcSwap<PortTable>>) -> Self {
        Self { socket, routes: Routes::Port(table), tls: None, has_http3: false, ports: None }
    }

    /// Creates a listener that terminates TLS with the certificates in `routes`.
    pub fn https(socket: TcpListener, routes: Arc<ArcSwap<RouteTable>>) -> Result<Self, Failure> {
        Ok(Self {
            tls: Some(Arc::new(tls::server_config(routes.clone(), false)?)),
            ..Self::http(socket, routes)
        })
    }

    /// Says whether the same address serves HTTP/3, which responses then tell clients in `Alt-Svc`.
    #[must_use]
    pub fn with_http3(self, has_http3: bool) -> Self {
        Self { has_http3, ..self }
    }

    /// Makes redirects to HTTPS send a client that names `ports.http` on to `ports.https`.
    #[must_use]
    pub fn with_ports(self, ports: PortPair) -> Self {
        Self { ports: Some(ports), ..self }
    }
}

struct Thread {
    worker: Arc<Worker>,
    runtime: Handle,
    open: Arc<AtomicUsize>,
}

impl Thread {
    fn start(shared: &Arc<SharedState>, stop: CancellationToken) -> io::Result<Self> {
        let worker = Arc::new(Worker::new(shared.clone()));
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let thread = Self {
            worker: worker.clone(),
            runtime: runtime.handle().clone(),
            open: Arc::default(),
        };
        let sweep = stop.run_until_cancelled_owned(async move {
            loop {
                sleep(POOL_SWEEP_INTERVAL).await;
                worker.pool.sweep();
            }
        });
        std::thread::Builder::new().name("edge".to_owned()).spawn(move || {
            runtime.block_on(sweep);
            runtime.shutdown_background();
        })?;
        Ok(thread)
    }
}

/// The worker threads. Dropping it ends them, and all that they serve.
pub struct Proxy {
    threads: Vec<Thread>,
    pub(super) shared: Arc<SharedState>,
    _stop: DropGuard,
}

impl Proxy {
    /// Starts the worker threads, which get connections from [`Self::serve`].
    pub fn start(
        options: ProxyOptions,
        metrics: Arc<Metrics>,
        log: Option<AccessLog>,
    ) -> Result<Self, Failure> {
        let shared = Arc::new(SharedState::new(options, metrics, log));
        let stop = CancellationToken::new();
        let threads = (0..shared.options.threads.get())
            .map(|_| Thread::start(&shared, stop.clone()))
            .collect::<io::Result<_>>()
            .map_err(|error| Failure::failed(format!("cannot start a thread: {error}")))?;
        Ok(Self { threads, shared, _stop: stop.drop_guard() })
    }

    /// Returns the thread that has the fewest connections, or counts a refusal if the proxy is full.
    fn thread_with_room(&self) -> Option<&Thread> {
        let metrics = &self.shared.metrics;
        if metrics.connections.get() >= i64::from(self.shared.options.max_connections) {
            metrics.refuse(Refusal::Full);
            return None;
        }
        self.threads.iter().min_by_key(|thread| thread.open.load(Relaxed))
    }

    /// Opens an HTTP/3 endpoint for the hosts of `routes`. The returned future takes its connections.
    pub fn serve_http3(
        &self,
        socket: UdpSocket,
        routes: Arc<ArcSwap<RouteTable>>,
    ) -> Result<BoxFuture<'_, Infallible>, Failure> {
        let endpoint = {
            // The endpoint's own task runs on a worker, and not beside the controller.
            let _worker = self.threads[0].runtime.enter();
            http3::endpoint(socket, routes.clone())?
        };
        Ok(Box::pin(async move {
            let handshakes = Arc::new(Semaphore::new(http3::MAX_UNPROVEN_HANDSHAKES));
            while let Some(incoming) = endpoint.accept().await {
                let handshake = handshakes.clone().try_acquire_owned().ok();
                // In a flood, a client must first prove that it receives packets at its address.
                if handshake.is_none() && !incoming.remote_address_validated() {
                    let _ = incoming.retry();
                } else if let Some(thread) = self.thread_with_room() {
                    let guard = ConnectionGuard::new(&thread.open, &self.shared);
                    let routes = Routes::Hosts(routes.clone());
                    let worker = thread.worker.clone();
                    thread.runtime.spawn(http3::serve(worker, incoming, handshake, routes, guard));
                }
            }
            std::future::pending().await
        }))
    }

    /// Takes the connections of `listener`. Dropping the future closes the port, and leaves the
    /// connections that it has taken open.
    pub fn serve(&self, listener: Listener) -> BoxFuture<'_, Infallible> {
        Box::pin(async move {
            let Listener { socket, routes, tls, has_http3, ports } = listener;
            loop {
                let accepted = socket.accept().await;
                let (stream, peer) =
                    match accepted.and_then(|(stream, peer)| Ok((stream.into_std()?, peer))) {
                        Ok(accepted) => accepted,
                        Err(error) => {
                            tracing::warn!("cannot take a connection: {error}");
                            sleep(Duration::from_millis(100)).await;
                            continue;
                        }
                    };
                let Some(thread) = self.thread_with_room() else { continue };
                let accepted = AcceptedConnection {
                    stream,
                    peer: peer.ip().to_canonical(),
                    tls: tls.clone(),
                    has_http3,
                    routes: routes.clone(),
                    ports,
                    guard: ConnectionGuard::new(&thread.open, &self.shared),
                };
                thread.runtime.spawn(connection::serve(thread.worker.clone(), accepted));
            }
        })
    }

    /// Relays the datagrams of `socket`. Dropping the future closes the port, and ends its sessions.
    pub fn serve_udp(
        &self,
        socket: UdpSocket,
        table: Arc<ArcSwap<PortTable>>,
    ) -> BoxFuture<'_, Infallible> {
        Box::pin(async move {
            let thread = &self.threads[fastrand::usize(..self.threads.len())];
            let shared = self.shared.clone();
            // The socket moves to the worker's own reactor.
            let moved = socket.into_std();
            let serving = async move {
                match moved.and_then(UdpSocket::from_std) {
                    Ok(socket) => match udp::serve(shared, socket, table).await {},
                    Err(error) => tracing::warn!("cannot serve a UDP port: {error}"),
                }
            };
            let _task = AbortOnDropHandle::new(thread.runtime.spawn(serving));
            std::future::pending().await
        })
    }

    /// Flushes the access log, and forgets the rate counters that have expired.
    pub async fn maintain(&self) -> Infallible {
        let sweep = async {
            loop {
                sleep(COUNTER_SWEEP_INTERVAL).await;
                self.shared.counters.sweep(clock::micros());
            }
        };
        tokio::select! {
            never = sweep => never,
            never = AccessLog::keep_flushing(self.shared.log.as_ref()) => never,
        }
    }

    /// Asks all connections to end, waits up to `time` for that, and returns how many are left.
    pub async fn drain(&self, time: Duration) -> usize {
        self.shared.drain.run(time).await
    }

    /// Writes the last lines of the access log, unless that takes too long.
    pub async fn flush_log(&self) {
        if let Some(log) = &self.shared.log {
            let _ = timeout(LAST_FLUSH_TIME, log.flush()).await;
        }
    }
}
