//! A request's body, with a copy for as long as the request might have to be sent again.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body::{Body, Frame};
use hyper::body::Incoming;
use parking_lot::Mutex;
use towline_runtime::LingeringBody;
use towline_tunnel::{Reservation, StreamError};

use crate::limits;

pub(crate) type CallerBody = LingeringBody<Incoming>;

pub(crate) struct Upload(Arc<Mutex<State>>);

struct State {
    source: CallerBody,
    /// A copy of the body's first bytes.
    kept: Vec<u8>,
    /// Whether `kept` holds everything that has been read from `source`.
    is_replayable: bool,
    has_broken_off: bool,
    reservation: Reservation,
    /// The number of the latest reader, which alone may read from `source`.
    readers: u32,
}

impl Upload {
    pub(crate) fn new(source: CallerBody, reservation: Reservation) -> Self {
        Self(Arc::new(Mutex::new(State {
            source,
            kept: Vec::new(),
            is_replayable: true,
            has_broken_off: false,
            reservation,
            readers: 0,
        })))
    }

    /// Wraps a body that has already been read in full. `source` must be at its end.
    pub(crate) fn of_whole(body: &[u8], source: CallerBody, mut reservation: Reservation) -> Self {
        reservation.resize(body.len());
        let upload = Self::new(source, reservation);
        upload.0.lock().kept = body.to_vec();
        upload
    }

    /// Returns whether the body can be sent again. This ends the current reader, so that the answer stays
    /// true.
    pub(super) fn can_repeat(&self) -> bool {
        let mut state = self.0.lock();
        state.readers += 1;
        state.is_replayable
    }

    /// Returns whether the caller has failed to send the whole body.
    pub(super) fn has_broken_off(&self) -> bool {
        self.0.lock().has_broken_off
    }

    pub(super) fn stop_keeping(&self) {
        self.0.lock().is_replayable = false;
    }

    /// Returns a reader that yields the body from its start.
    pub(super) fn reader(&self) -> Reader {
        let state = self.0.lock();
        Reader {
            state: self.0.clone(),
            number: state.readers,
            replay: Bytes::copy_from_slice(&state.kept),
        }
    }
}

pub(super) struct Reader {
    state: Arc<Mutex<State>>,
    number: u32,
    replay: Bytes,
}

impl Body for Reader {
    type Data = Bytes;
    type Error = StreamError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, StreamError>>> {
        if !self.replay.is_empty() {
            return Poll::Ready(Some(Ok(Frame::data(std::mem::take(&mut self.replay)))));
        }
        let state = &mut *self.state.lock();
        if state.readers != self.number {
            return Poll::Ready(Some(Err(StreamError::Reset)));
        }
        let frame = ready!(Pin::new(&mut state.source).poll_frame(cx));
        if let Some(frame) = &frame {
            state.has_broken_off |= frame.is_err();
            let data = frame.as_ref().map(|frame| frame.data_ref().map_or(&[][..], |data| data));
            let total = state.kept.len() + data.map_or(0, <[u8]>::len);
            state.is_replayable = state.is_replayable
                && total <= limits::KEPT_BODY_BYTES
                && state.reservation.resize(total);
            match data {
                Ok(data) if state.is_replayable => state.kept.extend_from_slice(data),
                _ => {
                    state.kept = Vec::new();
                    state.is_replayable = false;
                    state.reservation.resize(0);
                }
            }
        }
        Poll::Ready(
            frame.map(|frame| frame.map_err(|error| StreamError::Source(error.to_string()))),
        )
    }

    fn is_end_stream(&self) -> bool {
        self.replay.is_empty() && self.state.lock().source.is_end_stream()
    }
}
