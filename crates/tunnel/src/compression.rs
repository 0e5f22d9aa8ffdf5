//! Compressing one direction of one stream, with no I/O.
//!
//! The stream becomes a series of blocks: a byte for the kind, three for the length, and the content. Each block
//! is complete in itself, so an event is never held back. It may refer to the stream's last few bytes, and to
//! nothing else. Those bytes are all the state of a stream, where a zstd stream would hold a megabyte.

use std::cell::RefCell;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use http::header::{CONTENT_LENGTH, HeaderMap, HeaderName, HeaderValue};
use zstd::zstd_safe::{CCtx, DCtx, compress_bound, get_frame_content_size};

use crate::StreamError;

/// Offers to read a compressed response. The value is a [`Compression`].
const ACCEPT_HEADER: HeaderName = HeaderName::from_static("towline-accept-compression");
/// Marks a compressed body. The value is its `Content-Length`, which HTTP/2 would check, or else empty.
const COMPRESSED_HEADER: HeaderName = HeaderName::from_static("towline-compressed");

/// The most that one block holds, before and after compression.
pub(crate) const BLOCK_BYTES: usize = 128 << 10;
const HISTORY_BYTES: usize = 16 << 10;
/// A shorter body gains too little.
const MIN_BODY_BYTES: u64 = 256;
/// After a large block that did not shrink, this many bytes are sent as they are.
const SKIPPED_BYTES: usize = 1 << 20;
const LEVEL: i32 = 3;

/// Bytes as they are, which stay out of the history.
const PLAIN: u8 = 0;
const ZSTD: u8 = 1;
/// Bytes that did not shrink, and that later blocks may refer to.
const STORED: u8 = 3;
/// An empty block that tells the reader to free the history.
const FORGET: u8 = 2;

thread_local! {
    // These hold only working memory. No call sees the data of another.
    static COMPRESSOR: RefCell<CCtx<'static>> = RefCell::new(CCtx::create());
    static DECOMPRESSOR: RefCell<DCtx<'static>> = RefCell::new(DCtx::create());
}

/// When the bodies of a stream are compressed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Compression {
    /// While the line is slower than the compressor.
    Auto,
    /// On any line.
    Always,
}

impl Compression {
    pub(crate) fn offer(self, request: &mut HeaderMap) {
        request.insert(
            ACCEPT_HEADER,
            HeaderValue::from_static(if self == Self::Always { "always" } else { "auto" }),
        );
    }

    pub(crate) fn take_offer(request: &mut HeaderMap) -> Option<Self> {
        request
            .remove(ACCEPT_HEADER)
            .map(|value| if value == "always" { Self::Always } else { Self::Auto })
    }
}

/// The last bytes of a stream, after a zero that keeps zstd from taking them for a trained dictionary.
#[derive(Default)]
struct History(Vec<u8>);

impl History {
    fn add(&mut self, bytes: &[u8]) {
        let new = &bytes[bytes.len().saturating_sub(HISTORY_BYTES)..];
        let old = self.0.get(1..).unwrap_or_default();
        self.0 = [&[0], &old[old.len().saturating_sub(HISTORY_BYTES - new.len())..], new].concat();
    }
}

fn block(kind: u8, content: &[u8]) -> Bytes {
    let mut block = BytesMut::with_capacity(4 + content.len());
    block.put_u8(kind);
    block.put_uint(content.len() as u64, 3);
    block.put_slice(content);
    block.freeze()
}

pub(crate) struct Encoder {
    when: Compression,
    history: History,
    skipped_bytes: usize,
}

impl Encoder {
    /// Marks a message's body as compressed, unless it is small or is compressed already.
    pub(crate) fn for_body(when: Compression, headers: &mut HeaderMap) -> Option<Box<Self>> {
        let length =
            headers.get(CONTENT_LENGTH).and_then(|value| value.to_str().ok()?.parse::<u64>().ok());
        if length.is_some_and(|bytes| bytes < MIN_BODY_BYTES)
            || headers.contains_key(http::header::CONTENT_ENCODING)
        {
            return None;
        }
        let length = headers.remove(CONTENT_LENGTH).unwrap_or(HeaderValue::from_static(""));
        headers.insert(COMPRESSED_HEADER, length);
        Some(Box::new(Self { when, history: History::default(), skipped_bytes: 0 }))
    }

    /// Returns the block for up to [`BLOCK_BYTES`].
    pub(crate) fn encode(&mut self, plain: &[u8], is_line_fast: bool) -> Bytes {
        if self.skipped_bytes > 0 || is_line_fast && self.when == Compression::Auto {
            self.skipped_bytes = self.skipped_bytes.saturating_sub(plain.len());
            return block(PLAIN, plain);
        }
        let mut packed = Vec::with_capacity(compress_bound(plain.len()));
        let outcome = COMPRESSOR.with_borrow_mut(|zstd| {
            zstd.compress_using_dict(&mut packed, plain, &self.history.0, LEVEL)
        });
        self.history.add(plain);
        if outcome.is_ok() && packed.len() < plain.len() - plain.len() / 16 {
            return block(ZSTD, &packed);
        }
        if plain.len() >= HISTORY_BYTES / 2 {
            self.skipped_bytes = SKIPPED_BYTES;
        }
        block(STORED, plain)
    }

