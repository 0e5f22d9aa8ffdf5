//! Follows where HTTP/1 requests begin and end in a connection's bytes.
//!
//! hyper drops a `Content-Length` that comes with a `Transfer-Encoding`, and does not say so. A proxy
//! in front may have gone by that length, so the edge looks for itself, and refuses the request.
//! Knowing where a request begins, it also escapes the bytes of a target that hyper would refuse.

use http::Uri;

use crate::http2::Frames;
use crate::target::{RawTarget, RawTargets, RequestLines};

/// How much of each line is kept. The start of a line is enough to follow the framing.
const KEPT_BYTES: usize = 64;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
enum RequestState {
    #[default]
    Between,
    Head {
        length: Option<u64>,
        is_chunked: bool,
    },
    Body(u64),
    ChunkSize,
    /// The bytes left of a chunk, including the line break after it.
    Chunk(u64),
    Trailers,
    /// HTTP/2, whose frames [`Frames`] follows.
    Http2,
    /// Another protocol after an upgrade, or something that hyper will refuse.
    Opaque,
}

/// A parser that follows one client connection's bytes before hyper reads them.
#[derive(Default)]
pub struct Framing {
    state: RequestState,
    /// The start of a line that has come in pieces.
    line: Vec<u8>,
    request_lines: RequestLines,
    frames: Option<Box<Frames>>,
    targets: RawTargets,
    /// Whether a request had two lengths, or chunks that could not be followed.
    pub is_ambiguous: bool,
}

fn field<'a>(line: &'a [u8], name: &[u8]) -> Option<&'a [u8]> {
    let (start, value) = line.split_at_checked(name.len())?;
    start.eq_ignore_ascii_case(name).then_some(value)
}

fn number(text: &[u8], radix: u32) -> Option<u64> {
    u64::from_str_radix(str::from_utf8(text.trim_ascii()).ok()?, radix).ok()
}

impl Framing {
    /// Returns the original target of the request that hyper has just parsed, if that target was
    /// escaped.
    pub fn raw_target(&mut self, uri: &Uri) -> Option<RawTarget> {
        self.targets.take(uri)
    }

    /// Stops parsing, because the connection has switched to another protocol.
    pub fn abandon(&mut self) {
        self.state = RequestState::Opaque;
    }

    /// Returns whether the client has begun with HTTP/2's preface.
    pub fn is_http2(&self) -> bool {
        self.state == RequestState::Http2
    }

    /// Returns whether an HTTP/1 request's head has begun and has not yet ended.
    pub fn is_in_a_head(&self) -> bool {
        matches!(self.state, RequestState::Head { .. })
            || self.state == RequestState::Between && !self.line.is_empty()
    }

    /// Takes the next bytes, and returns what hyper must get in their place, if that differs.
    ///
    /// Some bytes may be held back. After a replacement that is not empty, call this again with no
    /// bytes before reading more.
    pub fn follow(&mut self, all: &[u8]) -> Option<Vec<u8>> {
        let mut bytes = all;
        let mut replaced = None::<Vec<u8>>;
        while !bytes.is_empty() && self.state != RequestState::Http2 {
            let is_request_line = self.state == RequestState::Between;
            let taken = match &mut self.state {
                RequestState::Opaque => bytes.len(),
                RequestState::Body(left) | RequestState::Chunk(left) => {
                    let taken =
                        usize::try_from(*left).map_or(bytes.len(), |left| left.min(bytes.len()));
                    *left -= taken as u64;
                    self.state = match self.state {
                        RequestState::Body(0) => RequestState::Between,
                        RequestState::Chunk(0) => RequestState::ChunkSize,
                        unfinished => unfinished,
                    };
                    taken
                }
                _ => self.take_line(bytes),
            };
            let (piece, rest) = bytes.split_at(taken);
            let escaped = is_request_line
                .then(|| self.request_lines.escape(piece, &mut self.targets))
                .flatten();
            if escaped.is_some() || replaced.is_some() {
                let replaced =
                    replaced.get_or_insert_with(|| all[..all.len() - bytes.len()].to_vec());
                replaced.extend_from_slice(escaped.as_deref().unwrap_or(piece));
            }
            bytes = rest;
        }
        if self.state == RequestState::Http2 {
            let frames = self.frames.get_or_insert_with(|| Box::new(Frames::new()));
            let rewritten = frames.follow(bytes, &mut self.targets);
            if rewritten.is_some() || replaced.is_some() {
                let replaced =
                    replaced.get_or_insert_with(|| all[..all.len() - bytes.len()].to_vec());
                replaced.extend_from_slice(rewritten.as_deref().unwrap_or(bytes));
            }
        }
        replaced
    }

