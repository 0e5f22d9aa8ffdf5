//! The interface between a resumable response, which does no I/O, and the follower that drives it.

use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, StatusCode};

/// A GET, with the caller's own headers.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct UpstreamRequest {
    /// With its query.
    pub path: String,
    /// In place of the caller's `Accept`.
    pub accept: Option<HeaderValue>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum NextStep {
    /// A response to read as it comes. Any earlier one is dropped.
    OpenStream(UpstreamRequest),
    /// A whole response. An open stream stays open.
    FetchPage(UpstreamRequest),
    /// The open stream's next bytes.
    ReadStream,
    /// It is over. An error must reach the caller as a cut, and not as an end.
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
    /// The API server is away.
    Server,
    /// The way to it is. The cluster may be changing unseen.
    Network,
}

/// What came of a [`NextStep::Page`].
pub enum PageOutcome<'a> {
    Complete(&'a HeaderMap, Bytes),
    TooLarge,
    Refused,
}

pub trait ResumableResponse: Send + 'static {
    /// `elapsed` is the time since the caller asked.
    fn next_step(&self, elapsed: Duration) -> NextStep;
    /// The stream was answered with 200. Returns false if its form is one that cannot be followed.
    fn on_opened(&mut self, headers: &HeaderMap) -> bool;
    /// A later stream was refused, in a way that will not pass.
    fn on_refused(&mut self, status: StatusCode);
    fn on_page(&mut self, page: PageOutcome<'_>);
    fn on_data(&mut self, data: &[u8]);
    /// No stream is open after this. `was_steady` says that the last one had been working.
    fn on_break(&mut self, cause: BreakCause, was_steady: bool);
    /// The outage has lasted too long.
    fn give_up(&mut self);
    /// What is ready for the caller: whole events or lines only.
    fn take_output(&mut self) -> Bytes;
    /// How many bytes it holds back.
    fn buffered_bytes(&self) -> usize;
    /// There is no memory for what it holds back.
    fn shed_buffer(&mut self);

    /// What can be sent now, any number of times, without changing the response's meaning.
    fn keepalive(&self) -> Bytes {
        Bytes::new()
    }

    /// What must be sent if the response is ended now.
    fn closing_bytes(&self) -> Bytes {
        Bytes::new()
    }
}
