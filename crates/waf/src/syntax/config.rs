//! The directives that configure the engine.

use std::sync::Arc;

use serde::Serialize;

use super::action::number;
use super::error::SyntaxError;
use crate::diagnostic::quoted;
use crate::keyword::{KeywordError, one_of};
use crate::transformation::UnicodeMap;

/// The default of `SecRequestBodyLimit`, in bytes.
pub const DEFAULT_REQUEST_BODY_LIMIT: usize = 13_107_200;
/// Bodies are inspected in memory, so larger limits are lowered to these.
const MAX_BODY_BYTES: usize = 128 << 20;
const MAX_PARSED_BYTES: usize = 16 << 20;
const MAX_ARGUMENTS: usize = 100_000;
const MAX_DEPTH: usize = 10_000;

/// The mode of a firewall, as `SecRuleEngine` sets it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum EngineMode {
    /// Rules run, and their interventions take effect.
    Block,
    /// Rules run and are reported, but nothing is blocked.
    Detect,
    /// No rules run.
    Off,
}

impl EngineMode {
    pub(super) fn parse(text: &str) -> Result<Self, KeywordError> {
        one_of(text, &[("On", Self::Block), ("DetectionOnly", Self::Detect), ("Off", Self::Off)])
    }
}

pub(super) fn on_or_off(text: &str) -> Result<bool, KeywordError> {
    one_of(text, &[("On", true), ("Off", false)])
}

#[derive(Clone)]
pub(crate) struct Config {
    pub(crate) mode: EngineMode,
    pub(crate) request_body_access: bool,
    pub(crate) request_body_limit: usize,
    pub(crate) no_files_limit: usize,
    pub(crate) refuses_large_requests: bool,
    pub(crate) arguments: usize,
    pub(crate) depth: usize,
    pub(crate) response_body_access: bool,
    pub(crate) response_body_limit: usize,
    /// The response types whose bodies are inspected, or `None` for the default types.
    pub(crate) response_types: Option<Vec<String>>,
    pub(crate) refuses_large_responses: bool,
    pub(crate) collection_timeout_seconds: u32,
    pub(crate) unicode_map: Arc<UnicodeMap>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            mode: EngineMode::Block,
            request_body_access: true,
            request_body_limit: DEFAULT_REQUEST_BODY_LIMIT,
            no_files_limit: 1 << 20,
            refuses_large_requests: true,
            arguments: 20_000,
            depth: 512,
            response_body_access: false,
            response_body_limit: 512 << 10,
            response_types: None,
            refuses_large_responses: false,
            collection_timeout_seconds: 3600,
            unicode_map: Arc::default(),
        }
    }
}

/// A change to the configuration, and an optional note for its author.
pub(crate) struct Setting {
    pub(crate) apply: Box<dyn Fn(&mut Config) + Send + Sync>,
    pub(crate) note: Option<String>,
}

fn set<T: Clone + Send + Sync + 'static>(
    field: fn(&mut Config) -> &mut T,
    value: T,
) -> Result<Setting, SyntaxError> {
    Ok(Setting { apply: Box::new(move |config| *field(config) = value.clone()), note: None })
}

fn limit(
    field: fn(&mut Config) -> &mut usize,
    text: &str,
    max: usize,
) -> Result<Setting, SyntaxError> {
    let requested: usize = number(text)?;
    let note = (requested > max).then(|| format!("is lowered to {max}, the most that it can be"));
    Ok(Setting { note, ..set(field, requested.min(max))? })
}

fn limit_action(text: &str) -> Result<bool, KeywordError> {
    one_of(text, &[("Reject", true), ("ProcessPartial", false)])
}

fn ignored(note: Option<&str>) -> Result<Setting, SyntaxError> {
    Ok(Setting { apply: Box::new(|_| ()), note: note.map(|why| format!("has no effect: {why}")) })
}

fn only(text: &str, supported: &'static str) -> Result<Setting, SyntaxError> {
    match text.eq_ignore_ascii_case(supported) {
        true => ignored(None),
        false => Err(SyntaxError::UnsupportedValue { text: quoted(text), supported }),
    }
}

