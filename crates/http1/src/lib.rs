//! The parts of HTTP that towline does not leave to hyper.
//!
//! [`Http1Connection`] is a connection to a backend or an API server. [`Framing`] follows a client's bytes before hyper parses
//! them. This crate does not know routes or settings.

mod client;
mod framing;
mod http2;
mod target;

use http::{HeaderName, header};

pub use self::client::{ExchangeError, Http1Connection};
pub use self::framing::Framing;
pub use self::target::{RawTarget, escape_target};

/// The limit on the head of a request or a response.
pub const MAX_HEAD_BYTES: u32 = 64 << 10;

/// Returns whether a header, named in lower case, is about one connection and not about the message.
#[inline]
pub fn is_hop_by_hop(name: &str) -> bool {
    matches!(
        name,
        "connection"
            | "keep-alive"
            | "proxy-connection"
            | "proxy-authorization"
            | "te"
            | "transfer-encoding"
            | "upgrade"
            | "http2-settings"
    )
}

/// Returns whether a header says where a message ends or goes, so that only the proxy may set it.
pub fn frames_the_message(name: &HeaderName) -> bool {
    is_hop_by_hop(name.as_str())
        || [header::CONTENT_LENGTH, header::HOST, header::TRAILER].contains(name)
}
