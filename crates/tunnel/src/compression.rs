//! Compressing one direction of one stream, with no I/O.
//!
//! The stream becomes a series of blocks: a byte for the kind, three for the length, and the content. Each block
//! is complete in itself, so an event is never held back. It may refer to the stream's last few bytes, and to
//! nothing else. Those bytes are nearly all the state of a stream, where a zstd stream would hold a megabyte.
//!
//! Unless a stream is said to be public, only the outline of its JSON is compressed. See [`Screen`].

use std::cell::RefCell;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use http::header::{CONTENT_LENGTH, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use towline_api::headers::items;
use towline_api::link::screen::{Screen, Screened};
use zstd::zstd_safe::{
    CCtx, DCtx, compress_bound, find_frame_compressed_size, get_frame_content_size,
};

use crate::StreamError;

/// Offers to read a compressed response. The value is a [`CompressionOffer`].
const ACCEPT_HEADER: HeaderName = HeaderName::from_static("towline-accept-compression");
/// Marks a compressed body. The value is its `Content-Length`, which HTTP/2 would check, or else empty.
const COMPRESSED_HEADER: HeaderName = HeaderName::from_static("towline-compressed");

/// The most that one block unpacks to.
pub(crate) const BLOCK_BYTES: usize = 128 << 10;
/// The most that one block holds. Each value that is screened out adds two bytes.
const PACKED_BYTES: usize = 3 * BLOCK_BYTES;
const HISTORY_BYTES: usize = 16 << 10;
/// A shorter body gains too little.
const MIN_BODY_BYTES: u64 = 256;
const LEVEL: i32 = 3;

/// Bytes as they are, which stay out of the history.
const PLAIN: u8 = 0;
const ZSTD: u8 = 1;
/// An empty block that tells the reader to free the history.
const FORGET: u8 = 2;
/// A zstd frame with an outline, and then its values as they are. The values stay out of the history.
const SCREENED: u8 = 3;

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

/// How the bodies of one stream may be compressed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct CompressionOffer {
    /// On which lines they are.
    pub when: Compression,
    /// Whether the bodies hold no secret, and so are compressed whole.
    pub is_public: bool,
}

impl CompressionOffer {
    pub(crate) fn add_to(self, request: &mut HeaderMap) {
        let when = if self.when == Compression::Always { "always" } else { "auto" };
        for word in [when].into_iter().chain(self.is_public.then_some("public")) {
            request.append(ACCEPT_HEADER, HeaderValue::from_static(word));
        }
    }

    pub(crate) fn take_from(request: &mut HeaderMap) -> Option<Self> {
        let has = |word| items(request, &ACCEPT_HEADER).any(|item| item == word);
        let when = if has("always") { Compression::Always } else { Compression::Auto };
        let is_public = has("public");
        request.remove(ACCEPT_HEADER).map(|_| Self { when, is_public })
    }
}

