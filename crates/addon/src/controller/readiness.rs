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
    fn record_jobs(&self, findings: &[ObjectReport]) {
        let mut observed = self.observed.borrow_mut();
        for finding in findings.iter().filter(|finding| finding.kind == "Job") {
            let key = ObjectId {
                group: "batch".to_owned(),
                kind: finding.kind.clone(),
                namespace: finding.namespace.clone(),
                name: finding.name.clone(),
            };
            if !self.desired_objects.get(&key).is_some_and(|desired| desired.expires()) {
                continue;
            }
            if finding.met == Some(true) {
                observed.completed_jobs.insert(key);
            } else if finding.state == Some(ReadinessState::Failed) {
                observed.failed_jobs.insert(key);
            }
        }
    }

    /// None if none of these objects is waited for.
    async fn wait(
        &self,
        keys: &BTreeSet<&ObjectId>,
        emit: &dyn Fn(AddonState, &str),
    ) -> Option<Result<WaitOutcome, Failure>> {
        let desired_objects = keys
            .iter()
            .map(|key| self.desired_objects[key])
            .filter(|desired| self.applied.waits_for(desired));
        let goal = WaitCriteria { rules: self.rules.clone(), ..WaitCriteria::default() };
        let wanted =
            readiness_wait(desired_objects, &self.applied.inventory, goal, self.addon.timeout)?;
        let progress = |progress: WaitProgress| {
            self.record_jobs(&progress.objects);
            if let Some(first) = progress.first_unmet() {
                emit(AddonState::Progressing, &first.summary(true));
            }
        };
        let outcome = towline_ready::wait(self.addon.client.clone(), &wanted, progress).await;
        Some(outcome.inspect(|outcome| self.record_jobs(&outcome.progress.objects)))
    }

    fn explain(&self, WaitOutcome { result: end, progress: last }: &WaitOutcome) -> String {
        let chain = std::iter::successors(last.first_unmet(), |finding| finding.causes.first());
        let causes: Vec<String> =
            chain.map(|finding| finding.summary(true)).chain(last.warning.clone()).collect();
        let unmet = last.objects.iter().filter(|finding| finding.met == Some(false)).skip(1);
        let unmet = unmet.filter(|finding| {
            *end != WaitResult::Failed || finding.state == Some(ReadinessState::Failed)
        });
        let all = causes.join("; ") + &further_errors(unmet.map(|finding| finding.summary(true)));
        match end {
            WaitResult::Failed => all,
            _ => format!("not ready within {}: {all}", self.addon.timeout),
        }
    }

    /// Returns once a pass has work to do: recording a Job's completion, or what waited for readiness.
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
                    let met: HashSet<_> = met
                        .map(|finding| (&finding.kind, &finding.namespace, &finding.name))
                        .collect();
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
