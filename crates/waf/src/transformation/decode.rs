//! Transformations that undo an encoding. An invalid escape stays as it is.

use std::io::Write;

use super::UnicodeMap;
use super::strip::is_space;

/// Copies `text` to `out`. At each byte for which `is_start` holds, `escape` may write a replacement, and
/// return how many bytes it has consumed.
pub(super) fn rewrite(
    mut text: &[u8],
    out: &mut Vec<u8>,
    is_start: impl Fn(u8) -> bool,
    mut escape: impl FnMut(&[u8], &mut Vec<u8>) -> Option<usize>,
) {
    while let Some(at) = text.iter().position(|byte| is_start(*byte)) {
        out.extend_from_slice(&text[..at]);
        let taken = escape(&text[at..], out).unwrap_or_else(|| {
            out.push(text[at]);
            1
        });
        text = &text[at + taken..];
    }
    out.extend_from_slice(text);
}

/// Works like [`rewrite`], for escapes that each give one byte.
fn unescape(
    text: &[u8],
    out: &mut Vec<u8>,
    start: u8,
    escape: impl Fn(&[u8]) -> Option<(u8, usize)>,
) {
    rewrite(
        text,
        out,
        |byte| byte == start,
        |rest, out| {
            let (byte, taken) = escape(&rest[1..])?;
            out.push(byte);
            Some(1 + taken)
        },
    );
}

fn digits(text: &[u8], max: usize, radix: u32) -> &[u8] {
    &text[..text.iter().take(max).take_while(|byte| char::from(**byte).is_digit(radix)).count()]
}

fn exactly(text: &[u8], count: usize) -> Option<&[u8]> {
    Some(digits(text, count, 16)).filter(|digits| digits.len() == count)
}

fn value(digits: &[u8], radix: u32) -> u32 {
    let digit = |byte: &u8| char::from(*byte).to_digit(radix).unwrap_or(0);
    digits.iter().fold(0, |sum: u32, byte| sum.wrapping_mul(radix).wrapping_add(digit(byte)))
}

pub(super) fn low_byte(digits: &[u8], radix: u32) -> u8 {
    value(digits, radix).to_le_bytes()[0]
}

/// Maps full-width ASCII to ASCII, and any other character to its low byte.
fn narrow(code: u32) -> u8 {
    code.to_le_bytes()[0] + if (0xff01..0xff5f).contains(&code) { 0x20 } else { 0 }
}

#[derive(Clone, Copy)]
pub(crate) enum PercentEncoding<'a> {
    Path,
    /// `+` is a space.
    Form,
    /// `%uXXXX` is a character too.
    Wide(&'a UnicodeMap),
}

/// Appends the decoded text to `out`, and returns whether every `%` began a valid escape.
pub(crate) fn percent_decode(text: &[u8], kind: PercentEncoding<'_>, out: &mut Vec<u8>) -> bool {
    let has_plus = !matches!(kind, PercentEncoding::Path);
    let mut is_valid = true;
    rewrite(
        text,
        out,
        |byte| byte == b'%' || (has_plus && byte == b'+'),
        |rest, out| {
            let escape = match (rest, kind) {
                ([b'+', ..], _) => Some((b' ', 1)),
                ([_, b'u' | b'U', rest @ ..], PercentEncoding::Wide(unicode_map)) => {
                    exactly(rest, 4).map(|digits| {
                        let code = value(digits, 16);
                        let fit = u16::try_from(code).ok().and_then(|code| unicode_map.get(&code));
                        (fit.copied().unwrap_or(narrow(code)), 6)
                    })
                }
                _ => exactly(&rest[1..], 2).map(|digits| (low_byte(digits, 16), 3)),
            };
            is_valid &= escape.is_some();
            out.push(escape?.0);
            Some(escape?.1)
        },
    );
    is_valid
}

pub(super) fn html(text: &[u8], out: &mut Vec<u8>) {
    unescape(text, out, b'&', |rest| {
        let number = |skipped: usize, radix| {
            let digits = digits(&rest[skipped..], usize::MAX, radix);
            (!digits.is_empty()).then(|| (low_byte(digits, radix), skipped + digits.len()))
        };
        let (byte, taken) = match rest {
            [b'#', b'x' | b'X', ..] => number(2, 16)?,
            [b'#', ..] => number(1, 10)?,
            _ => {
                let name = &rest
                    [..rest.iter().take(5).take_while(|byte| byte.is_ascii_alphanumeric()).count()];
                let known =
                    [("quot", b'"'), ("amp", b'&'), ("lt", b'<'), ("gt", b'>'), ("nbsp", 0xa0)];
                (
                    known.iter().find(|row| name.eq_ignore_ascii_case(row.0.as_bytes()))?.1,
                    name.len(),
                )
            }
        };
        Some((byte, taken + usize::from(rest.get(taken) == Some(&b';'))))
    });
}

