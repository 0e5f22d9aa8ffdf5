//! Taking connections, and handing each to the worker that has the fewest.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use socket2::{Domain, Socket, Type};
use tokio::net::TcpListener;
use tokio::runtime::{Builder, Handle};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::{CancellationToken, DropGuard};
use towline_runtime::{DrainGuard, Failure};

use super::pool::Pool;
use super::{Shared, Worker, connection, tls};
use crate::limits::Limiter;
use crate::metrics::Refusal;

const BACKLOG: i32 = 4096;
const SWEEP_INTERVAL: Duration = Duration::from_secs(5);

pub(crate) struct Listeners {
    http: TcpListener,
    https: TcpListener,
}

/// The two that the edge listens on.
#[derive(Debug, Clone, Copy)]
pub(super) struct Ports {
    pub(super) http: u16,
    pub(super) https: u16,
}

fn bind(address: SocketAddr, flag: &str) -> Result<TcpListener, Failure> {
    let open = |address: SocketAddr| {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
        if address.is_ipv6() {
            socket.set_only_v6(false)?;
        }
        socket.set_reuse_address(true)?;
        socket.set_nonblocking(true)?;
        socket.bind(&address.into())?;
        socket.listen(BACKLOG)?;
        TcpListener::from_std(socket.into())
    };
    // `[::]` means every address, also where there is no IPv6.
    let has_no_ipv6 = address.is_ipv6()
        && address.ip().is_unspecified()
        && Socket::new(Domain::IPV6, Type::STREAM, None).is_err();
    open(if has_no_ipv6 { SocketAddr::from(([0; 4], address.port())) } else { address }).map_err(
        |error| {
            Failure::failed(format!(
                "cannot listen on {address}: {error}; choose another with {flag}"
            ))
        },
    )
}

impl Listeners {
    pub(crate) fn bind(http: SocketAddr, https: SocketAddr) -> Result<Self, Failure> {
        Ok(Self { http: bind(http, "--http")?, https: bind(https, "--https")? })
    }

    pub(crate) fn addresses(&self) -> Result<[SocketAddr; 2], Failure> {
        Ok([
            self.http.local_addr().map_err(Failure::failed)?,
            self.https.local_addr().map_err(Failure::failed)?,
        ])
    }
}

/// One open connection, for the limit and for the drain.
pub(super) struct Seat {
    open: Arc<AtomicUsize>,
    shared: Arc<Shared>,
    _drain: DrainGuard,
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.open.fetch_sub(1, Relaxed);
        self.shared.metrics.connections.dec();
    }
}

struct Thread {
    worker: Arc<Worker>,
    runtime: Handle,
    open: Arc<AtomicUsize>,
}

/// Dropping it ends the threads, and all that they serve.
pub(crate) struct Workers {
    threads: Vec<Thread>,
    shared: Arc<Shared>,
    tls: TlsAcceptor,
    _stop: DropGuard,
}

impl Workers {
    pub(crate) fn start(shared: &Arc<Shared>) -> Result<Self, Failure> {
        let stop = CancellationToken::new();
        let start = |_| {
            let limiter = Limiter::new(
                shared.counts.clone(),
                shared.traffic.redis.clone(),
                shared.metrics.clone(),
            );
            let worker =
                Arc::new(Worker { shared: shared.clone(), pool: Pool::default(), limiter });
            let runtime = Builder::new_current_thread().enable_all().build()?;
            let thread = Thread {
                worker: worker.clone(),
                runtime: runtime.handle().clone(),
                open: Arc::default(),
            };
            let sweep = stop.clone().run_until_cancelled_owned(async move {
                loop {
                    tokio::time::sleep(SWEEP_INTERVAL).await;
                    worker.pool.sweep();
                }
            });
            std::thread::Builder::new().name("edge".to_owned()).spawn(move || {
                runtime.block_on(sweep);
                runtime.shutdown_background();
            })?;
            Ok(thread)
        };
        let threads = (0..shared.traffic.threads.get()).map(start).collect::<std::io::Result<_>>();
        Ok(Self {
            threads: threads
                .map_err(|error| Failure::failed(format!("cannot start a thread: {error}")))?,
            tls: tls::acceptor(shared.table.clone())?,
            shared: shared.clone(),
            _stop: stop.drop_guard(),
        })
    }

    pub(crate) async fn accept(&self, listeners: Listeners) -> Result<Infallible, Failure> {
        let [http, https] = listeners.addresses()?.map(|address| address.port());
        let metrics = &self.shared.metrics;
        loop {
            let (accepted, tls) = tokio::select! {
                accepted = listeners.http.accept() => (accepted, None),
                accepted = listeners.https.accept() => (accepted, Some(self.tls.clone())),
            };
            let (stream, peer) =
                match accepted.and_then(|(stream, peer)| Ok((stream.into_std()?, peer))) {
                    Ok(accepted) => accepted,
                    Err(error) => {
                        tracing::warn!("cannot take a connection: {error}");
                        tokio::time::sleep(Duration::from_millis(100)).await;
                        continue;
                    }
                };
            let has_room =
                metrics.connections.get() < i64::from(self.shared.traffic.max_connections);
            let Some(thread) = self
                .threads
                .iter()
                .min_by_key(|thread| thread.open.load(Relaxed))
                .filter(|_| has_room)
            else {
                metrics.refuse(Refusal::Full);
                continue;
            };
            thread.open.fetch_add(1, Relaxed);
            metrics.connections.inc();
            let seat = Seat {
                open: thread.open.clone(),
                shared: self.shared.clone(),
                _drain: self.shared.drain.guard(),
            };
            let arrival = connection::Arrival {
                stream,
                peer: peer.ip().to_canonical(),
                tls,
                ports: Ports { http, https },
                seat,
            };
            thread.runtime.spawn(connection::serve(thread.worker.clone(), arrival));
        }
    }
}
