//! Reporting whether an applied addon is ready, and checking again when its objects change.

use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

use towline_api::link::addon::AddonState;
use towline_ready::{
    ObjectReport, ReadinessState, WaitCriteria, WaitOutcome, WaitProgress, WaitResult,
};
use towline_runtime::Failure;

use super::drift::DriftWatcher;
use super::report::further_errors;
use crate::apply::outcome::readiness_wait;
use crate::manifest::ObjectId;

/// The least time between two checks of readiness.
const READINESS_INTERVAL: Duration = Duration::from_secs(2);

impl DriftWatcher<'_> {
    fn record_jobs(&self, reports: &[ObjectReport]) {
        let mut observed = self.observed.borrow_mut();
        for report in reports.iter().filter(|report| report.kind == "Job") {
            let key = ObjectId {
                group: "batch".to_owned(),
                kind: report.kind.clone(),
                namespace: report.namespace.clone(),
                name: report.name.clone(),
            };
            if !self.desired_objects.get(&key).is_some_and(|desired| desired.expires()) {
                continue;
            }
            if report.met == Some(true) {
                observed.completed_jobs.insert(key);
            } else if report.state == Some(ReadinessState::Failed) {
                observed.failed_jobs.insert(key);
            }
        }
    }

    /// Waits for the objects in `keys`. Returns `None` if the addon's readiness depends on none of them.
    async fn wait(
        &self,
        keys: &BTreeSet<&ObjectId>,
        emit: &dyn Fn(AddonState, &str),
    ) -> Option<Result<WaitOutcome, Failure>> {
        let desired_objects = keys
            .iter()
            .map(|key| self.desired_objects[key])
            .filter(|desired| self.applied.waits_for(desired));
        let criteria = WaitCriteria { rules: self.rules.clone(), ..WaitCriteria::default() };
        let spec =
            readiness_wait(desired_objects, &self.applied.inventory, criteria, self.addon.timeout)?;
        let mut progress = |progress: WaitProgress| {
            self.record_jobs(&progress.objects);
            if let Some(first) = progress.first_unmet() {
                emit(AddonState::Progressing, &first.summary(true));
            }
        };
        let outcome = towline_ready::wait(self.addon.client.clone(), &spec, &mut progress).await;
        Some(outcome.inspect(|outcome| self.record_jobs(&outcome.progress.objects)))
    }

    fn explain(&self, WaitOutcome { result, progress }: &WaitOutcome) -> String {
        let chain = std::iter::successors(progress.first_unmet(), |report| report.causes.first());
        let causes: Vec<String> =
            chain.map(|report| report.summary(true)).chain(progress.warning.clone()).collect();
        let unmet = progress.objects.iter().filter(|report| report.met == Some(false)).skip(1);
        let unmet = unmet.filter(|report| {
            *result != WaitResult::Failed || report.state == Some(ReadinessState::Failed)
        });
        let all = causes.join("; ") + &further_errors(unmet.map(|report| report.summary(true)));
        match result {
            WaitResult::Failed => all,
            _ => format!("not ready within {}: {all}", self.addon.timeout),
        }
    }

    /// Reports readiness until a pass has work to do: recording a Job's completion, or running what was
    /// deferred.
    pub(super) async fn watch_readiness(&self, emit: &dyn Fn(AddonState, &str)) {
        let mut keys: BTreeSet<&ObjectId> = self.desired_objects.keys().copied().collect();
        loop {
            match self.wait(&keys, emit).await {
                Some(Err(failure)) => {
                    emit(AddonState::Failed, &format!("its readiness cannot be told: {failure}"))
                }
                Some(Ok(outcome)) if outcome.result != WaitResult::Met => {
                    emit(AddonState::Failed, &self.explain(&outcome));
                    let met = outcome.progress.objects.iter().filter(|one| one.met == Some(true));
                    let met: HashSet<_> =
                        met.map(|report| (&report.kind, &report.namespace, &report.name)).collect();
                    keys.retain(|key| !met.contains(&(&key.kind, &key.namespace, &key.name)));
                }
                _ if self.applied.is_deferred => {
                    self.observed.borrow_mut().was_ready = true;
                    return emit(AddonState::Progressing, "its post- hooks and its prune are next");
                }
                _ => {
                    let count = self.desired_objects.len();
                    emit(
                        AddonState::Ready,
                        &format!("{count} object{}", if count == 1 { "" } else { "s" }),
                    );
                    keys.clear();
                }
            }
            if !self.observed.borrow().completed_jobs.is_empty() {
                return;
            }
            self.change_seen.notified().await;
            tokio::time::sleep(READINESS_INTERVAL).await;
            keys.extend(self.changed.take());
        }
    }
}
