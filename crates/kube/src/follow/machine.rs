//! The interface between a resumable response, which does no I/O, and the follower that drives it.

use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, StatusCode};

/// A GET request, which is sent with the caller's own headers.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct UpstreamRequest {
    /// The path, with its query.
    pub path: String,
    /// An `Accept` header that replaces the caller's.
    pub accept: Option<HeaderValue>,
}

/// What a [`ResumableResponse`] needs its follower to do next.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum NextStep {
    /// Open a streaming response, and drop any earlier stream.
    OpenStream(UpstreamRequest),
    /// Fetch a complete response. An open stream stays open.
    FetchPage(UpstreamRequest),
    /// Read the open stream's next bytes.
    ReadStream,
    /// End the response. An error must reach the caller as a cut, and not as a clean end.
    Finish(Result<(), Interrupted>),
}

/// Why a response cannot be brought to its proper end.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Interrupted {
    /// The log's container was replaced during an outage.
    #[error("its container was replaced, and the rest of its log is gone")]
    ContainerReplaced,
    /// The API server refused to resume the log.
    #[error("the rest of the log was refused with {0}")]
    Refused(StatusCode),
    /// The outage lasted past its limit.
    #[error("its cluster was out of reach for too long")]
    OutageTooLong,
}

/// Why a stream stopped, or a request got no answer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum BreakCause {
    /// The API server ended the stream properly.
    Ended,
    /// The API server is unavailable.
    Server,
    /// The path to the API server is down, so the cluster may be changing unseen.
    Network,
}

/// The outcome of a [`NextStep::FetchPage`].
pub enum PageOutcome<'a> {
    /// The headers and the whole body of a 200 response.
    Complete(&'a HeaderMap, Bytes),
    /// The body is over the size limit, or there is no memory for it.
    TooLarge,
    /// The API server answered with a status that a retry would not change.
    Refused,
}

/// The state machine of a response that can resume after its stream breaks. It does no I/O.
pub trait ResumableResponse: Send + 'static {
    /// Returns what the follower must do next. `elapsed` is the time since the caller's request.
    fn next_step(&self, elapsed: Duration) -> NextStep;
    /// Handles a stream that was answered with 200. Returns false if the stream's format cannot be followed.
    fn on_opened(&mut self, headers: &HeaderMap) -> bool;
    /// Handles the permanent refusal of a stream after the first.
    fn on_refused(&mut self, status: StatusCode);
    /// Handles the outcome of a [`NextStep::FetchPage`].
    fn on_page(&mut self, page: PageOutcome<'_>);
    /// Handles bytes of the open stream, which may end in the middle of an event or a line.
    fn on_data(&mut self, data: &[u8]);
    /// Handles a break, after which no stream is open. `was_steady` says that the last stream had been
    /// working.
    fn on_break(&mut self, cause: BreakCause, was_steady: bool);
    /// Ends the response, because the outage has lasted too long.
    fn give_up(&mut self);
    /// Takes the bytes that are ready for the caller, which are whole events or lines only.
    fn take_output(&mut self) -> Bytes;
    /// Returns how many bytes are held back from the caller.
    fn buffered_bytes(&self) -> usize;
    /// Frees the bytes that are held back, because there is no memory for them.
    fn shed_buffer(&mut self);

    /// Returns bytes that can be sent at this point, any number of times, without changing the response's
    /// meaning.
    fn keepalive(&self) -> Bytes {
        Bytes::new()
    }

    /// Returns the bytes that must be sent if the response is ended at this point.
    fn closing_bytes(&self) -> Bytes {
        Bytes::new()
    }
}
