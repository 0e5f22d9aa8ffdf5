//! Parses queries and bodies into named values. Each parser reads its input once.

mod json;
mod multipart;
#[cfg(test)]
mod tests;
mod xml;

use std::fmt;

pub(crate) use self::json::json;
pub(crate) use self::multipart::{Oddities, multipart};
pub(crate) use self::xml::xml;
use crate::syntax::List;
use crate::transform::{Percent, percent};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Processor {
    Form,
    Multipart,
    Json,
    Xml,
}

impl Processor {
    pub(crate) const NAMES: [(&str, Self); 4] = [
        ("URLENCODED", Self::Form),
        ("MULTIPART", Self::Multipart),
        ("JSON", Self::Json),
        ("XML", Self::Xml),
    ];

    pub(crate) fn name(self) -> &'static str {
        Self::NAMES[self as usize].0
    }

    pub(crate) fn noun(self) -> &'static str {
        ["form", "multipart", "JSON", "XML"][self as usize]
    }

    /// Rules choose the other two.
    pub(crate) fn of(content_type: &[u8]) -> Option<Self> {
        let kinds = [
            ("application/x-www-form-urlencoded", Self::Form),
            ("multipart/form-data", Self::Multipart),
        ];
        let begins = |kind: &str| {
            content_type
                .get(..kind.len())
                .is_some_and(|it| it.eq_ignore_ascii_case(kind.as_bytes()))
        };
        kinds.into_iter().find(|kind| begins(kind.0)).map(|kind| kind.1)
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Limits {
    pub(crate) depth: usize,
    /// For a multipart body without its files.
    pub(crate) parsed_bytes: usize,
}

/// Why a parser stopped. It quotes nothing, as a body may hold credentials.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Flaw {
    Malformed(usize, &'static str),
    Unfinished,
    Excess(String),
    LargeFields(usize),
}

impl Flaw {
    fn too_deep(limits: Limits) -> Self {
        Self::Excess(format!(
            "it is nested over {} deep (SecRequestBodyJsonDepthLimit)",
            limits.depth
        ))
    }
}

impl fmt::Display for Flaw {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Malformed(at, cause) => write!(f, "is malformed at byte {at}: {cause}"),
            Self::Unfinished => f.write_str("is malformed: it ends too early"),
            Self::Excess(cause) => write!(f, "is parsed only in part: {cause}"),
            Self::LargeFields(most) => {
                write!(f, "is over {most} bytes without its files (SecRequestBodyNoFilesLimit)")
            }
        }
    }
}

pub(crate) trait Sink {
    fn take(&mut self, list: List, name: &[u8], value: &[u8]) -> Result<(), Flaw>;
    fn take_file(&mut self, name: &[u8], filename: &[u8], bytes: usize) -> Result<(), Flaw>;
}

pub(crate) fn split_pair(pair: &[u8]) -> (&[u8], &[u8]) {
    memchr::memchr(b'=', pair).map_or((pair, &[]), |at| (&pair[..at], &pair[at + 1..]))
}

/// A `%` that begins no escape stays as it is, as servers keep it.
pub(crate) fn form(text: &[u8], list: List, sink: &mut impl Sink) -> Result<(), Flaw> {
    let (mut name, mut value) = (Vec::new(), Vec::new());
    for pair in text.split_inclusive(|byte| *byte == b'&') {
        let pair = split_pair(pair.strip_suffix(b"&").unwrap_or(pair));
        for (text, out) in [(pair.0, &mut name), (pair.1, &mut value)] {
            out.clear();
            percent(text, Percent::Form, out);
        }
        sink.take(list, &name, &value)?;
    }
    Ok(())
}
