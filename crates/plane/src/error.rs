//! The error of a flow's step, which says whether to try the step again.

use towline_runtime::{Failure, FailureKind};

/// Says why a step did not finish. The text is what the plane's stored status shows for the step.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum StepError {
    /// The step is retried until its time limit.
    #[error("{0}")]
    Transient(String),
    /// The flow fails. The list has the last Warning events, or the end of a log.
    #[error("{0}")]
    Permanent(String, Vec<String>),
}

impl StepError {
    /// Makes an error after which the step is tried again.
    pub fn transient(cause: impl ToString) -> Self {
        Self::Transient(cause.to_string())
    }

    /// Makes an error that fails the flow.
    pub fn permanent(cause: impl ToString) -> Self {
        Self::Permanent(cause.to_string(), Vec::new())
    }
}

impl From<Failure> for StepError {
    fn from(Failure { kind, message, excerpt }: Failure) -> Self {
        match kind {
            FailureKind::Access => Self::Transient(message),
            _ => Self::Permanent(message, excerpt),
        }
    }
}

impl From<towline_kube::Error> for StepError {
    fn from(error: towline_kube::Error) -> Self {
        if error.is_transient() { Self::transient(error) } else { Self::permanent(error) }
    }
}

impl From<towline_pki::Error> for StepError {
    fn from(error: towline_pki::Error) -> Self {
        Self::permanent(error)
    }
}