    pub(crate) fn has_history(&self) -> bool {
        !self.history.0.is_empty()
    }

    /// Frees the history, and returns the block that makes the reader do so too.
    pub(crate) fn forget(&mut self) -> Bytes {
        self.history = History::default();
        block(FORGET, &[])
    }
}

/// Unpacks one block at a time, and only when the reader asks. So a stream that unpacks to any size takes the
/// memory of one block.
#[derive(Default)]
pub(crate) struct Decoder {
    input: BytesMut,
    history: History,
}

impl Decoder {
    /// Undoes [`Encoder::for_body`].
    pub(crate) fn for_body(headers: &mut HeaderMap) -> Option<Box<Self>> {
        let length = headers.remove(COMPRESSED_HEADER)?;
        headers.extend((!length.is_empty()).then_some((CONTENT_LENGTH, length)));
        Some(Box::default())
    }

    pub(crate) fn push(&mut self, bytes: &[u8]) {
        self.input.extend_from_slice(bytes);
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.input.is_empty()
    }

    fn unpack(&self, packed: &[u8]) -> Option<Bytes> {
        let size = usize::try_from(get_frame_content_size(packed).ok()??).ok();
        let mut plain = Vec::with_capacity(size.filter(|size| *size <= BLOCK_BYTES)?);
        DECOMPRESSOR
            .with_borrow_mut(|zstd| zstd.decompress_using_dict(&mut plain, packed, &self.history.0))
            .ok()?;
        Some(plain.into())
    }

    /// Returns the next bytes, which are never empty, or `None` if more input is needed.
    pub(crate) fn next(&mut self) -> Result<Option<Bytes>, StreamError> {
        while let Some(&[kind, high, middle, low]) = self.input.first_chunk() {
            let length = u32::from_be_bytes([0, high, middle, low]) as usize;
            if length > BLOCK_BYTES {
                return Err(StreamError::Corrupt);
            }
            let Some(content) = self.input.get(4..4 + length) else { break };
            let plain = match kind {
                PLAIN | STORED | FORGET => Bytes::copy_from_slice(content),
                ZSTD => self.unpack(content).ok_or(StreamError::Corrupt)?,
                _ => return Err(StreamError::Corrupt),
            };
            match kind {
                STORED | ZSTD => self.history.add(&plain),
                FORGET => self.history = History::default(),
                _ => {}
            }
            self.input.advance(4 + length);
            if self.input.is_empty() {
                self.input = BytesMut::new();
            }
            if !plain.is_empty() {
                return Ok(Some(plain));
            }
        }
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn encoder() -> Box<Encoder> {
        Encoder::for_body(Compression::Auto, &mut HeaderMap::new()).unwrap()
    }

    #[test]
    fn any_blocks_arrive_whole_however_they_are_cut() {
        for seed in 0..100 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut encoder, mut decoder) = (encoder(), Decoder::default());
            for _ in 0..30 {
                let most = [10, 3000, BLOCK_BYTES][random.usize(..5) / 2];
                let alphabet = if random.u8(..10) == 0 { 255 } else { 3 };
                // This is how a trained dictionary starts.
                let mut plain = vec![0x37, 0xa4, 0x30, 0xec];
                plain.extend(
                    (4..random.usize(4..=most / 4 * 4).min(20_000)).map(|_| random.u8(..=alphabet)),
                );
                let forgotten = if random.u8(..8) == 0 { encoder.forget() } else { Bytes::new() };
                let wire = [forgotten, encoder.encode(&plain, random.u8(..8) == 0)].concat();
                let (start, end) = wire.split_at(random.usize(..wire.len()));
                decoder.push(start);
                assert_eq!(decoder.next(), Ok(None));
                decoder.push(end);
                assert_eq!(decoder.next(), Ok(Some(plain.into())));
            }
        }
    }

    #[test]
    fn a_block_gains_from_its_own_stream_and_from_no_other() {
        let mut random = fastrand::Rng::with_seed(1);
        let event = Vec::from_iter((0..3000).map(|_| random.u8(..)));
        let mut own = encoder();
        let first = own.encode(&event, false);
        assert!(own.encode(&event, false).len() < 40);
        assert_eq!(encoder().encode(&event, false), first);
    }

    #[test]
    fn a_block_that_is_too_large_or_unknown_is_refused() {
        let large = zstd::bulk::compress(&vec![0; BLOCK_BYTES + 1], 1).unwrap();
        let small = zstd::bulk::compress(&[0; 100], 1).unwrap();
        let without_size = {
            let mut zstd = zstd::bulk::Compressor::new(1).unwrap();
            zstd.include_contentsize(false).unwrap();
            zstd.compress(&[0; 100]).unwrap()
        };
        let frames = [large.clone(), [small, large].concat(), without_size, b"nonsense".to_vec()];
        let others = [block(9, b"a"), Bytes::from_static(&[PLAIN, 255, 255, 255])];
        for wire in frames.map(|frame| block(ZSTD, &frame)).into_iter().chain(others) {
            let mut decoder = Decoder::default();
            decoder.push(&wire);
            assert_eq!(decoder.next(), Err(StreamError::Corrupt));
        }
    }
}
