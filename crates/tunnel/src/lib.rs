//! A resumable link over a WebSocket, and the streams on that link.
//!
//! A [`Pipe`] carries bytes over a [`websocket`], and a [`Resumer`] gives the pipe a new socket when its
//! socket is cut. The pipe's owner secures it with [`tls`] and runs HTTP/2 on it, with an [`Opener`] at one end and
//! an [`Acceptor`] at the other. Each stream has a [`StreamReceiver`] and a [`StreamSender`], and unread
//! bytes count against a [`MemoryBudget`]. The pipe measures its line, and its [`Pacer`] fits the streams to that.
//!
//! This crate knows nothing of Kubernetes.

mod batch;
mod budget;
mod compression;
mod error;
mod link;
pub mod message;
mod pacer;
mod pipe;
mod receiver;
mod sender;
mod splice;
pub mod tls;
pub mod websocket;
mod window;

pub use budget::{MemoryBudget, Reservation};
pub use compression::{Compression, CompressionOffer};
pub use error::{BadOffset, LinkError, StreamError};
pub use link::{Acceptor, MAX_STREAMS, Opener, PendingResponse, Responder};
pub use pacer::Pacer;
pub use pipe::{Pipe, PipeControl, REPLAY_BYTES, ResumeError, Resumer};
pub use receiver::StreamReceiver;
pub use sender::StreamSender;
pub use splice::{as_socket, splice};
pub use window::STREAM_WINDOW;
