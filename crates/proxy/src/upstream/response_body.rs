//! A backend's response body, and how long the proxy waits for it.

use std::io;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http_body::Frame;
use tokio::time::Instant;

use super::UpstreamOptions;
use super::pool::{Pool, UpstreamConnection};
use super::request_body::{SharedProgress, UploadProgress};

pub(crate) type PolledFrame = Poll<Option<io::Result<Frame<Bytes>>>>;

/// How long a backend may keep the proxy waiting.
pub(crate) struct ResponseTimeouts {
    pub(crate) upload: Option<SharedProgress>,
    /// When the whole response must have come, however steadily it comes.
    pub(crate) deadline: Option<Instant>,
    read: Duration,
    send: Duration,
}

impl ResponseTimeouts {
    pub(crate) fn new(upload: Option<SharedProgress>, options: &UpstreamOptions) -> Self {
        Self { upload, deadline: None, read: options.read_timeout, send: options.send_timeout }
    }

    pub(crate) fn start(&self, upstream: &mut UpstreamConnection) {
        let time = if self.upload.is_some() { self.read.min(self.send) } else { self.read };
        upstream.timer.as_mut().reset(self.within_deadline(Instant::now() + time));
    }

    fn within_deadline(&self, time: Instant) -> Instant {
        self.deadline.map_or(time, |deadline| deadline.min(time))
    }

    /// Resolves when the backend's time is up. Time spent waiting for the client does not count.
    pub(crate) fn poll_expired(
        &self,
        upstream: &mut UpstreamConnection,
        cx: &mut Context<'_>,
    ) -> Poll<()> {
        loop {
            ready!(upstream.timer.as_mut().poll(cx));
            let deadline = match self.upload.as_ref().map(|watch| *watch.lock()) {
                Some(UploadProgress::WithClient) => Instant::now() + self.read.min(self.send),
                Some(UploadProgress::WithBackend(since)) => since + self.send,
                Some(UploadProgress::Done(since)) => since + self.read,
                Some(UploadProgress::Failed(_)) | None => return Poll::Ready(()),
            };
            let deadline = self.within_deadline(deadline);
            if deadline <= Instant::now() {
                return Poll::Ready(());
            }
            upstream.timer.as_mut().reset(deadline);
        }
    }
}

/// A backend's body, with the connection that it comes on.
pub(crate) struct UpstreamBody {
    /// The connection, or `None` once the body has ended. Dropping it sooner closes the connection.
    upstream: Option<Box<UpstreamConnection>>,
    timeouts: ResponseTimeouts,
    is_waiting: bool,
}

impl UpstreamBody {
    pub(crate) fn new(
        upstream: Box<UpstreamConnection>,
        timeouts: ResponseTimeouts,
        pool: &Pool,
    ) -> Self {
        let mut stream = Self { upstream: Some(upstream), timeouts, is_waiting: false };
        stream.release(pool, false);
        stream
    }

    /// Gives the connection back if the response has ended.
    fn release(&mut self, pool: &Pool, has_ended: bool) {
        if let Some(upstream) = self.upstream.take_if(|upstream| has_ended || upstream.rest().0) {
            pool.put(upstream);
        }
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.upstream.is_none()
    }

    pub(crate) fn bytes_left(&self) -> Option<u64> {
        self.upstream.as_ref().map_or(Some(0), |upstream| upstream.rest().1)
    }

    pub(crate) fn poll_frame(&mut self, pool: &Pool, cx: &mut Context<'_>) -> PolledFrame {
        let Some(upstream) = &mut self.upstream else { return Poll::Ready(None) };
        let Poll::Ready(frame) = upstream.poll_body(cx)? else {
            if !std::mem::replace(&mut self.is_waiting, true) {
                // Once the response has begun, the read timeout no longer counts from the end of the
                // upload.
                self.timeouts
                    .upload
                    .take_if(|watch| matches!(*watch.lock(), UploadProgress::Done(_)));
                self.timeouts.start(upstream);
            }
            return self
                .timeouts
                .poll_expired(upstream, cx)
                .map(|()| Some(Err(io::ErrorKind::TimedOut.into())));
        };
        self.is_waiting = false;
        self.release(pool, frame.is_none());
        Poll::Ready(frame.map(Ok))
    }
}

/// Changes a response's body as it passes, as compression does.
pub(crate) trait BodyTransform: Send {
    /// Returns the next frame for the client. `next` polls the backend's body.
    fn poll_frame(&mut self, next: &mut dyn FnMut() -> PolledFrame) -> PolledFrame;
}

/// Feeds the output of its first transform to its second.
struct Chained(Box<dyn BodyTransform>, Box<dyn BodyTransform>);

impl BodyTransform for Chained {
    fn poll_frame(&mut self, next: &mut dyn FnMut() -> PolledFrame) -> PolledFrame {
        self.1.poll_frame(&mut || self.0.poll_frame(next))
    }
}

/// The body of a response, as filters see it.
pub struct ResponseContent {
    /// The whole body of a local reply.
    pub(crate) text: Option<Bytes>,
    /// The backend's body.
    pub(crate) upstream: Option<UpstreamBody>,
    /// What the backend's body passes through on its way to the client.
    pub(crate) transform: Option<Box<dyn BodyTransform>>,
}

impl ResponseContent {
    pub(crate) const EMPTY: Self = Self { text: None, upstream: None, transform: None };

    /// Makes the backend's body pass through `transform`, after any earlier transforms.
    pub(crate) fn add_transform(&mut self, transform: Box<dyn BodyTransform>) {
        self.transform = Some(match self.transform.take() {
            Some(earlier) => Box::new(Chained(earlier, transform)),
            None => transform,
        });
    }
}
