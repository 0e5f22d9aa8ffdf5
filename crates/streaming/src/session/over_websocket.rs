//! A session over a WebSocket, where each message starts with its channel's number.

use std::borrow::Cow;

use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;

use super::channel::{Channel, ChannelData, MAX_RESIZE_BYTES};
use crate::frame::{FrameReader, MalformedFrame};
use crate::websocket::{self, BINARY, CLOSE, CONTINUATION, TEXT, WebSocketHead};

const NORMAL_CLOSURE: [u8; 2] = 1000_u16.to_be_bytes();

/// The messages that one side sends.
struct Messages {
    frames: FrameReader<WebSocketHead>,
    is_masked: bool,
    is_in_message: bool,
    /// The first byte of the current message.
    first_byte: Option<u8>,
    /// A resize message so far, or the characters of base64 that do not fill a group yet.
    held: Vec<u8>,
}

/// The next bytes of a message, without its first byte.
struct MessagePiece<'a> {
    first_byte: u8,
    head: WebSocketHead,
    data: &'a [u8],
    offset: u64,
    is_last: bool,
}

impl Messages {
    fn new(is_masked: bool) -> Self {
        let frames = FrameReader::new();
        Self { frames, is_masked, is_in_message: false, first_byte: None, held: Vec::new() }
    }

    fn next<'a>(
        &mut self,
        input: &mut &'a [u8],
    ) -> Result<Option<MessagePiece<'a>>, MalformedFrame> {
        let Some(mut piece) = self.frames.next(input)? else { return Ok(None) };
        let head = piece.head;
        if head.mask.is_some() != self.is_masked {
            return Err(MalformedFrame("is masked by the wrong side"));
        }
        if head.opcode >= CLOSE {
            return Ok(None);
        }
        if piece.offset == 0 && (head.opcode == CONTINUATION) != self.is_in_message {
            return Err(MalformedFrame("does not fit the message before it"));
        }
        if !self.is_in_message {
            self.first_byte = None;
            self.held.clear();
        }
        let is_last = piece.is_last && head.is_final;
        self.is_in_message = !is_last;
        if self.first_byte.is_none() {
            self.first_byte = head.unmasked(piece.data, piece.offset).next();
            piece.data.split_off_first();
            piece.offset += 1;
        }
        let (data, offset) = (piece.data, piece.offset);
        Ok(self.first_byte.map(|first_byte| MessagePiece {
            first_byte,
            head,
            data,
            offset,
            is_last,
        }))
    }
}

pub(super) struct WebSocketSession {
    /// Whether messages are text: a digit for the channel, and then base64.
    is_base64: bool,
    client: Messages,
    cluster: Messages,
}

impl WebSocketSession {
    pub(super) fn new(subprotocol: &[u8]) -> Self {
        let is_base64 = subprotocol.ends_with(b"base64.channel.k8s.io");
        Self { is_base64, client: Messages::new(true), cluster: Messages::new(false) }
    }

    fn first_byte(&self, channel: Channel) -> u8 {
        channel as u8 + if self.is_base64 { b'0' } else { 0 }
    }

    /// Returns a resize message once it is whole.
    pub(super) fn read_client(
        &mut self,
        input: &mut &[u8],
    ) -> Result<Option<Vec<u8>>, MalformedFrame> {
        let piece = self.client.next(input)?;
        let Some(piece) =
            piece.filter(|piece| piece.first_byte == self.first_byte(Channel::Resize))
        else {
            return Ok(None);
        };
        let held = &mut self.client.held;
        held.extend(
            piece.head.unmasked(piece.data, piece.offset).take(MAX_RESIZE_BYTES - held.len()),
        );
        Ok(match (piece.is_last, self.is_base64) {
            (false, _) => None,
            (true, false) => Some(held.clone()),
            (true, true) => BASE64.decode(held).ok(),
        })
    }

    pub(super) fn read_cluster<'a>(
        &mut self,
        input: &mut &'a [u8],
    ) -> Result<Option<ChannelData<'a>>, MalformedFrame> {
        let Some(piece) = self.cluster.next(input)? else { return Ok(None) };
        let mut known = [Channel::Stderr, Channel::Status].into_iter();
        let channel = known.find(|channel| self.first_byte(*channel) == piece.first_byte);
        let channel = channel.unwrap_or(Channel::Stdout);
        if !self.is_base64 {
            return Ok(Some((channel, Cow::Borrowed(piece.data))));
        }
        let held = &mut self.cluster.held;
        held.extend_from_slice(piece.data);
        let whole = if piece.is_last { held.len() } else { held.len() / 4 * 4 };
        let data =
            BASE64.decode(held.drain(..whole)).map_err(|_| MalformedFrame("is not base64"))?;
        Ok(Some((channel, Cow::Owned(data))))
    }

    pub(super) fn frame_for_client(&self, channel: Channel, data: &[u8]) -> Option<Vec<u8>> {
        if self.cluster.is_in_message || !self.cluster.frames.is_between_frames() {
            return None;
        }
        let start = [self.first_byte(channel)];
        Some(match self.is_base64 {
            true => websocket::frame(TEXT, &[&start, BASE64.encode(data).as_bytes()].concat()),
            false => websocket::frame(BINARY, &[&start, data].concat()),
        })
    }

    pub(super) fn last_frames(&self, status: &[u8]) -> Option<Vec<u8>> {
        let status = self.frame_for_client(Channel::Status, status)?;
        Some([status, websocket::frame(CLOSE, &NORMAL_CLOSURE)].concat())
    }
}
