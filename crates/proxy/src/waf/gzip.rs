//! Unpacks a request's body, so that the rules see what the backend will.

use std::io::Read;

use bytes::Bytes;
use flate2::bufread::MultiGzDecoder;
use http::{HeaderMap, header};

use super::memory::{MemoryAccount, OutOfMemory};

/// Returns whether the body is compressed exactly once, with gzip.
pub(crate) fn is_packed(headers: &HeaderMap) -> bool {
    let mut codings = headers.get_all(header::CONTENT_ENCODING).into_iter();
    let is_gzip = |coding: &[u8]| {
        coding.eq_ignore_ascii_case(b"gzip") || coding.eq_ignore_ascii_case(b"x-gzip")
    };
    codings.next().is_some_and(|coding| is_gzip(coding.as_bytes())) && codings.next().is_none()
}

/// Returns whether the body is a form, which is forwarded decompressed. A backend that ignores
/// `Content-Encoding` would find a form's fields anywhere in the compressed bytes, such as in gzip's
/// comment, which the rules never see.
pub(crate) fn is_form(headers: &HeaderMap) -> bool {
    let media =
        headers.get(header::CONTENT_TYPE).map(|media| media.as_bytes().to_ascii_lowercase());
    media.is_some_and(|media| {
        media.starts_with(b"application/x-www-form-urlencoded") || media.starts_with(b"multipart/")
    })
}

pub(crate) struct Unpacked {
    pub(crate) body: Bytes,
    /// Whether the body ends early, at bytes that are not gzip.
    pub(crate) is_broken: bool,
}

/// Decompresses a body, and stops once the result has more than `limit` bytes.
pub(crate) fn unpack(
    packed: &[u8],
    limit: usize,
    account: &MemoryAccount,
) -> Result<Unpacked, OutOfMemory> {
    let mut decoder = MultiGzDecoder::new(packed).take(limit as u64 + 1);
    let mut buffer = account.buffer();
    let mut piece = vec![0; 32 << 10];
    loop {
        match decoder.read(&mut piece) {
            Ok(count @ 1..) => buffer.add(&piece[..count])?,
            end => return Ok(Unpacked { body: buffer.freeze(), is_broken: end.is_err() }),
        }
    }
}
