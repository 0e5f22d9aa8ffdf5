//! The operators that need nothing compiled.

use memchr::{memchr_iter, memmem};

use super::error::ArgumentError;
use crate::diagnostic::quoted;

pub(super) fn contains(text: &[u8], part: &[u8]) -> bool {
    memmem::find(text, part).is_some()
}

pub(super) fn contains_word(text: &[u8], word: &[u8]) -> bool {
    let is_edge =
        |byte: Option<&u8>| byte.is_none_or(|byte| !byte.is_ascii_alphanumeric() && *byte != b'_');
    let mut spans = memmem::find_iter(text, word).map(|start| start..start + word.len());
    spans.any(|span| is_edge(text[..span.start].last()) && is_edge(text.get(span.end)))
}

pub(super) fn has_bad_escape(value: &[u8]) -> bool {
    let is_hex = |pair: &[u8]| pair.iter().all(u8::is_ascii_hexdigit);
    memchr_iter(b'%', value).any(|at| !value.get(at + 1..at + 3).is_some_and(is_hex))
}

/// Parses a list such as `9,10,32-126` into a table of the allowed bytes.
pub(super) fn byte_ranges(text: &str) -> Result<Box<[bool; 256]>, ArgumentError> {
    let mut allowed = Box::new([false; 256]);
    for range in text.split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        match (first.trim().parse::<u8>(), last.trim().parse::<u8>()) {
            (Ok(first), Ok(last)) if first <= last => {
                allowed[usize::from(first)..=usize::from(last)].fill(true)
            }
            _ => return Err(ArgumentError::InvalidByteRange { range: quoted(range) }),
        }
    }
    Ok(allowed)
}
