//! Looks up SecLang's keywords in tables, whatever their case.

use crate::diagnostic::{Quoted, quoted};

/// A word is not among the keywords that are valid in its position.
#[derive(Debug, thiserror::Error)]
pub(crate) enum KeywordError {
    #[error("the {kind} {name} is not supported{}", hint(*suggestion))]
    Unsupported { kind: &'static str, name: Quoted, suggestion: Option<&'static str> },
    #[error("{text} is not one of {}", choices.join(", "))]
    NotOneOf { text: Quoted, choices: Vec<&'static str> },
}

fn hint(suggestion: Option<&str>) -> String {
    suggestion.map(|known| format!("; did you mean {known}?")).unwrap_or_default()
}

/// Makes the error for a name that is not among `known`, with the nearest of them as a suggestion.
pub(crate) fn unsupported(
    kind: &'static str,
    name: &str,
    known: impl IntoIterator<Item = &'static str>,
) -> KeywordError {
    let lower: String = name.to_ascii_lowercase().chars().take(60).collect();
    let distance = |known: &str| strsim::osa_distance(&lower, &known.to_ascii_lowercase());
    let suggestion = known
        .into_iter()
        .min_by_key(|known| distance(known))
        .filter(|known| distance(known) <= (lower.len() / 4).clamp(1, 2));
    KeywordError::Unsupported { kind, name: quoted(name), suggestion }
}

/// Returns the value that the table has for `name`.
pub(crate) fn find<T: Copy>(name: &str, table: &[(&str, T)]) -> Option<T> {
    table.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)).map(|row| row.1)
}

/// Looks `name` up in a long table. The error calls the name a `kind`, and suggests a similar one.
pub(crate) fn named<T: Copy>(
    kind: &'static str,
    name: &str,
    table: &[(&'static str, T)],
) -> Result<T, KeywordError> {
    find(name, table).ok_or_else(|| unsupported(kind, name, table.iter().map(|row| row.0)))
}

/// Looks `text` up in a short table. The error lists the whole table.
pub(crate) fn one_of<T: Copy>(text: &str, table: &[(&'static str, T)]) -> Result<T, KeywordError> {
    find(text, table).ok_or_else(|| KeywordError::NotOneOf {
        text: quoted(text),
        choices: table.iter().map(|row| row.0).collect(),
    })
}
