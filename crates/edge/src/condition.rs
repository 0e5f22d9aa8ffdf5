//! The conditions in the status of Gateway API objects.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum ConditionType {
    Accepted,
    Programmed,
    ResolvedRefs,
    Conflicted,
    PartiallyInvalid,
    InsecureFrontendValidationMode,
}

/// The `reason` of a condition. Gateway API's reference explains all but `InvalidPolicy`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[expect(missing_docs, reason = "each name is defined by Gateway API")]
pub enum ConditionReason {
    Accepted,
    AddressNotAssigned,
    AddressNotUsable,
    BackendNotFound,
    ConfigurationChanged,
    Conflicted,
    HostnameConflict,
    Invalid,
    InvalidCACertificateKind,
    InvalidCACertificateRef,
    InvalidCertificateRef,
    InvalidClientCertificateRef,
    InvalidKind,
    InvalidParameters,
    /// An EdgePolicy is missing or broken, and has closed the route.
    InvalidPolicy,
    InvalidRouteKinds,
    ListenersNotValid,
    NoConflicts,
    NoMatchingListenerHostname,
    NoMatchingParent,
    NoResources,
    NoValidCACertificate,
    NotAllowed,
    NotAllowedByListeners,
    ParentNotAccepted,
    Pending,
    PortUnavailable,
    Programmed,
    ProtocolConflict,
    RefNotPermitted,
    ResolvedRefs,
    TargetNotFound,
    UnsupportedAddress,
    UnsupportedProtocol,
    UnsupportedValue,
}

/// Why a condition is not as it should be.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Problem {
    pub(crate) reason: ConditionReason,
    /// Names the thing, the cause and, where it is not plain, the next step.
    pub(crate) message: String,
}

impl ConditionReason {
    pub(crate) fn because(self, message: impl Into<String>) -> Problem {
        Problem { reason: self, message: message.into() }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Condition {
    pub(crate) kind: ConditionType,
    pub(crate) is_true: bool,
    pub(crate) reason: ConditionReason,
    pub(crate) message: String,
}

impl ConditionType {
    pub(crate) fn with(self, is_true: bool, Problem { reason, message }: Problem) -> Condition {
        Condition { kind: self, is_true, reason, message }
    }

    /// Returns the condition, which is true with the message `otherwise` unless there is a problem.
    pub(crate) fn unless(self, problem: Option<&Problem>, otherwise: &str) -> Condition {
        let reason = match self {
            Self::Programmed => ConditionReason::Programmed,
            Self::ResolvedRefs => ConditionReason::ResolvedRefs,
            _ => ConditionReason::Accepted,
        };
        self.with(problem.is_none(), problem.cloned().unwrap_or_else(|| reason.because(otherwise)))
    }
}

impl Condition {
    pub(crate) fn is_problem(&self) -> bool {
        use ConditionType::*;
        match self.kind {
            Accepted | Programmed | ResolvedRefs => !self.is_true,
            Conflicted | PartiallyInvalid => self.is_true,
            InsecureFrontendValidationMode => false,
        }
    }
}
