//! A pool of HTTP/1.1 connections to one API server, each of which carries one request at a time.
//!
//! With HTTP/2, a stalled response would wait in this process's memory, and the server's limit on streams
//! would need a pool all the same. Here the kernel applies backpressure to each request separately.

use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use http_body_util::combinators::UnsyncBoxBody;
use hyper::body::Incoming;
use hyper::client::conn::http1::{Builder, SendRequest};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;
use towline_runtime::Io;

const MAX_IDLE: usize = 512;
/// The age at which an idle connection is closed, and the interval of that check. It is short enough that
/// the pool closes a connection before the API server does, at 90 s.
const IDLE_TIME: Duration = Duration::from_secs(20);
const BUFFER_BYTES: usize = 128 << 10;

/// The body of a request to an API server.
pub type RequestBody = UnsyncBoxBody<Bytes, std::io::Error>;

/// One connection. Dropping it closes the socket, which is how the server learns that a caller hung up.
pub(crate) struct Connection {
    pub(crate) sender: SendRequest<RequestBody>,
    _driver: AbortOnDropHandle<hyper::Result<()>>,
}

impl Connection {
    pub(crate) async fn start(io: Box<dyn Io>) -> hyper::Result<Self> {
        let (sender, driver) = Builder::new()
            .max_buf_size(BUFFER_BYTES)
            .max_headers(256)
            .handshake(TokioIo::new(io))
            .await?;
        Ok(Self { sender, _driver: AbortOnDropHandle::new(tokio::spawn(driver.with_upgrades())) })
    }
}

pub(crate) struct Pool {
    idle: Mutex<Vec<(Connection, Instant)>>,
    _reaper: AbortOnDropHandle<()>,
}

impl Pool {
    pub(crate) fn new() -> Arc<Self> {
        Arc::new_cyclic(|pool| Self {
            idle: Mutex::default(),
            _reaper: AbortOnDropHandle::new(tokio::spawn(reap(pool.clone()))),
        })
    }

    /// Takes the most recently used connection, so that the others age and are closed.
    pub(crate) fn take(&self) -> Option<Connection> {
        let mut idle = self.idle.lock();
        let index = idle.iter().rposition(|(connection, _)| connection.sender.is_ready())?;
        Some(idle.remove(index).0)
    }

    pub(crate) fn clear(&self) {
        self.idle.lock().clear();
    }

    fn put(&self, connection: Connection) {
        let mut idle = self.idle.lock();
        if idle.len() == MAX_IDLE {
            idle.remove(0);
        }
        idle.push((connection, Instant::now()));
    }
}

async fn reap(pool: Weak<Pool>) {
    loop {
        tokio::time::sleep(IDLE_TIME).await;
        let Some(pool) = pool.upgrade() else { return };
        pool.idle.lock().retain(|(_, since)| since.elapsed() < IDLE_TIME);
    }
}

/// The body of a response. Reading it to its end returns the connection to the pool, and dropping it sooner
/// closes the connection.
pub struct ResponseBody {
    body: Incoming,
    connection: Option<Connection>,
    pool: Weak<Pool>,
}

impl ResponseBody {
    pub(crate) fn new(body: Incoming, connection: Connection, pool: Weak<Pool>) -> Self {
        let mut this = Self { body, connection: Some(connection), pool };
        if this.body.is_end_stream() {
            this.release();
        }
        this
    }

    fn release(&mut self) {
        if let (Some(connection), Some(pool)) = (self.connection.take(), self.pool.upgrade()) {
            pool.put(connection);
        }
    }
}

impl Body for ResponseBody {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(cx));
        if frame.is_none() || self.body.is_end_stream() {
            self.release();
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
