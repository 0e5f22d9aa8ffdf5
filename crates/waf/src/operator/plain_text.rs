//! Recognises values that cannot be SQL injections, for a small part of what libinjection takes.
//!
//! With no keyword, quote, bracket or comment, a value's tokens are names, numbers, operators and punctuation.
//! No fingerprint consists of those alone.

use std::sync::LazyLock;

use foldhash::HashSet;
use libinjectionrs::sqli::sqli_data::SQL_KEYWORDS;

/// No word of a keyword is longer.
const MAX_WORD_BYTES: usize = 40;
const FINGERPRINT: u8 = b'F';

/// Every word of every keyword, in capitals.
static WORDS: LazyLock<HashSet<&[u8]>> = LazyLock::new(|| {
    let keywords = SQL_KEYWORDS.iter().filter(|keyword| keyword.token_type != FINGERPRINT);
    let words = keywords.flat_map(|keyword| keyword.word.as_bytes().split(|byte| !is_word(byte)));
    words.filter(|word| !word.is_empty()).collect()
});

pub(super) fn is_word(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || *byte == b'_'
}

/// Returns whether a word is a keyword or, if it may begin within a number, ends in one as `1e5union` does.
fn has_keyword(word: &[u8], may_begin_in_a_number: bool) -> bool {
    let end = &word[word.len().saturating_sub(MAX_WORD_BYTES)..];
    let mut capitals = [0; MAX_WORD_BYTES];
    let capitals = &mut capitals[..end.len()];
    capitals.copy_from_slice(end);
    capitals.make_ascii_uppercase();
    let starts = if may_begin_in_a_number { end.len() } else { end.len().min(1) };
    (0..starts).any(|start| !capitals[start].is_ascii_digit() && WORDS.contains(&capitals[start..]))
}

pub(super) fn is_plain_text(value: &[u8]) -> bool {
    let is_harmless = |byte: &u8| {
        is_word(byte)
            || matches!(byte, b' ' | b'.' | b',' | b':' | b';' | b'/' | b'=' | b'+' | b'-')
    };
    if !value.iter().all(is_harmless) || value.windows(2).any(|pair| pair == b"--") {
        return false;
    }
    let mut start = 0;
    value.split(|byte| !is_word(byte)).all(|word| {
        let follows_a_fraction = matches!(value[..start], [.., b'0'..=b'9', b'.']);
        start += word.len() + 1;
        !has_keyword(word, follows_a_fraction || word.first().is_some_and(u8::is_ascii_digit))
    })
}

#[cfg(test)]
mod tests {
    use libinjectionrs::sqli::{SqliFlags, SqliState};

    use super::*;

    #[test]
    fn no_fingerprint_is_made_of_plain_tokens() {
        let fingerprints = SQL_KEYWORDS.iter().filter(|keyword| keyword.token_type == FINGERPRINT);
        let fingerprints = Vec::from_iter(fingerprints.map(|keyword| &keyword.word[1..]));
        let is_plain = |tokens: &&&str| tokens.chars().all(|token| "N1O.,:;".contains(token));
        assert!(fingerprints.len() > 8000);
        assert_eq!(fingerprints.iter().find(is_plain), None);
        assert!(WORDS.iter().all(|word| word.len() < MAX_WORD_BYTES && !word[0].is_ascii_digit()));
    }

    #[test]
    fn libinjection_finds_nothing_in_plain_text() {
        let pieces =
            "1|0|5|0x|0b|e|f|d|u|a|x_|.|.| | | |,|:|;|/|=|+|-|union|select|or|and|sleep|into|(|'";
        let pieces = Vec::from_iter(pieces.split('|'));
        let mut random = fastrand::Rng::with_seed(1);
        let (mut plain, mut injections) = (0, 0);
        for _ in 0..100_000 {
            let value =
                String::from_iter((0..random.u8(1..9)).map(|_| *random.choice(&pieces).unwrap()));
            let is_injection = SqliState::new(value.as_bytes(), SqliFlags::FLAG_NONE).detect();
            let is_plain = is_plain_text(value.as_bytes());
            assert!(!(is_plain && is_injection), "{value}");
            plain += usize::from(is_plain);
            injections += usize::from(is_injection);
        }
        assert!(plain > 20_000 && injections > 100, "{plain} {injections}");
        for value in ["1e5union select 1", "1.e5union select 1", "1.funion select 1", "1--"] {
            assert!(!is_plain_text(value.as_bytes()), "{value}");
        }
    }
}
