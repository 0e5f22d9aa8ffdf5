//! The order of `--sort-by`.

use serde_json::Value;

use crate::item::value_text;

const DECIMAL: [(&str, i32); 10] = [
    ("n", -9),
    ("u", -6),
    ("m", -3),
    ("", 0),
    ("k", 3),
    ("M", 6),
    ("G", 9),
    ("T", 12),
    ("P", 15),
    ("E", 18),
];
const BINARY: [(&str, i32); 6] =
    [("Ki", 10), ("Mi", 20), ("Gi", 30), ("Ti", 40), ("Pi", 50), ("Ei", 60)];

/// Objects that lack the field come first, then numbers and quantities, and then text.
#[derive(Debug, PartialEq, PartialOrd)]
pub(super) enum SortKey {
    Missing,
    Number(f64),
    Text(Box<str>),
}

fn quantity(text: &str) -> Option<f64> {
    let (number, suffix) = text.split_at(text.trim_end_matches(char::is_alphabetic).len());
    let factor = |base: f64, powers: &[(&str, i32)]| {
        powers.iter().find(|(name, _)| *name == suffix).map(|(_, power)| base.powi(*power))
    };
    Some(number.parse::<f64>().ok()? * factor(10.0, &DECIMAL).or_else(|| factor(2.0, &BINARY))?)
}

impl SortKey {
    pub(super) fn of(value: Option<&Value>) -> Self {
        let Some(text) = value.filter(|value| !value.is_null()).map(value_text) else {
            return Self::Missing;
        };
        quantity(&text)
            .filter(|number| number.is_finite())
            .map_or_else(|| Self::Text(text.into()), Self::Number)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_and_quantities_sort_by_their_values() {
        let values = serde_json::json!([
            null,
            "500m",
            2,
            10,
            "1k",
            "1Ki",
            "2Mi",
            "1Gi",
            "2026-01-01T00:00:00Z",
            "NaN",
            "a"
        ]);
        let keys =
            Vec::from_iter(values.as_array().unwrap().iter().map(|value| SortKey::of(Some(value))));
        assert!(keys.is_sorted_by(|one, next| one < next), "{keys:?}");
    }
}
