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
use towline_runtime::LingeringBody;

use super::client_body::ClientBody;
use super::recording::{RecordedBody, Recorder, Recording};
use crate::reply::LocalReply;

/// Each byte buys this much more time, so a client must keep up 500 bytes a second.
const TIME_FOR_A_BYTE: Duration = Duration::from_millis(2);

#[derive(Debug, Clone, Copy)]
pub(crate) enum BodyError {
    TooLarge,
    TooSlow,
    Broken,
}

impl From<BodyError> for LocalReply {
    fn from(error: BodyError) -> Self {
        match error {
            BodyError::TooLarge => {
                Self::closing(StatusCode::PAYLOAD_TOO_LARGE, "the body is over the limit")
            }
            BodyError::TooSlow => {
                Self::closing(StatusCode::REQUEST_TIMEOUT, "the body came too slowly")
            }
            BodyError::Broken => {
                Self::closing(StatusCode::BAD_REQUEST, "the body is malformed, or broke off")
            }
        }
    }
}

/// The state of the upload, which decides the timeout that applies to the wait for the response.
#[derive(Debug, Clone, Copy)]
pub(crate) enum UploadProgress {
    WithClient,
    /// The backend has not read any more of the body since this time.
    WithBackend(Instant),
    Done(Instant),
    Failed(BodyError),
}

pub(crate) type SharedProgress = Arc<Mutex<UploadProgress>>;

struct ActiveBody {
    /// The frames that the firewall has already read from `body`.
    ahead: VecDeque<Frame<Bytes>>,
    body: LingeringBody<ClientBody>,
    bytes_left: u64,
    /// The maximum and the remainder of the time that the client may keep the proxy waiting.
    time_budget: Option<(Duration, Duration)>,
    waiting: Option<Pin<Box<Sleep>>>,
    progress: SharedProgress,
    recorder: Option<Recorder>,
}

/// A request's body, which is empty by default.
#[derive(Default)]
pub(crate) struct RequestBody(Option<Box<ActiveBody>>);

impl RequestBody {
    /// Wraps the client's body, which has no limits until [`Self::limit`] is called.
    pub(crate) fn new(body: LingeringBody<ClientBody>) -> Self {
        Self::of(VecDeque::new(), body)
    }

    fn of(ahead: VecDeque<Frame<Bytes>>, body: LingeringBody<ClientBody>) -> Self {
        Self((!ahead.is_empty() || !body.is_end_stream()).then(|| {
            let progress = Arc::new(Mutex::new(UploadProgress::WithBackend(Instant::now())));
            Box::new(ActiveBody {
                ahead,
                body,
                bytes_left: u64::MAX,
                time_budget: None,
                waiting: None,
                progress,
                recorder: None,
            })
        }))
    }

    /// Returns a body that sends a recorded body again.
    pub(crate) fn replay(recorded: &RecordedBody) -> Self {
        Self::of(recorded.frames().collect(), LingeringBody::default())
    }

    /// Keeps a copy of the body as it goes to the backend, so that nothing waits for the copy.
    pub(crate) fn record(&mut self) -> Recording {
        match self.0.as_mut().filter(|active| !active.has_ended()) {
            Some(active) => active.recorder.get_or_insert_default().recording(),
            None => Recording::Empty,
        }
    }

    /// Limits the body's size, and the time for which the client may keep the proxy waiting.
    pub(crate) fn limit(&mut self, max_bytes: u64, timeout: Option<Duration>) {
        if let Some(active) = &mut self.0 {
            active.bytes_left = max_bytes;
            active.time_budget = timeout.map(|time| (time, time));
        }
    }

    /// Reads the next frame from the client. The caller returns it with [`Self::put_back`].
    pub(crate) fn poll_client(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Option<Frame<Bytes>>, BodyError>> {
        self.0.as_mut().map_or(Poll::Ready(Ok(None)), |active| active.poll(cx))
    }

    pub(crate) fn put_back(&mut self, frames: impl Iterator<Item = Frame<Bytes>>) {
        if let Some(active) = &mut self.0 {
            active.ahead.extend(frames);
        }
    }

    /// Sends `body` in place of a body that has been read whole and put back.
    pub(crate) fn replace_read(&mut self, body: Bytes) {
        let first = self.0.as_mut().and_then(|active| active.ahead.front_mut());
        if let Some(data) = first.and_then(Frame::data_mut) {
            *data = body;
        }
    }

    /// Returns a handle to the upload's progress, and restarts its clock. Returns `None` if there is no
    /// body.
    pub(crate) fn watch(&self) -> Option<SharedProgress> {
        let progress = self.0.as_ref()?.progress.clone();
        *progress.lock() = UploadProgress::WithBackend(Instant::now());
        Some(progress)
    }
}

impl ActiveBody {
    fn has_ended(&self) -> bool {
        self.ahead.is_empty() && self.body.is_end_stream()
    }

    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Frame<Bytes>>, BodyError>> {
        if let Some(frame) = self.ahead.pop_front() {
            return Poll::Ready(Ok(Some(frame)));
        }
        let Poll::Ready(frame) = Pin::new(&mut self.body).poll_frame(cx) else {
            let Some((_, left)) = self.time_budget else { return Poll::Pending };
            ready!(self.waiting.get_or_insert_with(|| Box::pin(sleep(left))).as_mut().poll(cx));
            self.body.abandon();
            return Poll::Ready(Err(BodyError::TooSlow));
        };
        let frame = frame.transpose().map_err(|_| BodyError::Broken)?;
        let count = frame.as_ref().and_then(Frame::data_ref).map_or(0, Bytes::len);
        self.bytes_left = self.bytes_left.checked_sub(count as u64).ok_or(BodyError::TooLarge)?;
        if let Some((limit, left)) = &mut self.time_budget {
            let rest = self
                .waiting
                .take()
                .map_or(*left, |timer| timer.deadline().duration_since(Instant::now()));
            *left = (rest + TIME_FOR_A_BYTE * u32::try_from(count).unwrap_or(u32::MAX)).min(*limit);
        }
        Poll::Ready(Ok(frame))
    }
}

impl Body for RequestBody {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let Some(active) = &mut self.0 else { return Poll::Ready(None) };
        let polled = active.poll(cx);
        if let Poll::Ready(Ok(frame)) = &polled
            && let Some(recorder) = active.recorder.take()
        {
            active.recorder = recorder.add(frame.as_ref(), active.has_ended());
        }
        *active.progress.lock() = match &polled {
            Poll::Pending => UploadProgress::WithClient,
            Poll::Ready(Err(error)) => UploadProgress::Failed(*error),
            Poll::Ready(Ok(Some(frame))) if frame.is_data() && !active.has_ended() => {
                UploadProgress::WithBackend(Instant::now())
            }
            Poll::Ready(Ok(_)) => UploadProgress::Done(Instant::now()),
        };
        polled.map(|frame| frame.map_err(|_| io::ErrorKind::ConnectionAborted.into()).transpose())
    }

    fn is_end_stream(&self) -> bool {
        self.0.as_ref().is_none_or(|active| active.has_ended())
    }

    fn size_hint(&self) -> SizeHint {
        let Some(active) = &self.0 else { return SizeHint::with_exact(0) };
        // Trailers need a body that is sent in chunks.
        let ahead: Option<u64> =
            active.ahead.iter().map(|frame| Some(frame.data_ref()?.len() as u64)).sum();
        ahead
            .zip(active.body.size_hint().exact())
            .map(|(ahead, rest)| SizeHint::with_exact(ahead + rest))
            .unwrap_or_default()
    }
}
