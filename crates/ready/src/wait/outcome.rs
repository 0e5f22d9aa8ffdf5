//! The progress of a wait, and its outcome.

use serde::Serialize;
use towline_runtime::Failure;

use crate::report::{ObjectReport, render_tree};

/// How a wait ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum WaitResult {
    /// All conditions held.
    Met,
    /// An object failed permanently, or met a `fail_on` condition.
    Failed,
    /// The time ran out, or a single check found an unmet condition.
    TimedOut,
    /// The time ran out, and no connection was ever accepted.
    Unreachable,
}

/// The state of a wait's objects at one moment.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub struct WaitProgress {
    /// The reports on the objects, with the failed ones first and the met ones last.
    pub objects: Vec<ObjectReport>,
    /// Why the reports may be out of date or incomplete.
    #[serde(rename = "trouble")]
    pub warning: Option<String>,
}

impl WaitProgress {
    /// Returns the first object that does not meet its conditions. A failed object comes before a waiting one.
    pub fn first_unmet(&self) -> Option<&ObjectReport> {
        self.objects.iter().find(|report| report.met == Some(false))
    }
}

impl WaitOutcome {
    /// Converts an unmet wait into a failure. It names the first unmet object, whose causes and events are
    /// the excerpt.
    pub fn into_result(self, timeout: towline_api::Period) -> Result<(), Failure> {
        let first = self.progress.first_unmet();
        let cause = first
            .map(|report| report.summary(true))
            .or(self.progress.warning.clone())
            .unwrap_or_default();
        let failure = match self.result {
            WaitResult::Met => return Ok(()),
            WaitResult::Failed => Failure::failed(cause),
            WaitResult::TimedOut => Failure::new(
                towline_runtime::FailureKind::TimedOut,
                format!("timed out after {timeout}: {cause}"),
            ),
            WaitResult::Unreachable => Failure::access(cause),
        };
        Err(Failure {
            excerpt: render_tree(first, false, jiff::Timestamp::now())
                .into_iter()
                .skip(1)
                .collect(),
            ..failure
        })
    }
}

/// The result of a wait, with the final state of its objects.
#[derive(Debug, Serialize)]
pub struct WaitOutcome {
    /// How the wait ended.
    pub result: WaitResult,
    /// The last reports. The first few unmet objects also have their events, logs and causes.
    #[serde(flatten)]
    pub progress: WaitProgress,
}
