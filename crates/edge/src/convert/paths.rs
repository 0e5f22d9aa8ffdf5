//! Writes the proxy's path matches as those of an HTTPRoute.

use std::fmt::Write;

use serde_json::{Value, json};
use towline_proxy::{PathMatch, path};

use crate::gateway::{PathRank, pattern_rank};
use crate::ingress::literal_start;

/// The limit of the CRD on a path.
const MAX_BYTES: usize = 1024;
const PATTERN: &str = "RegularExpression";

pub(super) struct ConvertedPath {
    pub(super) kind: &'static str,
    pub(super) value: String,
    pub(super) rank: PathRank,
}

/// Returns whether the CRD takes this text as an exact path or a prefix.
fn is_plain(text: &str) -> bool {
    let is_allowed =
        |byte: u8| byte.is_ascii_alphanumeric() || b"-/._~!$&'()*+,;=:@%".contains(&byte);
    let has_odd_segment = text.split('/').any(|segment| matches!(segment, "." | ".."));
    text.bytes().all(is_allowed)
        && !text.contains("//")
        && !text.contains("%2F")
        && !has_odd_segment
}

/// Escapes no more than is needed, since an expression ranks by its length.
fn escaped(text: &[u8]) -> String {
    text.iter().fold(String::new(), |mut all, byte| {
        let _ = match char::from(*byte) {
            sign if r"\.+*?()|[]{}^$".contains(sign) => write!(all, "\\{sign}"),
            plain if plain.is_ascii_graphic() => write!(all, "{plain}"),
            _ => write!(all, "\\x{byte:02x}"),
        };
        all
    })
}

/// Returns the expression as an Ingress had it, without what the edge has put around it.
fn written(compiled: &str) -> &str {
    let grouped = compiled.strip_prefix("(?s)^(?:").and_then(|rest| rest.strip_suffix(')'));
    grouped.or(compiled.strip_prefix('^')).unwrap_or(compiled)
}

impl ConvertedPath {
    fn pattern(value: String) -> Self {
        Self { kind: PATTERN, rank: pattern_rank(&value), value }
    }

    /// Converts a match, unless its text is too long for an HTTPRoute.
    pub(super) fn new(test: &PathMatch) -> Option<Self> {
        let encoded =
            |text: &[u8]| Some(path::encode(text, false).to_string()).filter(|text| is_plain(text));
        let converted = match test {
            PathMatch::Prefix(text) | PathMatch::StartsWith(text) if text.is_empty() => {
                Self { kind: "PathPrefix", value: "/".to_owned(), rank: PathRank::of_prefix(0) }
            }
            PathMatch::Exact(text) => match encoded(text) {
                Some(value) => Self { kind: "Exact", value, rank: PathRank::Exact },
                None => Self::pattern(escaped(text)),
            },
            PathMatch::Prefix(text) => match encoded(text) {
                Some(value) => {
                    Self { kind: "PathPrefix", value, rank: PathRank::of_prefix(text.len()) }
                }
                None => Self::pattern(format!("{}(/.*)?", escaped(text))),
            },
            PathMatch::StartsWith(text) => Self::pattern(format!("{}.*", escaped(text))),
            PathMatch::StartsWithIgnoringCase(text) => {
                Self::pattern(format!("(?i){}.*", escaped(text)))
            }
            PathMatch::Regex { regex, .. } => Self::pattern(match written(regex.as_str()) {
                text if literal_start(text).is_empty() => format!("(?i)(?:{text}).*"),
                text => format!("(?i){text}.*"),
            }),
        };
        Some(converted).filter(|converted| converted.value.len() <= MAX_BYTES)
    }

    pub(super) fn is_pattern(&self) -> bool {
        self.kind == PATTERN
    }

    pub(super) fn to_json(&self) -> Value {
        json!({"type": self.kind, "value": self.value})
    }
}

pub(super) fn matches_everything(test: &PathMatch) -> bool {
    matches!(test, PathMatch::Prefix(text) | PathMatch::StartsWith(text) if text.is_empty())
}

/// Returns whether some path matches both, as far as their literal starts show.
pub(super) fn overlap(one: &PathMatch, other: &PathMatch) -> bool {
    fn start(test: &PathMatch) -> &[u8] {
        match test {
            PathMatch::Regex { regex, .. } => literal_start(written(regex.as_str())).as_bytes(),
            PathMatch::Exact(text)
            | PathMatch::Prefix(text)
            | PathMatch::StartsWith(text)
            | PathMatch::StartsWithIgnoringCase(text) => text,
        }
    }
    let may_match = |test: &PathMatch, path: &[u8]| match test {
        PathMatch::Regex { .. } => {
            path.to_ascii_lowercase().starts_with(&start(test).to_ascii_lowercase())
        }
        _ => test.matches(path),
    };
    may_match(one, start(other)) || may_match(other, start(one))
}
