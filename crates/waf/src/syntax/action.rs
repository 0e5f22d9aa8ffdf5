//! A rule's actions: `id:1,phase:2,deny,msg:'No, thanks'`.

use std::sync::Arc;

use http::StatusCode;

use super::ctl::CtlAction;
use super::error::SyntaxError;
use crate::diagnostic::quoted;
use crate::keyword::{named, one_of};
use crate::lexer::until_quote;
use crate::macro_string::MacroString;
use crate::phase::Phase;
use crate::rule_id::RuleId;
use crate::transformation::Transformation;
use crate::variable::{PersistentCollection, Variable};

const MAX_ACTIONS: usize = 500;
const SEVERITIES: [&str; 8] =
    ["EMERGENCY", "ALERT", "CRITICAL", "ERROR", "WARNING", "NOTICE", "INFO", "DEBUG"];

/// What a rule does to the request when it matches.
#[derive(Clone)]
pub(crate) enum DisruptiveAction {
    Pass,
    /// The action that `SecDefaultAction` sets.
    Block,
    Deny,
    Drop,
    Redirect(MacroString),
    /// Skips all rules up to the end of the given phase, or for `None` of the current phase.
    Allow(Option<Phase>),
}

#[derive(Clone)]
pub(crate) enum Skip {
    Rules(usize),
    After(String),
}

#[derive(Clone)]
pub(crate) enum Assignment {
    Set(MacroString),
    Add(MacroString),
    Subtract(MacroString),
    Unset,
    Expire(MacroString),
}

/// A `setvar` or `expirevar`.
#[derive(Clone)]
pub(crate) struct SetVar {
    /// The persistent collection, or `None` for `TX`.
    pub(crate) collection: Option<PersistentCollection>,
    /// The variable's name, in lower case outside its macros.
    pub(crate) name: MacroString,
    pub(crate) change: Assignment,
    pub(crate) is_score: bool,
}

