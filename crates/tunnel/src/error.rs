//! Why a stream or a link ended.

use std::io;
use std::time::Duration;

use h2::Reason;

/// Why a link, or the socket under it, ended.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum LinkError {
    /// The socket was reset, or ended in the middle of the protocol.
    #[error("the connection was cut")]
    Disconnected,
    /// The link was shut down in good order.
    #[error("the connection was closed")]
    Closed,
    /// The peer sent no heartbeat for this long.
    #[error("nothing was heard for {0:?}")]
    Silent(Duration),
    /// The peer sent more WebSocket pings than the limit allows.
    #[error("the peer sent too many pings")]
    PingFlood,
    /// The peer acknowledged an impossible offset.
    #[error(transparent)]
    Offset(#[from] BadOffset),
    /// A relay on the stream's path lost its connection to the next hop.
    #[error("a relay lost its next hop")]
    NextHopLost,
    /// The link's owner has stopped using the link.
    #[error("its agent is stopping, or has not been heard from")]
    AgentUnavailable,
    /// A library reported an error of the socket, TLS, WebSocket or HTTP/2. Those errors cannot be
    /// cloned for each stream, so their text is kept.
    #[error("{0}")]
    Transport(String),
}

/// The peer acknowledged an offset that was never sent, or that is no longer kept.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("the peer claims to have read {claimed} bytes, outside {least} to {most}")]
pub struct BadOffset {
    pub(crate) claimed: u64,
    pub(crate) least: u64,
    pub(crate) most: u64,
}

/// Why a stream ended early.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum StreamError {
    /// The other end reset the stream.
    #[error("the other end gave up the stream")]
    Reset,
    /// The other end did nothing with the request, so it can be sent again.
    #[error("the other end takes no more streams")]
    Refused,
    /// The link under the stream ended.
    #[error("the link was lost: {0}")]
    Link(LinkError),
    /// A [`MemoryBudget`](crate::MemoryBudget) was spent, and this stream had been stalled longest.
    #[error("the stream was reset because nothing read it and its link ran out of memory")]
    Evicted,
    /// A compressed stream could not be unpacked.
    #[error("the stream's compressed data is not valid")]
    Corrupt,
    /// The body that was being sent failed. The string is that body's error.
    #[error("the stream's source broke off: {0}")]
    Source(String),
}

impl From<h2::Error> for StreamError {
    fn from(error: h2::Error) -> Self {
        // A stream past the last one that a graceful GOAWAY names was not processed (RFC 9113, 8.7).
        let unprocessed = match error.reason() {
            Some(Reason::NO_ERROR) => error.is_go_away(),
            reason => reason == Some(Reason::REFUSED_STREAM),
        };
        match (unprocessed && error.is_remote(), error.is_reset()) {
            (true, _) => Self::Refused,
            (_, true) if error.reason() == Some(Reason::CONNECT_ERROR) => {
                Self::Link(LinkError::NextHopLost)
            }
            (_, true) => Self::Reset,
            _ => Self::Link(error.into()),
        }
    }
}

impl From<h2::Error> for LinkError {
    fn from(error: h2::Error) -> Self {
        error.get_io().map_or_else(|| Self::Transport(error.to_string()), Self::from)
    }
}

impl From<&io::Error> for LinkError {
    fn from(error: &io::Error) -> Self {
        use io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
        match (error.kind(), error.get_ref().and_then(|inner| inner.downcast_ref::<Self>())) {
            (BrokenPipe | ConnectionReset | UnexpectedEof, _) => Self::Disconnected,
            (_, Some(of_pipe)) => of_pipe.clone(),
            (_, None) => Self::Transport(error.to_string()),
        }
    }
}

impl From<tokio_websockets::Error> for LinkError {
    fn from(error: tokio_websockets::Error) -> Self {
        match error {
            tokio_websockets::Error::Io(error) => Self::from(&error),
            tokio_websockets::Error::AlreadyClosed => Self::Disconnected,
            other => Self::Transport(other.to_string()),
        }
    }
}
