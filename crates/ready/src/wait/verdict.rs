//! Whether one object meets the goal of a wait.

use serde_json::Value;

use super::Goal;
use crate::judge::pod::{Fault, worst_ailment};
use crate::judge::workload::{Revision, pod_labels};
use crate::judge::{addresses, has_finished};
use crate::object::Fields;
use crate::{Condition, Finding, Readiness, State};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Verdict {
    Failed,
    Waiting,
    Met,
}

pub(super) struct Item {
    pub(super) verdict: Verdict,
    pub(super) finding: Finding,
    /// None while there is no such object.
    pub(super) uid: Option<String>,
    /// Of a workload that is waited for, with a selector for its pods.
    pub(super) pods: Option<(Revision, Option<String>)>,
    /// The object is a Job or a Pod that has ended, so the verdict outlasts its deletion.
    pub(super) has_finished: bool,
}

impl Goal {
    pub(super) fn wants_deletion(&self) -> bool {
        self.conditions.iter().any(Condition::is_deletion)
    }

    pub(super) fn needs_only_metadata(&self) -> bool {
        !self.conditions.is_empty()
            && self.conditions.iter().chain(&self.fail_on).all(Condition::is_existence)
    }

    /// Whether a failure that towline knows to be final ends the wait.
    pub(super) fn minds_failures(&self) -> bool {
        !self.keep_waiting
            && !self.needs_only_metadata()
            && !self.wants_deletion()
            && !self.conditions.iter().any(Condition::speaks_of_failure)
    }

    /// The least fault of a container that ends the wait.
    pub(super) fn fatal_fault(&self) -> Option<Fault> {
        self.minds_failures().then_some(if self.fail_fast { Fault::Likely } else { Fault::Final })
    }

    fn check(&self, object: &Value, readiness: &Readiness) -> Result<String, String> {
        let ready = [Condition::ready()];
        let conditions = if self.conditions.is_empty() { &ready[..] } else { &self.conditions };
        let (mut met, mut unmet) = (Vec::new(), Vec::new());
        for condition in conditions {
            match condition.check(object, readiness) {
                Ok(()) if condition.is_ready() => met.push(readiness.reason.clone()),
                Ok(()) if condition.is_existence() => met.push("it exists".to_owned()),
                Ok(()) => met.push(format!("{condition} holds")),
                Err(why) => unmet.push(why),
            }
        }
        if unmet.is_empty() || (self.any && !met.is_empty()) {
            Ok(met.join("; "))
        } else {
            Err(unmet.join("; "))
        }
    }

    /// Whether it asks for readiness and nothing else.
    pub fn is_readiness(&self) -> bool {
        self.conditions.iter().all(Condition::is_ready)
    }

    /// Whether an object whose status is final can no longer come to meet it.
    fn is_out_of_reach(&self, object: &Value, readiness: &Readiness) -> bool {
        let is_lost = |condition: &Condition| {
            condition.reads_status() && condition.check(object, readiness).is_err()
        };
        let is_all_lost = match self.any {
            true => self.conditions.iter().all(is_lost),
            false => self.conditions.iter().any(is_lost),
        };
        is_all_lost && !self.conditions.is_empty() && !self.keep_waiting
    }

    pub(super) fn item(&self, object: &Value, readiness: Readiness) -> Item {
        let has_finished = has_finished(object);
        let is_built_in = !self.rules.covers(object);
        let fault = worst_ailment(object).filter(|_| {
            is_built_in && object["kind"] == "Pod" && readiness.state == State::Progressing
        });
        let is_doomed = readiness.state == State::Failed
            || fault.zip(self.fatal_fault()).is_some_and(|((fault, _), fatal)| fault >= fatal);
        let mut finding =
            Finding { addresses: addresses(object), ..Finding::of(object, readiness.clone()) };
        let forbidden =
            self.fail_on.iter().find(|condition| condition.check(object, &readiness).is_ok());
        let verdict;
        (verdict, finding.reason) = match (forbidden, self.check(object, &readiness)) {
            (Some(condition), _) => {
                (Verdict::Failed, format!("--fail-on {condition} holds ({})", readiness.reason))
            }
            (None, Ok(why)) => {
                match self.fail_on.iter().find_map(|condition| condition.doubt(object)) {
                    Some(doubt) => (Verdict::Waiting, format!("--fail-on {doubt}")),
                    None => (Verdict::Met, why),
                }
            }
            (None, Err(_)) if is_doomed && self.minds_failures() => {
                (Verdict::Failed, readiness.reason)
            }
            (None, Err(why)) if has_finished && self.is_out_of_reach(object, &readiness) => {
                (Verdict::Failed, format!("it has ended ({}), and {why}", readiness.reason))
            }
            (None, Err(why)) => (Verdict::Waiting, why),
        };
        finding.met = Some(verdict == Verdict::Met);
        finding.state = match verdict {
            Verdict::Failed => Some(State::Failed),
            // Metadata alone says no more.
            _ if self.needs_only_metadata() => {
                finding.state.filter(|state| *state == State::Terminating)
            }
            _ => finding.state,
        };
        let revision = Revision::of_workload(object)
            .filter(|_| verdict == Verdict::Waiting && is_built_in && !self.needs_only_metadata());
        Item {
            verdict,
            finding,
            uid: Some(object["metadata"]["uid"].text().to_owned()),
            pods: revision.map(|revision| (revision, pod_labels(object))),
            has_finished,
        }
    }
}