/// Returns the byte that a backslash and `letter` stand for in C.
fn control(letter: u8) -> u8 {
    b"abtnvfr".iter().zip(7..).find(|pair| *pair.0 == letter).map_or(letter, |pair| pair.1)
}

pub(super) fn javascript(text: &[u8], out: &mut Vec<u8>) {
    unescape(text, out, b'\\', |rest| {
        Some(match *rest.first()? {
            b'u' if let Some(digits) = exactly(&rest[1..], 4) => (narrow(value(digits, 16)), 5),
            b'x' if let Some(digits) = exactly(&rest[1..], 2) => (low_byte(digits, 16), 3),
            first @ b'0'..=b'7' => {
                let digits = digits(rest, if first > b'3' { 2 } else { 3 }, 8);
                (low_byte(digits, 8), digits.len())
            }
            letter => (control(letter), 1),
        })
    });
}

pub(super) fn c_escapes(text: &[u8], out: &mut Vec<u8>) {
    unescape(text, out, b'\\', |rest| {
        Some(match *rest.first()? {
            b'x' | b'X' if let Some(digits) = exactly(&rest[1..], 2) => (low_byte(digits, 16), 3),
            b'0'..=b'7' => (low_byte(digits(rest, 3, 8), 8), digits(rest, 3, 8).len()),
            letter => (control(letter), 1),
        })
    });
}

pub(super) fn css(text: &[u8], out: &mut Vec<u8>) {
    rewrite(
        text,
        out,
        |byte| byte == b'\\',
        |rest, out| match digits(&rest[1..], 6, 16) {
            [] => {
                out.extend(rest.get(1).filter(|byte| **byte != b'\n'));
                Some(rest.len().min(2))
            }
            digits => {
                out.push(narrow(value(digits, 16)));
                let end = 1 + digits.len();
                Some(end + usize::from(rest.get(end).copied().is_some_and(is_space)))
            }
        },
    );
}

pub(super) fn sql_hex(text: &[u8], out: &mut Vec<u8>) {
    rewrite(
        text,
        out,
        |byte| byte == b'0',
        |rest, out| {
            let [_, b'x' | b'X', rest @ ..] = rest else { return None };
            let (pairs, _) = digits(rest, usize::MAX, 16).as_chunks::<2>();
            out.extend(pairs.iter().map(|pair| low_byte(pair, 16)));
            (!pairs.is_empty()).then_some(2 + 2 * pairs.len())
        },
    );
}

/// Rewrites UTF-8 sequences as `%uXXXX`. Overlong forms count too, because they are used to evade filters.
/// A lone leading byte is dropped.
pub(super) fn utf8_to_escapes(text: &[u8], out: &mut Vec<u8>) {
    rewrite(
        text,
        out,
        |byte| (0xc0..0xf8).contains(&byte),
        |rest, out| {
            let length = rest[0].leading_ones() as usize;
            let Some(tail) =
                rest.get(1..length).filter(|tail| tail.iter().all(|byte| byte >> 6 == 2))
            else {
                return Some(1);
            };
            let first = u32::from(rest[0] & 0x7f >> length);
            let code = tail.iter().fold(first, |code, byte| code << 6 | u32::from(byte & 0x3f));
            write!(out, "%u{code:04x}").ok().map(|()| length)
        },
    );
}

fn sextet(byte: u8) -> Option<u8> {
    match byte {
        b'A'..=b'Z' => Some(byte - b'A'),
        b'a'..=b'z' => Some(byte - b'a' + 26),
        b'0'..=b'9' => Some(byte - b'0' + 52),
        b'+' => Some(62),
        b'/' => Some(63),
        _ => None,
    }
}

/// Decodes base64, and skips every byte that is not in its alphabet.
pub(super) fn any_base64(text: &[u8], out: &mut Vec<u8>) {
    let mut bits = 0_u16;
    let mut count = 0;
    for sextet in text.iter().copied().filter_map(sextet) {
        bits = bits << 6 | u16::from(sextet);
        count += 6;
        if count >= 8 {
            count -= 8;
            out.push((bits >> count).to_le_bytes()[0]);
        }
    }
}

/// Decodes base64 strictly. Invalid text gives nothing, and a last group without its padding is dropped.
pub(super) fn base64(text: &[u8], out: &mut Vec<u8>) {
    let mut count = 0;
    let mut padding = 0;
    for byte in text.trim_ascii_end().iter().filter(|byte| !matches!(byte, b'\r' | b'\n')) {
        match (sextet(*byte), byte) {
            (Some(_), _) if padding == 0 => count += 1,
            (_, b'=') if padding < 2 => padding += 1,
            _ => return,
        }
    }
    any_base64(text, out);
    out.truncate((count + padding) / 4 * 3);
}
