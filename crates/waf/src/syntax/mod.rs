//! Reads SecLang, one statement at a time.

mod action;
mod config;
mod ctl;
mod error;

use self::action::actions;
pub(crate) use self::action::{Action, Assignment, DisruptiveAction, SetVar, Skip};
use self::config::SETTINGS;
pub(crate) use self::config::{Config, Setting};
pub use self::config::{DEFAULT_REQUEST_BODY_LIMIT, EngineMode};
use self::ctl::ParseSelector;
pub(crate) use self::ctl::{CtlAction, RuleSelector};
pub(crate) use self::error::SyntaxError;
use crate::diagnostic::quoted;
use crate::keyword::{self, unsupported};
use crate::lexer::Statement;
use crate::operator::{OperatorCall, files_named};
use crate::target::Targets;

/// A change to the selected rules, whether they come before or after the directive.
pub(crate) enum RuleUpdate {
    Remove,
    Targets(Targets),
    Actions(Vec<Action>),
}

pub(crate) enum Directive {
    /// A `SecRule`, or a `SecAction` if it has no operator.
    ChainLink(Targets, Option<OperatorCall>, Vec<Action>),
    Marker(String),
    Defaults(Vec<Action>),
    RuleUpdate(RuleSelector, RuleUpdate),
    Set(Setting),
}

#[derive(Clone, Copy)]
enum DirectiveKind {
    Rule,
    Action,
    Marker,
    Defaults,
    RemoveIds,
    Remove(ParseSelector),
    Targets(ParseSelector),
    Actions,
    UnicodeMap,
}

/// The directives that are not settings, each with the usage of its arguments.
const DIRECTIVES: &[(&str, (DirectiveKind, &str))] = &[
    ("SecAction", (DirectiveKind::Action, "\"ACTIONS\"")),
    ("SecDefaultAction", (DirectiveKind::Defaults, "\"ACTIONS\"")),
    ("SecMarker", (DirectiveKind::Marker, "NAME")),
    ("SecRule", (DirectiveKind::Rule, "VARIABLES \"OPERATOR\" \"ACTIONS\"")),
    ("SecRuleRemoveById", (DirectiveKind::RemoveIds, "ID...")),
    ("SecRuleRemoveByMsg", (DirectiveKind::Remove(RuleSelector::message), "\"MESSAGE\"")),
    ("SecRuleRemoveByTag", (DirectiveKind::Remove(RuleSelector::tag), "TAG")),
    ("SecRuleUpdateActionById", (DirectiveKind::Actions, "ID \"ACTIONS\"")),
    ("SecRuleUpdateTargetById", (DirectiveKind::Targets(RuleSelector::ids), "ID \"VARIABLES\"")),
    (
        "SecRuleUpdateTargetByMsg",
        (DirectiveKind::Targets(RuleSelector::message), "\"MESSAGE\" \"VARIABLES\""),
    ),
    ("SecRuleUpdateTargetByTag", (DirectiveKind::Targets(RuleSelector::tag), "TAG \"VARIABLES\"")),
    ("SecUnicodeMapFile", (DirectiveKind::UnicodeMap, "FILE CODE_PAGE")),
];

fn setting(name: &str, rest: &[String]) -> Result<Directive, SyntaxError> {
    let read = keyword::find(name, SETTINGS).ok_or_else(|| {
        let known = DIRECTIVES.iter().map(|row| row.0).chain(SETTINGS.iter().map(|row| row.0));
        match name.contains([':', ',', '@']) {
            true => SyntaxError::MissingContinuation { name: quoted(name) },
            false => {
                unsupported("directive", name, known.chain(["Include", "IncludeOptional"])).into()
            }
        }
    })?;
    let mut setting = read(&rest.join(" ")).map_err(|cause| SyntaxError::InvalidValue {
        name: name.to_owned(),
        cause: Box::new(cause),
    })?;
    setting.note = setting.note.map(|note| format!("{name} {note}"));
    Ok(Directive::Set(setting))
}

impl Statement {
    /// Returns the data files that the statement names.
    pub(crate) fn files(&self) -> Vec<&str> {
        match self.words.as_slice() {
            [name, _, operator, ..] if name.eq_ignore_ascii_case("SecRule") => {
                files_named(operator)
            }
            [name, file, ..] if name.eq_ignore_ascii_case("SecUnicodeMapFile") => vec![file],
            _ => Vec::new(),
        }
    }

    /// Parses the statement. `data` is the text of its [`Self::files`].
    pub(crate) fn parse(&self, data: &str) -> Result<Directive, SyntaxError> {
        let name = &self.words[0];
        let rest = &self.words[1..];
        let Some((_, (kind, usage))) =
            DIRECTIVES.iter().find(|row| row.0.eq_ignore_ascii_case(name))
        else {
            return setting(name, rest);
        };
        Ok(match (kind, rest) {
            (DirectiveKind::Rule, [targets, call, listed @ ..]) if listed.len() <= 1 => {
                Directive::ChainLink(
                    Targets::parse(targets)?,
                    Some(OperatorCall::parse(call, data)?),
                    actions(&listed.concat())?,
                )
            }
            (DirectiveKind::Action, [listed]) => {
                Directive::ChainLink(Targets::default(), None, actions(listed)?)
            }
            (DirectiveKind::Marker, [name]) => Directive::Marker(name.clone()),
            (DirectiveKind::Defaults, [listed]) => Directive::Defaults(actions(listed)?),
            (DirectiveKind::RemoveIds, ids) => {
                Directive::RuleUpdate(RuleSelector::ids(&ids.join(" "))?, RuleUpdate::Remove)
            }
            (DirectiveKind::Remove(select), [rules]) => {
                Directive::RuleUpdate(select(rules)?, RuleUpdate::Remove)
            }
            (DirectiveKind::Targets(select), [rules, targets]) => {
                Directive::RuleUpdate(select(rules)?, RuleUpdate::Targets(Targets::parse(targets)?))
            }
            (DirectiveKind::Actions, [rules, listed]) => Directive::RuleUpdate(
                RuleSelector::ids(rules)?,
                RuleUpdate::Actions(actions(listed)?),
            ),
            (DirectiveKind::UnicodeMap, [_, page]) => {
                Directive::Set(config::unicode_map(data, page)?)
            }
            _ => {
                return Err(SyntaxError::WrongArgumentCount {
                    name: name.clone(),
                    count: rest.len(),
                    usage,
                });
            }
        })
    }
}

impl Directive {
    /// Returns the bytes of memory that the directive's patterns take.
    pub(crate) fn bytes(&self) -> usize {
        let of_action = |action: &Action| match action {
            Action::Ctl(ctl) if let CtlAction::RemoveTarget(_, target) = &**ctl => target.bytes(),
            _ => 0,
        };
        let of_actions = |actions: &[Action]| actions.iter().map(of_action).sum::<usize>();
        match self {
            Self::ChainLink(targets, call, actions) => {
                targets.bytes()
                    + call.as_ref().map_or(0, |call| call.operator.bytes())
                    + of_actions(actions)
            }
            Self::RuleUpdate(_, RuleUpdate::Targets(targets)) => targets.bytes(),
            Self::RuleUpdate(_, RuleUpdate::Actions(actions)) | Self::Defaults(actions) => {
                of_actions(actions)
            }
            _ => 0,
        }
    }
}