#[derive(Clone)]
pub(crate) enum Action {
    Id(RuleId),
    Phase(Phase),
    Chain,
    Disruptive(DisruptiveAction),
    Status(StatusCode),
    Log(bool),
    Message(MacroString),
    Data(MacroString),
    Tag(String),
    Severity(&'static str),
    Skip(Skip),
    /// A `t:` action. It holds `None` for `t:none`.
    Transformation(Option<Transformation>),
    Capture,
    MultiMatch,
    SetVar(SetVar),
    Ctl(Arc<CtlAction>),
    /// An action that only describes the rule, and has no effect.
    Metadata,
}

pub(super) fn number<T: std::str::FromStr>(text: &str) -> Result<T, SyntaxError> {
    text.trim().parse().map_err(|_| SyntaxError::InvalidNumber { text: quoted(text) })
}

fn set_var_action(name: &str, change: Assignment) -> Result<Action, SyntaxError> {
    let wrong = || SyntaxError::UnknownCollection { name: quoted(name) };
    let (collection, name) = name.trim().split_once(['.', ':']).ok_or_else(wrong)?;
    let collection = match Variable::named(collection) {
        Ok(Variable::Tx) => None,
        Ok(Variable::Persistent(collection)) => Some(collection),
        _ => return Err(wrong()),
    };
    let name = name.to_ascii_lowercase();
    let is_score = collection.is_none() && name.contains("anomaly_score");
    Ok(Action::SetVar(SetVar { collection, name: MacroString::parse(&name)?, change, is_score }))
}

fn set_variable(text: &str) -> Result<Action, SyntaxError> {
    if let Some(name) = text.strip_prefix('!') {
        return set_var_action(name, Assignment::Unset);
    }
    let (name, value) = text.split_once('=').unwrap_or((text, "1"));
    let change = match value.split_at_checked(1) {
        Some(("+", amount)) => Assignment::Add(MacroString::parse(amount)?),
        Some(("-", amount)) => Assignment::Subtract(MacroString::parse(amount)?),
        _ => Assignment::Set(MacroString::parse(value)?),
    };
    set_var_action(name, change)
}

fn expire_variable(text: &str) -> Result<Action, SyntaxError> {
    let (name, seconds) = text.split_once('=').ok_or(SyntaxError::MalformedExpireVar)?;
    set_var_action(name, Assignment::Expire(MacroString::parse(seconds)?))
}

fn init_collection(collection: PersistentCollection, key: &str) -> Result<Action, SyntaxError> {
    Ok(Action::Ctl(Arc::new(CtlAction::InitCollection(collection, MacroString::parse(key)?))))
}

fn initcol(text: &str) -> Result<Action, SyntaxError> {
    let (name, key) = text.split_once('=').ok_or(SyntaxError::MalformedInitCol)?;
    let names = [
        ("ip", PersistentCollection::Ip),
        ("global", PersistentCollection::Global),
        ("resource", PersistentCollection::Resource),
    ];
    init_collection(one_of(name, &names)?, key)
}

fn status(text: &str) -> Result<Action, SyntaxError> {
    let status =
        text.parse().ok().filter(|status: &StatusCode| (200..600).contains(&status.as_u16()));
    status.map(Action::Status).ok_or_else(|| SyntaxError::InvalidStatus { text: quoted(text) })
}

fn severity(text: &str) -> Result<Action, SyntaxError> {
    let by_number = text.parse().ok().and_then(|number: usize| SEVERITIES.get(number).copied());
    let by_name = || one_of(text, &SEVERITIES.map(|name| (name, name)));
    Ok(Action::Severity(by_number.map_or_else(by_name, Ok)?))
}

fn allow(text: &str) -> Result<Action, SyntaxError> {
    let ends = [("phase", None), ("request", Some(Phase::RequestBody))];
    let end = if text.is_empty() { Some(Phase::ResponseBody) } else { one_of(text, &ends)? };
    Ok(Action::Disruptive(DisruptiveAction::Allow(end)))
}

#[derive(Clone, Copy)]
enum Arity {
    NoArgument(fn() -> Action),
    Required(fn(&str) -> Result<Action, SyntaxError>),
    Optional(fn(&str) -> Result<Action, SyntaxError>),
}

const ACTIONS: &[(&str, Arity)] = &[
    ("accuracy", Arity::Required(|_| Ok(Action::Metadata))),
    ("allow", Arity::Optional(allow)),
    ("auditlog", Arity::NoArgument(|| Action::Log(true))),
    ("block", Arity::NoArgument(|| Action::Disruptive(DisruptiveAction::Block))),
    ("capture", Arity::NoArgument(|| Action::Capture)),
    ("chain", Arity::NoArgument(|| Action::Chain)),
    (
        "ctl",
        Arity::Required(|text| {
            Ok(CtlAction::parse(text)?.map_or(Action::Metadata, |it| Action::Ctl(it.into())))
        }),
    ),
    ("deny", Arity::NoArgument(|| Action::Disruptive(DisruptiveAction::Deny))),
    ("drop", Arity::NoArgument(|| Action::Disruptive(DisruptiveAction::Drop))),
    ("expirevar", Arity::Required(expire_variable)),
    ("id", Arity::Required(|text| Ok(Action::Id(RuleId::parse(text)?)))),
    ("initcol", Arity::Required(initcol)),
    ("log", Arity::NoArgument(|| Action::Log(true))),
    ("logdata", Arity::Optional(|text| Ok(Action::Data(MacroString::parse(text)?)))),
    ("maturity", Arity::Required(|_| Ok(Action::Metadata))),
    ("msg", Arity::Optional(|text| Ok(Action::Message(MacroString::parse(text)?)))),
    ("multiMatch", Arity::NoArgument(|| Action::MultiMatch)),
    ("noauditlog", Arity::NoArgument(|| Action::Log(false))),
    ("nolog", Arity::NoArgument(|| Action::Log(false))),
    ("pass", Arity::NoArgument(|| Action::Disruptive(DisruptiveAction::Pass))),
    ("phase", Arity::Required(|text| Ok(Action::Phase(Phase::parse(text)?)))),
    (
        "redirect",
        Arity::Required(|text| {
            Ok(Action::Disruptive(DisruptiveAction::Redirect(MacroString::parse(text)?)))
        }),
    ),
    ("rev", Arity::Optional(|_| Ok(Action::Metadata))),
    ("setrsc", Arity::Required(|key| init_collection(PersistentCollection::Resource, key))),
    ("setsid", Arity::Required(|key| init_collection(PersistentCollection::Session, key))),
    ("setuid", Arity::Required(|key| init_collection(PersistentCollection::User, key))),
    ("setvar", Arity::Required(set_variable)),
    ("severity", Arity::Required(severity)),
    ("skip", Arity::Required(|text| number(text).map(|count| Action::Skip(Skip::Rules(count))))),
    ("skipAfter", Arity::Required(|text| Ok(Action::Skip(Skip::After(text.to_owned()))))),
    ("status", Arity::Required(status)),
    (
        "t",
        Arity::Required(|text| match text.eq_ignore_ascii_case("none") {
            true => Ok(Action::Transformation(None)),
            false => Ok(Action::Transformation(Some(Transformation::named(text)?))),
        }),
    ),
    ("tag", Arity::Required(|text| Ok(Action::Tag(text.to_owned())))),
    ("ver", Arity::Optional(|_| Ok(Action::Metadata))),
];

fn action(name: &str, value: &str) -> Result<Action, SyntaxError> {
    match named("action", name, ACTIONS)? {
        Arity::NoArgument(make) if value.is_empty() => Ok(make()),
        Arity::NoArgument(_) => Err(SyntaxError::UnexpectedValue { name: name.to_owned() }),
        Arity::Required(_) if value.is_empty() => {
            Err(SyntaxError::MissingValue { name: name.to_owned() })
        }
        Arity::Required(make) | Arity::Optional(make) => make(value).map_err(|cause| {
            SyntaxError::InvalidValue { name: name.to_owned(), cause: Box::new(cause) }
        }),
    }
}

/// Returns an action's value, and the text that follows it.
fn split_value(text: &str) -> Result<(String, &str), SyntaxError> {
    match text.strip_prefix('\'') {
        Some(rest) => {
            until_quote(rest, '\'').ok_or_else(|| SyntaxError::UnclosedQuote { text: quoted(text) })
        }
        None => {
            let (value, rest) = text.split_at(text.find(',').unwrap_or(text.len()));
            // The quotes may be inside the value, as in `setvar:tx.methods='GET PUT'`.
            let inner =
                value.trim_end().strip_suffix('\'').and_then(|value| value.split_once("='"));
            Ok((
                inner.map_or_else(
                    || value.trim_end().to_owned(),
                    |(name, value)| format!("{name}={value}"),
                ),
                rest,
            ))
        }
    }
}

pub(crate) fn actions(mut text: &str) -> Result<Vec<Action>, SyntaxError> {
    let mut actions = Vec::new();
    while actions.len() <= MAX_ACTIONS {
        text = text.trim_start_matches([',', ' ', '\t']);
        if text.is_empty() {
            return Ok(actions);
        }
        let (name, rest) = text.split_at(text.find([':', ',']).unwrap_or(text.len()));
        let (value, rest) = match rest.strip_prefix(':') {
            Some(rest) => split_value(rest.trim_start())?,
            None => (String::new(), rest),
        };
        actions.push(action(name.trim_end(), &value)?);
        text = rest.trim_start();
        if !text.is_empty() && !text.starts_with(',') {
            return Err(SyntaxError::MissingComma { text: quoted(text) });
        }
    }
    Err(SyntaxError::TooManyActions { max: MAX_ACTIONS })
}
