//! Cluster labels, with the syntax of Kubernetes labels.

use std::collections::BTreeMap;

use crate::names::{is_dns_byte, is_word};
use crate::text::checked_text;

/// The most labels that one cluster may have.
pub const MAX_LABELS: usize = 64;

/// A set of labels, ordered by key.
pub type Labels = BTreeMap<LabelKey, LabelValue>;

fn is_label_word(text: &str) -> bool {
    is_word(text, 63, |b| b.is_ascii_alphanumeric() || b"-_.".contains(&b))
}

checked_text!(
    /// The key of a label or an annotation, such as `env` or `example.com/tier`.
    LabelKey,
    "label key",
    "use up to 63 letters, digits, '-', '_' and '.', after an optional prefix such as example.com/",
    |text| match text.split_once('/') {
        Some((prefix, name)) => is_word(prefix, 253, is_dns_byte) && is_label_word(name),
        None => is_label_word(text),
    }
);

checked_text!(
    /// The value of a label. It may be empty.
    LabelValue,
    "label value",
    "use up to 63 letters, digits, '-', '_' and '.', with a letter or digit at each end",
    |text| text.is_empty() || is_label_word(text)
);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn labels_follow_kubernetes() {
        for (key, valid) in [("env", true), ("a.io/Tier_1", true), ("/a", false), ("a/b/c", false)]
        {
            assert_eq!(key.parse::<LabelKey>().is_ok(), valid, "{key}");
        }
        for (value, valid) in [("", true), ("v1.2", true), ("a b", false), ("a/b", false)] {
            assert_eq!(value.parse::<LabelValue>().is_ok(), valid, "{value}");
        }
    }
}
