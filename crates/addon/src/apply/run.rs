//! Carrying out a plan: stage by stage, and at once within a stage.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use tokio::time::Instant;
use towline_runtime::{Failure, FailureKind};

use super::put::{Outcome, Task};
use crate::api::{Api, WIDTH};
use crate::hook::Events;
use crate::inventory::Inventory;
use crate::plan::Step;
use crate::prospect::Prospect;
use crate::stage::{self, Stage};
use crate::want::Want;
use crate::{Action, Addon, Change, Note, Occasion, Rules};

/// How long the API server may go on checking against a CRD's earlier schema.
const NEW_SCHEMA: Duration = Duration::from_secs(5);

/// For the API server and kube-proxy to learn of a webhook and its endpoints. Nothing tells when they have.
const NEW_WEBHOOK: Duration = Duration::from_secs(1);

pub(super) struct Run<'a> {
    pub(super) api: &'a Api<'a>,
    pub(super) addon: &'a Addon,
    pub(super) prospect: &'a Prospect,
    pub(super) rules: &'a Rules,
    pub(super) occasion: Occasion,
    /// As it stands.
    pub(super) inventory: &'a RefCell<Inventory>,
}

/// The first of several failures, and how many there were.
#[derive(Default)]
pub(super) struct Failures(Option<Failure>, usize);

impl Failures {
    pub(super) fn add(&mut self, failure: Failure) {
        self.0.get_or_insert(failure);
        self.1 += 1;
    }

    pub(super) fn into_result(self) -> Result<(), Failure> {
        match self {
            Self(Some(first), count @ 2..) => Err(Failure {
                message: format!("{} (and {} more)", first.message, count - 1),
                ..first
            }),
            Self(first, _) => first.map_or(Ok(()), Err),
        }
    }
}

impl<'a> Run<'a> {
    pub(super) fn tell(&self, change: Change) {
        (self.api.tell)(Note::Change(change));
    }

    pub(super) fn failed(&self, want: &Want, failure: Failure) -> Failure {
        self.tell(Action::Failed.of(&want.key).because(&failure));
        Failure { message: want.manifest.flaw(&failure).message, ..failure }
    }

    /// Those that must wait step aside, so that they hold up no other.
    async fn put_all(
        &self,
        mut tasks: Vec<Task<'a>>,
        schema_is_new: Option<Instant>,
    ) -> Result<(), Failure> {
        let (mut failures, mut backoff) = (Failures::default(), Api::backoff());
        loop {
            let mut later = Vec::new();
            let mut outcomes = stream::iter(tasks)
                .map(async |mut task| (self.put(&mut task).await, task))
                .buffered(WIDTH);
            while let Some((outcome, task)) = outcomes.next().await {
                match outcome {
                    Ok(Outcome::Done(_)) if task.want.runs() => {}
                    Ok(Outcome::Done(change)) => self.tell(change),
                    Ok(Outcome::Later(cause)) => later.push((task, cause)),
                    Err(failure)
                        if failure.message.contains("schema")
                            && schema_is_new.is_some_and(|at| at.elapsed() < NEW_SCHEMA) =>
                    {
                        later.push((task, failure.message));
                    }
                    // The others would each wait as long.
                    Err(failure) if failure.kind == FailureKind::TimedOut => {
                        return Err(self.failed(task.want, failure));
                    }
                    Err(failure) => failures.add(self.failed(task.want, failure)),
                }
            }
            let Some((first, cause)) = later.first().filter(|_| failures.0.is_none()) else {
                return failures.into_result();
            };
            if self.api.pause(&mut backoff, &format!("{}: {cause}", first.want.key)).await.is_err()
            {
                later.iter().for_each(|(task, cause)| {
                    failures.add(self.failed(task.want, Api::late(cause)))
                });
                return failures.into_result();
            }
            tasks = later.into_iter().map(|(task, _)| task).collect();
        }
    }

