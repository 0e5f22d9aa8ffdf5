//! A rule's actions: `id:1,phase:2,deny,msg:'No, thanks'`.

use std::sync::Arc;

use http::StatusCode;

use super::control::Control;
use super::template::Template;
use super::variable::{Collection, Variable};
use super::words::until_quote;
use crate::problem::{named, one_of, quoted};
use crate::rule::{Phase, RuleId};
use crate::transform::Transform;

const MAX_ACTIONS: usize = 500;
const SEVERITIES: [&str; 8] =
    ["EMERGENCY", "ALERT", "CRITICAL", "ERROR", "WARNING", "NOTICE", "INFO", "DEBUG"];

/// What a rule does to the request when it matches.
#[derive(Clone)]
pub(crate) enum Disruption {
    Pass,
    /// Whatever `SecDefaultAction` says.
    Block,
    Deny,
    Drop,
    Redirect(Template),
    /// No more rules run up to the end of this phase, or of the present one.
    Allow(Option<Phase>),
}

#[derive(Clone)]
pub(crate) enum Skip {
    Rules(usize),
    After(String),
}

#[derive(Clone)]
pub(crate) enum Change {
    Set(Template),
    Add(Template),
    Subtract(Template),
    Unset,
    Expire(Template),
}

/// A `setvar` or `expirevar`.
#[derive(Clone)]
pub(crate) struct Effect {
    /// None for `TX`.
    pub(crate) collection: Option<Collection>,
    /// In lower case, outside its macros.
    pub(crate) name: Template,
    pub(crate) change: Change,
    pub(crate) is_score: bool,
}

