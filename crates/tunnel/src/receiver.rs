//! The receiving half of a stream.
//!
//! Frames are taken from HTTP/2 as they arrive, whether or not anyone reads. If they stayed in h2, they
//! would be hidden from the [`MemoryBudget`], and a trickle of tiny frames would trip h2's guard and end the
//! link. The window reopens only as the reader takes bytes, so a stalled reader stops only its own sender.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use bytes::{Bytes, BytesMut};
use futures_util::TryStreamExt;
use h2::RecvStream;
use http_body::{Body, Frame};
use http_body_util::BodyExt;
use parking_lot::Mutex;
use tokio::io::AsyncRead;
use tokio::sync::Notify;
use tokio::time::Instant;
use tokio_util::io::StreamReader;
use tokio_util::task::AbortOnDropHandle;

use crate::budget::Evictable;
use crate::compression::Decoder;
use crate::{MemoryBudget, StreamError};

/// Small frames are merged into blocks of about this size.
const BLOCK_BYTES: usize = 32 << 10;

/// A reader that is at most this far behind gets large frames without a copy.
const UNCOPIED_BYTES: usize = 512 << 10;

/// The receiving half of a stream. Its unread bytes count against a [`MemoryBudget`].
pub struct StreamReceiver {
    backlog: Arc<Backlog>,
    /// The task that fills the backlog. It is `None` for a small stream that had arrived whole when it was
    /// opened, as most have.
    pump: Option<AbortOnDropHandle<()>>,
    decoder: Option<Box<Decoder>>,
}

struct Backlog {
    state: Mutex<State>,
    budget: Arc<MemoryBudget>,
    evicted: Notify,
}

struct State {
    stream: Option<RecvStream>,
    blocks: VecDeque<Bytes>,
    /// The bytes that follow `blocks`, into which small frames are merged.
    open_block: BytesMut,
    held: usize,
    /// The time since which the reader has taken nothing. It is `None` while no bytes are held.
    unread_since: Option<Instant>,
    end: Option<Result<(), StreamError>>,
    reader: Option<Waker>,
}

impl State {
    fn push(&mut self, data: Bytes) {
        let first = self.held == 0;
        self.held += data.len();
        if first {
            self.unread_since = Some(Instant::now());
        }
        let is_next_in_line = self.held <= UNCOPIED_BYTES && self.open_block.is_empty();
        if first || is_next_in_line && data.len() >= BLOCK_BYTES / 4 {
            self.blocks.push_back(data);
            return;
        }
        // The frame is copied, since it is a slice of the link's read buffer and would keep all of that
        // alive.
        if self.open_block.len() + data.len() > BLOCK_BYTES && !self.open_block.is_empty() {
            self.blocks.push_back(std::mem::take(&mut self.open_block).freeze());
        }
        self.open_block.extend_from_slice(&data);
    }

    fn pop(&mut self) -> Option<Bytes> {
        if self.held == 0 {
            return None;
        }
        let data = self
            .blocks
            .pop_front()
            .unwrap_or_else(|| std::mem::take(&mut self.open_block).freeze());
        self.held -= data.len();
        self.unread_since = (self.held > 0).then(Instant::now);
        if let Some(stream) = &mut self.stream {
            // This fails only for more bytes than were received.
            let _ = stream.flow_control().release_capacity(data.len());
        }
        Some(data)
    }

    fn wake_reader(&mut self) {
        if let Some(reader) = self.reader.take() {
            reader.wake();
        }
    }
}

impl Backlog {
    /// Moves all frames that have arrived into the backlog. It is ready once the stream has ended.
    fn poll_fill(&self, cx: &mut Context<'_>) -> Poll<()> {
        let mut state = self.state.lock();
        let before = state.held;
        while let State { stream: Some(stream), end: None, .. } = &mut *state {
            match stream.poll_data(cx) {
                Poll::Ready(Some(Ok(data))) if data.is_empty() => {}
                Poll::Ready(Some(Ok(data))) => state.push(data),
                Poll::Ready(Some(Err(error))) => state.end = Some(Err(error.into())),
                Poll::Ready(None) => state.end = Some(Ok(())),
                Poll::Pending => break,
            }
        }
        self.budget.charge(state.held - before);
        let ended = state.end.is_some();
        if ended || state.held > before {
            state.wake_reader();
        }
        drop(state);
        self.budget.enforce();
        if ended { Poll::Ready(()) } else { Poll::Pending }
    }

