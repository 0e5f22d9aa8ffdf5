//! Stand-ins, which take the place of secrets in a render whose result is shown.
//!
//! A stand-in changes when its secret does, and tells nothing else to someone who lacks the key. It is valid
//! as base64, as a DNS label and as a label's value.

use towline_api::objects::REDACTED;

const PREFIX: &str = "hidden";
const DIGITS: usize = 10;
/// The prefix in base64, and the length of the digits in base64.
const ENCODED_PREFIX: &str = "aGlkZGVu";
const ENCODED_REST: usize = DIGITS.div_ceil(3) * 4;

/// Returns the stand-in for a text.
pub fn stand_in(key: &[u8], secret: &[u8]) -> String {
    format!("{PREFIX}{}", hex::encode(&towline_pki::hmac_sha256(key, secret).0[..DIGITS / 2]))
}

/// Returns the stand-in for a number. It is valid as a port.
pub fn number_stand_in(key: &[u8], secret: &[u8]) -> i64 {
    let [high, low, ..] = towline_pki::hmac_sha256(key, secret).0;
    10_000 + i64::from(u16::from_be_bytes([high, low])) % 50_000
}

/// Replaces each stand-in in a text by `(hidden)`, and also each that a template has encoded in base64.
pub fn hide_stand_ins(text: &str) -> String {
    let is_rest = |rest: &str| rest.is_ascii() && rest.ends_with("==");
    let text = replace_words(text, ENCODED_PREFIX, ENCODED_REST, is_rest, |_| REDACTED);
    replace_stand_ins(&text, |_| REDACTED)
}

/// Replaces each stand-in in a text by what `replacement` gives for it.
pub fn replace_stand_ins<'a>(text: &str, replacement: impl Fn(&str) -> &'a str) -> String {
    let is_rest = |rest: &str| rest.bytes().all(|byte| byte.is_ascii_hexdigit());
    replace_words(text, PREFIX, DIGITS, is_rest, replacement)
}

/// Replaces each word that is `prefix` and then `length` bytes which `is_rest` accepts.
fn replace_words<'a>(
    text: &str,
    prefix: &str,
    length: usize,
    is_rest: impl Fn(&str) -> bool,
    replacement: impl Fn(&str) -> &'a str,
) -> String {
    let mut pieces = text.split(prefix);
    let mut shown = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        match piece.split_at_checked(length) {
            Some((rest, after)) if is_rest(rest) => {
                shown.extend([replacement(&[prefix, rest].concat()), after]);
            }
            _ => shown.extend([prefix, piece]),
        }
    }
    shown
}
