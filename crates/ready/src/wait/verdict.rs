//! Deciding whether one object meets the criteria of a wait.

use serde_json::Value;

use super::WaitCriteria;
use crate::condition::WaitCondition;
use crate::judge::pod::{Severity, worst_container_problem};
use crate::judge::revision::{Revision, pod_labels};
use crate::judge::{Readiness, ReadinessState};
use crate::judge::{addresses, has_finished};
use crate::report::ObjectReport;
use crate::view::Object;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Verdict {
    Failed,
    Waiting,
    Met,
}

pub(super) struct TrackedObject {
    pub(super) verdict: Verdict,
    pub(super) report: ObjectReport,
    /// The object's UID, or `None` while the object does not exist.
    pub(super) uid: Option<String>,
    /// For a workload that is still waited for, its current revision and a selector for its pods.
    pub(super) pods: Option<(Revision, Option<String>)>,
    /// The object is a Job or a Pod that has ended, so the verdict outlasts its deletion.
    pub(super) has_finished: bool,
}

/// Whether the conditions of a wait hold for an object, with the reason that is shown for it.
enum Evaluation {
    Met(String),
    Unmet(String),
}

impl WaitCriteria {
    pub(super) fn wants_deletion(&self) -> bool {
        self.conditions.iter().any(WaitCondition::is_deletion)
    }

    pub(super) fn needs_only_metadata(&self) -> bool {
        !self.conditions.is_empty()
            && self.conditions.iter().chain(&self.fail_on).all(WaitCondition::is_existence)
    }

    /// Whether a failure that towline knows to be final ends the wait.
    pub(super) fn ends_on_failure(&self) -> bool {
        !self.keep_waiting
            && !self.needs_only_metadata()
            && !self.wants_deletion()
            && !self.conditions.iter().any(WaitCondition::mentions_failure)
    }

    /// Returns the lowest severity of a container's problem that ends the wait.
    pub(super) fn fatal_severity(&self) -> Option<Severity> {
        self.ends_on_failure().then_some(if self.fail_fast {
            Severity::Persistent
        } else {
            Severity::Fatal
        })
    }

    fn check(&self, object: &Value, readiness: &Readiness) -> Evaluation {
        let ready = [WaitCondition::ready()];
        let conditions = if self.conditions.is_empty() { &ready[..] } else { &self.conditions };
        let mut met = Vec::new();
        let mut unmet = Vec::new();
        for condition in conditions {
            match condition.check(object, readiness) {
                Ok(()) if condition.is_ready() => met.push(readiness.reason.clone()),
                Ok(()) if condition.is_existence() => met.push("it exists".to_owned()),
                Ok(()) => met.push(format!("{condition} holds")),
                Err(why) => unmet.push(why.to_string()),
            }
        }
        if unmet.is_empty() || (self.any && !met.is_empty()) {
            Evaluation::Met(met.join("; "))
        } else {
            Evaluation::Unmet(unmet.join("; "))
        }
    }

    /// Whether the criteria ask for readiness and nothing else.
    pub fn is_readiness(&self) -> bool {
        self.conditions.iter().all(WaitCondition::is_ready)
    }

    /// Whether an object whose status is final can never meet the criteria.
    fn is_unattainable(&self, object: &Value, readiness: &Readiness) -> bool {
        let is_lost = |condition: &WaitCondition| {
            condition.reads_status() && condition.check(object, readiness).is_err()
        };
        let is_all_lost = match self.any {
            true => self.conditions.iter().all(is_lost),
            false => self.conditions.iter().any(is_lost),
        };
        is_all_lost && !self.conditions.is_empty() && !self.keep_waiting
    }

    pub(super) fn item(&self, object: &Value, readiness: Readiness) -> TrackedObject {
        let has_finished = has_finished(object);
        let is_built_in = !self.rules.covers(object);
        let severity = worst_container_problem(object).filter(|_| {
            is_built_in
                && Object(object).kind() == "Pod"
                && readiness.state == ReadinessState::Progressing
        });
        let has_failed_for_good = readiness.state == ReadinessState::Failed
            || severity
                .zip(self.fatal_severity())
                .is_some_and(|((severity, _), fatal)| severity >= fatal);
        let mut report = ObjectReport {
            addresses: addresses(object),
            ..ObjectReport::of(object, readiness.clone())
        };
        let fail_condition =
            self.fail_on.iter().find(|condition| condition.check(object, &readiness).is_ok());
        let (verdict, reason) = match (fail_condition, self.check(object, &readiness)) {
            (Some(condition), _) => {
                (Verdict::Failed, format!("--fail-on {condition} holds ({})", readiness.reason))
            }
            (None, Evaluation::Met(why)) => {
                match self.fail_on.iter().find_map(|condition| condition.evaluation_error(object)) {
                    Some(evaluation_error) => {
                        (Verdict::Waiting, format!("--fail-on {evaluation_error}"))
                    }
                    None => (Verdict::Met, why),
                }
            }
            (None, Evaluation::Unmet(_)) if has_failed_for_good && self.ends_on_failure() => {
                (Verdict::Failed, readiness.reason)
            }
            (None, Evaluation::Unmet(why))
                if has_finished && self.is_unattainable(object, &readiness) =>
            {
                (Verdict::Failed, format!("it has ended ({}), and {why}", readiness.reason))
            }
            (None, Evaluation::Unmet(why)) => (Verdict::Waiting, why),
        };
        report.reason = reason;
        report.met = Some(verdict == Verdict::Met);
        report.state = match verdict {
            Verdict::Failed => Some(ReadinessState::Failed),
            // Metadata alone can show no state other than terminating.
            _ if self.needs_only_metadata() => {
                report.state.filter(|state| *state == ReadinessState::Terminating)
            }
            _ => report.state,
        };
        let revision = Revision::of_workload(object)
            .filter(|_| verdict == Verdict::Waiting && is_built_in && !self.needs_only_metadata());
        TrackedObject {
            verdict,
            report,
            uid: Some(Object(object).uid().to_owned()),
            pods: revision.map(|revision| (revision, pod_labels(object))),
            has_finished,
        }
    }
}