    fn poll_take(&self, cx: &Context<'_>) -> Poll<Option<Result<Bytes, StreamError>>> {
        let mut state = self.state.lock();
        if let Some(data) = state.pop() {
            self.budget.refund(data.len());
            return Poll::Ready(Some(Ok(data)));
        }
        if let Some(end) = state.end.clone() {
            return Poll::Ready(end.err().map(Err));
        }
        state.reader = Some(cx.waker().clone());
        Poll::Pending
    }

    fn discard(&self) {
        let mut state = self.state.lock();
        self.budget.refund(std::mem::take(&mut state.held));
        state.stream = None;
        state.blocks = VecDeque::new();
        state.open_block = BytesMut::new();
        state.unread_since = None;
        state.end = Some(Err(StreamError::Evicted));
        state.wake_reader();
    }
}

impl Evictable for Backlog {
    fn unread_since(&self) -> Option<Instant> {
        self.state.lock().unread_since
    }

    fn evict(&self) {
        self.discard();
        self.evicted.notify_one();
    }

    fn reopen_window(&self) {
        if let Some(stream) = &mut self.state.lock().stream {
            let _ = stream.flow_control().release_capacity(0);
        }
    }
}

impl StreamReceiver {
    pub(crate) fn new(
        stream: RecvStream,
        budget: Arc<MemoryBudget>,
        decoder: Option<Box<Decoder>>,
    ) -> Self {
        let state = State {
            stream: Some(stream),
            blocks: VecDeque::new(),
            open_block: BytesMut::new(),
            held: 0,
            unread_since: None,
            end: None,
            reader: None,
        };
        let backlog =
            Arc::new(Backlog { state: Mutex::new(state), budget, evicted: Notify::new() });
        let ended = backlog.poll_fill(&mut Context::from_waker(Waker::noop())).is_ready();
        if ended && backlog.state.lock().held <= BLOCK_BYTES {
            return Self { backlog, pump: None, decoder };
        }
        backlog.budget.register(&backlog);
        let pumped = backlog.clone();
        let pump = tokio::spawn(async move { poll_fn(|cx| pumped.poll_fill(cx)).await });
        Self { backlog, pump: Some(AbortOnDropHandle::new(pump)), decoder }
    }

    /// Polls for the next bytes, as [`Self::chunk`] returns them.
    pub fn poll_chunk(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<Bytes, StreamError>>> {
        let Some(decoder) = &mut self.decoder else { return self.backlog.poll_take(cx) };
        // Unpacking is work, so a reader that never blocks must still let other tasks run.
        let turn = ready!(tokio::task::coop::poll_proceed(cx));
        loop {
            if let Some(plain) = decoder.next().transpose() {
                turn.made_progress();
                return Poll::Ready(Some(plain));
            }
            match ready!(self.backlog.poll_take(cx)) {
                Some(Ok(packed)) => decoder.push(&packed),
                None if !decoder.is_empty() => return Poll::Ready(Some(Err(StreamError::Corrupt))),
                end => return Poll::Ready(end),
            }
        }
    }

    /// Returns the next bytes, which are never empty, or `None` at the stream's end. All bytes that arrived
    /// are returned before any error other than an eviction.
    pub async fn chunk(&mut self) -> Option<Result<Bytes, StreamError>> {
        poll_fn(|cx| self.poll_chunk(cx)).await
    }

    /// Converts the receiver to an [`AsyncRead`], which reports a [`StreamError`] as an I/O error.
    pub fn into_reader(self) -> impl AsyncRead + Unpin {
        StreamReader::new(self.into_data_stream().map_err(io::Error::other))
    }

    /// Waits until the stream is evicted. A reader that is blocked on a write elsewhere would not otherwise
    /// notice.
    pub(crate) fn evicted(&self) -> impl Future<Output = ()> + use<> {
        let backlog = self.backlog.clone();
        async move { backlog.evicted.notified().await }
    }
}

impl Drop for StreamReceiver {
    fn drop(&mut self) {
        if self.pump.is_some() {
            self.backlog.budget.unregister(&self.backlog);
        }
        self.backlog.state.lock().reader = None;
        self.backlog.discard();
    }
}

impl Body for StreamReceiver {
    type Data = Bytes;
    type Error = StreamError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, StreamError>>> {
        self.poll_chunk(cx).map_ok(Frame::data)
    }

    fn is_end_stream(&self) -> bool {
        let state = self.backlog.state.lock();
        state.held == 0
            && state.end == Some(Ok(()))
            && self.decoder.as_ref().is_none_or(|it| it.is_empty())
    }
}
