//! Targets, the variables that a rule inspects: `ARGS|!ARGS:/^note_/|&REQUEST_HEADERS:Host`.

use std::sync::Arc;

use crate::budget::{Budget, BudgetExceeded};
use crate::diagnostic::{Quoted, quoted};
use crate::keyword::KeywordError;
use crate::lexer::until_quote;
use crate::pattern::{InvalidPattern, Pattern};
use crate::variable::{FieldCollection, Variable, XML_ATTRIBUTES, XML_TEXT};

const MAX_TARGETS: usize = 200;
const MAX_KEY_PATTERN_BYTES: usize = 256 << 10;

/// Why a rule's list of variables is refused.
#[derive(Debug, thiserror::Error)]
pub(crate) enum TargetError {
    #[error(transparent)]
    Keyword(#[from] KeywordError),
    #[error(transparent)]
    Pattern(#[from] InvalidPattern),
    #[error("{variable} has one value, and so no {key}")]
    KeyOnScalar { variable: &'static str, key: Quoted },
    #[error("the XPath {text} is not supported; use {XML_TEXT} or {XML_ATTRIBUTES}")]
    UnsupportedXPath { text: Quoted },
    #[error("a name must follow {variable}:")]
    MissingKey { variable: &'static str },
    #[error("a pattern for names compiles to over {max_kib} KiB")]
    LargeKeyPattern { max_kib: usize },
    #[error("a ' is never closed")]
    UnclosedQuote,
    #[error("the pattern {text} lacks its closing /")]
    UnclosedPattern { text: Quoted },
    #[error("a | must come before {rest}")]
    MissingSeparator { rest: Quoted },
    #[error("there are over {max} variables")]
    TooManyVariables { max: usize },
}

/// Selects some of a variable's values by name, ignoring case.
#[derive(Clone)]
pub(crate) enum Key {
    All,
    /// One name, in lower case.
    Name(Vec<u8>),
    Pattern(Arc<Pattern>),
}

impl Key {
    pub(crate) fn covers(&self, key: &[u8], budget: &mut Budget) -> Result<bool, BudgetExceeded> {
        match self {
            Self::All => Ok(true),
            Self::Name(name) => Ok(name.eq_ignore_ascii_case(key)),
            Self::Pattern(pattern) => pattern.is_match(key, budget),
        }
    }

    fn parse(variable: Variable, text: &str) -> Result<Self, TargetError> {
        let pattern = text.strip_prefix('/').and_then(|rest| rest.strip_suffix('/'));
        if !variable.has_keys() {
            return Err(TargetError::KeyOnScalar { variable: variable.name(), key: quoted(text) });
        } else if variable == Variable::Values(FieldCollection::Xml)
            && ![XML_TEXT, XML_ATTRIBUTES].contains(&text)
        {
            return Err(TargetError::UnsupportedXPath { text: quoted(text) });
        } else if text.is_empty() {
            return Err(TargetError::MissingKey { variable: variable.name() });
        }
        match pattern.map(|pattern| Pattern::new(pattern.as_bytes(), true)).transpose()? {
            Some(pattern) if pattern.bytes() > MAX_KEY_PATTERN_BYTES => {
                Err(TargetError::LargeKeyPattern { max_kib: MAX_KEY_PATTERN_BYTES >> 10 })
            }
            Some(pattern) => Ok(Self::Pattern(Arc::new(pattern))),
            None => Ok(Self::Name(text.to_ascii_lowercase().into())),
        }
    }
}

#[derive(Clone)]
pub(crate) struct Target {
    pub(crate) variable: Variable,
    pub(crate) key: Key,
    pub(crate) is_count: bool,
}

impl Target {
    /// Parses `VARIABLE` or `VARIABLE:KEY`, where the key may hold any character.
    pub(crate) fn parse(text: &str) -> Result<Self, TargetError> {
        let (name, key) =
            text.split_once(':').map_or((text, None), |(name, key)| (name, Some(key)));
        Self::new(name, key, false)
    }

    fn new(name: &str, key: Option<&str>, is_count: bool) -> Result<Self, TargetError> {
        let variable = Variable::named(name.trim())?;
        Ok(Self {
            variable,
            key: key.map_or(Ok(Key::All), |key| Key::parse(variable, key))?,
            is_count,
        })
    }

    pub(crate) fn bytes(&self) -> usize {
        if let Key::Pattern(pattern) = &self.key { pattern.bytes() } else { 0 }
    }
}

#[derive(Clone, Default)]
pub(crate) struct Targets {
    pub(crate) included: Vec<Target>,
    pub(crate) excluded: Vec<Target>,
}

/// Returns a key, and the text that follows it.
fn split_key<'a>(name: &str, text: &'a str) -> Result<(String, &'a str), TargetError> {
    let is_end = |rest: &str| rest.is_empty() || rest.starts_with(['|', ',']);
    if let Some(rest) = text.strip_prefix('\'') {
        return until_quote(rest, '\'').ok_or(TargetError::UnclosedQuote);
    }
    let is_pattern = text.starts_with('/') && !name.eq_ignore_ascii_case("XML");
    let mut ends = text.match_indices('/').skip(1).map(|found| found.0 + 1);
    let end = match is_pattern {
        true => ends
            .find(|end| is_end(&text[*end..]) && !text[..*end].ends_with("\\/"))
            .ok_or_else(|| TargetError::UnclosedPattern { text: quoted(text) })?,
        false => text.find(['|', ',']).unwrap_or(text.len()),
    };
    Ok((text[..end].trim().to_owned(), &text[end..]))
}

impl Targets {
    pub(crate) fn parse(mut text: &str) -> Result<Self, TargetError> {
        let mut targets = Self::default();
        for _ in 0..MAX_TARGETS {
            text = text.trim_start();
            let is_excluded = text.starts_with('!');
            let is_count = text.starts_with('&');
            text = &text[usize::from(is_excluded || is_count)..];
            let (name, rest) = text.split_at(text.find([':', '|', ',']).unwrap_or(text.len()));
            let (key, rest) = match rest.strip_prefix(':') {
                Some(rest) => split_key(name, rest).map(|(key, rest)| (Some(key), rest))?,
                None => (None, rest),
            };
            let list = if is_excluded { &mut targets.excluded } else { &mut targets.included };
            list.push(Target::new(name, key.as_deref(), is_count)?);
            if rest.is_empty() {
                return Ok(targets);
            }
            text = rest
                .strip_prefix(['|', ','])
                .ok_or_else(|| TargetError::MissingSeparator { rest: quoted(rest) })?;
        }
        Err(TargetError::TooManyVariables { max: MAX_TARGETS })
    }

    pub(crate) fn bytes(&self) -> usize {
        self.included.iter().chain(&self.excluded).map(Target::bytes).sum()
    }
}
