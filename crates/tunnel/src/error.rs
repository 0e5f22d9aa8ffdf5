//! Why a stream or a link ended.

use std::io;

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
        if error.is_reset() { Self::Reset } else { Self::Link(describe(&error)) }
    }
}

/// Why a link ended, in words for its operator.
pub(crate) fn describe(error: &h2::Error) -> String {
    error.get_io().map_or_else(|| error.to_string(), describe_io)
}

pub(crate) fn describe_io(error: &io::Error) -> String {
    use io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
    match error.kind() {
        BrokenPipe | ConnectionReset | UnexpectedEof => "the connection was cut".to_owned(),
        _ => error.to_string(),
    }
}
