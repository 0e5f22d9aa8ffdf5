//! Connections to backends, for one worker.
//!
//! An HTTP/1 connection has no task: whoever waits for its response drives it, which saves two
//! switches between tasks for each request.

use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Waker};
use std::time::Duration;

use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use parking_lot::Mutex;
use rustls::pki_types::ServerName;
use tokio::net::{TcpStream, lookup_host};
use tokio::time::{Instant, Sleep, sleep};
use towline_runtime::{Io, Socket};

use super::connection::{MAX_HEAD_BYTES, STREAM_WINDOW_BYTES};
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

pub(super) enum Sender {
    One(http1::SendRequest<Upload>),
    /// Each stream holds a clone of the count.
    Two(http2::SendRequest<Upload>, Arc<()>),
}

/// The use of a connection for one request.
pub(super) struct Link {
    pub(super) sender: Sender,
    /// None for HTTP/2, and once it has ended.
    driver: Option<Pin<Box<dyn Future<Output = hyper::Result<()>> + Send>>>,
    /// It stays with the connection, since putting a timer off is far cheaper than setting one.
    pub(super) timer: Pin<Box<Sleep>>,
    pub(super) is_reused: bool,
    way: Way,
    last_used: Instant,
}

impl Link {
    pub(super) fn drive(&mut self, cx: &mut Context<'_>) {
        if self.driver.as_mut().is_some_and(|driver| driver.as_mut().poll(cx).is_ready()) {
            self.driver = None;
        }
    }

    fn is_ready(&mut self) -> bool {
        self.drive(&mut Context::from_waker(Waker::noop()));
        match &self.sender {
            Sender::One(sender) => self.driver.is_some() && sender.is_ready(),
            Sender::Two(sender, _) => sender.is_ready(),
        }
    }

    fn new(way: &Way, sender: Sender) -> Box<Self> {
        Box::new(Self {
            sender,
            driver: None,
            timer: Box::pin(sleep(Duration::ZERO)),
            is_reused: false,
            way: way.clone(),
            last_used: Instant::now(),
        })
    }

    /// Another stream on the same HTTP/2 connection, if it has room.
    fn share(&mut self) -> Option<Box<Self>> {
        let Sender::Two(sender, streams) = &self.sender else { return None };
        self.last_used = Instant::now();
        (sender.is_ready() && Arc::strong_count(streams) <= MAX_STREAMS)
            .then(|| Self::new(&self.way, Sender::Two(sender.clone(), streams.clone())))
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
    let name = ServerName::try_from(way.tls_name.as_deref().map_or(name, str::to_owned))
        .map_err(io::Error::other)?;
    Ok(Box::new(tls::connector(way.is_checked, way.protocol.is_http2).connect(name, socket).await?))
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
                .find_map(|mut link| link.is_ready().then_some(link))?
        };
        link.is_reused = true;
        Some(link)
    }

    pub(super) async fn connect(&self, way: &Way) -> io::Result<Box<Link>> {
        let io = TokioIo::new(dial(way).await?);
        if !way.protocol.is_http2 {
            let (sender, driver) = http1::Builder::new()
                .max_buf_size(MAX_HEAD_BYTES as usize)
                .max_headers(256)
                .handshake(io)
                .await
                .map_err(io::Error::other)?;
            let mut link = Link::new(way, Sender::One(sender));
            link.driver = Some(Box::pin(driver.with_upgrades()));
            return Ok(link);
        }
        let mut builder = http2::Builder::new(TokioExecutor::new());
        // With room for every stream's window, one slow client holds up no other.
        builder
            .initial_stream_window_size(STREAM_WINDOW_BYTES)
            .initial_connection_window_size(STREAM_WINDOW_BYTES * 128);
        let (sender, driver) = builder
            .max_header_list_size(MAX_HEAD_BYTES)
            .handshake(io)
            .await
            .map_err(io::Error::other)?;
        // It ends when the last sender and the last stream have gone.
        tokio::spawn(driver);
        let mut link = Link::new(way, Sender::Two(sender, Arc::default()));
        let first = link.share().ok_or(io::ErrorKind::ConnectionReset)?;
        self.0.lock().entry(way.clone()).or_default().push(link);
        Ok(first)
    }

    /// For one whose response has been read to its end.
    pub(super) fn put(&self, mut link: Box<Link>) {
        let Sender::One(sender) = &link.sender else { return };
        if !(link.driver.is_some() && sender.is_ready() || link.is_ready()) {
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
            idle.retain_mut(|link| link.last_used.elapsed() < IDLE_TIME && link.is_ready());
            !idle.is_empty()
        });
    }
}
