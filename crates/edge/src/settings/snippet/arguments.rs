//! The kinds of argument that directives take, and what a snippet's arguments add up to.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use towline_proxy::script::{Pcre, Template};

use super::block::Pass;
use super::error::Cause;
use super::syntax::Directive;

/// The limit on the compiled patterns of one snippet together.
const MAX_PATTERN_BYTES: usize = 8 << 20;
const MAX_PATTERNS: usize = 250;

pub(super) type Read<T> = Result<T, Cause>;

/// Collects what the directives of one snippet define and refer to.
#[derive(Default)]
pub(super) struct Reader {
    pub(super) line: usize,
    pub(super) defined: BTreeSet<String>,
    pub(super) used: Vec<(String, usize)>,
    pub(super) passes: Vec<Pass>,
    patterns: usize,
    pattern_bytes: usize,
}

impl Reader {
    pub(super) fn template(&mut self, text: &str) -> Read<Template> {
        let template = Template::parse(text)?;
        self.used.extend(template.own_variables().map(|name| (name.to_owned(), self.line)));
        Ok(template)
    }

    /// Reads a header's value. A long policy is often folded over lines.
    pub(super) fn header_template(&mut self, text: &str) -> Read<Template> {
        self.template(&Vec::from_iter(text.lines().map(str::trim)).join(" "))
    }

    pub(super) fn pattern(&mut self, text: &str, ignores_case: bool) -> Read<Arc<Pcre>> {
        let pattern = Pcre::new(text, ignores_case)?;
        self.patterns += 1;
        self.pattern_bytes += pattern.bytes();
        if self.patterns > MAX_PATTERNS || self.pattern_bytes > MAX_PATTERN_BYTES {
            return Err(Cause::OverLimit(
                "a snippet may have 250 patterns, which may compile to 8 MiB",
            ));
        }
        self.defined.extend(pattern.names().iter().map(|(name, _)| name.to_ascii_lowercase()));
        Ok(Arc::new(pattern))
    }

    /// Reads the `$name` of a variable that a directive sets.
    pub(super) fn definition(&mut self, directive: &Directive, text: &str) -> Read<Arc<str>> {
        let is_name = |name: &&str| {
            !name.is_empty()
                && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
        };
        let name =
            text.strip_prefix('$').filter(is_name).ok_or_else(|| directive.usage("$NAME VALUE"))?;
        let name = name.to_ascii_lowercase();
        // nginx acts on the value of `$limit_rate`, which would be lost.
        if name != "args" && Template::is_built_in(&name) || name == "limit_rate" {
            return Err(Cause::ReadOnly(name));
        }
        self.defined.insert(name.clone());
        Ok(name.into())
    }
}

impl Directive {
    pub(super) fn words(&self) -> Vec<&str> {
        self.arguments.iter().map(String::as_str).collect()
    }

    pub(super) fn usage(&self, usage: &'static str) -> Cause {
        Cause::Usage { name: self.name.clone(), usage }
    }

    /// Reads the one argument.
    pub(super) fn one<T>(
        &self,
        usage: &'static str,
        read: impl FnOnce(&str) -> Option<T>,
    ) -> Read<T> {
        let only = self.arguments.first().filter(|_| self.arguments.len() == 1);
        only.and_then(|text| read(text)).ok_or_else(|| self.usage(usage))
    }

    pub(super) fn switch(&self) -> Read<bool> {
        self.one("on or off", |text| match &*text.to_ascii_lowercase() {
            "on" => Some(true),
            "off" => Some(false),
            _ => None,
        })
    }

    pub(super) fn size(&self) -> Read<u64> {
        self.one("SIZE, such as 512k or 10m", size)
    }

    pub(super) fn timeout(&self) -> Read<Duration> {
        self.one("TIME, such as 60s or 5m", |text| time(text).filter(|time| !time.is_zero()))
    }

    pub(super) fn media_types(&self) -> Vec<String> {
        self.arguments.iter().map(|media| media.to_ascii_lowercase()).collect()
    }
}

/// Parses a time as nginx writes it, such as `1h 30m` or `2y`. It may be 68 years long.
pub(in crate::settings) fn time(text: &str) -> Option<Duration> {
    const DAY: u64 = 86_400_000;
    let mut millis = 0_u64;
    let mut rest = Some(text.trim()).filter(|text| !text.is_empty())?;
    while !rest.is_empty() {
        let split = |text: &'_ str, test: fn(&char) -> bool| text.chars().take_while(test).count();
        let (digits, after) = rest.split_at(split(rest, char::is_ascii_digit));
        let (unit, after) = after.split_at(split(after, char::is_ascii_alphabetic));
        let factor = match unit {
            "ms" => 1,
            "" | "s" => 1000,
            "m" => 60_000,
            "h" => 3_600_000,
            "d" => DAY,
            "w" => 7 * DAY,
            "M" => 30 * DAY,
            "y" => 365 * DAY,
            _ => return None,
        };
        millis = millis.checked_add(digits.parse::<u64>().ok()?.checked_mul(factor)?)?;
        rest = after.trim_start();
    }
    (millis / 1000 <= i32::MAX as u64).then(|| Duration::from_millis(millis))
}

/// Parses a size such as `512k`, `10m` or `1Gi`.
pub(in crate::settings) fn size(text: &str) -> Option<u64> {
    let (digits, unit) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let unit = unit.trim().to_ascii_lowercase();
    let unit = unit.trim_end_matches('b').trim_end_matches('i');
    let power = ["", "k", "m", "g", "t"].iter().position(|known| *known == unit)?;
    digits.parse::<u64>().ok()?.checked_mul(1 << (10 * power))
}

pub(super) fn status(text: &str, least: u16) -> Option<StatusCode> {
    text.parse().ok().filter(|status: &StatusCode| status.as_u16() >= least)
}
