//! The connections to backends that one worker keeps open.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::pin::Pin;
use std::sync::{Arc, LazyLock};
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use foldhash::HashMap;
use http_body::{Body, Frame};
use hyper::body::Incoming;
use hyper::client::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio::net::{TcpStream, lookup_host};
use tokio::time::{Instant, Sleep, sleep};
use tokio_rustls::TlsConnector;
use towline_http1::{Http1Connection, MAX_HEAD_BYTES};
use towline_pki::Trust;
use towline_runtime::{Io, Socket};

use super::request_body::RequestBody;
use super::tls::Verification;
use crate::backend::{Protocol, Target};

/// The flow-control window of one HTTP/2 stream, towards clients and backends alike.
pub(crate) const STREAM_WINDOW_BYTES: u32 = 256 << 10;
/// The limit on idle connections to one endpoint.
const MAX_IDLE: usize = 256;
const IDLE_TIME: Duration = Duration::from_secs(50);
/// A request that cannot be retried reuses only a connection that has been idle for less than this.
/// Servers close idle connections after 2 s or more.
const MAX_IDLE_WITHOUT_RETRY: Duration = Duration::from_secs(1);
/// The limit on streams on one HTTP/2 connection. Servers usually allow at least this many.
const MAX_STREAMS: usize = 100;

/// The key of a set of interchangeable connections.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct PoolKey {
    pub(crate) target: Target,
    pub(crate) protocol: Protocol,
    /// The name to send by SNI, if that is not the target's.
    pub(crate) tls_name: Option<Arc<str>>,
    pub(crate) verification: Verification,
}

pub(crate) enum Transport {
    Http1(Http1Connection<RequestBody>),
    Http2 {
        sender: http2::SendRequest<RequestBody>,
        /// Counts the streams: each holds a clone.
        streams: Arc<()>,
        body: Option<Incoming>,
    },
}

/// The use of a connection for one request.
pub(crate) struct UpstreamConnection {
    pub(crate) transport: Transport,
    /// The timer stays with the connection, since postponing a timer is far cheaper than creating one.
    pub(crate) timer: Pin<Box<Sleep>>,
    pub(crate) is_reused: bool,
    key: PoolKey,
    last_used: Instant,
}

impl UpstreamConnection {
    fn new(key: &PoolKey, transport: Transport) -> Box<Self> {
        Box::new(Self {
            transport,
            timer: Box::pin(sleep(Duration::ZERO)),
            is_reused: false,
            key: key.clone(),
            last_used: Instant::now(),
        })
    }

    pub(crate) fn poll_body(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        match &mut self.transport {
            Transport::Http1(connection) => connection.poll_body(cx),
            Transport::Http2 { body: Some(body), .. } => {
                Pin::new(body).poll_frame(cx).map_err(io::Error::other)
            }
            Transport::Http2 { body: None, .. } => Poll::Ready(None),
        }
    }

    /// Returns whether the response has ended, and how many bytes are left of it if that is known.
    pub(crate) fn rest(&self) -> (bool, Option<u64>) {
        match &self.transport {
            Transport::Http1(connection) => {
                (connection.bytes_left() == Some(0), connection.bytes_left())
            }
            Transport::Http2 { body: Some(body), .. } => {
                (body.is_end_stream(), body.size_hint().exact())
            }
            Transport::Http2 { body: None, .. } => (true, Some(0)),
        }
    }

    fn is_open(&mut self) -> bool {
        match &mut self.transport {
            Transport::Http1(connection) => connection.is_open(),
            Transport::Http2 { sender, .. } => sender.is_ready(),
        }
    }

    /// Returns another stream on the same HTTP/2 connection, if the connection is below its limit.
    fn share(&mut self) -> Option<Box<Self>> {
        let Transport::Http2 { sender, streams, .. } = &self.transport else { return None };
        self.last_used = Instant::now();
        let stream =
            || Transport::Http2 { sender: sender.clone(), streams: streams.clone(), body: None };
        (sender.is_ready() && Arc::strong_count(streams) <= MAX_STREAMS)
            .then(|| Self::new(&self.key, stream()))
    }
}

/// Returns whether the address is link-local, which is where a cloud's metadata service listens.
fn is_link_local(address: &SocketAddr) -> bool {
    match address.ip().to_canonical() {
        IpAddr::V4(ip) => ip.is_link_local(),
        IpAddr::V6(ip) => ip.is_unicast_link_local(),
    }
}

/// Returns the TLS connector for auth servers, whose certificates are verified, unlike those of pods.
fn auth_server_connector() -> TlsConnector {
    static CONFIG: LazyLock<Arc<ClientConfig>> = LazyLock::new(|| {
        let mut config = Trust::default().with_system_roots().client_config(None);
        config.alpn_protocols = vec![b"http/1.1".to_vec()];
        Arc::new(config)
    });
    CONFIG.clone().into()
}

