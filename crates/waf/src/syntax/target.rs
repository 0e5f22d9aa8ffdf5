//! What a rule looks at: `ARGS|!ARGS:/^note_/|&REQUEST_HEADERS:Host`.

use std::sync::Arc;

use super::variable::{List, Variable};
use super::words::until_quote;
use crate::budget::{Budget, Spent};
use crate::pattern::Pattern;
use crate::problem::quoted;

const MAX_TARGETS: usize = 200;
const MAX_KEY_PATTERN_BYTES: usize = 256 << 10;
pub(crate) const XML_TEXT: &str = "/*";
pub(crate) const XML_ATTRIBUTES: &str = "//@*";

/// Which of a variable's values. Case never counts.
#[derive(Clone)]
pub(crate) enum Key {
    All,
    /// In lower case.
    Name(Vec<u8>),
    Pattern(Arc<Pattern>),
}

impl Key {
    pub(crate) fn covers(&self, key: &[u8], budget: &mut Budget) -> Result<bool, Spent> {
        match self {
            Self::All => Ok(true),
            Self::Name(name) => Ok(name.eq_ignore_ascii_case(key)),
            Self::Pattern(pattern) => pattern.is_match(key, budget),
        }
    }

    fn parse(variable: Variable, text: &str) -> Result<Self, String> {
        let pattern = text.strip_prefix('/').and_then(|rest| rest.strip_suffix('/'));
        if !variable.has_keys() {
            return Err(format!("{} has one value, and so no {}", variable.name(), quoted(text)));
        } else if variable == Variable::Values(List::Xml)
            && ![XML_TEXT, XML_ATTRIBUTES].contains(&text)
        {
            let text = quoted(text);
            return Err(format!(
                "the XPath {text} is not supported; use {XML_TEXT} or {XML_ATTRIBUTES}"
            ));
        } else if text.is_empty() {
            return Err(format!("a name must follow {}:", variable.name()));
        }
        match pattern.map(|pattern| Pattern::new(pattern.as_bytes(), true)).transpose()? {
            Some(pattern) if pattern.bytes() > MAX_KEY_PATTERN_BYTES => Err(format!(
                "a pattern for names compiles to over {} KiB",
                MAX_KEY_PATTERN_BYTES >> 10
            )),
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
    /// `VARIABLE` or `VARIABLE:KEY`, where the key may hold anything.
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        let (name, key) =
            text.split_once(':').map_or((text, None), |(name, key)| (name, Some(key)));
        Self::new(name, key, false)
    }

    fn new(name: &str, key: Option<&str>, is_count: bool) -> Result<Self, String> {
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
    pub(crate) wanted: Vec<Target>,
    pub(crate) excluded: Vec<Target>,
}

/// A key, and what follows it.
fn split_key<'a>(name: &str, text: &'a str) -> Result<(String, &'a str), String> {
    let is_end = |rest: &str| rest.is_empty() || rest.starts_with(['|', ',']);
    if let Some(rest) = text.strip_prefix('\'') {
        return until_quote(rest, '\'').ok_or_else(|| "a ' is never closed".to_owned());
    }
    let is_pattern = text.starts_with('/') && !name.eq_ignore_ascii_case("XML");
    let mut ends = text.match_indices('/').skip(1).map(|found| found.0 + 1);
    let end = match is_pattern {
        true => ends
            .find(|end| is_end(&text[*end..]) && !text[..*end].ends_with("\\/"))
            .ok_or_else(|| format!("the pattern {} lacks its closing /", quoted(text)))?,
        false => text.find(['|', ',']).unwrap_or(text.len()),
    };
    Ok((text[..end].trim().to_owned(), &text[end..]))
}

impl Targets {
    pub(crate) fn parse(mut text: &str) -> Result<Self, String> {
        let mut targets = Self::default();
        for _ in 0..MAX_TARGETS {
            text = text.trim_start();
            let (is_excluded, is_count) = (text.starts_with('!'), text.starts_with('&'));
            text = &text[usize::from(is_excluded || is_count)..];
            let (name, rest) = text.split_at(text.find([':', '|', ',']).unwrap_or(text.len()));
            let (key, rest) = match rest.strip_prefix(':') {
                Some(rest) => split_key(name, rest).map(|(key, rest)| (Some(key), rest))?,
                None => (None, rest),
            };
            let list = if is_excluded { &mut targets.excluded } else { &mut targets.wanted };
            list.push(Target::new(name, key.as_deref(), is_count)?);
            if rest.is_empty() {
                return Ok(targets);
            }
            text = rest
                .strip_prefix(['|', ','])
                .ok_or_else(|| format!("a | must come before {}", quoted(rest)))?;
        }
        Err(format!("there are over {MAX_TARGETS} variables"))
    }

    pub(crate) fn bytes(&self) -> usize {
        self.wanted.iter().chain(&self.excluded).map(Target::bytes).sum()
    }
}
