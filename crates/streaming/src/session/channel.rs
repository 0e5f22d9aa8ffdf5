//! The streams of a session.

use std::borrow::Cow;

/// A longer message on the resize channel is ignored.
pub(super) const MAX_RESIZE_BYTES: usize = 256;

/// One stream of a session. Each discriminant is the stream's number on a WebSocket.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Channel {
    /// What the user types.
    Stdin = 0,
    /// The program's output, and with a terminal its errors too.
    Stdout = 1,
    /// The program's errors.
    Stderr = 2,
    /// The Status with which the kubelet ends the session.
    Status = 3,
    /// The sizes of the user's terminal.
    Resize = 4,
}

/// Bytes that the cluster has sent, with the channel that they are on.
pub(super) type ChannelData<'a> = (Channel, Cow<'a, [u8]>);
