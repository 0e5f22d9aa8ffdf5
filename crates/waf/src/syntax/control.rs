//! The `ctl` actions, and the ways to name rules.

use std::ops::RangeInclusive;

use super::setting::{Mode, switch};
use super::target::Target;
use super::template::Template;
use super::variable::Collection;
use crate::body::Processor;
use crate::problem::{named, one_of, quoted};
use crate::rule::{Rule, RuleId};

pub(crate) enum Selector {
    Ids(Vec<RangeInclusive<RuleId>>),
    Tag(String),
    Message(String),
}

pub(super) type Select = fn(&str) -> Result<Selector, String>;

impl Selector {
    pub(super) fn ids(text: &str) -> Result<Self, String> {
        let range = |word: &str| {
            let (first, last) = word.split_once('-').unwrap_or((word, word));
            let range = RuleId::parse(first)?..=RuleId::parse(last)?;
            if range.is_empty() {
                Err(format!("the range {} ends before it begins", quoted(word)))
            } else {
                Ok(range)
            }
        };
        let words = text.split([' ', '\t', ',']).filter(|word| !word.is_empty());
        let ranges = words.map(range).collect::<Result<Vec<_>, _>>()?;
        if ranges.is_empty() {
            Err("a rule's id is missing".to_owned())
        } else {
            Ok(Self::Ids(ranges))
        }
    }

    pub(super) fn tag(text: &str) -> Result<Self, String> {
        Ok(Self::Tag(text.to_owned()))
    }

    pub(super) fn message(text: &str) -> Result<Self, String> {
        Ok(Self::Message(text.to_owned()))
    }

    pub(crate) fn covers(&self, rule: &Rule) -> bool {
        match self {
            Self::Ids(ranges) => ranges.iter().any(|range| range.contains(&rule.id)),
            Self::Tag(tag) => rule.tags.contains(tag),
            Self::Message(text) => rule.message.constant() == Some(text.as_bytes()),
        }
    }
}

/// What a rule changes for the rest of a request, once its whole chain has matched.
pub(crate) enum Control {
    Mode(Mode),
    Processor(Processor),
    RequestBody(bool),
    ResponseBody(bool),
    Remove(Selector),
    RemoveTarget(Selector, Target),
    Open(Collection, Template),
}

fn remove(select: Select, text: &str) -> Result<Option<Control>, String> {
    Ok(Some(Control::Remove(select(text)?)))
}

fn remove_target(select: Select, text: &str) -> Result<Option<Control>, String> {
    let (rules, target) =
        text.split_once(';').ok_or("a ; and a variable must follow, as in =942100;ARGS:q")?;
    Ok(Some(Control::RemoveTarget(select(rules)?, Target::parse(target.trim_start_matches('!'))?)))
}

type Read = fn(&str) -> Result<Option<Control>, String>;

const CONTROLS: &[(&str, Read)] = &[
    // There is no audit log, and `REQUEST_BODY` is always set.
    ("auditEngine", |text| {
        one_of(text, &[("On", ()), ("Off", ()), ("RelevantOnly", ())]).map(|()| None)
    }),
    ("auditLogParts", |_| Ok(None)),
    ("forceRequestBodyVariable", |text| switch(text).map(|_| None)),
    ("requestBodyAccess", |text| Ok(Some(Control::RequestBody(switch(text)?)))),
    ("requestBodyProcessor", |text| Ok(Some(Control::Processor(one_of(text, &Processor::NAMES)?)))),
    ("responseBodyAccess", |text| Ok(Some(Control::ResponseBody(switch(text)?)))),
    ("ruleEngine", |text| Ok(Some(Control::Mode(Mode::parse(text)?)))),
    ("ruleRemoveById", |text| remove(Selector::ids, text)),
    ("ruleRemoveByMsg", |text| remove(Selector::message, text)),
    ("ruleRemoveByTag", |text| remove(Selector::tag, text)),
    ("ruleRemoveTargetById", |text| remove_target(Selector::ids, text)),
    ("ruleRemoveTargetByMsg", |text| remove_target(Selector::message, text)),
    ("ruleRemoveTargetByTag", |text| remove_target(Selector::tag, text)),
];

impl Control {
    /// None for one that asks for what is always so.
    pub(super) fn parse(text: &str) -> Result<Option<Self>, String> {
        let (name, value) = text.split_once('=').ok_or("write it as ctl:NAME=VALUE")?;
        named("option", name.trim(), CONTROLS)?(value.trim())
    }
}
