//! Connections to backends, for one worker.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use foldhash::HashMap;
use http_body::{Body, Frame};
use hyper::body::Incoming;
use hyper::client::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use parking_lot::Mutex;
use rustls::pki_types::ServerName;
use tokio::net::{TcpStream, lookup_host};
use tokio::time::{Instant, Sleep, sleep};
use towline_http1::{Http1, MAX_HEAD_BYTES};
use towline_runtime::{Io, Socket};

use super::connection::STREAM_WINDOW_BYTES;
use super::tls;
use super::upload::Upload;
use crate::backend::Target;
use crate::settings::Protocol;

/// For one endpoint.
const MAX_IDLE: usize = 256;
const IDLE_TIME: Duration = Duration::from_secs(50);
/// Servers close idle connections after 2 s or more. A request that cannot be sent twice must not meet that.
const SURELY_OPEN: Duration = Duration::from_secs(1);
/// Servers allow at least this many on one HTTP/2 connection, as a rule.
const MAX_STREAMS: usize = 100;

/// Connections that can stand in for each other.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct Way {
    pub(super) target: Target,
    pub(super) protocol: Protocol,
    /// What to ask for by SNI, if that is not the target.
    pub(super) tls_name: Option<Arc<str>>,
    pub(super) is_checked: bool,
}

pub(super) enum Wire {
    One(Http1<Upload>),
    Two {
        sender: http2::SendRequest<Upload>,
        /// Each stream holds a clone.
        streams: Arc<()>,
        body: Option<Incoming>,
    },
}

/// The use of a connection for one request.
pub(super) struct Link {
    pub(super) wire: Wire,
    /// It stays with the connection, since putting a timer off is far cheaper than setting one.
    pub(super) timer: Pin<Box<Sleep>>,
    pub(super) is_reused: bool,
    way: Way,
    last_used: Instant,
}

impl Link {
    fn new(way: &Way, wire: Wire) -> Box<Self> {
        Box::new(Self {
            wire,
            timer: Box::pin(sleep(Duration::ZERO)),
            is_reused: false,
            way: way.clone(),
            last_used: Instant::now(),
        })
    }

    pub(super) fn poll_body(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        match &mut self.wire {
            Wire::One(connection) => connection.poll_body(cx),
            Wire::Two { body: Some(body), .. } => {
                Pin::new(body).poll_frame(cx).map_err(io::Error::other)
            }
            Wire::Two { body: None, .. } => Poll::Ready(None),
        }
    }

    /// Whether the response has ended, and how many bytes are left of it if that is known.
    pub(super) fn rest(&self) -> (bool, Option<u64>) {
        match &self.wire {
            Wire::One(connection) => (connection.bytes_left() == Some(0), connection.bytes_left()),
            Wire::Two { body: Some(body), .. } => (body.is_end_stream(), body.size_hint().exact()),
            Wire::Two { body: None, .. } => (true, Some(0)),
        }
    }

    fn is_open(&mut self) -> bool {
        match &mut self.wire {
            Wire::One(connection) => connection.is_open(),
            Wire::Two { sender, .. } => sender.is_ready(),
        }
    }

    /// Another stream on the same HTTP/2 connection, if it has room.
    fn share(&mut self) -> Option<Box<Self>> {
        let Wire::Two { sender, streams, .. } = &self.wire else { return None };
        self.last_used = Instant::now();
        let stream = || Wire::Two { sender: sender.clone(), streams: streams.clone(), body: None };
        (sender.is_ready() && Arc::strong_count(streams) <= MAX_STREAMS)
            .then(|| Self::new(&self.way, stream()))
    }
}

/// A cloud's metadata service is there.
fn is_link_local(address: &SocketAddr) -> bool {
    match address.ip().to_canonical() {
        IpAddr::V4(ip) => ip.is_link_local(),
        IpAddr::V6(ip) => ip.is_unicast_link_local(),
    }
}

async fn dial(way: &Way) -> io::Result<Box<dyn Io>> {
    let (stream, name) = match &way.target {
        Target::Address(address) => (TcpStream::connect(address).await?, address.ip().to_string()),
        Target::Name(name, port) => {
            let addresses = Vec::from_iter(
                lookup_host((&**name, *port)).await?.filter(|address| !is_link_local(address)),
            );
            (TcpStream::connect(&addresses[..]).await?, name.to_string())
        }
    };
    let socket = Socket::new(stream)?;
    if !way.protocol.is_tls {
        return Ok(Box::new(socket));
    }
    let name = way.tls_name.as_deref().map_or(name, str::to_owned);
    if !way.is_checked {
        let connecting = towline_backend_tls::connect(socket, &name, way.protocol.is_http2);
        return connecting.await.map_err(io::Error::other);
    }
    let name = ServerName::try_from(name).map_err(io::Error::other)?;
    Ok(Box::new(tls::auth_server_connector().connect(name, socket).await?))
}

#[derive(Default)]
#[expect(clippy::vec_box, reason = "a link is large, and goes in and out for each request")]
pub(super) struct Pool(Mutex<HashMap<Way, Vec<Box<Link>>>>);

impl Pool {
    pub(super) fn take(&self, way: &Way, can_be_sent_again: bool) -> Option<Box<Link>> {
        let mut all = self.0.lock();
        let idle = all.get_mut(way)?;
        let mut link = if way.protocol.is_http2 {
            idle.iter_mut().find_map(|link| link.share())?
        } else {
            let is_fresh =
                |link: &mut Box<Link>| can_be_sent_again || link.last_used.elapsed() < SURELY_OPEN;
            std::iter::from_fn(|| idle.pop_if(is_fresh))
                .find_map(|mut link| link.is_open().then_some(link))?
        };
        link.is_reused = true;
        Some(link)
    }

    pub(super) async fn connect(&self, way: &Way) -> io::Result<Box<Link>> {
        let io = dial(way).await?;
        if !way.protocol.is_http2 {
            return Ok(Link::new(way, Wire::One(Http1::new(io))));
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
        // It ends when the last sender and the last stream have gone.
        tokio::spawn(driver);
        let mut link = Link::new(way, Wire::Two { sender, streams: Arc::default(), body: None });
        let first = link.share().ok_or(io::ErrorKind::ConnectionReset)?;
        self.0.lock().entry(way.clone()).or_default().push(link);
        Ok(first)
    }

    /// For one whose response has been read to its end.
    pub(super) fn put(&self, mut link: Box<Link>) {
        let Wire::One(connection) = &mut link.wire else { return };
        if !connection.finish() {
            return;
        }
        link.last_used = Instant::now();
        let mut all = self.0.lock();
        match all.get_mut(&link.way) {
            Some(idle) if idle.len() < MAX_IDLE => idle.push(link),
            Some(idle) => drop((idle.remove(0), idle.push(link))),
            None => drop(all.insert(link.way.clone(), vec![link])),
        }
    }

    pub(super) fn sweep(&self) {
        self.0.lock().retain(|_, idle| {
            idle.retain_mut(|link| link.last_used.elapsed() < IDLE_TIME && link.is_open());
            !idle.is_empty()
        });
    }
}
