//! The `ctl` actions, and the ways to name rules.

use std::ops::RangeInclusive;

use super::config::{EngineMode, on_or_off};
use super::error::SyntaxError;
use crate::body::BodyProcessor;
use crate::diagnostic::quoted;
use crate::keyword::{named, one_of};
use crate::macro_string::MacroString;
use crate::rule_id::RuleId;
use crate::target::Target;
use crate::variable::PersistentCollection;

pub(crate) enum RuleSelector {
    Ids(Vec<RangeInclusive<RuleId>>),
    Tag(String),
    Message(String),
}

pub(super) type ParseSelector = fn(&str) -> Result<RuleSelector, SyntaxError>;

impl RuleSelector {
    pub(super) fn ids(text: &str) -> Result<Self, SyntaxError> {
        let range = |word: &str| {
            let (first, last) = word.split_once('-').unwrap_or((word, word));
            let range = RuleId::parse(first)?..=RuleId::parse(last)?;
            if range.is_empty() {
                Err(SyntaxError::ReversedIdRange { word: quoted(word) })
            } else {
                Ok(range)
            }
        };
        let words = text.split([' ', '\t', ',']).filter(|word| !word.is_empty());
        let ranges = words.map(range).collect::<Result<Vec<_>, _>>()?;
        if ranges.is_empty() { Err(SyntaxError::MissingRuleId) } else { Ok(Self::Ids(ranges)) }
    }

    pub(super) fn tag(text: &str) -> Result<Self, SyntaxError> {
        Ok(Self::Tag(text.to_owned()))
    }

    pub(super) fn message(text: &str) -> Result<Self, SyntaxError> {
        Ok(Self::Message(text.to_owned()))
    }
}

/// What a rule changes for the rest of a request, once its whole chain has matched.
pub(crate) enum CtlAction {
    Mode(EngineMode),
    BodyProcessor(BodyProcessor),
    RequestBody(bool),
    ResponseBody(bool),
    Remove(RuleSelector),
    RemoveTarget(RuleSelector, Target),
    InitCollection(PersistentCollection, MacroString),
}

fn remove(select: ParseSelector, text: &str) -> Result<Option<CtlAction>, SyntaxError> {
    Ok(Some(CtlAction::Remove(select(text)?)))
}

fn remove_target(select: ParseSelector, text: &str) -> Result<Option<CtlAction>, SyntaxError> {
    let (rules, target) = text.split_once(';').ok_or(SyntaxError::MissingTarget)?;
    Ok(Some(CtlAction::RemoveTarget(
        select(rules)?,
        Target::parse(target.trim_start_matches('!'))?,
    )))
}

type ParseCtl = fn(&str) -> Result<Option<CtlAction>, SyntaxError>;

const CTL_OPTIONS: &[(&str, ParseCtl)] = &[
    // There is no audit log, and `REQUEST_BODY` is always set.
    ("auditEngine", |text| {
        Ok(one_of(text, &[("On", ()), ("Off", ()), ("RelevantOnly", ())]).map(|()| None)?)
    }),
    ("auditLogParts", |_| Ok(None)),
    ("forceRequestBodyVariable", |text| Ok(on_or_off(text).map(|_| None)?)),
    ("requestBodyAccess", |text| Ok(Some(CtlAction::RequestBody(on_or_off(text)?)))),
    ("requestBodyProcessor", |text| {
        Ok(Some(CtlAction::BodyProcessor(one_of(text, &BodyProcessor::NAMES)?)))
    }),
    ("responseBodyAccess", |text| Ok(Some(CtlAction::ResponseBody(on_or_off(text)?)))),
    ("ruleEngine", |text| Ok(Some(CtlAction::Mode(EngineMode::parse(text)?)))),
    ("ruleRemoveById", |text| remove(RuleSelector::ids, text)),
    ("ruleRemoveByMsg", |text| remove(RuleSelector::message, text)),
    ("ruleRemoveByTag", |text| remove(RuleSelector::tag, text)),
    ("ruleRemoveTargetById", |text| remove_target(RuleSelector::ids, text)),
    ("ruleRemoveTargetByMsg", |text| remove_target(RuleSelector::message, text)),
    ("ruleRemoveTargetByTag", |text| remove_target(RuleSelector::tag, text)),
];

impl CtlAction {
    /// Parses a `ctl` action. Returns `None` for an option that has no effect in this engine.
    pub(super) fn parse(text: &str) -> Result<Option<Self>, SyntaxError> {
        let (name, value) = text.split_once('=').ok_or(SyntaxError::MalformedCtl)?;
        named("option", name.trim(), CTL_OPTIONS)?(value.trim())
    }
}
