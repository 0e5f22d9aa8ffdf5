//! A link over a WebSocket, and streams over it.
//!
//! [`websocket`] opens a [`Pipe`] of bytes. Its owner wraps that in TLS and then runs HTTP/2 on it,
//! as an [`Opener`] at one end and an [`Acceptor`] at the other. Each stream is an [`Inbox`] and an
//! [`Outbox`], and unread bytes count against a [`Budget`]. This crate does not know Kubernetes.

mod budget;
mod inbox;
mod link;
pub mod message;
mod outbox;
mod pipe;
mod splice;
pub mod websocket;

pub use budget::Budget;
pub use inbox::Inbox;
pub use link::{Acceptor, MAX_STREAMS, Opener, PendingResponse, Responder, STREAM_WINDOW};
pub use outbox::Outbox;
pub use pipe::Pipe;
pub use splice::splice;

/// Why a stream ended early.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum StreamError {
    #[error("the other end gave up the stream")]
    Reset,
    #[error("the link was lost: {0}")]
    Link(String),
    #[error("the stream was reset because nothing read it and its link ran out of memory")]
    Evicted,
    #[error("the stream's source broke off: {0}")]
    Source(String),
}

impl From<h2::Error> for StreamError {
    fn from(error: h2::Error) -> Self {
        if error.is_reset() { Self::Reset } else { Self::Link(link::describe(&error)) }
    }
}
