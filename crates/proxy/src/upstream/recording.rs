//! A copy of a request's body, for a retry or a mirror. A body that is over the limits has no copy.

use std::sync::Arc;

use bytes::Bytes;
use http::HeaderMap;
use http_body::Frame;
use tokio::sync::{Semaphore, SemaphorePermit, watch};

const MAX_BODY_BYTES: usize = 1 << 20;
/// Has a permit for each further byte that the copies of all requests may hold.
static MEMORY: Semaphore = Semaphore::const_new(64 << 20);

/// A whole body.
#[derive(Default)]
pub(crate) struct RecordedBody {
    data: Bytes,
    trailers: Option<HeaderMap>,
    _memory: Option<SemaphorePermit<'static>>,
}

impl RecordedBody {
    pub(super) fn frames(&self) -> impl Iterator<Item = Frame<Bytes>> {
        let data = (!self.data.is_empty()).then(|| Frame::data(self.data.clone()));
        data.into_iter().chain(self.trailers.clone().map(Frame::trailers))
    }
}

/// Copies a body frame by frame. If it is dropped before the body's end, there is no copy.
#[derive(Default)]
pub(super) struct Recorder {
    data: Vec<u8>,
    memory: Option<SemaphorePermit<'static>>,
    result: watch::Sender<Option<Arc<RecordedBody>>>,
}

impl Recorder {
    pub(super) fn recording(&self) -> Recording {
        Recording::Pending(self.result.subscribe())
    }

    /// Adds a frame, which is `None` at the body's end. Returns the recorder if it wants more frames.
    pub(super) fn add(mut self, frame: Option<&Frame<Bytes>>, is_last: bool) -> Option<Self> {
        if let Some(data) = frame.and_then(Frame::data_ref) {
            if self.data.len() + data.len() > MAX_BODY_BYTES {
                return None;
            }
            let more = MEMORY.try_acquire_many(data.len().try_into().ok()?).ok()?;
            match &mut self.memory {
                Some(memory) => memory.merge(more),
                None => self.memory = Some(more),
            }
            self.data.extend_from_slice(data);
            if !is_last {
                return Some(self);
            }
        }
        let trailers = frame.and_then(Frame::trailers_ref).cloned();
        let body = RecordedBody { data: self.data.into(), trailers, _memory: self.memory };
        self.result.send_replace(Some(Arc::new(body)));
        None
    }
}

/// The copy of a body that may still be on its way.
pub(crate) enum Recording {
    Empty,
    Pending(watch::Receiver<Option<Arc<RecordedBody>>>),
}

impl Recording {
    /// Returns the body if all of it has passed, and it was within the limits.
    pub(super) fn now(&self) -> Option<Arc<RecordedBody>> {
        match self {
            Self::Empty => Some(Arc::default()),
            Self::Pending(result) => result.borrow().clone(),
        }
    }

    /// Waits until all of the body has passed, or until it is clear that there will be no copy.
    pub(crate) async fn complete(mut self) -> Option<Arc<RecordedBody>> {
        if let Self::Pending(result) = &mut self {
            result.wait_for(Option::is_some).await.ok()?;
        }
        self.now()
    }
}
