//! The interface between a resumable response, which does no I/O, and the follower that drives it.

use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, StatusCode};

/// A GET, with the caller's own headers.
#[derive(Debug, Clone, PartialEq, Eq)]
// RENAME UpstreamRequest
pub struct Ask {
    /// With its query.
    pub path: String,
    /// In place of the caller's `Accept`.
    pub accept: Option<HeaderValue>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
// RENAME NextStep
pub enum Need {
    /// A response to read as it comes. Any earlier one is dropped.
    // RENAME OpenStream
    Stream(Ask),
    /// A whole response. An open stream stays open.
    // RENAME FetchPage
    Page(Ask),
    /// The open stream's next bytes.
    // RENAME ReadStream
    More,
    /// It is over. An error must reach the caller as a cut, and not as an end.
    // RENAME Finish
    Nothing(Result<(), Interrupted>),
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
// RENAME BreakCause
pub enum Cause {
    /// The API server ended the stream properly.
    Ended,
    /// The API server is away.
    Server,
    /// The way to it is. The cluster may be changing unseen.
    // RENAME Network
    Path,
}

/// What came of a [`Need::Page`].
// RENAME PageOutcome
pub enum Paged<'a> {
    // RENAME Complete
    Whole(&'a HeaderMap, Bytes),
    TooLarge,
    Refused,
}

// RENAME ResumableResponse
pub trait Machine: Send + 'static {
    /// `elapsed` is the time since the caller asked.
    // RENAME next_step
    fn need(&self, elapsed: Duration) -> Need;
    /// The stream was answered with 200. Returns false if its form is one that cannot be followed.
    // RENAME on_opened
    fn opened(&mut self, headers: &HeaderMap) -> bool;
    /// A later stream was refused, in a way that will not pass.
    // RENAME on_refused
    fn refused(&mut self, status: StatusCode);
    // RENAME on_page
    fn paged(&mut self, page: Paged<'_>);
    // RENAME on_data
    fn received(&mut self, data: &[u8]);
    /// No stream is open after this. `was_steady` says that the last one had been working.
    // RENAME on_break
    fn broke(&mut self, cause: Cause, was_steady: bool);
    /// The outage has lasted too long.
    fn give_up(&mut self);
    /// What is ready for the caller: whole events or lines only.
    // RENAME take_output
    fn take(&mut self) -> Bytes;
    /// How many bytes it holds back.
    // RENAME buffered_bytes
    fn held(&self) -> usize;
    /// There is no memory for what it holds back.
    // RENAME shed_buffer
    fn shed(&mut self);

    /// What can be sent now, any number of times, without changing the response's meaning.
    // RENAME keepalive
    fn filler(&self) -> Bytes {
        Bytes::new()
    }

    /// What must be sent if the response is ended now.
    // RENAME closing_bytes
    fn farewell(&self) -> Bytes {
        Bytes::new()
    }
}
