//! Why a stream or a link ended.

use std::io;

use h2::Reason;

pub(crate) const CUT: &str = "the connection was cut";

/// Why a stream ended early.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum StreamError {
    #[error("the other end gave up the stream")]
    Reset,
    /// The other end did nothing with the request, so it can be sent again.
    #[error("the other end takes no more streams")]
    Refused,
    #[error("the link was lost: {0}")]
    Link(String),
    #[error("the stream was reset because nothing read it and its link ran out of memory")]
    Evicted,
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
                Self::Link("a relay lost its next hop".to_owned())
            }
            (_, true) => Self::Reset,
            _ => Self::Link(describe(&error)),
        }
    }
}

/// Why a link ended, in words for its operator.
pub(crate) fn describe(error: &h2::Error) -> String {
    error.get_io().map_or_else(|| error.to_string(), describe_io)
}

pub(crate) fn describe_io(error: &io::Error) -> String {
    use io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
    match error.kind() {
        BrokenPipe | ConnectionReset | UnexpectedEof => CUT.to_owned(),
        _ => error.to_string(),
    }
}