fn add_types(text: &str) -> Result<Setting, SyntaxError> {
    let types: Vec<_> = text.split_whitespace().map(str::to_ascii_lowercase).collect();
    let apply = move |config: &mut Config| {
        config.response_types.get_or_insert_default().extend(types.clone())
    };
    Ok(Setting { apply: Box::new(apply), note: None })
}

/// Parses one code page from a file in which each page's number is followed by pairs like `00a0:20`.
pub(super) fn unicode_map(text: &str, page: &str) -> Result<Setting, SyntaxError> {
    let mut lines = text.lines().skip_while(|line| line.split_whitespace().next() != Some(page));
    lines.next().ok_or_else(|| SyntaxError::UnknownCodePage { page: quoted(page) })?;
    let pair = |word: &str| {
        let (wide, narrow) = word.split_once(':')?;
        Some((u16::from_str_radix(wide, 16).ok()?, u8::from_str_radix(narrow, 16).ok()?))
    };
    set(
        |it| &mut it.unicode_map,
        Arc::new(lines.flat_map(str::split_whitespace).map_while(pair).collect()),
    )
}

pub(super) type ParseSetting = fn(&str) -> Result<Setting, SyntaxError>;

const LOGS: ParseSetting = |_| ignored(Some("matches go to the edge's log"));
const FILES: ParseSetting = |_| ignored(Some("nothing is written to files"));
const STEPS: ParseSetting = |_| ignored(Some("each request has one budget of work"));

pub(super) const SETTINGS: &[(&str, ParseSetting)] = &[
    ("SecArgumentSeparator", |text| only(text, "&")),
    ("SecArgumentsLimit", |text| limit(|it| &mut it.arguments, text, MAX_ARGUMENTS)),
    ("SecAuditEngine", LOGS),
    ("SecAuditLog", LOGS),
    ("SecAuditLogDirMode", LOGS),
    ("SecAuditLogFileMode", LOGS),
    ("SecAuditLogFormat", LOGS),
    ("SecAuditLogParts", LOGS),
    ("SecAuditLogRelevantStatus", LOGS),
    ("SecAuditLogStorageDir", LOGS),
    ("SecAuditLogType", LOGS),
    ("SecCollectionTimeout", |text| set(|it| &mut it.collection_timeout_seconds, number(text)?)),
    ("SecComponentSignature", |_| ignored(None)),
    ("SecCookieFormat", |text| only(text, "0")),
    ("SecDataDir", FILES),
    ("SecDebugLog", LOGS),
    ("SecDebugLogLevel", LOGS),
    ("SecPcreMatchLimit", STEPS),
    ("SecPcreMatchLimitRecursion", STEPS),
    ("SecRequestBodyAccess", |text| set(|it| &mut it.request_body_access, on_or_off(text)?)),
    ("SecRequestBodyInMemoryLimit", FILES),
    ("SecRequestBodyJsonDepthLimit", |text| limit(|it| &mut it.depth, text, MAX_DEPTH)),
    ("SecRequestBodyLimit", |text| limit(|it| &mut it.request_body_limit, text, MAX_BODY_BYTES)),
    ("SecRequestBodyLimitAction", |text| {
        set(|it| &mut it.refuses_large_requests, limit_action(text)?)
    }),
    ("SecRequestBodyNoFilesLimit", |text| {
        limit(|it| &mut it.no_files_limit, text, MAX_PARSED_BYTES)
    }),
    ("SecResponseBodyAccess", |text| set(|it| &mut it.response_body_access, on_or_off(text)?)),
    ("SecResponseBodyLimit", |text| {
        limit(|it| &mut it.response_body_limit, text, MAX_PARSED_BYTES)
    }),
    ("SecResponseBodyLimitAction", |text| {
        set(|it| &mut it.refuses_large_responses, limit_action(text)?)
    }),
    ("SecResponseBodyMimeType", add_types),
    ("SecResponseBodyMimeTypesClear", |_| set(|it| &mut it.response_types, Some(Vec::new()))),
    ("SecRuleEngine", |text| set(|it| &mut it.mode, EngineMode::parse(text)?)),
    ("SecStatusEngine", |_| ignored(Some("nothing is reported to anyone"))),
    ("SecTmpDir", FILES),
    ("SecUploadDir", FILES),
    ("SecUploadKeepFiles", |text| only(text, "Off")),
    ("SecXmlExternalEntity", |text| only(text, "Off")),
];
