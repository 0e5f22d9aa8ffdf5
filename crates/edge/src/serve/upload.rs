//! A request's body on its way to the backend, within its limits.

use std::collections::VecDeque;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http::StatusCode;
use http_body::{Body, Frame, SizeHint};
use parking_lot::Mutex;
use tokio::time::{Instant, Sleep, sleep};

use super::linger::Lingering;
use super::reply::Reply;

/// Each byte buys this much more time, so a client must keep up 500 bytes a second.
const TIME_FOR_A_BYTE: Duration = Duration::from_millis(2);

#[derive(Debug, Clone, Copy)]
pub(super) enum Fault {
    TooLarge,
    TooSlow,
    Broken,
}

impl From<Fault> for Reply {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::TooLarge => {
                Self::closing(StatusCode::PAYLOAD_TOO_LARGE, "the body is over the limit")
            }
            Fault::TooSlow => {
                Self::closing(StatusCode::REQUEST_TIMEOUT, "the body came too slowly")
            }
            Fault::Broken => {
                Self::closing(StatusCode::BAD_REQUEST, "the body is malformed, or broke off")
            }
        }
    }
}

/// What the wait for the response must know.
#[derive(Debug, Clone, Copy)]
pub(super) enum Progress {
    WithClient,
    /// Since then, the backend has not asked for more.
    WithBackend(Instant),
    Done(Instant),
    Failed(Fault),
}

pub(super) type Watch = Arc<Mutex<Progress>>;

struct Flowing {
    /// What the firewall has read of `body`.
    ahead: VecDeque<Frame<Bytes>>,
    body: Lingering,
    bytes_left: u64,
    /// The most and the rest of the time that the client may keep the edge waiting.
    patience: Option<(Duration, Duration)>,
    waiting: Option<Pin<Box<Sleep>>>,
    progress: Watch,
}

/// Empty by default.
#[derive(Default)]
pub(super) struct Upload(Option<Box<Flowing>>);

impl Upload {
    pub(super) fn new(body: Lingering, most_bytes: u64, patience: Option<Duration>) -> Self {
        Self((!body.is_end_stream()).then(|| {
            let progress = Arc::new(Mutex::new(Progress::WithBackend(Instant::now())));
            Box::new(Flowing {
                ahead: VecDeque::new(),
                body,
                bytes_left: most_bytes,
                patience: patience.map(|time| (time, time)),
                waiting: None,
                progress,
            })
        }))
    }

    /// The next frame from the client, for [`Self::put_back`].
    pub(super) fn poll_client(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Option<Frame<Bytes>>, Fault>> {
        self.0.as_mut().map_or(Poll::Ready(Ok(None)), |flowing| flowing.poll(cx))
    }

    pub(super) fn put_back(&mut self, frames: impl Iterator<Item = Frame<Bytes>>) {
        if let Some(flowing) = &mut self.0 {
            flowing.ahead.extend(frames);
        }
    }

    /// Sends `body` in place of a body that has been read whole and put back.
    pub(super) fn replace_read(&mut self, body: Bytes) {
        let first = self.0.as_mut().and_then(|flowing| flowing.ahead.front_mut());
        if let Some(data) = first.and_then(Frame::data_mut) {
            *data = body;
        }
    }

    /// None if it is empty. Its time counts from now.
    pub(super) fn watch(&self) -> Option<Watch> {
        let progress = self.0.as_ref()?.progress.clone();
        *progress.lock() = Progress::WithBackend(Instant::now());
        Some(progress)
    }
}

impl Flowing {
    fn has_ended(&self) -> bool {
        self.ahead.is_empty() && self.body.is_end_stream()
    }

    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Frame<Bytes>>, Fault>> {
        if let Some(frame) = self.ahead.pop_front() {
            return Poll::Ready(Ok(Some(frame)));
        }
        let Poll::Ready(frame) = Pin::new(&mut self.body).poll_frame(cx) else {
            let Some((_, left)) = self.patience else { return Poll::Pending };
            ready!(self.waiting.get_or_insert_with(|| Box::pin(sleep(left))).as_mut().poll(cx));
            self.body.give_up();
            return Poll::Ready(Err(Fault::TooSlow));
        };
        let frame = frame.transpose().map_err(|_| Fault::Broken)?;
        let count = frame.as_ref().and_then(Frame::data_ref).map_or(0, Bytes::len);
        self.bytes_left = self.bytes_left.checked_sub(count as u64).ok_or(Fault::TooLarge)?;
        if let Some((most, left)) = &mut self.patience {
            let rest = self
                .waiting
                .take()
                .map_or(*left, |timer| timer.deadline().duration_since(Instant::now()));
            *left = (rest + TIME_FOR_A_BYTE * u32::try_from(count).unwrap_or(u32::MAX)).min(*most);
        }
        Poll::Ready(Ok(frame))
    }
}

impl Body for Upload {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let Some(flowing) = &mut self.0 else { return Poll::Ready(None) };
        let polled = flowing.poll(cx);
        *flowing.progress.lock() = match &polled {
            Poll::Pending => Progress::WithClient,
            Poll::Ready(Err(fault)) => Progress::Failed(*fault),
            Poll::Ready(Ok(Some(frame))) if frame.is_data() && !flowing.has_ended() => {
                Progress::WithBackend(Instant::now())
            }
            Poll::Ready(Ok(_)) => Progress::Done(Instant::now()),
        };
        polled.map(|frame| frame.map_err(|_| io::ErrorKind::ConnectionAborted.into()).transpose())
    }

    fn is_end_stream(&self) -> bool {
        self.0.as_ref().is_none_or(|flowing| flowing.has_ended())
    }

    fn size_hint(&self) -> SizeHint {
        let Some(flowing) = &self.0 else { return SizeHint::with_exact(0) };
        // Trailers need a body that is sent in chunks.
        let ahead: Option<u64> =
            flowing.ahead.iter().map(|frame| Some(frame.data_ref()?.len() as u64)).sum();
        ahead
            .zip(flowing.body.size_hint().exact())
            .map(|(ahead, rest)| SizeHint::with_exact(ahead + rest))
            .unwrap_or_default()
    }
}