pub(crate) async fn connect_tcp(target: &Target) -> io::Result<Socket> {
    Socket::new(match target {
        Target::Address(address) => TcpStream::connect(address).await?,
        Target::Name(name, port) => {
            let addresses = Vec::from_iter(
                lookup_host((&**name, *port)).await?.filter(|address| !is_link_local(address)),
            );
            TcpStream::connect(&addresses[..]).await?
        }
    })
}

async fn dial(key: &PoolKey) -> io::Result<Box<dyn Io>> {
    let socket = connect_tcp(&key.target).await?;
    if !key.protocol.is_tls {
        return Ok(Box::new(socket));
    }
    let name = match (&key.tls_name, &key.target) {
        (Some(name), _) | (None, Target::Name(name, _)) => name.to_string(),
        (None, Target::Address(address)) => address.ip().to_string(),
    };
    match &key.verification {
        Verification::None => {
            let connecting = towline_backend_tls::connect(socket, &name, key.protocol.is_http2);
            connecting.await.map_err(io::Error::other)
        }
        Verification::SystemRoots => {
            let name = ServerName::try_from(name).map_err(io::Error::other)?;
            Ok(Box::new(auth_server_connector().connect(name, socket).await?))
        }
        Verification::Own(tls) => {
            tls.connect(socket, Some(if key.protocol.is_http2 { "h2" } else { "http/1.1" })).await
        }
    }
}

#[expect(clippy::vec_box, reason = "a connection is large, and goes in and out for each request")]
pub(crate) struct Pool {
    idle: Mutex<HashMap<PoolKey, Vec<Box<UpstreamConnection>>>>,
    pub(super) failed_tries: Counter,
}

impl Pool {
    pub(crate) fn new(failed_tries: Counter) -> Self {
        Self { idle: Mutex::default(), failed_tries }
    }

    pub(crate) fn take(
        &self,
        key: &PoolKey,
        can_be_sent_again: bool,
    ) -> Option<Box<UpstreamConnection>> {
        let mut all = self.idle.lock();
        let idle = all.get_mut(key)?;
        let mut upstream = if key.protocol.is_http2 {
            idle.iter_mut().find_map(|upstream| upstream.share())?
        } else {
            let is_fresh = |upstream: &mut Box<UpstreamConnection>| {
                can_be_sent_again || upstream.last_used.elapsed() < MAX_IDLE_WITHOUT_RETRY
            };
            std::iter::from_fn(|| idle.pop_if(is_fresh))
                .find_map(|mut upstream| upstream.is_open().then_some(upstream))?
        };
        upstream.is_reused = true;
        Some(upstream)
    }

    pub(crate) async fn connect(&self, key: &PoolKey) -> io::Result<Box<UpstreamConnection>> {
        let io = dial(key).await?;
        if !key.protocol.is_http2 {
            return Ok(UpstreamConnection::new(key, Transport::Http1(Http1Connection::new(io))));
        }
        let mut builder = http2::Builder::new(TokioExecutor::new());
        // With room for every stream's window, one slow client holds up no other.
        builder
            .initial_stream_window_size(STREAM_WINDOW_BYTES)
            .initial_connection_window_size(STREAM_WINDOW_BYTES * 128);
        let (sender, driver) = builder
            .max_header_list_size(MAX_HEAD_BYTES)
            .handshake(TokioIo::new(io))
            .await
            .map_err(io::Error::other)?;
        // The driver ends when the last sender and the last stream have been dropped.
        tokio::spawn(driver);
        let mut upstream = UpstreamConnection::new(
            key,
            Transport::Http2 { sender, streams: Arc::default(), body: None },
        );
        let first = upstream.share().ok_or(io::ErrorKind::ConnectionReset)?;
        self.idle.lock().entry(key.clone()).or_default().push(upstream);
        Ok(first)
    }

    /// Returns a connection to the pool, after its response has been read to the end.
    pub(crate) fn put(&self, mut upstream: Box<UpstreamConnection>) {
        let Transport::Http1(connection) = &mut upstream.transport else { return };
        if !connection.finish() {
            return;
        }
        upstream.last_used = Instant::now();
        let mut all = self.idle.lock();
        match all.get_mut(&upstream.key) {
            Some(idle) if idle.len() < MAX_IDLE => idle.push(upstream),
            Some(idle) => drop((idle.remove(0), idle.push(upstream))),
            None => drop(all.insert(upstream.key.clone(), vec![upstream])),
        }
    }

    pub(crate) fn sweep(&self) {
        self.idle.lock().retain(|_, idle| {
            idle.retain_mut(|upstream| {
                upstream.last_used.elapsed() < IDLE_TIME && upstream.is_open()
            });
            !idle.is_empty()
        });
    }
}