/// A server-side apply is labelled as YAML, but kubectl and client-go send JSON. A screen gives up on anything else.
fn may_be_json(headers: &HeaderMap) -> bool {
    let media_type = items(headers, &CONTENT_TYPE).next().and_then(|it| it.split(';').next());
    media_type.is_some_and(|it| {
        it == "application/json" || it.ends_with("+json") || it == "application/apply-patch+yaml"
    })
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

/// What an encoder compresses.
enum Extent {
    Everything,
    Outline(Screen),
    Nothing,
}

pub(crate) struct Encoder {
    when: Compression,
    extent: Extent,
    history: History,
}

impl Encoder {
    /// Marks a message's body as compressed, unless it is small, is compressed already or cannot be screened.
    pub(crate) fn for_body(offer: CompressionOffer, headers: &mut HeaderMap) -> Option<Box<Self>> {
        let length =
            headers.get(CONTENT_LENGTH).and_then(|value| value.to_str().ok()?.parse::<u64>().ok());
        if length.is_some_and(|bytes| bytes < MIN_BODY_BYTES)
            || headers.contains_key(http::header::CONTENT_ENCODING)
        {
            return None;
        }
        let extent = match offer.is_public {
            true => Extent::Everything,
            false => Extent::Outline(may_be_json(headers).then(Screen::default)?),
        };
        let length = headers.remove(CONTENT_LENGTH).unwrap_or(HeaderValue::from_static(""));
        headers.insert(COMPRESSED_HEADER, length);
        Some(Box::new(Self { when: offer.when, extent, history: History::default() }))
    }

    fn pack(&mut self, kind: u8, compressed: &[u8], appended: &[u8]) -> Option<Bytes> {
        let mut packed = Vec::with_capacity(compress_bound(compressed.len()) + appended.len());
        COMPRESSOR
            .with_borrow_mut(|zstd| {
                zstd.compress_using_dict(&mut packed, compressed, &self.history.0, LEVEL)
            })
            .ok()?;
        self.history.add(compressed);
        packed.extend_from_slice(appended);
        Some(block(kind, &packed))
    }

    /// Returns the block for up to [`BLOCK_BYTES`].
    pub(crate) fn encode(&mut self, plain: &[u8], is_line_fast: bool) -> Bytes {
        let packed = match &mut self.extent {
            _ if is_line_fast && self.when == Compression::Auto => None,
            Extent::Everything => self.pack(ZSTD, plain, &[]),
            Extent::Outline(screen) => {
                screen.split(plain).and_then(|it| self.pack(SCREENED, &it.outline, &it.values))
            }
            Extent::Nothing => None,
        };
        packed.unwrap_or_else(|| {
            // A screen that has missed a block no longer knows where it is.
            self.extent = Extent::Nothing;
            block(PLAIN, plain)
        })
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

    /// Returns what a block stands for.
    fn unpack(history: &mut History, kind: u8, content: &[u8]) -> Option<Vec<u8>> {
        let (frame, values) = match kind {
            PLAIN => return Some(content.to_vec()),
            FORGET => {
                *history = History::default();
                return Some(Vec::new());
            }
            ZSTD => (content, None),
            SCREENED => {
                let length = find_frame_compressed_size(content).ok()?;
                content.split_at_checked(length).map(|(frame, values)| (frame, Some(values)))?
            }
            _ => return None,
        };
        let size = usize::try_from(get_frame_content_size(frame).ok()??).ok();
        let mut plain = Vec::with_capacity(size.filter(|size| *size <= BLOCK_BYTES)?);
        DECOMPRESSOR
            .with_borrow_mut(|zstd| zstd.decompress_using_dict(&mut plain, frame, &history.0))
            .ok()?;
        history.add(&plain);
        match values {
            Some(values) => Screened::join(&plain, values),
            None => Some(plain),
        }
    }

    /// Returns the next bytes, which are never empty, or `None` if more input is needed.
    pub(crate) fn next(&mut self) -> Result<Option<Bytes>, StreamError> {
        while let Some(&[kind, high, middle, low]) = self.input.first_chunk() {
            let length = u32::from_be_bytes([0, high, middle, low]) as usize;
            if length > PACKED_BYTES {
                return Err(StreamError::Corrupt);
            }
            let Some(content) = self.input.get(4..4 + length) else { break };
            let plain = Self::unpack(&mut self.history, kind, content)
                .filter(|plain| plain.len() <= BLOCK_BYTES)
                .ok_or(StreamError::Corrupt)?;
            self.input.advance(4 + length);
            if self.input.is_empty() {
                self.input = BytesMut::new();
            }
            if !plain.is_empty() {
                return Ok(Some(plain.into()));
            }
        }
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn encoder_for(is_public: bool, content_type: &'static str) -> Option<Box<Encoder>> {
        let mut headers = HeaderMap::new();
        CompressionOffer { when: Compression::Auto, is_public }.add_to(&mut headers);
        headers.insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
        Encoder::for_body(CompressionOffer::take_from(&mut headers)?, &mut headers)
    }

    fn encoder(is_public: bool) -> Box<Encoder> {
        encoder_for(is_public, "application/json").unwrap()
    }

    #[test]
    fn any_blocks_arrive_whole_however_they_are_cut() {
        for seed in 0..100 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut encoder, mut decoder) = (encoder(seed % 2 == 0), Decoder::default());
            for _ in 0..30 {
                let most = [10, 3000, BLOCK_BYTES][random.usize(..5) / 2];
                let any = Vec::from_iter(0..=255);
                let alphabet = if random.u8(..20) == 0 { &any[..] } else { br#"{[]":,1"# };
                // The first is how a trained dictionary starts.
                let mut plain =
                    if seed % 2 == 0 { vec![0x37, 0xa4, 0x30, 0xec] } else { vec![b'['; 4] };
                plain.extend(
                    (4..random.usize(4..=most / 4 * 4).min(20_000))
                        .map(|_| alphabet[random.usize(..alphabet.len())]),
                );
                let forgotten = if random.u8(..8) == 0 { encoder.forget() } else { Bytes::new() };
                let wire = [forgotten, encoder.encode(&plain, random.u8(..40) == 0)].concat();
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
        let mut own = encoder(true);
        let first = own.encode(&event, false);
        assert!(own.encode(&event, false).len() < 40);
        assert_eq!(encoder(true).encode(&event, false), first);
    }

    #[test]
    fn a_right_guess_at_a_value_is_as_long_as_a_wrong_one() {
        let sizes = |is_public, guess: &str| {
            let mut encoder = encoder(is_public);
            let event = |value| format!(r#"{{"env":[{{"name":"PASSWORD","value":"{value}"}}]}}"#);
            let secret = event("correct horse battery");
            [format!("{secret}{}", event(guess)), event(guess)]
                .map(|it| encoder.encode(it.as_bytes(), false).len())
        };
        let [right, near, wrong] =
            ["correct horse battery", "correct horse 1234567", "zyxwvutsrqponmlkjihgf"];
        assert_eq!([sizes(false, right), sizes(false, near)], [sizes(false, wrong); 2]);
        assert!(sizes(true, right) < sizes(true, near) && sizes(true, near) < sizes(true, wrong));
    }

    #[test]
    fn a_body_that_cannot_be_screened_is_compressed_only_if_it_is_public() {
        for other in ["text/plain", "application/yaml", "application/vnd.kubernetes.protobuf"] {
            assert!(encoder_for(false, other).is_none() && encoder_for(true, other).is_some());
        }
        for json in [
            "application/json;stream=watch",
            "application/merge-patch+json",
            "application/apply-patch+yaml",
        ] {
            assert!(encoder_for(false, json).is_some());
        }
    }

    #[test]
    fn the_block_that_grows_most_is_read() {
        let (plain, mut decoder) =
            ([&b"["[..], &b"1\"\"".repeat(BLOCK_BYTES / 3)].concat(), Decoder::default());
        let wire = encoder(false).encode(&plain, false);
        assert!(wire.len() > BLOCK_BYTES * 3 / 2);
        decoder.push(&wire);
        assert_eq!(decoder.next(), Ok(Some(plain.into())));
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
        let outline = zstd::bulk::compress(&[b' '; BLOCK_BYTES], 1).unwrap();
        let others = [
            block(9, b"a"),
            Bytes::from_static(&[PLAIN, 255, 255, 255]),
            block(SCREENED, &[&outline[..], b"1"].concat()),
        ];
        for wire in frames.map(|frame| block(ZSTD, &frame)).into_iter().chain(others) {
            let mut decoder = Decoder::default();
            decoder.push(&wire);
            assert_eq!(decoder.next(), Err(StreamError::Corrupt));
        }
    }
}
