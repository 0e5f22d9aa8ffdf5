//! Parses queries and bodies into named values. Each parser reads its input once.

mod json;
mod multipart;
#[cfg(test)]
mod tests;
mod xml;

pub(crate) use self::json::json;
pub(crate) use self::multipart::{MultipartFlags, multipart};
pub(crate) use self::xml::xml;
use crate::transformation::{PercentEncoding, percent_decode};
use crate::variable::FieldCollection;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum BodyProcessor {
    Form,
    Multipart,
    Json,
    Xml,
}

impl BodyProcessor {
    pub(crate) const NAMES: [(&str, Self); 4] = [
        ("URLENCODED", Self::Form),
        ("MULTIPART", Self::Multipart),
        ("JSON", Self::Json),
        ("XML", Self::Xml),
    ];

    pub(crate) fn name(self) -> &'static str {
        Self::NAMES[self as usize].0
    }

    pub(crate) fn display_name(self) -> &'static str {
        ["form", "multipart", "JSON", "XML"][self as usize]
    }

    /// Returns the processor that a `Content-Type` implies. Only rules select the JSON and XML processors.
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
    /// The most bytes that a multipart body may have without its files.
    pub(crate) no_files_limit: usize,
}

/// Why a parser stopped. The message never quotes the body, which may hold credentials.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum BodyError {
    #[error("is malformed at byte {0}: {1}")]
    Malformed(usize, &'static str),
    #[error("is malformed: it ends too early")]
    Unfinished,
    #[error("is parsed only in part: {0}")]
    OverLimit(ExceededLimit),
    #[error("is over {0} bytes without its files (SecRequestBodyNoFilesLimit)")]
    LargeFields(usize),
}

impl BodyError {
    fn too_deep(limits: Limits) -> Self {
        Self::OverLimit(ExceededLimit::Depth { max: limits.depth })
    }
}

/// The limit at which a parser stopped.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum ExceededLimit {
    #[error("there are over {max} arguments (SecArgumentsLimit)")]
    Arguments { max: usize },
    #[error("there are over {max} attributes, files or headers")]
    Fields { max: usize },
    #[error("the arguments' names take over {max_mib} MiB")]
    Names { max_mib: usize },
    #[error("it is nested over {max} deep (SecRequestBodyJsonDepthLimit)")]
    Depth { max: usize },
}

pub(crate) trait FieldSink {
    fn add_field(
        &mut self,
        list: FieldCollection,
        name: &[u8],
        value: &[u8],
    ) -> Result<(), BodyError>;
    fn add_file(&mut self, name: &[u8], filename: &[u8], bytes: usize) -> Result<(), BodyError>;
}

pub(crate) fn split_pair(pair: &[u8]) -> (&[u8], &[u8]) {
    memchr::memchr(b'=', pair).map_or((pair, &[]), |at| (&pair[..at], &pair[at + 1..]))
}

/// Parses a URL-encoded form. A `%` that begins no escape stays as it is, because servers keep it too.
pub(crate) fn form(
    text: &[u8],
    list: FieldCollection,
    sink: &mut impl FieldSink,
) -> Result<(), BodyError> {
    let mut name = Vec::new();
    let mut value = Vec::new();
    for pair in text.split_inclusive(|byte| *byte == b'&') {
        let pair = split_pair(pair.strip_suffix(b"&").unwrap_or(pair));
        for (text, out) in [(pair.0, &mut name), (pair.1, &mut value)] {
            out.clear();
            percent_decode(text, PercentEncoding::Form, out);
        }
        sink.add_field(list, &name, &value)?;
    }
    Ok(())
}
