//! How a wait stands, and how it ended.

use serde::Serialize;
use towline_runtime::Failure;

use crate::report::{ObjectReport, render_tree};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum WaitResult {
    Met,
    Failed,
    TimedOut,
    /// The time ran out, and no connection was ever accepted.
    Unreachable,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub struct WaitProgress {
    /// The failed first, and the met last.
    pub objects: Vec<ObjectReport>,
    /// Why those may be out of date or incomplete.
    #[serde(rename = "trouble")]
    pub warning: Option<String>,
}

impl WaitProgress {
    pub fn first_unmet(&self) -> Option<&ObjectReport> {
        self.objects.iter().find(|finding| finding.met == Some(false))
    }
}

impl WaitOutcome {
    /// A failure names the first object that is not as wanted, with its causes and events as the excerpt.
    pub fn into_result(self, timeout: towline_api::Period) -> Result<(), Failure> {
        let first = self.progress.first_unmet();
        let cause = first
            .map(|finding| finding.summary(true))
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

#[derive(Debug, Serialize)]
pub struct WaitOutcome {
    #[serde(rename = "result")]
    pub result: WaitResult,
    #[serde(flatten)]
    pub progress: WaitProgress,
}
