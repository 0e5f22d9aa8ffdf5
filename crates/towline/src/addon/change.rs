//! `towline addon diff`, `apply`, `rollback` and `delete`

use std::cell::RefCell;
use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;

use serde_json::json;
use towline_addon::{Action, Addon, Applied, Change, Note, Occasion, Phase, Release, Rules};
use towline_api::addon::Guarded;
use towline_ready::{End, Goal};
use towline_runtime::{Failure, FailureKind};

use super::Place;
use crate::output;

#[derive(clap::Args)]
pub(crate) struct Limits {
    /// Take over objects that exist, and are not this addon's
    #[arg(long)]
    adopt: bool,
    /// Delete and create again an object whose immutable fields change
    #[arg(long)]
    recreate: bool,
    /// Kinds that are otherwise kept: namespaces, crds, claims
    #[arg(long, value_name = "KIND,...", value_delimiter = ',')]
    also_delete: Vec<Guarded>,
    /// Let a new -n delete what the addon has in its old namespace
    #[arg(long = "move")]
    may_move: bool,
    /// Keep what the addon has dropped, for a later apply to delete
    #[arg(long)]
    no_prune: bool,
    /// Apply nothing if more objects than this would be pruned
    #[arg(long, value_name = "N")]
    max_deletions: Option<usize>,
    /// Run none of a chart's hooks
    #[arg(long)]
    no_hooks: bool,
}

impl From<Limits> for Rules {
    fn from(
        Limits { adopt, recreate, also_delete, may_move, no_prune, max_deletions, no_hooks }: Limits,
    ) -> Self {
        Self {
            adopt,
            recreate,
            also_delete,
            may_move,
            no_prune,
            max_deletions,
            no_hooks,
            ..Self::default()
        }
    }
}

#[derive(clap::Args)]
pub(crate) struct Waiting {
    /// Wait until its objects are ready, before its post- hooks and its prune
    #[arg(long)]
    wait: bool,
    /// Also fail on a crash loop or an image that cannot be pulled
    #[arg(long, requires = "wait")]
    fail_fast: bool,
    /// A file of ReadinessRules, or a folder of them; may be repeated
    #[arg(long, value_name = "PATH", requires = "wait")]
    rules: Vec<PathBuf>,
}

impl Waiting {
    pub(super) fn rules(&self) -> Result<Option<Goal>, Failure> {
        let rules = towline_ready::Rules::read(&self.rules)?;
        Ok(self.wait.then(|| Goal { fail_fast: self.fail_fast, rules, ..Goal::default() }))
    }
}

/// Prints what is no result, each thing once.
pub(crate) fn aside(note: Note) {
    thread_local!(static SAID: RefCell<HashSet<String>> = RefCell::default());
    let line = match note {
        Note::Change(change) => change.to_string(),
        Note::Waiting(cause) => format!("waiting: {cause}"),
        Note::Warning(warning) => format!("warning: {warning}"),
    };
    if SAID.with_borrow_mut(|said| said.insert(line.clone())) {
        output::note(line);
    }
}

struct Log<'a> {
    place: &'a Place,
    changes: RefCell<Vec<Change>>,
}

impl<'a> Log<'a> {
    fn new(place: &'a Place) -> Self {
        Self { place, changes: RefCell::default() }
    }

    fn take(&self, note: Note) {
        let Note::Change(change) = note else { return aside(note) };
        if !self.place.format.is_json() && change.action != Action::Unchanged {
            // A reader that has gone must not stop an apply half way.
            let _ = output::lines([change.to_string()].into_iter());
        }
        self.changes.borrow_mut().push(change);
    }

    fn counts(&self) -> String {
        let mut counts: BTreeMap<Action, usize> = BTreeMap::new();
        self.changes
            .borrow()
            .iter()
            .for_each(|change| *counts.entry(change.action).or_default() += 1);
        let counts: Vec<_> =
            counts.iter().map(|(action, count)| format!("{count} {action}")).collect();
        if counts.is_empty() { "no objects".to_owned() } else { counts.join(", ") }
    }

    fn finish(
        &self,
        addon: &Addon,
        revision: Option<u32>,
        result: Result<(), Failure>,
    ) -> Result<(), Failure> {
        if self.place.format.is_json() {
            let error = result.as_ref().err().map(|failure| &failure.message);
            output::json(
                &json!({"name": addon.name, "revision": revision, "changes": *self.changes.borrow(), "error": error}),
            )?;
        }
        result
    }
}

