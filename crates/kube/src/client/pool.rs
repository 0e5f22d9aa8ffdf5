//! A pool of HTTP/1.1 connections to one API server, each of which carries one request at a time.
//!
//! With HTTP/2, a stalled response would wait in this process's memory, and the server's limit on streams
//! would need a pool all the same. Here the kernel applies backpressure to each request separately.

use std::future::poll_fn;
use std::io::{self, Cursor, ErrorKind};
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http::request::Parts;
use http::{HeaderMap, Response};
use http_body::{Body, Frame, SizeHint};
use parking_lot::Mutex;
use tokio::io::AsyncReadExt;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;
use towline_http1::{ExchangeError, Http1Connection};
use towline_runtime::Io;

use super::upload::Upload;

const MAX_IDLE: usize = 512;
/// The age at which an idle connection is closed, and the interval of that check. It is short enough that
/// the pool closes a connection before the API server does, at 90 s.
const IDLE_TIME: Duration = Duration::from_secs(20);
/// An API server's response has about this many headers.
const USUAL_HEADERS: usize = 12;

/// One connection. Dropping it closes the socket, which is how the server learns that a caller hung up.
pub(crate) struct Connection(Box<Http1Connection<Upload>>);

/// Why a request got no response.
pub(super) struct Unanswered {
    pub(super) cause: io::Error,
    /// The request's body, if no byte of the request was sent.
    pub(super) unsent: Option<Upload>,
}

impl Connection {
    pub(super) fn new(io: Box<dyn Io>) -> Self {
        Self(Box::new(Http1Connection::new(io)))
    }

    /// Sends a request, and waits for the head of its response.
    pub(super) async fn send(
        &mut self,
        head: &Parts,
        body: Upload,
    ) -> Result<Response<()>, Unanswered> {
        let connection = &mut self.0;
        connection.begin(head, body);
        let mut headers = HeaderMap::with_capacity(USUAL_HEADERS);
        poll_fn(|cx| connection.poll_head(&head.method, &mut headers, cx)).await.map_err(|error| {
            let cause = connection.take_cause().unwrap_or_else(|| match error {
                ExchangeError::Malformed => {
                    io::Error::new(ErrorKind::InvalidData, "the response is not valid HTTP")
                }
                _ => io::Error::new(
                    ErrorKind::UnexpectedEof,
                    "the connection closed with no response",
                ),
            });
            let unsent = (error == ExchangeError::Unsent).then(|| connection.take_body());
            Unanswered { cause, unsent: unsent.map(Option::unwrap_or_default) }
        })
    }

    /// Returns the socket, after the server has switched protocols.
    pub(super) fn into_upgraded(self) -> Box<dyn Io> {
        let (io, early) = self.0.into_parts();
        let (reader, writer) = tokio::io::split(io);
        Box::new(tokio::io::join(Cursor::new(early).chain(reader), writer))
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
        std::iter::from_fn(|| idle.pop())
            .find_map(|(mut connection, _)| connection.0.is_open().then_some(connection))
    }

    pub(crate) fn clear(&self) {
        self.idle.lock().clear();
    }

    fn put(&self, mut connection: Connection) {
        if !connection.0.finish() {
            return;
        }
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
    /// The connection, or `None` once the body has ended.
    connection: Option<Connection>,
    pool: Weak<Pool>,
}

impl ResponseBody {
    pub(crate) fn new(connection: Connection, pool: Weak<Pool>) -> Self {
        let mut this = Self { connection: Some(connection), pool };
        this.release_if_ended();
        this
    }

    fn release_if_ended(&mut self) {
        let ended = self.connection.take_if(|connection| connection.0.bytes_left() == Some(0));
        if let Some(connection) = ended
            && let Some(pool) = self.pool.upgrade()
        {
            pool.put(connection);
        }
    }
}

impl Body for ResponseBody {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let Some(connection) = &mut self.connection else { return Poll::Ready(None) };
        let frame = ready!(connection.0.poll_body(cx));
        self.release_if_ended();
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.connection.is_none()
    }

    fn size_hint(&self) -> SizeHint {
        let bytes =
            self.connection.as_ref().map_or(Some(0), |connection| connection.0.bytes_left());
        bytes.map(SizeHint::with_exact).unwrap_or_default()
    }
}
