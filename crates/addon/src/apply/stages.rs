//! Carrying out a plan. The stages run in order, and the writes within a stage run concurrently.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use tokio::time::Instant;
use towline_runtime::FailureKind;

use super::run::{ApplyRun, Errors};
use super::write::{PendingWrite, WriteOutcome};
use crate::api::MAX_CONCURRENT_REQUESTS;
use crate::change::{Action, Change};
use crate::error::Error;
use crate::manifest::hook::HookPhase;
use crate::plan::Step;
use crate::plan::desired::DesiredObject;
use crate::plan::stage::{Stage, WebhookBackend, webhook_backends};
use crate::release::Trigger;

/// How long the API server may go on checking against a CRD's earlier schema.
const SCHEMA_PROPAGATION_TIME: Duration = Duration::from_secs(5);

/// The time allowed for the API server and kube-proxy to learn of a webhook and its endpoints.
/// No API shows when they have.
const WEBHOOK_PROPAGATION_TIME: Duration = Duration::from_secs(1);

impl<'a> ApplyRun<'a> {
    fn failed(&self, desired: &DesiredObject, error: Error) -> Error {
        self.emit_failure(&desired.key, &error);
        Error::Apply { manifest: desired.manifest.title(), source: error.into() }
    }

    /// Writes the objects concurrently. A write that must wait is retried in a later round, so it
    /// blocks no other.
    async fn write_all_objects(
        &self,
        mut tasks: Vec<PendingWrite<'a>>,
        schema_is_new: Option<Instant>,
    ) -> Result<(), Error> {
        let mut errors = Errors::default();
        let mut attempts = self.api.attempts();
        loop {
            let mut later = Vec::new();
            let mut outcomes = stream::iter(tasks)
                .map(async |mut task| (self.write_object(&mut task).await, task))
                .buffered(MAX_CONCURRENT_REQUESTS);
            while let Some((outcome, task)) = outcomes.next().await {
                match outcome {
                    Ok(WriteOutcome::Done(_)) if task.desired.runs_on_create() => {}
                    Ok(WriteOutcome::Done(change)) => self.emit(change),
                    Ok(WriteOutcome::Retry(cause)) => later.push((task, cause)),
                    Err(error)
                        if error
                            .api_error()
                            .is_some_and(|refusal| refusal.message.contains("schema"))
                            && schema_is_new
                                .is_some_and(|at| at.elapsed() < SCHEMA_PROPAGATION_TIME) =>
                    {
                        later.push((task, error.describe(self.options.audience)));
                    }
                    // The remaining writes would time out too.
                    Err(error) if error.kind() == FailureKind::TimedOut => {
                        return Err(self.failed(task.desired, error));
                    }
                    Err(error) => errors.add(self.failed(task.desired, error)),
                }
            }
            let Some((first, cause)) = later.first().filter(|_| errors.is_empty()) else {
                return errors.into_result();
            };
            if self
                .api
                .wait_to_retry(&mut attempts, &format!("{}: {cause}", first.desired.key))
                .await
                .is_err()
            {
                later.iter().for_each(|(task, cause)| {
                    errors.add(self.failed(task.desired, Error::timed_out(cause)))
                });
                return errors.into_result();
            }
            tasks = later.into_iter().map(|(task, _)| task).collect();
        }
    }

    fn writes(&self) -> impl Iterator<Item = (&'a DesiredObject, &'a Change)> + use<'a> {
        let pairs = self.prepared.desired_objects.iter().zip(&self.prepared.plan.steps);
        pairs.filter_map(|(desired, step)| {
            if let Step::Write(change) = step { Some((desired, change)) } else { None }
        })
    }

    /// Runs the hooks of a phase one at a time, in Helm's order: by weight, then by kind and name.
    async fn run_hooks(&self, phase: HookPhase) -> Result<(), Error> {
        let events = self.prepared.events;
        let Some(point) = events.point(phase) else {
            return Ok(());
        };
        let all = self
            .prepared
            .desired_objects
            .iter()
            .zip(&self.prepared.plan.steps)
            .filter(|(_, step)| **step != Step::Idle);
        let mut due: Vec<_> = all
            .filter_map(|(desired, step)| {
                Some((desired, step, desired.hook.as_ref().filter(|hook| hook.runs_at(point))?))
            })
            .collect();
        due.sort_by_key(|(desired, _, hook)| {
            (hook.weight, Stage::of(&desired.key, &Default::default()), &desired.key.name)
        });
        for (desired, step, hook) in &due {
            let Step::Write(change) = step else { continue };
            self.write_all_objects(vec![self.task(desired, change)], None).await?;
            if let Err(error) = self.wait_for_hook(desired).await {
                if hook.delete_on_failure {
                    self.delete_hook(
                        desired,
                        "it has failed, and its helm.sh/hook-delete-policy says so",
                    )
                    .await?;
                }
                return Err(self.failed(desired, error));
            }
            if desired.runs_on_create() {
                self.emit(
                    Action::Ran.of(&desired.key).because(format_args!("it is a {point} hook")),
                );
            }
        }
        // A `pre-` hook that is also a `post-` hook is needed again, so it is not deleted yet.
        let spent = due.iter().rev().filter(|(_, _, hook)| {
            hook.delete_on_success
                && !(phase == HookPhase::Pre && hook.is_due_in(events, HookPhase::Post))
        });
        for (desired, ..) in spent {
            self.delete_hook(desired, "its helm.sh/hook-delete-policy says so").await?;
        }
        Ok(())
    }

    /// Writes the objects and runs the hooks. The prune happens only if every object was applied.
    pub(super) async fn execute_plan(&self) -> Result<(), Error> {
        let backends = webhook_backends(&self.prepared.desired_objects);
        let mut stages: BTreeMap<Stage, Vec<PendingWrite<'_>>> = BTreeMap::new();
        for (desired, change) in self.writes().filter(|(desired, _)| desired.hook.is_none()) {
            stages
                .entry(Stage::of(&desired.key, &backends))
                .or_default()
                .push(self.task(desired, change));
        }
        for step in &self.prepared.plan.steps {
            if let Step::Skip(change) | Step::SkipShared(change) = step {
                self.emit(change.clone());
            }
        }
        self.write_all_objects(stages.remove(&Stage::Definitions).unwrap_or_default(), None)
            .await?;
        let crds: Vec<&DesiredObject> = self
            .writes()
            .map(|(desired, _)| desired)
            .filter(|desired| desired.key.is_crd() && desired.hook.is_none())
            .collect();
        self.wait_until_ready(&crds).await?;
        let schema_is_new = (!crds.is_empty()).then(Instant::now);
        self.run_hooks(HookPhase::Pre).await?;
        for (stage, tasks) in stages {
            if stage == Stage::CustomResources {
                let is_needed = |backend: &&WebhookBackend| {
                    tasks.iter().any(|task| task.desired.key.group == backend.group)
                };
                let mut is_new = self
                    .writes()
                    .any(|(desired, _)| Stage::of(&desired.key, &backends) == Stage::Webhooks);
                for backend in backends.iter().filter(is_needed) {
                    is_new |= self.wait_for_endpoints(backend).await?;
                }
                if is_new {
                    tokio::time::sleep(WEBHOOK_PROPAGATION_TIME).await;
                }
            }
            self.write_all_objects(tasks, schema_is_new).await?;
        }
        if self.prepared.is_deferred {
            return Ok(());
        }
        if self.trigger == Trigger::Delete {
            self.prune().await?;
            return self.run_hooks(HookPhase::Post).await;
        }
        self.run_hooks(HookPhase::Post).await?;
        self.prune().await
    }
}
