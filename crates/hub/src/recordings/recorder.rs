//! One session's recording in memory. The session adds to it, and never waits for the store unless that is far
//! behind.

use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use towline_api::v1::RecordingEnding;
use towline_recording::{CastWriter, OutputStream};
use towline_streaming::{Channel, SessionEvent};

use crate::limits;

/// A part is stored at once when it has this much text. At twice as much, the session waits.
const PART_BYTES: usize = 128 << 10;

/// What has become of a session.
#[derive(Clone, Copy)]
pub(super) enum Outcome {
    Ended(RecordingEnding, Option<i32>),
    /// The cluster has refused the session, so there is nothing to keep.
    Refused,
}

pub(super) struct State {
    cast: CastWriter,
    began: Instant,
    /// The bytes of text that have been taken as parts.
    taken_bytes: usize,
    /// The bytes of output so far, kept or not, if the command has neither input nor a terminal.
    bulk_bytes: Option<usize>,
    outcome: Option<Outcome>,
    session: Option<Waker>,
}

/// What a [`Recorder`] and its writer share.
pub(super) struct Shared {
    state: Mutex<State>,
    /// Wakes the writer when a part is full, or the session is over.
    pub(super) is_due: Notify,
    /// A token that is cancelled when nothing more is recorded.
    stopped: CancellationToken,
}

impl Shared {
    pub(super) fn new(cast: CastWriter, is_bulk: bool) -> Arc<Self> {
        let state = State {
            cast,
            began: Instant::now(),
            taken_bytes: 0,
            bulk_bytes: is_bulk.then_some(0),
            outcome: None,
            session: None,
        };
        Arc::new(Self {
            state: Mutex::new(state),
            is_due: Notify::new(),
            stopped: CancellationToken::new(),
        })
    }

    /// Takes the text so far. If the session is over, that is the last text.
    pub(super) fn take(&self) -> (String, Option<Outcome>) {
        let mut state = self.state.lock();
        let text = state.cast.take();
        state.taken_bytes += text.len();
        state.session.take().into_iter().for_each(Waker::wake);
        (text, state.outcome)
    }

    /// Ends the recording, unless it has ended. `note` becomes its last marker.
    pub(super) fn end(&self, outcome: Outcome, note: Option<String>) {
        let mut state = self.state.lock();
        if state.outcome.is_some() {
            return;
        }
        let omitted =
            state.bulk_bytes.filter(|bytes| *bytes > limits::BULK_OUTPUT_BYTES).map(|bytes| {
                format!(
                    "the command wrote {bytes} bytes, of which the first {} are kept",
                    limits::BULK_OUTPUT_BYTES
                )
            });
        let at = state.began.elapsed();
        omitted.into_iter().chain(note).for_each(|label| state.cast.marker(at, label));
        state.outcome = Some(outcome);
        state.session.take().into_iter().for_each(Waker::wake);
        self.stopped.cancel();
        self.is_due.notify_one();
    }
}

/// The session's side of a recording. Dropping it ends the recording as interrupted.
pub(crate) struct Recorder(pub(super) Arc<Shared>);

impl Recorder {
    /// Is ready unless the store is far behind.
    pub(crate) fn poll_ready(&self, cx: &mut Context<'_>) -> Poll<()> {
        let mut state = self.0.state.lock();
        if state.outcome.is_some() || state.cast.pending_bytes() < 2 * PART_BYTES {
            return Poll::Ready(());
        }
        state.session = Some(cx.waker().clone());
        Poll::Pending
    }

    pub(crate) fn record(&self, event: SessionEvent<'_>) {
        let mut state = self.0.state.lock();
        let at = state.began.elapsed();
        match event {
            _ if state.outcome.is_some() => return,
            // A client can send sizes faster than they are stored, and nothing holds its input back.
            SessionEvent::Resize { .. } if state.cast.pending_bytes() >= 2 * PART_BYTES => return,
            SessionEvent::Resize { width, height } => state.cast.resize(at, width, height),
            SessionEvent::Output(channel, mut bytes) => {
                if let Some(written) = &mut state.bulk_bytes {
                    let room = limits::BULK_OUTPUT_BYTES.saturating_sub(*written);
                    *written += bytes.len();
                    bytes = &bytes[..room.min(bytes.len())];
                }
                let stream = if channel == Channel::Stderr {
                    OutputStream::Stderr
                } else {
                    OutputStream::Stdout
                };
                state.cast.output(at, stream, bytes);
            }
        }
        let pending = state.cast.pending_bytes();
        let is_too_large = state.taken_bytes + pending > limits::RECORDING_BYTES;
        drop(state);
        if is_too_large {
            let note = format!(
                "the recording has reached its limit of {} MiB",
                limits::RECORDING_BYTES >> 20
            );
            self.0.end(Outcome::Ended(RecordingEnding::TooLarge, None), Some(note));
        } else if pending >= PART_BYTES {
            self.0.is_due.notify_one();
        }
    }

    /// Returns why the recording has stopped, if it has.
    pub(crate) fn ending(&self) -> Option<RecordingEnding> {
        match self.0.state.lock().outcome? {
            Outcome::Ended(ending, _) => Some(ending),
            Outcome::Refused => None,
        }
    }

    /// Returns a token that is cancelled when nothing more is recorded.
    pub(crate) fn stopped(&self) -> CancellationToken {
        self.0.stopped.clone()
    }

    pub(crate) fn finish(
        self,
        ending: RecordingEnding,
        exit_code: Option<i32>,
        note: Option<String>,
    ) {
        self.0.end(Outcome::Ended(ending, exit_code), note);
    }

    /// Deletes the recording of a session that the cluster has refused.
    pub(crate) fn discard(self) {
        self.0.end(Outcome::Refused, None);
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        self.0.end(Outcome::Ended(RecordingEnding::Interrupted, None), None);
    }
}
