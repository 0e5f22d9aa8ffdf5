//! Text with macros: `Score %{tx.score} in %{MATCHED_VAR_NAME}`.

use crate::keyword::{KeywordError, named};
use crate::target::{Key, Target};
use crate::variable::Variable;

const MAX_MACROS: usize = 100;

/// Why a text with macros is refused.
#[derive(Debug, thiserror::Error)]
pub(crate) enum MacroError {
    #[error(transparent)]
    Keyword(#[from] KeywordError),
    #[error("there are over {max} macros in one text")]
    TooManyMacros { max: usize },
}

#[derive(Clone, Copy)]
pub(crate) enum RulePart {
    Id,
    Message,
    Severity,
}

#[derive(Clone)]
pub(crate) enum Segment {
    Text(Vec<u8>),
    /// A macro that expands to the target's first value, or to nothing if there is none.
    Value(Target),
    Rule(RulePart),
}

#[derive(Clone, Default)]
pub(crate) struct MacroString(pub(crate) Vec<Segment>);

/// Parses the text between `%{` and `}`. Returns `None` if it is not meant as a macro, like the count in
/// the pattern `%{2}`.
fn segment(inside: &str) -> Option<Result<Segment, KeywordError>> {
    let (name, key) =
        inside.split_once(['.', ':']).map_or((inside, None), |(name, key)| (name, Some(key)));
    if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_alphabetic() || byte == b'_') {
        return None;
    }
    if name.eq_ignore_ascii_case("rule") {
        let parts =
            [("id", RulePart::Id), ("msg", RulePart::Message), ("severity", RulePart::Severity)];
        return Some(named("part of a rule", key.unwrap_or_default(), &parts).map(Segment::Rule));
    }
    let key = key.map_or(Key::All, |key| Key::Name(key.to_ascii_lowercase().into()));
    Some(
        Variable::named(name)
            .map(|variable| Segment::Value(Target { variable, key, is_count: false })),
    )
}

impl MacroString {
    pub(crate) fn parse(text: &str) -> Result<Self, MacroError> {
        let mut segments = Vec::new();
        let mut done = 0;
        for (count, (start, _)) in text.match_indices("%{").enumerate() {
            if count == MAX_MACROS {
                return Err(MacroError::TooManyMacros { max: MAX_MACROS });
            }
            if start >= done
                && !text[..start].ends_with('\\')
                && let Some((inside, _)) = text[start + 2..].split_once('}')
                && let Some(segment) = segment(inside)
            {
                segments.extend([Segment::Text(text[done..start].into()), segment?]);
                done = start + inside.len() + 3;
            }
        }
        segments.push(Segment::Text(text[done..].into()));
        segments.retain(|segment| !matches!(segment, Segment::Text(text) if text.is_empty()));
        Ok(Self(segments))
    }

    pub(crate) fn constant(&self) -> Option<&[u8]> {
        match self.0.as_slice() {
            [] => Some(&[]),
            [Segment::Text(text)] => Some(text),
            _ => None,
        }
    }

    /// Returns the literal text that every expansion begins with.
    pub(crate) fn start(&self) -> &[u8] {
        if let Some(Segment::Text(text)) = self.0.first() { text } else { &[] }
    }
}
