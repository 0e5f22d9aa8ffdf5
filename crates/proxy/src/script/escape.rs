//! Percent-encoding as nginx does it, for the values that scripts build.

use http::HeaderValue;
use percent_encoding::{AsciiSet, CONTROLS, NON_ALPHANUMERIC, percent_encode};

/// The bytes that may stand nowhere in a request's target.
const IN_TARGET: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'#').add(b'<').add(b'>').add(b'`');
const IN_PATH: &AsciiSet =
    &IN_TARGET.add(b'%').add(b'?').add(b'\\').add(b'^').add(b'{').add(b'|').add(b'}');
const IN_QUERY: &AsciiSet = &IN_PATH.add(b'&').add(b'+').add(b';');
const IN_COMPONENT: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

pub(super) fn path(decoded: &[u8]) -> String {
    percent_encode(decoded, IN_PATH).to_string()
}

pub(super) fn query_value(decoded: &[u8]) -> String {
    percent_encode(decoded, IN_QUERY).to_string()
}

pub(super) fn component(decoded: &[u8]) -> String {
    percent_encode(decoded, IN_COMPONENT).to_string()
}

/// Encodes only what would break the request line, in a text that is otherwise encoded already.
pub(super) fn target(text: &[u8]) -> String {
    percent_encode(text, IN_TARGET).to_string()
}

/// Encodes control characters, so that a decoded path cannot end a header.
pub(super) fn header_value(text: &[u8]) -> HeaderValue {
    let mut safe = Vec::with_capacity(text.len());
    for byte in text.trim_ascii() {
        match byte.is_ascii_control() && *byte != b'\t' {
            true => safe.extend(percent_encoding::percent_encode_byte(*byte).bytes()),
            false => safe.push(*byte),
        }
    }
    HeaderValue::from_bytes(&safe).unwrap_or(const { HeaderValue::from_static("") })
}

/// Decodes the printable characters before the query of a redirect, as nginx does after a rewrite.
pub(super) fn decode_redirect(url: &[u8]) -> Vec<u8> {
    let mut decoded = Vec::with_capacity(url.len());
    let mut rest = url;
    while let [first, after @ ..] = rest
        && decoded.last() != Some(&b'?')
    {
        let digits = after.get(..2).filter(|digits| digits.iter().all(u8::is_ascii_hexdigit));
        let escaped = digits
            .and_then(|digits| u8::from_str_radix(str::from_utf8(digits).ok()?, 16).ok())
            .filter(|byte| *first == b'%' && (b'&'..0x7f).contains(byte));
        decoded.push(escaped.unwrap_or(*first));
        rest = &after[if escaped.is_some() { 2 } else { 0 }..];
    }
    decoded.extend(rest);
    decoded
}
