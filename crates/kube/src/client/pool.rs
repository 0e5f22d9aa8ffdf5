//! HTTP/1.1 connections to one API server, a request at a time on each.
//!
//! With HTTP/2, a stalled response would wait in this process's memory, and the server's limit on
//! streams would need a pool all the same. Here the kernel pushes back on each request alone.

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
/// Checked this often, so idle connections go before the API server's own 90 s.
const IDLE_TIME: Duration = Duration::from_secs(20);
const BUFFER_BYTES: usize = 128 << 10;

/// The body of a request to an API server.
pub type RequestBody = UnsyncBoxBody<Bytes, std::io::Error>;

/// Dropping it closes the socket, which is how the server learns that a caller hung up.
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

    /// The connection used last, so that the others grow old and go.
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

/// Read to its end, it frees its connection for another request. Dropped sooner, it closes it.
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
