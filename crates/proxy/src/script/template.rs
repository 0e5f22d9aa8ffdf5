//! A text in which nginx's variables and a pattern's groups may stand.

use std::sync::Arc;

use http::HeaderValue;

use super::escape;
use super::state::ScriptState;
use super::variable::Variable;

/// The limit on a value that a script builds.
const MAX_VALUE_BYTES: usize = 64 << 10;

/// A `$` in a text is followed by no variable's name.
#[derive(Debug, thiserror::Error)]
#[error("a $ must be followed by a variable's name, as in $host or ${{host}}")]
pub struct InvalidTemplate;

#[derive(Clone)]
enum Part {
    Text(Box<str>),
    Group(usize),
    Variable(Variable),
}

/// A text that is filled in for each request.
#[derive(Clone, Default)]
pub struct Template {
    written: Arc<str>,
    parts: Arc<[Part]>,
}

impl std::fmt::Debug for Template {
    /// The text is left out, since it may hold a credential.
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Template")
    }
}

impl PartialEq for Template {
    fn eq(&self, other: &Self) -> bool {
        self.written == other.written
    }
}

/// Splits the text after a `$` into the part that it starts with, and the rest.
fn reference(text: &str) -> Result<(Part, &str), InvalidTemplate> {
    if let Some(digit @ b'1'..=b'9') = text.bytes().next() {
        return Ok((Part::Group(usize::from(digit - b'0')), &text[1..]));
    }
    let is_in_name = |sign: char| sign.is_ascii_alphanumeric() || sign == '_';
    let (name, rest) = match text.strip_prefix('{') {
        Some(braced) => braced.split_once('}').ok_or(InvalidTemplate)?,
        None => text.split_at(text.find(|sign| !is_in_name(sign)).unwrap_or(text.len())),
    };
    if name.is_empty() || !name.chars().all(is_in_name) {
        return Err(InvalidTemplate);
    }
    Ok((Part::Variable(Variable::named(&name.to_ascii_lowercase())), rest))
}

impl Template {
    /// Parses a text. A name that nginx does not have stands for a variable that a script must set.
    pub fn parse(text: &str) -> Result<Self, InvalidTemplate> {
        let mut parts = Vec::new();
        let mut rest = text;
        while let Some((before, after)) = rest.split_once('$') {
            let (part, after) = reference(after)?;
            parts.extend([Part::Text(before.into()), part]);
            rest = after;
        }
        parts.push(Part::Text(rest.into()));
        Ok(Self { written: text.into(), parts: parts.into() })
    }

    /// Returns a template in which `$` has no meaning.
    pub fn literal(text: &str) -> Self {
        Self { written: text.into(), parts: [Part::Text(text.into())].into() }
    }

    /// Returns the template as it was written.
    pub fn as_str(&self) -> &str {
        &self.written
    }

    /// Returns whether the template gives the same value for every request.
    pub fn is_literal(&self) -> bool {
        self.parts.len() <= 1
    }

    /// Returns whether the proxy itself gives a value to the variable with this lower-case name.
    pub fn is_built_in(name: &str) -> bool {
        !matches!(Variable::named(name), Variable::Own(_))
    }

    /// Returns the names of the variables that a script must set.
    pub fn own_variables(&self) -> impl Iterator<Item = &str> {
        self.parts.iter().filter_map(|part| match part {
            Part::Variable(Variable::Own(name)) => Some(&**name),
            _ => None,
        })
    }

    /// Fills the template in. A value that is over the limits makes the request fail, and is empty.
    pub(crate) fn fill(&self, state: &mut ScriptState) -> Vec<u8> {
        self.fill_with(state, false)
    }

    /// With `escapes_groups`, each group is encoded as a value in a query.
    pub(super) fn fill_with(&self, state: &mut ScriptState, escapes_groups: bool) -> Vec<u8> {
        let mut value = Vec::new();
        for part in &*self.parts {
            match part {
                Part::Text(text) => value.extend(text.bytes()),
                Part::Variable(variable) => value.extend(&*variable.value(state)),
                Part::Group(number) => {
                    let group = state.groups.get(*number).map_or(&[][..], Vec::as_slice);
                    match escapes_groups {
                        true => value.extend(escape::query_value(group).bytes()),
                        false => value.extend(group),
                    }
                }
            }
            if value.len() > MAX_VALUE_BYTES {
                state.fail("a snippet has built a value of over 64 KiB");
                return Vec::new();
            }
        }
        state.charge(value.len() + self.parts.len() * state.headers.len());
        value
    }

    pub(crate) fn header_value(&self, state: &mut ScriptState) -> HeaderValue {
        escape::header_value(&self.fill(state))
    }

    /// Fills in a path with a query, and encodes what may not stand in a request's target.
    pub(crate) fn target(&self, state: &mut ScriptState) -> String {
        escape::target(&self.fill(state))
    }
}
