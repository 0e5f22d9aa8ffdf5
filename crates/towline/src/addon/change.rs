//! `towline addon diff`, `apply`, `rollback` and `delete`

use std::cell::RefCell;
use std::collections::BTreeMap;

use serde_json::json;
use towline_addon::{
    Action, Addon, ApplyEvent, ApplyOptions, ApplyOutcome, ApplyPhase, Change, Release, Trigger,
};
use towline_ready::{WaitCriteria, WaitResult};
use towline_runtime::{Failure, FailureKind};

use super::flags::ClusterArgs;
use super::note::print_note;
use crate::output;

struct ChangeLog<'a> {
    cluster: &'a ClusterArgs,
    changes: RefCell<Vec<Change>>,
}

impl<'a> ChangeLog<'a> {
    fn new(cluster: &'a ClusterArgs) -> Self {
        Self { cluster, changes: RefCell::default() }
    }

    fn record(&self, note: ApplyEvent) {
        let ApplyEvent::Change(change) = note else { return print_note(note) };
        if !self.cluster.format.is_json() && change.action != Action::Unchanged {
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
        if self.cluster.format.is_json() {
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
    start: impl AsyncFnOnce(
        &ApplyOptions,
        &dyn Fn(ApplyEvent),
    ) -> Result<(Release, ApplyOutcome), Failure>,
    rules: ApplyOptions,
    goal: Option<WaitCriteria>,
    cluster: &ClusterArgs,
) -> Result<(), Failure> {
    let log = ChangeLog::new(cluster);
    let rules = ApplyOptions {
        phase: if goal.is_some() { ApplyPhase::BeforeReady } else { ApplyPhase::Whole },
        fail_fast: goal.as_ref().is_some_and(|goal| goal.fail_fast),
        ..rules
    };
    let (release, applied) = match start(&rules, &|note| log.record(note)).await {
        Ok(started) => started,
        // Bad input has changed nothing, and gets no JSON.
        Err(failure) if failure.kind == FailureKind::Input && log.changes.borrow().is_empty() => {
            return Err(failure);
        }
        Err(failure) => return log.finish(addon, None, Err(failure)),
    };
    let summarise = || match cluster.format.is_json() {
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
            let outcome =
                crate::wait::wait_with_progress(addon.client.clone(), &wanted, true).await?;
            if applied.is_deferred && outcome.result != WaitResult::Met {
                output::note(
                    "no post- hook has run and nothing is pruned; a later apply does both",
                );
            }
            crate::wait::check_outcome(&outcome, &wanted, true)?;
        }
        if applied.is_deferred {
            let rules = ApplyOptions {
                phase: ApplyPhase::AfterReady,
                let_jobs_expire: true,
                ..rules.clone()
            };
            let unless_unchanged = |note| match note {
                ApplyEvent::Change(change) if change.action == Action::Unchanged => {}
                other => log.record(other),
            };
            addon.apply(&release, &rules, &unless_unchanged).await?;
            summarise()?;
        }
        Ok(())
    };
    let result = rest.await;
    log.finish(addon, Some(applied.revision), result)
}

pub(super) struct DeleteOptions {
    pub(super) dry_run: bool,
    pub(super) ignore_not_found: bool,
}

pub(super) async fn delete(
    addon: &Addon,
    rules: &ApplyOptions,
    DeleteOptions { dry_run, ignore_not_found }: DeleteOptions,
    cluster: &ClusterArgs,
) -> Result<(), Failure> {
    let log = ChangeLog::new(cluster);
    let found = match dry_run {
        false => addon.delete(rules, &|note| log.record(note)).await,
        true => {
            let nothing =
                Release::new(Vec::new(), addon.inventory_namespace.clone(), Trigger::Delete);
            let differences = addon.diff(&nothing, rules, &print_note).await?;
            let exists = !differences.is_empty() || !addon.history(&print_note).await?.is_empty();
            differences
                .into_iter()
                .for_each(|difference| log.record(ApplyEvent::Change(difference.change)));
            Ok(exists)
        }
    };
    let result = match found {
        Ok(true) if cluster.format.is_json() => Ok(()),
        Ok(true) if dry_run => {
            output::result(&format!("dry run, so nothing was done: {}\n", log.counts()))
        }
        Ok(true) => output::result(&format!("addon {} is deleted: {}\n", addon.name, log.counts())),
        Ok(false) if ignore_not_found => Ok(()),
        Ok(false) => Err(addon.not_found_error()),
        Err(failure) => Err(failure),
    };
    log.finish(addon, None, result)
}

pub(super) async fn diff(
    addon: &Addon,
    release: &Release,
    rules: &ApplyOptions,
    cluster: &ClusterArgs,
) -> Result<(), Failure> {
    let differences = addon.diff(release, rules, &print_note).await?;
    if cluster.format.is_json() {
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
        Some(max) if count(Action::Deleted) > max => Err(Failure::input(format!(
            "an apply would delete {} objects, and --max-deletions is {max}",
            count(Action::Deleted)
        ))),
        _ if differences.len() > count(Action::Kept) => Err(Failure::failed("")),
        _ => Ok(()),
    }
}
