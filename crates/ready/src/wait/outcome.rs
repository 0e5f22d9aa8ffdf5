//! How a wait stands, and how it ended.

use serde::Serialize;
use towline_runtime::Failure;

use crate::report::{Finding, tree};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
// RENAME WaitResult
pub enum End {
    Met,
    Failed,
    TimedOut,
    /// The time ran out, and no connection was ever accepted.
    Unreachable,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
// RENAME WaitProgress
pub struct Progress {
    /// The failed first, and the met last.
    pub objects: Vec<Finding>,
    /// Why those may be out of date or incomplete.
    #[serde(rename = "trouble")]
    // RENAME warning
    pub trouble: Option<String>,
}

impl Progress {
    pub fn first_unmet(&self) -> Option<&Finding> {
        self.objects.iter().find(|finding| finding.met == Some(false))
    }
}

impl Outcome {
    /// A failure names the first object that is not as wanted, with its causes and events as the excerpt.
    pub fn into_result(self, timeout: towline_api::Period) -> Result<(), Failure> {
        let first = self.last.first_unmet();
        let cause = first
            .map(|finding| finding.summary(true))
            .or(self.last.trouble.clone())
            .unwrap_or_default();
        let failure = match self.end {
            End::Met => return Ok(()),
            End::Failed => Failure::failed(cause),
            End::TimedOut => Failure::new(
                towline_runtime::FailureKind::TimedOut,
                format!("timed out after {timeout}: {cause}"),
            ),
            End::Unreachable => Failure::access(cause),
        };
        Err(Failure {
            excerpt: tree(first, false, jiff::Timestamp::now()).into_iter().skip(1).collect(),
            ..failure
        })
    }
}

#[derive(Debug, Serialize)]
// RENAME WaitOutcome
pub struct Outcome {
    #[serde(rename = "result")]
    // RENAME result
    pub end: End,
    #[serde(flatten)]
    // RENAME progress
    pub last: Progress,
}
