//! The specification of a wait: its targets, criteria and time limits.

use towline_api::{Namespace, Period};
use towline_runtime::Failure;

use super::target::WaitTarget;
use crate::condition::{Absence, WaitCondition};
use crate::rules::ReadinessRules;

/// Everything that a wait needs to know. It is met when all targets and all absences are met together.
pub struct WaitSpec {
    /// The objects to wait for. The list may be empty if there are absences.
    pub targets: Vec<WaitTarget>,
    /// The conditions that each target object must meet.
    pub criteria: WaitCriteria,
    /// The things that the cluster must have none of.
    pub absences: Vec<ScopedAbsence>,
    /// How long all conditions must hold without a break. With `None`, the wait ends as soon as they hold.
    pub stable_for: Option<Period>,
    /// The time limit. With zero, the objects are checked only once.
    pub timeout: Period,
}

/// Something that a cluster must have none of, within a namespace and a label selector.
pub struct ScopedAbsence {
    /// The kind of object that must be absent.
    pub absence: Absence,
    /// The namespace to look in, or `None` for all namespaces.
    pub namespace: Option<Namespace>,
    /// A label selector that limits which objects count.
    pub labels: Option<String>,
}

impl From<Absence> for ScopedAbsence {
    /// Asks for the absence in the whole cluster.
    fn from(absence: Absence) -> Self {
        Self { absence, namespace: None, labels: None }
    }
}

/// The conditions that each object must meet, and those that end the wait early.
#[derive(Default)]
pub struct WaitCriteria {
    /// The conditions to wait for. If there are none, each object must be ready.
    pub conditions: Vec<WaitCondition>,
    /// Whether one of the conditions is enough.
    pub any: bool,
    /// The conditions that fail the wait as soon as one holds for any object.
    pub fail_on: Vec<WaitCondition>,
    /// Whether crash loops and pull errors end the wait too.
    pub fail_fast: bool,
    /// Whether the wait continues after an object has failed, so that only `fail_on` ends it early.
    pub keep_waiting: bool,
    /// The user's rules for judging readiness.
    pub rules: ReadinessRules,
}

impl WaitSpec {
    /// Refuses a wait that contradicts itself. [`wait`](fn@crate::wait) does this too.
    pub fn check(&self) -> Result<(), Failure> {
        let WaitCriteria { conditions, any, fail_on, .. } = &self.criteria;
        let problem = match self.targets.is_empty() {
            true if !conditions.is_empty() || !fail_on.is_empty() || self.absences.is_empty() => {
                "say what to wait for: KIND/NAME, KIND -l SELECTOR, or -f FILE"
            }
            _ if *any && !self.absences.is_empty() => {
                "--any is for conditions of objects, and not for those that start with no-"
            }
            _ if !any
                && conditions.len() > 1
                && conditions.iter().any(WaitCondition::is_deletion) =>
            {
                "an object that is deleted meets no other condition; add --any"
            }
            _ if self.stable_for.is_some_and(|stable| stable >= self.timeout) => {
                "--stable-for must be shorter than --timeout"
            }
            _ => return Ok(()),
        };
        Err(Failure::input(problem))
    }
}
