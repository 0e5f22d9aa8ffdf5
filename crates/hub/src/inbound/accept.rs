//! Listening on an address, and running a task for each connection.

use std::convert::Infallible;
use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::time::sleep;
use towline_runtime::causes;

use crate::in_flight::InFlight;
use crate::shutdown::Shutdown;

/// Runs `serve` in a task for each connection, for up to `limit` at once.
pub(crate) async fn accept_each<F: Future<Output = io::Result<()>> + Send + 'static>(
    shutdown: &Shutdown,
    listener: TcpListener,
    limit: u32,
    serve: impl Fn(TcpStream, SocketAddr) -> F,
) -> Infallible {
    let connections = InFlight::default();
    loop {
        match listener.accept().await {
            Ok((socket, address)) => {
                // Past the limit, dropping the socket is the quickest refusal.
                let Some(counted) = connections.try_enter(limit) else { continue };
                let serving = Box::pin(serve(socket, address));
                shutdown.spawn(async move {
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

/// Returns the address at which a listener is reached from its own machine.
pub(crate) fn reachable(mut listening: SocketAddr) -> SocketAddr {
    if listening.ip().is_unspecified() {
        listening.set_ip(if listening.is_ipv4() {
            Ipv4Addr::LOCALHOST.into()
        } else {
            Ipv6Addr::LOCALHOST.into()
        });
    }
    listening
}
