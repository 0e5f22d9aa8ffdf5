//! Reads SecLang, one statement at a time.

mod action;
mod control;
mod setting;
mod target;
mod template;
mod variable;
mod words;

use self::action::actions;
pub(crate) use self::action::{Action, Change, Disruption, Effect, Skip};
use self::control::Select;
pub(crate) use self::control::{Control, Selector};
use self::setting::SETTINGS;
pub(crate) use self::setting::{Config, Setting};
pub use self::setting::{Mode, USUAL_BODY_BYTES};
pub(crate) use self::target::{Key, Target, Targets, XML_ATTRIBUTES, XML_TEXT};
pub(crate) use self::template::{Piece, RulePart, Template};
pub(crate) use self::variable::{Collection, List, Oddity, Scalar, Variable};
pub(crate) use self::words::{Statement, statements};
use crate::operator::{Test, files_named};
use crate::problem::{named, quoted, unsupported};

/// A change to rules, wherever they stand.
pub(crate) enum Edit {
    Remove,
    Targets(Targets),
    Actions(Vec<Action>),
}

pub(crate) enum Directive {
    /// A `SecRule`, or without a test a `SecAction`.
    Link(Targets, Option<Test>, Vec<Action>),
    Marker(String),
    Defaults(Vec<Action>),
    Edit(Selector, Edit),
    Set(Setting),
}

#[derive(Clone, Copy)]
enum Kind {
    Rule,
    Action,
    Marker,
    Defaults,
    RemoveIds,
    Remove(Select),
    Targets(Select),
    Actions,
    UnicodeMap,
}

/// With what must follow each.
const DIRECTIVES: &[(&str, (Kind, &str))] = &[
    ("SecAction", (Kind::Action, "\"ACTIONS\"")),
    ("SecDefaultAction", (Kind::Defaults, "\"ACTIONS\"")),
    ("SecMarker", (Kind::Marker, "NAME")),
    ("SecRule", (Kind::Rule, "VARIABLES \"OPERATOR\" \"ACTIONS\"")),
    ("SecRuleRemoveById", (Kind::RemoveIds, "ID...")),
    ("SecRuleRemoveByMsg", (Kind::Remove(Selector::message), "\"MESSAGE\"")),
    ("SecRuleRemoveByTag", (Kind::Remove(Selector::tag), "TAG")),
    ("SecRuleUpdateActionById", (Kind::Actions, "ID \"ACTIONS\"")),
    ("SecRuleUpdateTargetById", (Kind::Targets(Selector::ids), "ID \"VARIABLES\"")),
    ("SecRuleUpdateTargetByMsg", (Kind::Targets(Selector::message), "\"MESSAGE\" \"VARIABLES\"")),
    ("SecRuleUpdateTargetByTag", (Kind::Targets(Selector::tag), "TAG \"VARIABLES\"")),
    ("SecUnicodeMapFile", (Kind::UnicodeMap, "FILE CODE_PAGE")),
];

fn setting(name: &str, rest: &[String]) -> Result<Directive, String> {
    let read = named("", name, SETTINGS).map_err(|_| {
        let known = DIRECTIVES.iter().map(|row| row.0).chain(SETTINGS.iter().map(|row| row.0));
        match name.contains([':', ',', '@']) {
            true => format!(
                "{} is no directive; the line before it may lack a \\ at its end",
                quoted(name)
            ),
            false => unsupported("directive", name, known.chain(["Include", "IncludeOptional"])),
        }
    })?;
    let mut setting = read(&rest.join(" ")).map_err(|cause| format!("{name}: {cause}"))?;
    setting.note = setting.note.map(|note| format!("{name} {note}"));
    Ok(Directive::Set(setting))
}

impl Statement {
    /// The data files that it names.
    pub(crate) fn files(&self) -> Vec<&str> {
        match self.words.as_slice() {
            [name, _, operator, ..] if name.eq_ignore_ascii_case("SecRule") => {
                files_named(operator)
            }
            [name, file, ..] if name.eq_ignore_ascii_case("SecUnicodeMapFile") => vec![file],
            _ => Vec::new(),
        }
    }

    /// `data` is the text of its [`Self::files`].
    pub(crate) fn parse(&self, data: &str) -> Result<Directive, String> {
        let (name, rest) = (&self.words[0], &self.words[1..]);
        let Some((_, (kind, usage))) =
            DIRECTIVES.iter().find(|row| row.0.eq_ignore_ascii_case(name))
        else {
            return setting(name, rest);
        };
        Ok(match (kind, rest) {
            (Kind::Rule, [targets, test, listed @ ..]) if listed.len() <= 1 => Directive::Link(
                Targets::parse(targets)?,
                Some(Test::parse(test, data)?),
                actions(&listed.concat())?,
            ),
            (Kind::Action, [listed]) => Directive::Link(Targets::default(), None, actions(listed)?),
            (Kind::Marker, [name]) => Directive::Marker(name.clone()),
            (Kind::Defaults, [listed]) => Directive::Defaults(actions(listed)?),
            (Kind::RemoveIds, ids) => Directive::Edit(Selector::ids(&ids.join(" "))?, Edit::Remove),
            (Kind::Remove(select), [rules]) => Directive::Edit(select(rules)?, Edit::Remove),
            (Kind::Targets(select), [rules, targets]) => {
                Directive::Edit(select(rules)?, Edit::Targets(Targets::parse(targets)?))
            }
            (Kind::Actions, [rules, listed]) => {
                Directive::Edit(Selector::ids(rules)?, Edit::Actions(actions(listed)?))
            }
            (Kind::UnicodeMap, [_, page]) => Directive::Set(setting::best_fit(data, page)?),
            _ => return Err(format!("{name} has {} arguments; write {name} {usage}", rest.len())),
        })
    }
}

impl Directive {
    /// The memory that its patterns take.
    pub(crate) fn bytes(&self) -> usize {
        let of_action = |action: &Action| match action {
            Action::Control(control) if let Control::RemoveTarget(_, target) = &**control => {
                target.bytes()
            }
            _ => 0,
        };
        let of_actions = |actions: &[Action]| actions.iter().map(of_action).sum::<usize>();
        match self {
            Self::Link(targets, test, actions) => {
                targets.bytes()
                    + test.as_ref().map_or(0, |test| test.operator.bytes())
                    + of_actions(actions)
            }
            Self::Edit(_, Edit::Targets(targets)) => targets.bytes(),
            Self::Edit(_, Edit::Actions(actions)) | Self::Defaults(actions) => of_actions(actions),
            _ => 0,
        }
    }
}
