//! The directives that configure the engine.

use std::sync::Arc;

use serde::Serialize;

use super::action::number;
use crate::problem::{one_of, quoted};
use crate::transform::BestFit;

/// `SecRequestBodyLimit`, unless it is set.
pub const USUAL_BODY_BYTES: usize = 13_107_200;
/// Bodies are inspected in memory, so larger limits are lowered to these.
const MAX_BODY_BYTES: usize = 128 << 20;
const MAX_PARSED_BYTES: usize = 16 << 20;
const MAX_ARGUMENTS: usize = 100_000;
const MAX_DEPTH: usize = 10_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    Block,
    /// Rules run and are reported, but nothing is refused.
    Detect,
    Off,
}

impl Mode {
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        one_of(text, &[("On", Self::Block), ("DetectionOnly", Self::Detect), ("Off", Self::Off)])
    }
}

pub(super) fn switch(text: &str) -> Result<bool, String> {
    one_of(text, &[("On", true), ("Off", false)])
}

#[derive(Clone)]
pub(crate) struct Config {
    pub(crate) mode: Mode,
    pub(crate) reads_requests: bool,
    pub(crate) body_bytes: usize,
    pub(crate) parsed_bytes: usize,
    pub(crate) refuses_large_requests: bool,
    pub(crate) arguments: usize,
    pub(crate) depth: usize,
    pub(crate) reads_responses: bool,
    pub(crate) response_bytes: usize,
    /// None for the usual ones.
    pub(crate) response_types: Option<Vec<String>>,
    pub(crate) refuses_large_responses: bool,
    pub(crate) collection_seconds: u32,
    pub(crate) best_fit: Arc<BestFit>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            mode: Mode::Block,
            reads_requests: true,
            body_bytes: USUAL_BODY_BYTES,
            parsed_bytes: 1 << 20,
            refuses_large_requests: true,
            arguments: 20_000,
            depth: 512,
            reads_responses: false,
            response_bytes: 512 << 10,
            response_types: None,
            refuses_large_responses: false,
            collection_seconds: 3600,
            best_fit: Arc::default(),
        }
    }
}

/// A change to the configuration, and what its author should know of it.
pub(crate) struct Setting {
    pub(crate) apply: Box<dyn Fn(&mut Config) + Send + Sync>,
    pub(crate) note: Option<String>,
}

fn set<T: Clone + Send + Sync + 'static>(
    field: fn(&mut Config) -> &mut T,
    value: T,
) -> Result<Setting, String> {
    Ok(Setting { apply: Box::new(move |config| *field(config) = value.clone()), note: None })
}

fn limit(field: fn(&mut Config) -> &mut usize, text: &str, most: usize) -> Result<Setting, String> {
    let asked: usize = number(text)?;
    let note = (asked > most).then(|| format!("is lowered to {most}, the most that it can be"));
    Ok(Setting { note, ..set(field, asked.min(most))? })
}

fn refuses(text: &str) -> Result<bool, String> {
    one_of(text, &[("Reject", true), ("ProcessPartial", false)])
}

fn idle(note: Option<&str>) -> Result<Setting, String> {
    Ok(Setting { apply: Box::new(|_| ()), note: note.map(|why| format!("has no effect: {why}")) })
}

fn only(text: &str, supported: &str) -> Result<Setting, String> {
    match text.eq_ignore_ascii_case(supported) {
        true => idle(None),
        false => Err(format!("{} is not supported, only {supported}", quoted(text))),
    }
}

fn add_types(text: &str) -> Result<Setting, String> {
    let types: Vec<_> = text.split_whitespace().map(str::to_ascii_lowercase).collect();
    let apply = move |config: &mut Config| {
        config.response_types.get_or_insert_default().extend(types.clone())
    };
    Ok(Setting { apply: Box::new(apply), note: None })
}

/// From a file in which each code page's number is followed by pairs like `00a0:20`.
pub(super) fn best_fit(text: &str, page: &str) -> Result<Setting, String> {
    let mut lines = text.lines().skip_while(|line| line.split_whitespace().next() != Some(page));
    lines.next().ok_or_else(|| format!("the file has no code page {}", quoted(page)))?;
    let pair = |word: &str| {
        let (wide, narrow) = word.split_once(':')?;
        Some((u16::from_str_radix(wide, 16).ok()?, u8::from_str_radix(narrow, 16).ok()?))
    };
    set(
        |it| &mut it.best_fit,
        Arc::new(lines.flat_map(str::split_whitespace).map_while(pair).collect()),
    )
}

pub(super) type Read = fn(&str) -> Result<Setting, String>;

const LOGS: Read = |_| idle(Some("matches go to the edge's log"));
const FILES: Read = |_| idle(Some("nothing is written to files"));
const STEPS: Read = |_| idle(Some("each request has one budget of work"));

pub(super) const SETTINGS: &[(&str, Read)] = &[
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
    ("SecCollectionTimeout", |text| set(|it| &mut it.collection_seconds, number(text)?)),
    ("SecComponentSignature", |_| idle(None)),
    ("SecCookieFormat", |text| only(text, "0")),
    ("SecDataDir", FILES),
    ("SecDebugLog", LOGS),
    ("SecDebugLogLevel", LOGS),
    ("SecPcreMatchLimit", STEPS),
    ("SecPcreMatchLimitRecursion", STEPS),
    ("SecRequestBodyAccess", |text| set(|it| &mut it.reads_requests, switch(text)?)),
    ("SecRequestBodyInMemoryLimit", FILES),
    ("SecRequestBodyJsonDepthLimit", |text| limit(|it| &mut it.depth, text, MAX_DEPTH)),
    ("SecRequestBodyLimit", |text| limit(|it| &mut it.body_bytes, text, MAX_BODY_BYTES)),
    ("SecRequestBodyLimitAction", |text| set(|it| &mut it.refuses_large_requests, refuses(text)?)),
    ("SecRequestBodyNoFilesLimit", |text| limit(|it| &mut it.parsed_bytes, text, MAX_PARSED_BYTES)),
    ("SecResponseBodyAccess", |text| set(|it| &mut it.reads_responses, switch(text)?)),
    ("SecResponseBodyLimit", |text| limit(|it| &mut it.response_bytes, text, MAX_PARSED_BYTES)),
    ("SecResponseBodyLimitAction", |text| {
        set(|it| &mut it.refuses_large_responses, refuses(text)?)
    }),
    ("SecResponseBodyMimeType", add_types),
    ("SecResponseBodyMimeTypesClear", |_| set(|it| &mut it.response_types, Some(Vec::new()))),
    ("SecRuleEngine", |text| set(|it| &mut it.mode, Mode::parse(text)?)),
    ("SecStatusEngine", |_| idle(Some("nothing is reported to anyone"))),
    ("SecTmpDir", FILES),
    ("SecUploadDir", FILES),
    ("SecUploadKeepFiles", |text| only(text, "Off")),
    ("SecXmlExternalEntity", |text| only(text, "Off")),
];
