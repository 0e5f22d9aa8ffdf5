//! Accepts connections, and serves HTTP/1.1 on them.

use std::convert::Infallible;
use std::net::IpAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use socket2::SockRef;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use towline_runtime::{Drain, Io, Socket};

use crate::limits;
use crate::protocol::Protocol;

const BUFFER_BYTES: usize = 256 << 10;
/// A connection is cut if its client takes none of a response for this long.
const STALL_TIME: Duration = Duration::from_secs(120);
/// How long a client may go on sending after its request has been refused. Closing at once would reset the
/// connection, and many clients would then never read the refusal.
const LINGER_TIME: Duration = Duration::from_secs(5);

async fn speak_http(mut io: Box<dyn Io>, source: IpAddr, protocol: &Protocol, drain: &Drain) {
    let guard = drain.guard();
    {
        let service = service_fn(|request| async move {
            Ok::<_, Infallible>(protocol.serve(request, source).await)
        });
        let mut builder = http1::Builder::new();
        builder
            .timer(TokioTimer::new())
            .header_read_timeout(limits::HEADER_TIME)
            .max_buf_size(BUFFER_BYTES);
        let mut connection = pin!(builder.serve_connection(TokioIo::new(&mut io), service));
        tokio::select! {
            _ = connection.as_mut() => {}
            () = drain.started() => {
                connection.as_mut().graceful_shutdown();
                let _ = connection.await;
            }
        }
    }
    drop(guard);
    let linger = async {
        io.shutdown().await?;
        tokio::io::copy(&mut io, &mut tokio::io::sink()).await
    };
    let _ = timeout(LINGER_TIME, linger).await;
}

async fn connect(stream: TcpStream, tls: Option<TlsAcceptor>) -> std::io::Result<Box<dyn Io>> {
    SockRef::from(&stream).set_tcp_user_timeout(Some(STALL_TIME))?;
    let socket = Socket::new(stream)?;
    let Some(tls) = tls else { return Ok(Box::new(socket)) };
    Ok(Box::new(timeout(limits::HEADER_TIME, tls.accept(socket)).await??))
}

/// Serves connections until it is dropped. It accepts none once the drain has started.
pub(super) async fn accept(
    listener: TcpListener,
    tls: Option<TlsAcceptor>,
    protocol: Arc<Protocol>,
    drain: Drain,
) {
    let mut connections = JoinSet::new();
    loop {
        let accepted = tokio::select! {
            accepted = listener.accept() => accepted,
            () = drain.started() => break,
        };
        let Ok((stream, peer)) = accepted else {
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        while connections.try_join_next().is_some() {}
        if connections.len() < limits::CONNECTIONS {
            let tls = tls.clone();
            let protocol = protocol.clone();
            let drain = drain.clone();
            connections.spawn(async move {
                if let Ok(io) = connect(stream, tls).await {
                    speak_http(io, peer.ip(), &protocol, &drain).await;
                }
            });
        }
    }
    drop(listener);
    while connections.join_next().await.is_some() {}
}