#[derive(Clone)]
pub(crate) enum Action {
    Id(RuleId),
    Phase(Phase),
    Chain,
    Disrupt(Disruption),
    Status(StatusCode),
    Log(bool),
    Message(Template),
    Data(Template),
    Tag(String),
    Severity(&'static str),
    Skip(Skip),
    /// None for `t:none`.
    Transform(Option<Transform>),
    Capture,
    MultiMatch,
    Effect(Effect),
    Control(Arc<Control>),
    /// It describes the rule to people.
    Remark,
}

pub(super) fn number<T: std::str::FromStr>(text: &str) -> Result<T, String> {
    text.trim()
        .parse()
        .map_err(|_| format!("{} is not a whole number, or is too large", quoted(text)))
}

fn effect(name: &str, change: Change) -> Result<Action, String> {
    let wrong = || {
        format!("{} must begin with tx., ip., global., session., user. or resource.", quoted(name))
    };
    let (collection, name) = name.trim().split_once(['.', ':']).ok_or_else(wrong)?;
    let collection = match Variable::named(collection) {
        Ok(Variable::Tx) => None,
        Ok(Variable::Stored(collection)) => Some(collection),
        _ => return Err(wrong()),
    };
    let name = name.to_ascii_lowercase();
    let is_score = collection.is_none() && name.contains("anomaly_score");
    Ok(Action::Effect(Effect { collection, name: Template::parse(&name)?, change, is_score }))
}

fn set_variable(text: &str) -> Result<Action, String> {
    if let Some(name) = text.strip_prefix('!') {
        return effect(name, Change::Unset);
    }
    let (name, value) = text.split_once('=').unwrap_or((text, "1"));
    let change = match value.split_at_checked(1) {
        Some(("+", amount)) => Change::Add(Template::parse(amount)?),
        Some(("-", amount)) => Change::Subtract(Template::parse(amount)?),
        _ => Change::Set(Template::parse(value)?),
    };
    effect(name, change)
}

fn expire_variable(text: &str) -> Result<Action, String> {
    let (name, seconds) = text.split_once('=').ok_or("write it as ip.NAME=SECONDS")?;
    effect(name, Change::Expire(Template::parse(seconds)?))
}

fn open(collection: Collection, key: &str) -> Result<Action, String> {
    Ok(Action::Control(Arc::new(Control::Open(collection, Template::parse(key)?))))
}

fn open_named(text: &str) -> Result<Action, String> {
    let (name, key) = text.split_once('=').ok_or("write it as ip=KEY")?;
    let names = [
        ("ip", Collection::Ip),
        ("global", Collection::Global),
        ("resource", Collection::Resource),
    ];
    open(one_of(name, &names)?, key)
}

fn status(text: &str) -> Result<Action, String> {
    let status =
        text.parse().ok().filter(|status: &StatusCode| (200..600).contains(&status.as_u16()));
    status.map(Action::Status).ok_or_else(|| format!("{} is not from 200 to 599", quoted(text)))
}

fn severity(text: &str) -> Result<Action, String> {
    let by_number = text.parse().ok().and_then(|number: usize| SEVERITIES.get(number).copied());
    by_number
        .map_or_else(|| one_of(text, &SEVERITIES.map(|name| (name, name))), Ok)
        .map(Action::Severity)
}

fn allow(text: &str) -> Result<Action, String> {
    let ends = [("phase", None), ("request", Some(Phase::RequestBody))];
    let end = if text.is_empty() { Some(Phase::ResponseBody) } else { one_of(text, &ends)? };
    Ok(Action::Disrupt(Disruption::Allow(end)))
}

#[derive(Clone, Copy)]
enum Form {
    Bare(fn() -> Action),
    Valued(fn(&str) -> Result<Action, String>),
    Either(fn(&str) -> Result<Action, String>),
}

const ACTIONS: &[(&str, Form)] = &[
    ("accuracy", Form::Valued(|_| Ok(Action::Remark))),
    ("allow", Form::Either(allow)),
    ("auditlog", Form::Bare(|| Action::Log(true))),
    ("block", Form::Bare(|| Action::Disrupt(Disruption::Block))),
    ("capture", Form::Bare(|| Action::Capture)),
    ("chain", Form::Bare(|| Action::Chain)),
    (
        "ctl",
        Form::Valued(|text| {
            Ok(Control::parse(text)?.map_or(Action::Remark, |it| Action::Control(it.into())))
        }),
    ),
    ("deny", Form::Bare(|| Action::Disrupt(Disruption::Deny))),
    ("drop", Form::Bare(|| Action::Disrupt(Disruption::Drop))),
    ("expirevar", Form::Valued(expire_variable)),
    ("id", Form::Valued(|text| RuleId::parse(text).map(Action::Id))),
    ("initcol", Form::Valued(open_named)),
    ("log", Form::Bare(|| Action::Log(true))),
    ("logdata", Form::Either(|text| Template::parse(text).map(Action::Data))),
    ("maturity", Form::Valued(|_| Ok(Action::Remark))),
    ("msg", Form::Either(|text| Template::parse(text).map(Action::Message))),
    ("multiMatch", Form::Bare(|| Action::MultiMatch)),
    ("noauditlog", Form::Bare(|| Action::Log(false))),
    ("nolog", Form::Bare(|| Action::Log(false))),
    ("pass", Form::Bare(|| Action::Disrupt(Disruption::Pass))),
    ("phase", Form::Valued(|text| Phase::parse(text).map(Action::Phase))),
    (
        "redirect",
        Form::Valued(|text| Ok(Action::Disrupt(Disruption::Redirect(Template::parse(text)?)))),
    ),
    ("rev", Form::Either(|_| Ok(Action::Remark))),
    ("setrsc", Form::Valued(|key| open(Collection::Resource, key))),
    ("setsid", Form::Valued(|key| open(Collection::Session, key))),
    ("setuid", Form::Valued(|key| open(Collection::User, key))),
    ("setvar", Form::Valued(set_variable)),
    ("severity", Form::Valued(severity)),
    ("skip", Form::Valued(|text| number(text).map(|count| Action::Skip(Skip::Rules(count))))),
    ("skipAfter", Form::Valued(|text| Ok(Action::Skip(Skip::After(text.to_owned()))))),
    ("status", Form::Valued(status)),
    (
        "t",
        Form::Valued(|text| match text.eq_ignore_ascii_case("none") {
            true => Ok(Action::Transform(None)),
            false => Transform::named(text).map(|transform| Action::Transform(Some(transform))),
        }),
    ),
    ("tag", Form::Valued(|text| Ok(Action::Tag(text.to_owned())))),
    ("ver", Form::Either(|_| Ok(Action::Remark))),
];

fn action(name: &str, value: &str) -> Result<Action, String> {
    match named("action", name, ACTIONS)? {
        Form::Bare(make) if value.is_empty() => Ok(make()),
        Form::Bare(_) => Err(format!("the action {name} takes no value")),
        Form::Valued(_) if value.is_empty() => {
            Err(format!("the action {name} needs a value, as in {name}:VALUE"))
        }
        Form::Valued(make) | Form::Either(make) => {
            make(value).map_err(|cause| format!("{name}: {cause}"))
        }
    }
}

/// An action's value, and what follows it.
fn split_value(text: &str) -> Result<(String, &str), String> {
    match text.strip_prefix('\'') {
        Some(rest) => {
            until_quote(rest, '\'').ok_or_else(|| format!("a ' is never closed: {}", quoted(text)))
        }
        None => {
            let (value, rest) = text.split_at(text.find(',').unwrap_or(text.len()));
            // As in `setvar:tx.methods='GET PUT'`.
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

pub(crate) fn actions(mut text: &str) -> Result<Vec<Action>, String> {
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
            return Err(format!("a comma must come before {}", quoted(text)));
        }
    }
    Err(format!("there are over {MAX_ACTIONS} actions"))
}
