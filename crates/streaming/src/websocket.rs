//! WebSocket's frames (RFC 6455), with no extension.

use crate::frame::{Head, MalformedFrame, big_endian};

pub(crate) const CONTINUATION: u8 = 0;
pub(crate) const TEXT: u8 = 1;
pub(crate) const BINARY: u8 = 2;
pub(crate) const CLOSE: u8 = 8;
const PONG: u8 = 10;
const FINAL: u8 = 0x80;

#[derive(Clone, Copy)]
pub(crate) struct WebSocketHead {
    pub(crate) opcode: u8,
    pub(crate) is_final: bool,
    pub(crate) mask: Option<[u8; 4]>,
}

impl WebSocketHead {
    /// Unmasks `data`, which starts at `offset` in the payload.
    pub(crate) fn unmasked(self, data: &[u8], offset: u64) -> impl Iterator<Item = u8> {
        let mask = self.mask.unwrap_or_default().into_iter().cycle().skip((offset % 4) as usize);
        data.iter().zip(mask).map(|(byte, mask)| byte ^ mask)
    }
}

impl Head for WebSocketHead {
    fn parse(bytes: &[u8]) -> Result<Option<(Self, u64)>, MalformedFrame> {
        let [first, second, rest @ ..] = bytes else { return Ok(None) };
        let opcode = first & 0x0f;
        let is_final = first & FINAL != 0;
        let short_length = second & 0x7f;
        if first & 0x70 != 0 {
            return Err(MalformedFrame("uses a WebSocket extension that was not agreed"));
        }
        match opcode {
            CONTINUATION..=BINARY => {}
            CLOSE..=PONG if is_final && short_length <= 125 => {}
            _ => return Err(MalformedFrame("has no valid WebSocket opcode")),
        }
        let length_bytes = match short_length {
            126 => 2,
            127 => 8,
            _ => 0,
        };
        let Some((length, rest)) = rest.split_at_checked(length_bytes) else { return Ok(None) };
        let mask = rest.first_chunk().copied();
        if second & 0x80 != 0 && mask.is_none() {
            return Ok(None);
        }
        let length = if length.is_empty() { short_length.into() } else { big_endian(length) };
        if length >> 63 != 0 {
            return Err(MalformedFrame("has no valid length"));
        }
        Ok(Some((Self { opcode, is_final, mask }, length)))
    }
}

/// Builds a server's frame.
pub(crate) fn frame(opcode: u8, payload: &[u8]) -> Vec<u8> {
    let length = (payload.len() as u64).to_be_bytes();
    let head = match payload.len() {
        ..126 => vec![FINAL | opcode, length[7]],
        126..65_536 => [&[FINAL | opcode, 126], &length[6..]].concat(),
        _ => [&[FINAL | opcode, 127], &length[..]].concat(),
    };
    [&head, payload].concat()
}
