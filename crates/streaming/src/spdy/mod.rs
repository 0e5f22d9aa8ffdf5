//! SPDY/3.1's frames and header blocks, as far as Kubernetes uses them.

mod dictionary;

use flate2::{Decompress, FlushDecompress};

use crate::frame::{Head, MalformedFrame, big_endian};

pub(crate) const SYN_STREAM: u8 = 1;
pub(crate) const SYN_REPLY: u8 = 2;
pub(crate) const RST_STREAM: u8 = 3;
pub(crate) const PING: u8 = 6;
pub(crate) const GOAWAY: u8 = 7;
pub(crate) const HEADERS: u8 = 8;
const WINDOW_UPDATE: u8 = 9;
const FIN: u8 = 1;

/// The limit of a control frame, and of its header block once unpacked. Kubernetes sends about 50 bytes.
const MAX_CONTROL_BYTES: usize = 16 << 10;
/// The start of a zlib stream that has a preset dictionary.
const ZLIB_START: [u8; 2] = [0x78, 0xf9];

#[derive(Clone, Copy)]
pub(crate) enum SpdyHead {
    Control { kind: u8 },
    Data { stream: u64, is_final: bool },
}

impl Head for SpdyHead {
    fn parse(bytes: &[u8]) -> Result<Option<(Self, u64)>, MalformedFrame> {
        let Some(head) = bytes.first_chunk::<8>() else { return Ok(None) };
        let length = big_endian(&head[5..]);
        match head[..4] {
            [0x80, 3, 0, kind @ SYN_STREAM..=WINDOW_UPDATE]
                if length <= MAX_CONTROL_BYTES as u64 =>
            {
                Ok(Some((Self::Control { kind }, length)))
            }
            [0x80..=0xff, ..] | [0, 0, 0, 0] => Err(MalformedFrame("is not valid in SPDY/3.1")),
            _ => {
                let stream = big_endian(&head[..4]);
                Ok(Some((Self::Data { stream, is_final: head[4] & FIN != 0 }, length)))
            }
        }
    }
}

/// Returns the stream that a control frame's payload starts with.
pub(crate) fn stream_of(payload: &[u8]) -> u64 {
    payload.get(..4).map_or(0, big_endian) & 0x7fff_ffff
}

fn frame(start: &[u8], flags: u8, payload: &[u8]) -> Vec<u8> {
    [start, &[flags], &(payload.len() as u64).to_be_bytes()[5..], payload].concat()
}

/// Builds a data frame. `payload` must be under 16 MiB.
pub(crate) fn data_frame(stream: u64, payload: &[u8], is_final: bool) -> Vec<u8> {
    frame(&stream.to_be_bytes()[4..], if is_final { FIN } else { 0 }, payload)
}

pub(crate) fn control_frame(kind: u8, payload: &[u8]) -> Vec<u8> {
    frame(&[0x80, 3, 0, kind], 0, payload)
}

fn with_length(text: &str) -> Vec<u8> {
    [&(text.len() as u64).to_be_bytes()[4..], text.as_bytes()].concat()
}

/// Wraps bytes in a block of deflate that is not compressed. They must be under 64 KiB.
fn stored_block(bytes: &[u8]) -> Vec<u8> {
    let [low, high, ..] = bytes.len().to_le_bytes();
    [&[0, low, high, !low, !high], bytes].concat()
}

/// Builds the frame that opens a client's stream. The first stream of a connection must have the id 1.
pub(crate) fn syn_stream(stream: u64, headers: &[(&str, &str)]) -> Vec<u8> {
    let mut block = (headers.len() as u64).to_be_bytes()[4..].to_vec();
    block.extend(
        headers.iter().flat_map(|(name, value)| [name, value]).flat_map(|text| with_length(text)),
    );
    let mut payload = [&stream.to_be_bytes()[4..], &[0; 6]].concat();
    if stream == 1 {
        payload.extend(ZLIB_START.into_iter().chain(dictionary::ID));
    }
    // Go's reader hands over what it has unpacked only at an empty block.
    payload.extend([stored_block(&block), stored_block(&[])].concat());
    control_frame(SYN_STREAM, &payload)
}

/// Unpacks the header blocks that one side sends, which are all one zlib stream.
#[derive(Default)]
pub(crate) struct HeaderReader(Option<Decompress>);

const BAD_HEADERS: MalformedFrame = MalformedFrame("has SPDY headers that cannot be read");

fn inflate(inflater: &mut Decompress, packed: &[u8]) -> Result<Vec<u8>, MalformedFrame> {
    let mut plain = Vec::with_capacity(MAX_CONTROL_BYTES);
    let before = inflater.total_in();
    inflater.decompress_vec(packed, &mut plain, FlushDecompress::Sync).map_err(|_| BAD_HEADERS)?;
    let is_whole = inflater.total_in() - before == packed.len() as u64;
    (is_whole && plain.len() < MAX_CONTROL_BYTES).then_some(plain).ok_or(BAD_HEADERS)
}

impl HeaderReader {
    /// Unpacks the next block, and returns the value of its header `streamtype`.
    pub(crate) fn stream_type(&mut self, mut packed: &[u8]) -> Result<Vec<u8>, MalformedFrame> {
        let inflater = match &mut self.0 {
            Some(inflater) => inflater,
            None => {
                let start = packed.split_off(..6).ok_or(BAD_HEADERS)?;
                if start[2..] != dictionary::ID {
                    return Err(BAD_HEADERS);
                }
                // A preset dictionary has the effect of having been unpacked first.
                let inflater = self.0.insert(Decompress::new(false));
                inflate(inflater, &stored_block(&dictionary::bytes()))?;
                inflater
            }
        };
        let plain = inflate(inflater, packed)?;
        let mut rest = plain.get(4..).ok_or(BAD_HEADERS)?;
        let mut field = || {
            let length = usize::try_from(big_endian(rest.split_off(..4)?)).ok()?;
            rest.split_off(..length)
        };
        while let Some((name, value)) = field().zip(field()) {
            if name.eq_ignore_ascii_case(b"streamtype") {
                return Ok(value.to_vec());
            }
        }
        Ok(Vec::new())
    }
}
