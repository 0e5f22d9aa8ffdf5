//! Recognises credentials by their names. A text that is derived from a credential is secret too.

use std::borrow::Cow;
use std::sync::LazyLock;

use aho_corasick::{AhoCorasick, AhoCorasickKind};

use crate::transformation::{PercentEncoding, percent_decode};

const MAX_PLAIN_NAME_BYTES: usize = 200;
/// How many layers of percent-encoding are undone. A URL in the query of another URL is encoded once more.
const MAX_ENCODINGS: usize = 4;

static WORDS: LazyLock<Option<AhoCorasick>> = LazyLock::new(|| {
    let words = [
        "assertion",
        "auth",
        "bearer",
        "card",
        "cookie",
        "cred",
        "csrf",
        "cvc",
        "cvv",
        "iban",
        "jwt",
        "key",
        "otp",
        "pass",
        "private",
        "pwd",
        "saml",
        "secret",
        "sess",
        "signature",
        "ticket",
        "token",
        "verifier",
        "xsrf",
    ];
    AhoCorasick::builder()
        .ascii_case_insensitive(true)
        .kind(Some(AhoCorasickKind::DFA))
        .prefilter(false)
        .build(words)
        .ok()
});

/// Returns whether the value with this name may be a credential.
pub(super) fn is_secret_name(name: &[u8]) -> bool {
    let last = name
        .strip_suffix(b"]")
        .unwrap_or(name)
        .rsplit(|byte| b".[-_".contains(byte))
        .next()
        .unwrap_or(name);
    let is_short = ["code", "pin", "pw", "sid", "sig", "ssn"]
        .iter()
        .any(|word| last.eq_ignore_ascii_case(word.as_bytes()));
    is_short || WORDS.as_ref().is_none_or(|words| words.is_match(name))
}

/// Returns whether a name may hold its value too, as when JSON is sent as a form.
pub(super) fn may_contain_value(name: &[u8]) -> bool {
    name.len() > MAX_PLAIN_NAME_BYTES || name.iter().any(|byte| b"\"':= >".contains(byte))
}

/// Returns whether an unparsed text, such as a `Referer` or a message, may contain a credential.
pub(super) fn may_contain_secret(text: &[u8]) -> bool {
    let mut text = Cow::Borrowed(text);
    for _ in 0..MAX_ENCODINGS {
        if text.contains(&b'%') {
            let mut decoded = Vec::with_capacity(text.len());
            percent_decode(&text, PercentEncoding::Form, &mut decoded);
            text = decoded.into();
        }
    }
    let mut segments = text.split_inclusive(|byte| b"=:>".contains(byte));
    // The last segment is followed by no value, so it cannot name a credential.
    segments.next_back();
    segments.any(|segment| {
        let is_name = |byte: &u8| byte.is_ascii_alphanumeric() || b"._-[]".contains(byte);
        let name = segment.rsplit(|byte| !is_name(byte)).find(|word| !word.is_empty());
        name.is_some_and(is_secret_name)
    })
}
