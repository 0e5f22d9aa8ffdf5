//! `towline addon diff`, `apply`, `rollback` and `delete`

use std::cell::RefCell;
use std::collections::BTreeMap;

use serde_json::json;
use towline_addon::{
    Action, Addon, ApplyEvent, ApplyOptions, ApplyOutcome, ApplyPhase, Change, Masking, Release,
    Trigger,
};
use towline_ready::{WaitCriteria, WaitResult};
use towline_runtime::{Failure, FailureKind};

use super::event::print_event;
use super::flags::ClusterArgs;
use crate::output;

/// Prints the changes to an addon as they happen, and keeps them for the summary or the JSON output.
struct ChangeLog<'a> {
    cluster: &'a ClusterArgs,
    changes: RefCell<Vec<Change>>,
}

impl<'a> ChangeLog<'a> {
    fn new(cluster: &'a ClusterArgs) -> Self {
        Self { cluster, changes: RefCell::default() }
    }

    fn record(&self, event: ApplyEvent) {
        let ApplyEvent::Change(change) = event else { return print_event(event) };
        if !self.cluster.format.is_json() && change.action != Action::Unchanged {
            // A closed stdout must not stop an apply half way.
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

/// Applies an addon, and prints the changes.
///
/// `start` applies the objects. With `criteria`, this function then waits for them, and finally runs the
/// steps that were deferred until they are ready: the post- hooks and the prune.
pub(super) async fn apply(
    addon: &Addon,
    start: impl AsyncFnOnce(
        &ApplyOptions,
        &dyn Fn(ApplyEvent),
    ) -> Result<(Release, ApplyOutcome), Failure>,
    options: ApplyOptions,
    criteria: Option<WaitCriteria>,
    cluster: &ClusterArgs,
) -> Result<(), Failure> {
    let log = ChangeLog::new(cluster);
    let options = ApplyOptions {
        phase: if criteria.is_some() { ApplyPhase::BeforeReady } else { ApplyPhase::Whole },
        fail_fast: criteria.as_ref().is_some_and(|criteria| criteria.fail_fast),
        ..options
    };
    let (release, applied) = match start(&options, &|event| log.record(event)).await {
        Ok(started) => started,
        // Invalid input has changed nothing, so no JSON is printed for it.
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
        if let Some(spec) = criteria.and_then(|criteria| applied.wait(criteria, addon.timeout)) {
            let outcome =
                crate::wait::wait_with_progress(addon.client.clone(), &spec, true).await?;
            if applied.is_deferred && outcome.result != WaitResult::Met {
                output::note(
                    "no post- hook has run and nothing is pruned; a later apply does both",
                );
            }
            crate::wait::check_outcome(&outcome, &spec, true)?;
        }
        if applied.is_deferred {
            let options = ApplyOptions {
                phase: ApplyPhase::AfterReady,
                let_jobs_expire: true,
                ..options.clone()
            };
            let unless_unchanged = |event| match event {
                ApplyEvent::Change(change) if change.action == Action::Unchanged => {}
                other => log.record(other),
            };
            addon.apply(&release, &options, &unless_unchanged).await?;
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
    options: &ApplyOptions,
    DeleteOptions { dry_run, ignore_not_found }: DeleteOptions,
    cluster: &ClusterArgs,
) -> Result<(), Failure> {
    let log = ChangeLog::new(cluster);
    let found = match dry_run {
        false => addon.delete(options, &|event| log.record(event)).await,
        true => {
            let nothing =
                Release::new(Vec::new(), addon.inventory_namespace.clone(), Trigger::Delete);
            let differences =
                addon.diff(&nothing, options, &Masking::default(), &print_event).await?;
            let exists = !differences.is_empty() || !addon.history(&print_event).await?.is_empty();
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
    options: &ApplyOptions,
    cluster: &ClusterArgs,
) -> Result<(), Failure> {
    let masking = Masking::between(&[], &[], output::decrypted());
    let differences = addon.diff(release, options, &masking, &print_event).await?;
    if cluster.format.is_json() {
        output::json(&differences)?;
    } else {
        output::lines(differences.iter().flat_map(|difference| {
            [format!("# {}", difference.change)]
                .into_iter()
                .chain(difference.diff.lines().map(str::to_owned))
        }))?;
    }
    let count =
        |action| differences.iter().filter(|difference| difference.change.action == action).count();
    match options.max_deletions {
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