/// `start` applies the objects. With a `goal`, the wait comes next, and then what was left until they are ready.
pub(super) async fn apply(
    addon: &Addon,
    start: impl AsyncFnOnce(&Rules, &dyn Fn(Note)) -> Result<(Release, Applied), Failure>,
    rules: Rules,
    goal: Option<Goal>,
    place: &Place,
) -> Result<(), Failure> {
    let log = Log::new(place);
    let rules = Rules {
        phase: if goal.is_some() { Phase::BeforeReady } else { Phase::Whole },
        fail_fast: goal.as_ref().is_some_and(|goal| goal.fail_fast),
        ..rules
    };
    let (release, applied) = match start(&rules, &|note| log.take(note)).await {
        Ok(started) => started,
        // Bad input has changed nothing, and gets no JSON.
        Err(failure) if failure.kind == FailureKind::Input && log.changes.borrow().is_empty() => {
            return Err(failure);
        }
        Err(failure) => return log.finish(addon, None, Err(failure)),
    };
    let summarise = || match place.format.is_json() {
        true => Ok(()),
        false => output::result(&format!(
            "addon {} is at revision {}: {}\n",
            addon.name,
            applied.revision,
            log.counts()
        )),
    };
    let rest = async {
        if !applied.is_deferred {
            summarise()?;
        }
        if let Some(wanted) = goal.and_then(|goal| applied.wait(goal, addon.timeout)) {
            let outcome = crate::wait::show(addon.client.clone(), &wanted, true).await?;
            if applied.is_deferred && outcome.end != End::Met {
                output::note(
                    "no post- hook has run and nothing is pruned; a later apply does both",
                );
            }
            crate::wait::conclude(&outcome, &wanted, true)?;
        }
        if applied.is_deferred {
            let rules = Rules { phase: Phase::AfterReady, let_expire: true, ..rules.clone() };
            let unless_unchanged = |note| match note {
                Note::Change(change) if change.action == Action::Unchanged => {}
                other => log.take(other),
            };
            addon.apply(&release, &rules, &unless_unchanged).await?;
            summarise()?;
        }
        Ok(())
    };
    let result = rest.await;
    log.finish(addon, Some(applied.revision), result)
}

pub(super) async fn delete(
    addon: &Addon,
    rules: &Rules,
    (is_dry, may_be_missing): (bool, bool),
    place: &Place,
) -> Result<(), Failure> {
    let log = Log::new(place);
    let found = match is_dry {
        false => addon.delete(rules, &|note| log.take(note)).await,
        true => {
            let nothing = Release::new(Vec::new(), addon.home.clone(), Occasion::Delete);
            let differences = addon.diff(&nothing, rules, &aside).await?;
            let is_there = !differences.is_empty() || !addon.history(&aside).await?.is_empty();
            differences
                .into_iter()
                .for_each(|difference| log.take(Note::Change(difference.change)));
            Ok(is_there)
        }
    };
    let result = match found {
        Ok(true) if place.format.is_json() => Ok(()),
        Ok(true) if is_dry => {
            output::result(&format!("dry run, so nothing was done: {}\n", log.counts()))
        }
        Ok(true) => output::result(&format!("addon {} is deleted: {}\n", addon.name, log.counts())),
        Ok(false) if may_be_missing => Ok(()),
        Ok(false) => Err(addon.missing()),
        Err(failure) => Err(failure),
    };
    log.finish(addon, None, result)
}

pub(super) async fn diff(
    addon: &Addon,
    release: &Release,
    rules: &Rules,
    place: &Place,
) -> Result<(), Failure> {
    let differences = addon.diff(release, rules, &aside).await?;
    if place.format.is_json() {
        output::json(&differences)?;
    } else {
        output::lines(differences.iter().flat_map(|one| {
            [format!("# {}", one.change)].into_iter().chain(one.diff.lines().map(str::to_owned))
        }))?;
    }
    let count = |action| differences.iter().filter(|one| one.change.action == action).count();
    match rules.max_deletions {
        _ if count(Action::Failed) > 0 => Err(Failure::input(format!(
            "an apply would fail for {} of the objects",
            count(Action::Failed)
        ))),
        Some(most) if count(Action::Deleted) > most => Err(Failure::input(format!(
            "an apply would delete {} objects, and --max-deletions is {most}",
            count(Action::Deleted)
        ))),
        _ if differences.len() > count(Action::Kept) => Err(Failure::failed("")),
        _ => Ok(()),
    }
}