    fn writes(&self) -> impl Iterator<Item = (&'a Want, &'a Change)> + use<'a> {
        let pairs = self.prospect.wants.iter().zip(&self.prospect.plan.steps);
        pairs.filter_map(
            |(want, step)| if let Step::Write(change) = step { Some((want, change)) } else { None },
        )
    }

    /// One at a time: by weight, then by kind and name, as Helm runs them.
    async fn hooks(&self, when: &str) -> Result<(), Failure> {
        let events = self.prospect.events;
        let Some(event) = (if when == "pre" { events.pre } else { events.post }) else {
            return Ok(());
        };
        let all = self
            .prospect
            .wants
            .iter()
            .zip(&self.prospect.plan.steps)
            .filter(|(_, step)| **step != Step::Idle);
        let mut due: Vec<_> = all
            .filter_map(|(want, step)| {
                Some((want, step, want.hook.as_ref().filter(|hook| hook.runs(when, event))?))
            })
            .collect();
        due.sort_by_key(|(want, _, hook)| {
            (hook.weight, Stage::of(&want.key, &Default::default()), &want.key.name)
        });
        for (want, step, hook) in &due {
            let (Step::Write(change) | Step::Pass(change) | Step::Refuse(change)) = step else {
                continue;
            };
            if matches!(step, Step::Pass(_)) {
                continue;
            }
            self.put_all(vec![self.task(want, change)], None).await?;
            if let Err(mut failure) = self.until_done(want).await {
                failure.message = failure.message.replacen(&format!("{}: ", want.key), "", 1);
                if hook.delete_on_failure {
                    self.discard(want, "it has failed, and its helm.sh/hook-delete-policy says so")
                        .await?;
                }
                return Err(self.failed(want, failure));
            }
            if want.runs() {
                self.tell(
                    Action::Ran.of(&want.key).because(format_args!("it is a {when}-{event} hook")),
                );
            }
        }
        // One that is also for after the others is needed again.
        let spent = due.iter().rev().filter(|(_, _, hook)| {
            hook.delete_on_success
                && !(when == "pre" && hook.is_due(Events { pre: None, ..events }))
        });
        for (want, ..) in spent {
            self.discard(want, "its helm.sh/hook-delete-policy says so").await?;
        }
        Ok(())
    }

    /// It prunes only if every object was applied.
    pub(super) async fn all(&self) -> Result<(), Failure> {
        let backends = stage::backends(&self.prospect.wants);
        let mut stages: BTreeMap<Stage, Vec<Task<'_>>> = BTreeMap::new();
        for (want, change) in self.writes().filter(|(want, _)| want.hook.is_none()) {
            stages
                .entry(Stage::of(&want.key, &backends))
                .or_default()
                .push(self.task(want, change));
        }
        for step in &self.prospect.plan.steps {
            if let Step::Pass(change) = step {
                self.tell(change.clone());
            }
        }
        self.put_all(stages.remove(&Stage::Foundations).unwrap_or_default(), None).await?;
        let definitions: Vec<&Want> = self
            .writes()
            .map(|(want, _)| want)
            .filter(|want| want.key.is_definition() && want.hook.is_none())
            .collect();
        self.until_ready(&definitions).await?;
        let schema_is_new = (!definitions.is_empty()).then(Instant::now);
        self.hooks("pre").await?;
        for (stage, tasks) in stages {
            if stage == Stage::Served {
                let is_needed = |(group, ..): &&stage::Backend| {
                    tasks.iter().any(|task| task.want.key.group == *group)
                };
                let mut is_new = self
                    .writes()
                    .any(|(want, _)| Stage::of(&want.key, &backends) == Stage::Webhooks);
                for backend in backends.iter().filter(is_needed) {
                    is_new |= self.until_served(backend).await?;
                }
                if is_new {
                    tokio::time::sleep(NEW_WEBHOOK).await;
                }
            }
            self.put_all(tasks, schema_is_new).await?;
        }
        if self.prospect.defers {
            return Ok(());
        }
        if self.occasion == Occasion::Delete {
            self.prune().await?;
            return self.hooks("post").await;
        }
        self.hooks("post").await?;
        self.prune().await
    }
}
