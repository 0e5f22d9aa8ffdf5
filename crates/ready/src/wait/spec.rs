//! What a wait is for.

use towline_api::{Namespace, Period};
use towline_runtime::Failure;

use super::target::WaitTarget;
use crate::condition::{Absence, WaitCondition};
use crate::rules::ReadinessRules;

pub struct WaitSpec {
    pub targets: Vec<WaitTarget>,
    pub criteria: WaitCriteria,
    pub absences: Vec<ScopedAbsence>,
    /// For how long all must hold without a break.
    pub stable_for: Option<Period>,
    /// Zero looks once.
    pub timeout: Period,
}

/// Something that a cluster must have none of, within a namespace and a label selector.
pub struct ScopedAbsence {
    pub absence: Absence,
    pub namespace: Option<Namespace>,
    pub labels: Option<String>,
}

impl From<Absence> for ScopedAbsence {
    /// Asks for the absence in the whole cluster.
    fn from(absence: Absence) -> Self {
        Self { absence, namespace: None, labels: None }
    }
}

/// What each object must come to.
#[derive(Default)]
pub struct WaitCriteria {
    /// With none, it must be ready.
    pub conditions: Vec<WaitCondition>,
    /// Whether one of them is enough.
    pub any: bool,
    pub fail_on: Vec<WaitCondition>,
    /// Whether crash loops and pull errors end the wait too.
    pub fail_fast: bool,
    /// Whether only `fail_on` ends it early.
    pub keep_waiting: bool,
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
