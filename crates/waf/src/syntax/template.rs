//! Text with macros: `Score %{tx.score} in %{MATCHED_VAR_NAME}`.

use super::target::{Key, Target};
use super::variable::Variable;
use crate::problem::named;

const MAX_MACROS: usize = 100;

#[derive(Clone, Copy)]
pub(crate) enum RulePart {
    Id,
    Message,
    Severity,
}

#[derive(Clone)]
pub(crate) enum Piece {
    Text(Vec<u8>),
    /// Its first value, or nothing.
    Value(Target),
    Rule(RulePart),
}

#[derive(Clone, Default)]
pub(crate) struct Template(pub(crate) Vec<Piece>);

/// None if `inside` is not meant as a macro, as the count in the pattern `%{2}`.
fn piece(inside: &str) -> Option<Result<Piece, String>> {
    let (name, key) =
        inside.split_once(['.', ':']).map_or((inside, None), |(name, key)| (name, Some(key)));
    if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_alphabetic() || byte == b'_') {
        return None;
    }
    if name.eq_ignore_ascii_case("rule") {
        let parts =
            [("id", RulePart::Id), ("msg", RulePart::Message), ("severity", RulePart::Severity)];
        return Some(named("part of a rule", key.unwrap_or_default(), &parts).map(Piece::Rule));
    }
    let key = key.map_or(Key::All, |key| Key::Name(key.to_ascii_lowercase().into()));
    Some(
        Variable::named(name)
            .map(|variable| Piece::Value(Target { variable, key, is_count: false })),
    )
}

impl Template {
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        let (mut pieces, mut done) = (Vec::new(), 0);
        for (count, (start, _)) in text.match_indices("%{").enumerate() {
            if count == MAX_MACROS {
                return Err(format!("there are over {MAX_MACROS} macros in one text"));
            }
            if start >= done
                && !text[..start].ends_with('\\')
                && let Some((inside, _)) = text[start + 2..].split_once('}')
                && let Some(piece) = piece(inside)
            {
                pieces.extend([Piece::Text(text[done..start].into()), piece?]);
                done = start + inside.len() + 3;
            }
        }
        pieces.push(Piece::Text(text[done..].into()));
        pieces.retain(|piece| !matches!(piece, Piece::Text(text) if text.is_empty()));
        Ok(Self(pieces))
    }

    pub(crate) fn constant(&self) -> Option<&[u8]> {
        match self.0.as_slice() {
            [] => Some(&[]),
            [Piece::Text(text)] => Some(text),
            _ => None,
        }
    }

    /// What every expansion begins with.
    pub(crate) fn start(&self) -> &[u8] {
        if let Some(Piece::Text(text)) = self.0.first() { text } else { &[] }
    }
}
