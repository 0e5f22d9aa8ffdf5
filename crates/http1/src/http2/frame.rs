//! Finds header blocks among HTTP/2 frames (RFC 9113), and writes them as frames again.

use std::borrow::Cow;

const FRAME_HEADER_BYTES: usize = 9;
/// The server leaves the largest frame at the protocol's default.
const MAX_FRAME_BYTES: usize = 16 << 10;
/// h2 too ends a connection whose header block comes in more frames than this.
const MAX_BLOCK_FRAMES: usize = 8;
/// The limit on a header block, also with its references to the table written out.
pub(super) const MAX_BLOCK_BYTES: usize = MAX_BLOCK_FRAMES * MAX_FRAME_BYTES;
pub(super) const HEADERS: u8 = 1;
const CONTINUATION: u8 = 9;
pub(super) const END_HEADERS: u8 = 0x04;
pub(super) const PADDED: u8 = 0x08;
pub(super) const PRIORITY: u8 = 0x20;
const PRIORITY_BYTES: usize = 5;

#[derive(Clone, Copy)]
pub(super) struct FrameHeader {
    pub(super) length: usize,
    pub(super) kind: u8,
    pub(super) flags: u8,
    pub(super) stream: [u8; 4],
}

impl FrameHeader {
    /// A HEADERS frame on stream 0, at which h2 ends the connection with a protocol error.
    pub(super) const FATAL: Self =
        Self { length: 0, kind: HEADERS, flags: END_HEADERS, stream: [0; 4] };

    fn read(bytes: &[u8]) -> Option<Self> {
        let &[high, middle, low, kind, flags, stream @ ..] =
            bytes.first_chunk::<FRAME_HEADER_BYTES>()?;
        let length = u32::from_be_bytes([0, high, middle, low]) as usize;
        Some(Self { length, kind, flags, stream })
    }

    pub(super) fn write(self, out: &mut Vec<u8>) {
        out.extend_from_slice(&(self.length as u64).to_be_bytes()[5..]);
        out.extend_from_slice(&[self.kind, self.flags]);
        out.extend_from_slice(&self.stream);
    }
}

/// A HEADERS frame joined with its CONTINUATION frames.
pub(super) struct Block<'a> {
    first: FrameHeader,
    pub(super) priority: &'a [u8],
    pub(super) fields: Cow<'a, [u8]>,
    pub(super) wire_bytes: usize,
}

impl Block<'_> {
    /// Writes frames like this block's, with another payload.
    pub(super) fn write_with(&self, mut payload: &[u8], out: &mut Vec<u8>) {
        let mut frame =
            FrameHeader { flags: self.first.flags & !(PADDED | END_HEADERS), ..self.first };
        loop {
            let (piece, rest) = payload.split_at(payload.len().min(MAX_FRAME_BYTES));
            let end = if rest.is_empty() { END_HEADERS } else { 0 };
            FrameHeader { length: piece.len(), flags: frame.flags | end, ..frame }.write(out);
            out.extend_from_slice(piece);
            if rest.is_empty() {
                return;
            }
            payload = rest;
            frame = FrameHeader { kind: CONTINUATION, flags: 0, ..self.first };
        }
    }
}

/// What a client's next bytes begin with.
pub(super) enum Next<'a> {
    Block(Block<'a>),
    /// A frame of another type begins, with this many bytes in all.
    Other(usize),
    /// The frame cannot be classified until this many bytes have arrived.
    Incomplete(usize),
    Malformed,
}

/// Splits a HEADERS frame's payload into its priority and its fields, and drops its padding.
fn split_payload(flags: u8, mut payload: &[u8]) -> Option<(&[u8], &[u8])> {
    if flags & PADDED != 0 {
        let padding = usize::from(*payload.split_off_first()?);
        payload = &payload[..payload.len().checked_sub(padding)?];
    }
    payload.split_at_checked(if flags & PRIORITY != 0 { PRIORITY_BYTES } else { 0 })
}

pub(super) fn read_next(bytes: &[u8]) -> Next<'_> {
    let Some(first) = FrameHeader::read(bytes) else { return Next::Incomplete(FRAME_HEADER_BYTES) };
    if first.kind != HEADERS {
        return Next::Other(FRAME_HEADER_BYTES + first.length);
    }
    let mut block = Block { first, priority: &[], fields: Cow::default(), wire_bytes: 0 };
    for index in 0..MAX_BLOCK_FRAMES {
        let start = block.wire_bytes + FRAME_HEADER_BYTES;
        let Some(frame) = FrameHeader::read(&bytes[block.wire_bytes..]) else {
            return Next::Incomplete(start);
        };
        let is_expected = index == 0 || frame.kind == CONTINUATION && frame.stream == first.stream;
        if !is_expected || frame.length > MAX_FRAME_BYTES {
            break;
        }
        block.wire_bytes = start + frame.length;
        let Some(payload) = bytes.get(start..block.wire_bytes) else {
            return Next::Incomplete(block.wire_bytes);
        };
        if index == 0 {
            let Some((priority, fields)) = split_payload(frame.flags, payload) else { break };
            block.priority = priority;
            block.fields = fields.into();
        } else {
            block.fields.to_mut().extend_from_slice(payload);
        }
        if frame.flags & END_HEADERS != 0 {
            return Next::Block(block);
        }
    }
    Next::Malformed
}
