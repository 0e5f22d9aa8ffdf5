//! A session over SPDY, where the client opens one stream for each channel and names it in a header.

use std::borrow::Cow;

use super::channel::{Channel, ChannelData, MAX_RESIZE_BYTES};
use crate::frame::{FrameReader, MalformedFrame};
use crate::spdy::{self, HEADERS, HeaderReader, SYN_REPLY, SYN_STREAM, SpdyHead};

/// A session has five streams at most.
const MAX_STREAMS: usize = 16;

struct Stream {
    id: u64,
    channel: Option<Channel>,
    /// Whether the cluster has accepted the stream, and has not ended it.
    is_open: bool,
}

/// The frames that one side sends.
struct Side {
    frames: FrameReader<SpdyHead>,
    /// The payload so far of a control frame or a resize message.
    held: Vec<u8>,
}

pub(super) struct SpdySession {
    client: Side,
    cluster: Side,
    headers: HeaderReader,
    streams: Vec<Stream>,
}

impl SpdySession {
    pub(super) fn new() -> Self {
        let side = || Side { frames: FrameReader::new(), held: Vec::new() };
        Self {
            client: side(),
            cluster: side(),
            headers: HeaderReader::default(),
            streams: Vec::new(),
        }
    }

    fn stream(&mut self, id: u64) -> Option<&mut Stream> {
        self.streams.iter_mut().find(|stream| stream.id == id)
    }

    fn open(&mut self, payload: &[u8]) -> Result<(), MalformedFrame> {
        let id = spdy::stream_of(payload);
        if self.stream(id).is_some() || self.streams.len() == MAX_STREAMS {
            return Err(MalformedFrame("opens a stream twice, or too many streams"));
        }
        let channel = match &self.headers.stream_type(payload.get(10..).unwrap_or_default())?[..] {
            b"stdin" => Some(Channel::Stdin),
            b"stdout" => Some(Channel::Stdout),
            b"stderr" => Some(Channel::Stderr),
            b"error" => Some(Channel::Status),
            b"resize" => Some(Channel::Resize),
            _ => None,
        };
        self.streams.push(Stream { id, channel, is_open: false });
        Ok(())
    }

    /// Returns a resize message once it is whole.
    pub(super) fn read_client(
        &mut self,
        input: &mut &[u8],
    ) -> Result<Option<Vec<u8>>, MalformedFrame> {
        let Some(piece) = self.client.frames.next(input)? else { return Ok(None) };
        let room = match piece.head {
            SpdyHead::Control { .. } => usize::MAX,
            SpdyHead::Data { stream, .. } => match self.stream(stream).and_then(|it| it.channel) {
                Some(Channel::Resize) => MAX_RESIZE_BYTES - self.client.held.len(),
                _ => return Ok(None),
            },
        };
        self.client.held.extend(piece.data.iter().take(room));
        if !piece.is_last {
            return Ok(None);
        }
        let payload = std::mem::take(&mut self.client.held);
        match piece.head {
            SpdyHead::Data { .. } => return Ok(Some(payload)),
            SpdyHead::Control { kind: SYN_STREAM } => self.open(&payload)?,
            // Later blocks may refer to this one's text.
            SpdyHead::Control { kind: SYN_REPLY | HEADERS } => {
                self.headers.stream_type(payload.get(4..).unwrap_or_default())?;
            }
            SpdyHead::Control { .. } => {}
        }
        Ok(None)
    }

    pub(super) fn read_cluster<'a>(
        &mut self,
        input: &mut &'a [u8],
    ) -> Result<Option<ChannelData<'a>>, MalformedFrame> {
        let Some(piece) = self.cluster.frames.next(input)? else { return Ok(None) };
        match piece.head {
            SpdyHead::Data { stream, is_final } => {
                let channel = self.stream(stream).and_then(|stream| {
                    stream.is_open &= !is_final;
                    stream.channel
                });
                return Ok(Some((channel.unwrap_or(Channel::Stdout), Cow::Borrowed(piece.data))));
            }
            SpdyHead::Control { kind: SYN_REPLY } => {
                self.cluster.held.extend_from_slice(piece.data);
                if let Some(payload) = piece.is_last.then(|| std::mem::take(&mut self.cluster.held))
                    && let Some(stream) = self.stream(spdy::stream_of(&payload))
                {
                    stream.is_open = true;
                }
            }
            SpdyHead::Control { .. } => {}
        }
        Ok(None)
    }

    pub(super) fn frame_for_client(
        &self,
        channel: Channel,
        data: &[u8],
        is_final: bool,
    ) -> Option<Vec<u8>> {
        let stream = self.streams.iter().find(|it| it.is_open && it.channel == Some(channel))?;
        self.cluster.frames.is_between_frames().then(|| spdy::data_frame(stream.id, data, is_final))
    }
}
