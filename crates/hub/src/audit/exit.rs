//! Finding an exec's exit status in the bytes that the cluster sends to the caller. This module does no I/O.
//!
//! The kubelet ends an exec with a Status on a separate channel. All other bytes are skipped.

use serde::Deserialize;
use towline_api::request::Upgrade;

/// The channel that carries the Status. On a WebSocket, each message starts with its channel's number.
const WEBSOCKET_CHANNEL: u8 = 3;
/// The id of the stream that carries the Status. SPDY's stream names are compressed, but Kubernetes' Go
/// client opens this stream first.
const SPDY_STREAM: [u8; 4] = [0, 0, 0, 1];
const MAX_STATUS_BYTES: usize = 4096;

pub(crate) struct ExitWatcher {
    protocol: Upgrade,
    /// The bytes of a frame's head that have come so far.
    head: Vec<u8>,
    /// How much of the current frame's payload is still to come.
    payload_left: u64,
    is_in_status: bool,
    status: Vec<u8>,
}

/// The fields of the kubelet's Status that hold the exit code.
#[derive(Deserialize)]
struct ExecStatus {
    status: Option<String>,
    details: Option<StatusDetails>,
}

#[derive(Deserialize)]
struct StatusDetails {
    causes: Vec<StatusCause>,
}

#[derive(Deserialize)]
struct StatusCause {
    reason: Option<String>,
    message: Option<String>,
}

/// The parsed head of a frame.
struct Frame {
    payload: u64,
    /// Whether the frame is part of the Status. `None` means that the frame continues the previous message.
    is_status: Option<bool>,
}

fn number(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |sum, byte| sum << 8 | u64::from(*byte))
}

/// Returns `None` while the head is incomplete. The channel's number counts as part of the head.
fn websocket_frame(head: &[u8]) -> Option<Frame> {
    let (payload, rest) = match head.get(1)? & 0x7f {
        126 => (number(head.get(2..4)?), &head[4..]),
        127 => (number(head.get(2..10)?), &head[10..]),
        short => (short.into(), &head[2..]),
    };
    Some(match (head[0] & 0x0f, payload) {
        (0, _) => Frame { payload, is_status: None },
        (2, 1..) => {
            Frame { payload: payload - 1, is_status: Some(*rest.first()? == WEBSOCKET_CHANNEL) }
        }
        _ => Frame { payload, is_status: Some(false) },
    })
}

fn spdy_frame(head: &[u8]) -> Option<Frame> {
    Some(Frame { payload: number(head.get(5..8)?), is_status: Some(head[..4] == SPDY_STREAM) })
}

impl ExitWatcher {
    pub(crate) fn new(protocol: Upgrade) -> Self {
        Self {
            protocol,
            head: Vec::new(),
            payload_left: 0,
            is_in_status: false,
            status: Vec::new(),
        }
    }

    pub(crate) fn observe(&mut self, mut bytes: &[u8]) {
        while let Some((first, rest)) = bytes.split_first() {
            if self.payload_left == 0 {
                self.head.push(*first);
                self.begin_frame();
                bytes = rest;
                continue;
            }
            let count = bytes.len().min(usize::try_from(self.payload_left).unwrap_or(usize::MAX));
            if self.is_in_status && self.status.len() + count <= MAX_STATUS_BYTES {
                self.status.extend_from_slice(&bytes[..count]);
            }
            self.payload_left -= count as u64;
            bytes = &bytes[count..];
        }
    }

    fn begin_frame(&mut self) {
        let frame = match self.protocol {
            Upgrade::WebSocket => websocket_frame(&self.head),
            Upgrade::Spdy => spdy_frame(&self.head),
        };
        if let Some(Frame { payload, is_status }) = frame {
            self.head.clear();
            self.payload_left = payload;
            self.is_in_status = is_status.unwrap_or(self.is_in_status);
        }
    }

    /// Returns the exit code, or `None` if the program did not start or the connection ended before the
    /// program did.
    pub(crate) fn exit_code(&self) -> Option<i32> {
        let status: ExecStatus = serde_json::from_slice(&self.status).ok()?;
        if status.status.as_deref() == Some("Success") {
            return Some(0);
        }
        let mut causes = status.details?.causes.into_iter();
        causes.find(|cause| cause.reason.as_deref() == Some("ExitCode"))?.message?.parse().ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_status_is_found_however_the_bytes_are_cut_and_output_cannot_forge_it() {
        let real =
            br#"{"status":"Failure","details":{"causes":[{"reason":"ExitCode","message":"7"}]}}"#;
        let forged = br#"{"status":"Success"}"#.repeat(10);
        let length = |text: &[u8]| u8::try_from(text.len()).unwrap();
        let websocket = [
            &[0x82, 126, 0, length(&forged) + 1, 1][..],
            &forged,
            &[0x89, 0, 0x82, 1, 3, 0x82, length(real) + 1, 3],
            real,
        ];
        let spdy = [
            &[0, 0, 0, 3, 0, 0, 0, length(&forged)][..],
            &forged,
            &[0x80, 3, 0, 6, 0, 0, 0, 4, 0, 0, 0, 1, 0, 0, 0, 1, 0, 0, 0, length(real)],
            real,
        ];
        for (protocol, parts) in [(Upgrade::WebSocket, websocket), (Upgrade::Spdy, spdy)] {
            for size in [1, 2, 7, 1000] {
                let mut watcher = ExitWatcher::new(protocol);
                parts.concat().chunks(size).for_each(|chunk| watcher.observe(chunk));
                assert_eq!(watcher.exit_code(), Some(7));
            }
        }
    }
}
