//! A link over a WebSocket, and streams over it.
//!
//! A [`Pipe`] of bytes runs on a [`websocket`], and a [`Resumer`] gives it the next when that is cut.
//! Its owner wraps it in TLS and then runs HTTP/2 on it, as an [`Opener`] at one end and an
//! [`Acceptor`] at the other. Each stream is an [`StreamReceiver`] and an [`StreamSender`], and unread bytes count
//! against a [`MemoryBudget`]. This crate does not know Kubernetes.

mod batch;
mod budget;
mod error;
mod link;
pub mod message;
mod pipe;
mod receiver;
mod sender;
mod splice;
pub mod websocket;

pub use budget::{MemoryBudget, Reservation};
pub use error::{BadOffset, LinkError, StreamError};
pub use link::{Acceptor, MAX_STREAMS, Opener, PendingResponse, Responder, STREAM_WINDOW};
pub use pipe::{KEY_LABEL, Pipe, PipeControl, REPLAY_BYTES, ResumeError, Resumer};
pub use receiver::StreamReceiver;
pub use sender::StreamSender;
pub use splice::{as_socket, splice};