    fn take_line(&mut self, bytes: &[u8]) -> usize {
        let end = memchr::memchr(b'\n', bytes);
        let piece = &bytes[..end.unwrap_or(bytes.len()).min(KEPT_BYTES - self.line.len())];
        if end.is_some() && self.line.is_empty() {
            self.end_line(piece);
        } else {
            self.line.extend_from_slice(piece);
            if end.is_some() {
                let line = std::mem::take(&mut self.line);
                self.end_line(&line);
            }
        }
        end.map_or(bytes.len(), |end| end + 1)
    }

    fn end_line(&mut self, line: &[u8]) {
        let is_blank = matches!(line, b"" | b"\r");
        self.state = match self.state {
            RequestState::Between if line.starts_with(b"PRI * HTTP/2") => RequestState::Http2,
            RequestState::Between if !is_blank => {
                RequestState::Head { length: None, is_chunked: false }
            }
            RequestState::Head { length, is_chunked } if is_blank => {
                self.is_ambiguous |= is_chunked && length.is_some();
                match length {
                    _ if is_chunked => RequestState::ChunkSize,
                    None | Some(0) => RequestState::Between,
                    Some(length) => RequestState::Body(length),
                }
            }
            RequestState::Head { length, is_chunked } => RequestState::Head {
                // A length too long to be read here counts as endless, so that no body is mistaken for a
                // head.
                length: field(line, b"content-length:")
                    .map(|text| {
                        number(text, 10).filter(|_| line.len() < KEPT_BYTES).unwrap_or(u64::MAX)
                    })
                    .or(length),
                is_chunked: is_chunked || field(line, b"transfer-encoding:").is_some(),
            },
            RequestState::ChunkSize => {
                let size = line.split(|byte| *byte == b';').next();
                // A size that fills the kept part of its line may have more digits beyond that part.
                match size.filter(|size| size.len() < KEPT_BYTES).and_then(|size| number(size, 16))
                {
                    Some(0) => RequestState::Trailers,
                    Some(size) => RequestState::Chunk(size.saturating_add(2)),
                    None => {
                        self.is_ambiguous = true;
                        RequestState::Opaque
                    }
                }
            }
            RequestState::Trailers if is_blank => RequestState::Between,
            same => same,
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_target_is_escaped_and_a_body_is_not_however_the_bytes_are_cut() {
        let sent = b"PUT /`?j=\"\xe9\" HTTP/1.1\r\nA: \"\r\nContent-Length: 7\r\n\r\nGET /<\nGET /> HTTP/1.1\r\n\r\n";
        let expected = "PUT /%60?j=%22%E9%22 HTTP/1.1\r\nA: \"\r\nContent-Length: 7\r\n\r\nGET /<\nGET /%3E HTTP/1.1\r\n\r\n";
        for size in 1..=sent.len() {
            let mut framing = Framing::default();
            let pieces =
                sent.chunks(size).map(|piece| framing.follow(piece).unwrap_or(piece.into()));
            assert_eq!(Vec::from_iter(pieces).concat(), expected.as_bytes(), "{size}");
            let raw = framing.raw_target(&Uri::from_static("/%60?j=%22%E9%22")).unwrap();
            let mut rewritten = Vec::new();
            raw.write(&Uri::from_static("/new?a=b&j=%22%E9%22"), &mut rewritten);
            assert_eq!(rewritten, b"/new?a=b&j=\"\xe9\"");
        }
    }

    #[test]
    fn two_lengths_are_seen_in_a_head_and_never_in_a_body_however_the_bytes_are_cut() {
        let both = "POST / HTTP/1.1\r\ncontent-LENGTH: 4\r\nTransfer-Encoding: chunked\r\n\r\n";
        let sound = format!(
            "GET / HTTP/1.1\r\nHost: a\r\n\r\n\r\nPUT / HTTP/1.1\r\nContent-Length: {0}\r\n\r\n{both}\
             PUT / HTTP/1.1\nTransfer-Encoding: chunked\n\n{0:x};a=b\r\n{both}\r\n0\r\nContent-Length: 1\r\n\r\n",
            both.len()
        );
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut framing = Framing::default();
            for (text, is_in_a_head, is_ambiguous) in
                [(&*sound, false, false), (&both[..3], true, false), (&both[3..], false, true)]
            {
                text.as_bytes()
                    .chunks(random.usize(1..90))
                    .for_each(|piece| _ = framing.follow(piece));
                assert_eq!(
                    (framing.is_in_a_head(), framing.is_ambiguous),
                    (is_in_a_head, is_ambiguous),
                    "seed {seed}"
                );
            }
        }
    }
}
