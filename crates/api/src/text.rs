//! Parsing and printing for the types that are written as text.

/// Text that breaks a rule of the type that it was parsed as. It is shown as one sentence.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum ParseError {
    /// The text is no secret, so the error repeats it.
    #[error("\"{value}\" is not a valid {what}: {rule}")]
    Value {
        /// What the text was meant to be, such as `cluster name`.
        what: Box<str>,
        /// The text, made printable.
        value: Box<str>,
        /// The rule that the text breaks.
        rule: Box<str>,
    },
    /// The error gives only the rule, since the text may hold a secret or is shown by the caller.
    #[error("{0}")]
    Rule(String),
}

impl ParseError {
    /// States the rule that was broken, without repeating the text.
    pub fn new(rule: impl Into<String>) -> Self {
        Self::Rule(rule.into())
    }

    /// Repeats `value`, which therefore must not be a secret.
    pub fn value(what: &str, value: &str, rule: &str) -> Self {
        Self::Value { what: what.into(), value: printable(value, 80).into(), rule: rule.into() }
    }
}

/// Blanks out tokens, which people paste where a name, a file or a URL belongs.
pub fn redact_tokens(text: &str) -> String {
    if !text.contains(['_', 'J']) {
        return text.to_owned();
    }
    let is_token_char = |c: char| c.is_ascii_alphanumeric() || "_-.".contains(c);
    let hide = |piece: &str| {
        let word = piece.trim_end_matches(|c| !is_token_char(c));
        // An ID token is three dotted parts, and the first is JSON in base64.
        let is_dotted = word.matches('.').count() >= 2;
        let prefixes = &["tl1_", "tlj1_", "eyJ"][..if is_dotted { 3 } else { 2 }];
        let found =
            prefixes.iter().filter_map(|prefix| Some(word.find(prefix)? + prefix.len())).min();
        // Only a tail that is longer than an id is hidden, so that a sentence about a token's format stays
        // whole.
        match found.filter(|start| word.len() - start > 16) {
            Some(start) => format!("{}…{}", &word[..start], &piece[word.len()..]),
            None => piece.to_owned(),
        }
    };
    text.split_inclusive(|c| !is_token_char(c)).map(hide).collect()
}

/// Makes outside text safe for a terminal or a log line, and cuts it at `max_chars`.
pub fn printable(text: &str, max_chars: usize) -> String {
    let mut out = String::new();
    for (count, c) in redact_tokens(text).chars().enumerate() {
        if count == max_chars {
            out.push('…');
            break;
        }
        let reorders = matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if c.is_control() || reorders {
            out.extend(c.escape_default());
        } else {
            out.push(c);
        }
    }
    out
}

/// Escapes the control characters that JSON allows as they are, and that a terminal would act on.
pub fn escape_controls_in_json(json: &str) -> std::borrow::Cow<'_, str> {
    let is_raw = |c: char| matches!(c, '\u{7f}'..='\u{9f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !json.contains(is_raw) {
        return json.into();
    }
    let mut escaped = String::with_capacity(json.len());
    for c in json.chars() {
        match is_raw(c) {
            true => escaped.push_str(&format!("\\u{:04x}", u32::from(c))),
            false => escaped.push(c),
        }
    }
    escaped.into()
}

/// Returns the name in `known` that `typed` is most likely a misspelling of, if any name is close.
pub fn closest_match<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let typed = typed.chars().take(100).collect::<String>().to_lowercase();
    let scored =
        known.into_iter().map(|name| (strsim::jaro_winkler(&typed, &name.to_lowercase()), name));
    scored
        .filter(|(score, _)| *score > 0.8)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, name)| name)
}

/// Implements serde and `JsonSchema` for a type as a string, through `FromStr` and either `Display` or a given
/// function.
#[doc(hidden)]
#[macro_export]
macro_rules! serde_as_text {
    ($type:ty) => {
        $crate::serde_as_text!($type, ToString::to_string);
    };
    ($type:ty, $text:path) => {
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
                to.serialize_str(&$text(self))
            }
        }

        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                String::deserialize(from)?.parse().map_err(serde::de::Error::custom)
            }
        }

        impl schemars::JsonSchema for $type {
            fn inline_schema() -> bool {
                true
            }

            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($type).into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!({"type": "string"})
            }
        }
    };
}

/// Defines a string newtype that can hold only text that `$valid` accepts.
#[macro_export]
macro_rules! checked_text {
    ($(#[$doc:meta])* $name:ident, $what:literal, $rule:literal, $valid:expr) => {
        $(#[$doc])*
        #[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(String);

        impl $name {
            /// Returns the text.
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl std::str::FromStr for $name {
            type Err = $crate::ParseError;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                let valid: fn(&str) -> bool = $valid;
                if valid(text) {
                    Ok(Self(text.to_owned()))
                } else {
                    Err($crate::ParseError::value($what, text, $rule))
                }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(&self.0)
            }
        }

        $crate::serde_as_text!($name);
    };
}

pub(crate) use {checked_text, serde_as_text};

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_never_pass() {
        assert_eq!(printable("a\x1b[2J\nb\u{202e}", 80), r"a\u{1b}[2J\nb\u{202e}");
    }

    #[test]
    fn a_misplaced_token_is_not_repeated() {
        let text = "cannot read 'a:tl1_0101010101010101_abab', tlj1_0101010101010101_ab_cd_e-f.9 or tl1_ID_SECRET";
        assert_eq!(printable(text, 80), "cannot read 'a:tl1_…', tlj1_… or tl1_ID_SECRET");
    }

    #[test]
    fn long_text_is_cut_between_characters() {
        assert_eq!(printable("ééé", 2), "éé…");
        assert_eq!(printable("éé", 2), "éé");
    }
}
