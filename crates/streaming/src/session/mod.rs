//! Following an exec or an attach from both sides' bytes. What the user types is skipped, and never reported.
//!
//! All that the cluster sends counts as output, apart from a short status. So a client cannot hide output by
//! how it names its streams.

mod channel;
mod over_spdy;
mod over_websocket;
#[cfg(test)]
mod tests;

use serde::Deserialize;
use towline_api::request::Upgrade;

pub use self::channel::Channel;
use self::over_spdy::SpdySession;
use self::over_websocket::WebSocketSession;
use crate::frame::MalformedFrame;

const MAX_STATUS_BYTES: usize = 16 << 10;

/// Something that has happened in a session.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SessionEvent<'a> {
    /// The cluster has sent output, on [`Channel::Stdout`] or [`Channel::Stderr`].
    Output(Channel, &'a [u8]),
    /// The user's terminal has a new size.
    Resize {
        /// The number of columns.
        width: u16,
        /// The number of rows.
        height: u16,
    },
}

/// Receives the events that a [`SessionDecoder`] finds.
type Observer<'a> = &'a mut dyn FnMut(SessionEvent<'_>);

enum Protocol {
    WebSocket(WebSocketSession),
    Spdy(SpdySession),
}

/// Decodes one session. After an error, it must not be given more bytes.
pub struct SessionDecoder {
    protocol: Protocol,
    status: Vec<u8>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct TerminalSize {
    #[serde(alias = "width")]
    width: u16,
    #[serde(alias = "height")]
    height: u16,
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

impl SessionDecoder {
    /// Starts at the first byte after the upgrade. `subprotocol` is the one that a WebSocket's server chose.
    pub fn new(protocol: Upgrade, subprotocol: &[u8]) -> Self {
        let protocol = match protocol {
            Upgrade::WebSocket => Protocol::WebSocket(WebSocketSession::new(subprotocol)),
            Upgrade::Spdy => Protocol::Spdy(SpdySession::new()),
        };
        Self { protocol, status: Vec::new() }
    }

    /// Reads the next bytes that the client has sent.
    pub fn read_client(
        &mut self,
        mut input: &[u8],
        observe: Observer<'_>,
    ) -> Result<(), MalformedFrame> {
        while !input.is_empty() {
            let resize = match &mut self.protocol {
                Protocol::WebSocket(session) => session.read_client(&mut input)?,
                Protocol::Spdy(session) => session.read_client(&mut input)?,
            };
            if let Some(Ok(TerminalSize { width, height })) =
                resize.map(|json| serde_json::from_slice(&json))
            {
                observe(SessionEvent::Resize { width, height });
            }
        }
        Ok(())
    }

    /// Reads bytes that the cluster has sent, up to the end of one frame, and takes them out of `input`.
    pub fn read_cluster(
        &mut self,
        input: &mut &[u8],
        observe: Observer<'_>,
    ) -> Result<(), MalformedFrame> {
        let found = match &mut self.protocol {
            Protocol::WebSocket(session) => session.read_cluster(input)?,
            Protocol::Spdy(session) => session.read_cluster(input)?,
        };
        match found.filter(|(_, data)| !data.is_empty()) {
            Some((Channel::Status, data)) if self.status.len() + data.len() > MAX_STATUS_BYTES => {
                return Err(MalformedFrame("makes the session's status longer than 16 KiB"));
            }
            Some((Channel::Status, data)) => self.status.extend_from_slice(&data),
            Some((Channel::Stderr, data)) => observe(SessionEvent::Output(Channel::Stderr, &data)),
            Some((_, data)) => observe(SessionEvent::Output(Channel::Stdout, &data)),
            None => {}
        }
        Ok(())
    }

    /// Builds a frame that the client takes for the cluster's. Returns `None` unless the channel is open, and
    /// the cluster's bytes so far have ended with a whole message.
    pub fn frame_for_client(&self, channel: Channel, data: &[u8]) -> Option<Vec<u8>> {
        match &self.protocol {
            Protocol::WebSocket(session) => session.frame_for_client(channel, data),
            Protocol::Spdy(session) => session.frame_for_client(channel, data, false),
        }
    }

    /// Builds the frames that end the session with an error, which kubectl prints. Returns `None` if the
    /// cluster has sent a status of its own, or as [`Self::frame_for_client`] does.
    pub fn failure_for_client(&self, message: &str) -> Option<Vec<u8>> {
        let status = serde_json::json!({"metadata": {}, "status": "Failure", "message": message});
        let status = self.status.is_empty().then(|| status.to_string().into_bytes())?;
        match &self.protocol {
            Protocol::WebSocket(session) => session.last_frames(&status),
            Protocol::Spdy(session) => session.frame_for_client(Channel::Status, &status, true),
        }
    }

    /// Returns what the cluster has sent on the status channel.
    pub fn status(&self) -> &[u8] {
        &self.status
    }

    /// Returns the exit code, or `None` if the program did not start or the connection ended before the
    /// program did.
    pub fn exit_code(&self) -> Option<i32> {
        let status: ExecStatus = serde_json::from_slice(&self.status).ok()?;
        if status.status.as_deref() == Some("Success") {
            return Some(0);
        }
        let mut causes = status.details?.causes.into_iter();
        causes.find(|cause| cause.reason.as_deref() == Some("ExitCode"))?.message?.parse().ok()
    }
}
