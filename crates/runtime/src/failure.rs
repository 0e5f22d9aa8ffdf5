//! Why a command gave up. The kind is its exit code.

use crate::files;
use crate::proxy::ProxyError;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FailureKind {
    /// Failed for good.
    Failed = 1,
    /// Bad usage or input.
    Input = 2,
    TimedOut = 3,
    /// Unreachable, or not allowed.
    Access = 4,
}

/// The message is one sentence: the thing, the cause and the next step.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    pub kind: FailureKind,
    pub message: String,
    /// Lines of the input that point at the fault.
    pub excerpt: Vec<String>,
}

impl Failure {
    pub fn new(kind: FailureKind, message: impl ToString) -> Self {
        Self { kind, message: message.to_string(), excerpt: Vec::new() }
    }

    pub fn failed(message: impl ToString) -> Self {
        Self::new(FailureKind::Failed, message)
    }

    pub fn input(message: impl ToString) -> Self {
        Self::new(FailureKind::Input, message)
    }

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

/// An error with all its causes, as one printable line.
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
