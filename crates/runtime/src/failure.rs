//! The error with which a command ends. Its kind is the process's exit code.

use crate::files;
use crate::proxy::ProxyError;

/// The class of a failure. Each discriminant is an exit code.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FailureKind {
    /// The operation failed permanently.
    Failed = 1,
    /// The usage or the input is wrong.
    Input = 2,
    /// The operation did not finish in time.
    TimedOut = 3,
    /// A server is unreachable, or has denied access.
    Access = 4,
}

/// An error that ends a command.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    /// The class of the failure, which decides the exit code.
    pub kind: FailureKind,
    /// One sentence that names the thing, the cause and the next step.
    pub message: String,
    /// Lines of the input that point at the fault.
    pub excerpt: Vec<String>,
}

impl Failure {
    /// Creates a failure with no excerpt.
    pub fn new(kind: FailureKind, message: impl ToString) -> Self {
        Self { kind, message: message.to_string(), excerpt: Vec::new() }
    }

    /// Creates a failure of the kind [`FailureKind::Failed`].
    pub fn failed(message: impl ToString) -> Self {
        Self::new(FailureKind::Failed, message)
    }

    /// Creates a failure of the kind [`FailureKind::Input`].
    pub fn input(message: impl ToString) -> Self {
        Self::new(FailureKind::Input, message)
    }

    /// Creates a failure of the kind [`FailureKind::Access`].
    pub fn access(message: impl ToString) -> Self {
        Self::new(FailureKind::Access, message)
    }
}

impl From<files::Error> for Failure {
    fn from(error: files::Error) -> Self {
        Self::input(error)
    }
}

impl From<ProxyError> for Failure {
    fn from(error: ProxyError) -> Self {
        Self::input(error)
    }
}

impl From<towline_pki::Error> for Failure {
    fn from(error: towline_pki::Error) -> Self {
        Self::failed(error)
    }
}

/// Formats an error and all its causes as one printable line.
pub fn causes(error: &(dyn std::error::Error + 'static)) -> String {
    let mut line = error.to_string();
    for cause in std::iter::successors(error.source(), |cause| cause.source()) {
        let text = cause.to_string();
        if !line.contains(&text) {
            line = format!("{line}: {text}");
        }
    }
    towline_api::printable(&line, 2000)
}
