//! The error of a flow's step, which says whether to try the step again.

use towline_runtime::{Failure, FailureKind};

/// Says why a step did not finish. The text is what the plane's stored status shows for the step.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
// RENAME StepError
pub enum Setback {
    /// The step is tried again until its time limit.
    #[error("{0}")]
    // RENAME Transient
    Passing(String),
    /// The flow fails. The list has the last Warning events, or the end of a log.
    #[error("{0}")]
    // RENAME Permanent
    Final(String, Vec<String>),
}

impl Setback {
    /// Makes an error after which the step is tried again.
    // RENAME transient
    pub fn passing(cause: impl ToString) -> Self {
        Self::Passing(cause.to_string())
    }

    /// Makes an error that fails the flow.
    // RENAME permanent
    pub fn stop(cause: impl ToString) -> Self {
        Self::Final(cause.to_string(), Vec::new())
    }
}

impl From<Failure> for Setback {
    fn from(Failure { kind, message, excerpt }: Failure) -> Self {
        match kind {
            FailureKind::Access => Self::Passing(message),
            _ => Self::Final(message, excerpt),
        }
    }
}

impl From<towline_kube::Error> for Setback {
    fn from(error: towline_kube::Error) -> Self {
        if error.may_pass() { Self::passing(error) } else { Self::stop(error) }
    }
}

impl From<towline_pki::Error> for Setback {
    fn from(error: towline_pki::Error) -> Self {
        Self::stop(error)
    }
}
