//! Responses that outlive their connections: a [`Watch`], and a [`Log`] that is followed.
//!
//! Each is a [`Machine`] with no I/O, which says what it needs and is told what came of that. A
//! [`Follower`] drives one against any [`Upstream`]. What comes out is what the API server would
//! have sent on one connection that never broke.

mod driver;
mod log;
mod query;
mod watch;
mod wire;

use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, StatusCode};

pub use driver::{Follower, Miss, Patience, Piece, Start, Upstream};
pub use log::Log;
pub use watch::Watch;

/// A GET, with the caller's own headers.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Ask {
    /// With its query.
    pub path: String,
    /// In place of the caller's `Accept`.
    pub accept: Option<HeaderValue>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Need {
    /// A response to read as it comes. Any earlier one is dropped.
    Stream(Ask),
    /// A whole response. An open stream stays open.
    Page(Ask),
    /// The open stream's next bytes.
    More,
    /// It is over. An error must reach the caller as a cut, and not as an end.
    Nothing(Result<(), String>),
}

/// Why a stream stopped, or a request got no answer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    /// The API server ended the stream properly.
    Ended,
    /// The API server is away.
    Server,
    /// The way to it is. The cluster may be changing unseen.
    Path,
}

/// What came of a [`Need::Page`].
pub enum Paged<'a> {
    Whole(&'a HeaderMap, Bytes),
    TooLarge,
    Refused,
}

pub trait Machine: Send + 'static {
    /// `elapsed` is the time since the caller asked.
    fn need(&self, elapsed: Duration) -> Need;
    /// The stream was answered with 200. Returns false if its form is one that cannot be followed.
    fn opened(&mut self, headers: &HeaderMap) -> bool;
    /// A later stream was refused, in a way that will not pass.
    fn refused(&mut self, status: StatusCode);
    fn paged(&mut self, page: Paged<'_>);
    fn received(&mut self, data: &[u8]);
    /// No stream is open after this. `was_steady` says that the last one had been working.
    fn broke(&mut self, cause: Cause, was_steady: bool);
    /// The outage has lasted too long.
    fn give_up(&mut self);
    /// What is ready for the caller: whole events or lines only.
    fn take(&mut self) -> Bytes;
    /// How many bytes it holds back.
    fn held(&self) -> usize;
    /// There is no memory for what it holds back.
    fn shed(&mut self);

    /// What can be sent now, any number of times, without changing the response's meaning.
    fn filler(&self) -> Bytes {
        Bytes::new()
    }

    /// What must be sent if the response is ended now.
    fn farewell(&self) -> Bytes {
        Bytes::new()
    }
}
