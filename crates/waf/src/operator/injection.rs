//! `@detectSQLi` and `@detectXSS`, built on libinjection's Rust port and corrected where the port departs
//! from the original.

use libinjectionrs::sqli::{SqliFlags, SqliState};
use libinjectionrs::xss::{Html5Flags, Html5State, TokenType};
use memchr::memmem;

use super::plain_text::{is_plain_text, is_word};
use crate::budget::{Budget, BudgetExceeded};

/// The cost of each byte. Both detectors read a value in up to five contexts.
const UNITS_PER_BYTE: usize = 50;

/// Returns the extra cost of a value. The port rereads a word from each dot and backtick in it.
fn rereading(value: &[u8]) -> usize {
    let words = value.split(|byte| b" ,()=;\t\r\n".contains(byte));
    words
        .map(|word| word.len().saturating_mul(memchr::memchr2_iter(b'.', b'`', word).count()))
        .sum()
}

fn fingerprint(value: &[u8]) -> Option<String> {
    let mut state = SqliState::new(value, SqliFlags::FLAG_NONE);
    state.detect().then(|| state.fingerprint_string())
}

pub(super) fn sql_fingerprint(
    value: &[u8],
    budget: &mut Budget,
) -> Result<Option<String>, BudgetExceeded> {
    // One word or number is one token, and no fingerprint is that short.
    let is_one_token = match value.first() {
        Some(b'0'..=b'9') => value.iter().all(u8::is_ascii_digit),
        _ => value.iter().all(is_word),
    };
    if is_one_token {
        return Ok(None);
    }
    budget.read(value.len() * UNITS_PER_BYTE)?;
    if is_plain_text(value) {
        return Ok(None);
    }
    budget.read(rereading(value))?;
    if let Some(found) = fingerprint(value) {
        return Ok(Some(found));
    }
    // In a fingerprint of three tokens, the port knows INTO only in capitals.
    let is_into = |part: &[u8]| part.eq_ignore_ascii_case(b"into");
    if !value.windows(4).any(is_into) {
        return Ok(None);
    }
    let mut changed = value.to_vec();
    for start in memmem::find_iter(&value.to_ascii_lowercase(), b"into") {
        changed[start..start + 4].make_ascii_uppercase();
    }
    Ok(fingerprint(&changed))
}

/// Returns whether the value sets any attribute named `on...`. The port knows only a fixed list of event
/// handlers, and browsers keep adding more.
fn has_handler(value: &[u8], context: Html5Flags) -> bool {
    let mut state = Html5State::new(value, context);
    let mut is_handler = false;
    while state.next() {
        if is_handler && state.token_type == TokenType::AttrValue {
            return true;
        }
        let token = state.token_start.get(..state.token_len).unwrap_or_default();
        is_handler = state.token_type == TokenType::AttrName
            && token.len() >= 5
            && token[..2].eq_ignore_ascii_case(b"on");
    }
    false
}

pub(super) fn is_xss(value: &[u8], budget: &mut Budget) -> Result<bool, BudgetExceeded> {
    budget.read(value.len() * UNITS_PER_BYTE)?;
    let contexts = [
        Html5Flags::DataState,
        Html5Flags::ValueNoQuote,
        Html5Flags::ValueSingleQuote,
        Html5Flags::ValueDoubleQuote,
        Html5Flags::ValueBackQuote,
    ];
    let may_have_handler = || value.windows(2).any(|pair| pair.eq_ignore_ascii_case(b"on"));
    Ok(libinjectionrs::detect_xss(value).is_injection()
        || may_have_handler() && contexts.into_iter().any(|context| has_handler(value, context)))
}
