//! The patterns that a Grant matches a claim against.

use std::fmt;

use schemars::JsonSchema;
use serde::de::{Error, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::text::checked_text;

const MAX_ALTERNATIVES: usize = 256;

checked_text!(
    /// Text in which `*` stands for anything but `/`, and `**` for anything.
    Pattern,
    "pattern",
    "use 1 to 512 printable bytes, in which * stands for anything but /, and ** for anything",
    |text| (1..=512).contains(&text.len()) && !text.contains(char::is_control) && !text.contains("***")
);

impl Pattern {
    /// Returns the text before the first wildcard, or `None` if there is no wildcard.
    pub(super) fn before_wildcard(&self) -> Option<&str> {
        self.0.split_once('*').map(|(start, _)| start)
    }

    /// Whether the pattern matches all of `text`. The time is proportional to the product of the two lengths,
    /// whatever the wildcards.
    pub fn matches(&self, text: &str) -> bool {
        let Some(start) = self.before_wildcard() else { return self.0 == text };
        let Some(text) = text.strip_prefix(start).map(str::as_bytes) else { return false };
        let mut pattern = &self.0.as_bytes()[start.len()..];
        // `reached[n]` says whether the pattern so far matches the first `n` bytes of the text.
        let mut reached = vec![false; text.len() + 1];
        reached[0] = true;
        while let [first, rest @ ..] = pattern {
            let is_deep = *first == b'*' && rest.first() == Some(&b'*');
            pattern = &rest[usize::from(is_deep)..];
            if *first == b'*' {
                for (at, byte) in text.iter().enumerate() {
                    reached[at + 1] |= reached[at] && (is_deep || *byte != b'/');
                }
            } else {
                for (at, byte) in text.iter().enumerate().rev() {
                    reached[at + 1] = reached[at] && byte == first;
                }
                reached[0] = false;
            }
        }
        reached[text.len()]
    }
}

/// One pattern, or a list of alternatives. The list is never empty.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Patterns(Vec<Pattern>);

impl Patterns {
    /// Returns the alternatives.
    pub fn all(&self) -> &[Pattern] {
        &self.0
    }

    /// Whether any of the patterns matches any of the `values`.
    pub fn match_any(&self, values: &[String]) -> bool {
        self.0.iter().any(|pattern| values.iter().any(|value| pattern.matches(value)))
    }
}

impl Serialize for Patterns {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match &self.0[..] {
            [only] => only.serialize(to),
            all => all.serialize(to),
        }
    }
}

/// Also reads booleans and numbers as patterns, because people write `true` and ids without quotes.
struct Lenient;

impl<'de> Visitor<'de> for Lenient {
    type Value = Patterns;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a pattern in quotes, or a list of them")
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Patterns, E> {
        Ok(Patterns(vec![text.parse().map_err(E::custom)?]))
    }

    fn visit_bool<E: Error>(self, value: bool) -> Result<Patterns, E> {
        self.visit_str(&value.to_string())
    }

    fn visit_u64<E: Error>(self, value: u64) -> Result<Patterns, E> {
        self.visit_str(&value.to_string())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Patterns, A::Error> {
        let mut all = Vec::new();
        while let Some(Patterns(more)) = items.next_element()? {
            all.extend(more);
        }
        if !(1..=MAX_ALTERNATIVES).contains(&all.len()) {
            return Err(Error::custom(format!("a list has 1 to {MAX_ALTERNATIVES} patterns")));
        }
        Ok(Patterns(all))
    }
}

impl<'de> Deserialize<'de> for Patterns {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(Lenient)
    }
}

impl JsonSchema for Patterns {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "Patterns".into()
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        let one = serde_json::json!({"type": ["string", "boolean", "integer"]});
        schemars::json_schema!({
            "description": "A pattern, or a list of which any may match. * stands for anything but /, and ** for anything.",
            "anyOf": [one, {"type": "array", "items": one, "minItems": 1, "maxItems": MAX_ALTERNATIVES}],
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn matches(pattern: &str, text: &str) -> bool {
        pattern.parse::<Pattern>().unwrap().matches(text)
    }

    #[test]
    fn a_star_stops_at_a_slash_and_nothing_else_is_special() {
        for (pattern, text, expected) in [
            ("shop/*", "shop/api", true),
            ("shop/*", "shop-evil/x", false),
            ("shop/*", "evil/shop/x", false),
            ("shop/*", "shop/team/api", false),
            ("shop/**", "shop/team/api", true),
            ("shop/*", "Shop/api", false),
            ("main", "main2", false),
            ("v?.[0-9]", "v1.2", false),
            ("*@example.com", "zoë@example.com", true),
            ("*@example.com", "a@example.com.evil.test", false),
        ] {
            assert_eq!(matches(pattern, text), expected, "{pattern} on {text}");
        }
    }

    #[test]
    fn it_agrees_with_trying_every_split() {
        fn slowly(pattern: &str, text: &str) -> bool {
            let splits = |rest: &str, most: usize| (0..=most).any(|at| slowly(rest, &text[at..]));
            match (pattern.strip_prefix("**"), pattern.strip_prefix('*')) {
                (Some(rest), _) => splits(rest, text.len()),
                (_, Some(rest)) => splits(rest, text.find('/').unwrap_or(text.len())),
                _ if pattern.is_empty() => text.is_empty(),
                _ => text.starts_with(&pattern[..1]) && slowly(&pattern[1..], &text[1..]),
            }
        }
        let mut random = fastrand::Rng::with_seed(4);
        let mut matched = 0;
        for _ in 0..20_000 {
            let mut word = |letters: &str| {
                (0..random.usize(1..7))
                    .map(|_| random.choice(letters.chars().collect::<Vec<_>>()).unwrap())
                    .collect::<String>()
            };
            let pattern = word("ab/**");
            let text = word("ab/");
            if !pattern.contains("***") {
                assert_eq!(
                    matches(&pattern, &text),
                    slowly(&pattern, &text),
                    "{pattern} on {text}"
                );
                matched += usize::from(slowly(&pattern, &text));
            }
        }
        assert!(matched > 1000);
    }
}
