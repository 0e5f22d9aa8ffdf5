//! The problems of an object, which Events and `edge check` report.

use std::fmt;

use serde::Serialize;

use crate::condition::ConditionReason;

/// The kind of a finding. The variant's name is the Event's `reason`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub enum Reason {
    /// An annotation names no known setting, or a host that the Ingress does not have.
    UnknownSetting,
    /// A setting asks for a feature that towline lacks.
    UnsupportedSetting,
    /// A setting has a value that cannot be applied.
    InvalidSetting,
    /// Two annotations give one setting different values.
    ConflictingSettings,
    /// A path or a host is malformed, or may not match what its author meant.
    InvalidPath,
    /// Another Ingress or namespace owns the path or the host.
    PathTaken,
    /// A backend is not a Service, or its Service or port is missing or cannot be used.
    MissingBackend,
    /// A TLS Secret is missing or broken, or its certificate has expired or is for another host.
    BadCertificate,
    /// Basic auth has no usable passwords.
    BadSecret,
    /// The route's own firewall rules are missing or do not compile.
    BadRules,
    /// The route asks for the Core Rule Set, and the edge has none.
    MissingRules,
    /// Some of the route's own firewall directives have no effect.
    IdleRules,
    /// A list cannot be fetched from its URL.
    BadList,
    /// A setting needs a database, a CrowdSec or a DNS zone that the edge has not been given.
    MissingSource,
    /// A canary gets no request.
    UnusedCanary,
    /// The Ingress has too many paths.
    OverLimit,
    /// towline refuses what the product that the Ingress was written for would serve.
    Stricter,
    /// ingress-nginx's ConfigMap is missing, cannot be applied, or awaits the operator's decision.
    NginxConfigMap,
    /// The auth URL leads to a route that asks the same URL.
    AuthLoop,
    /// `edge convert` cannot carry something over.
    NotConverted,
    /// A condition in the status of a Gateway API object reports a problem, with this reason.
    #[serde(untagged)]
    Condition(ConditionReason),
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Condition(reason) => fmt::Debug::fmt(reason, f),
            other => fmt::Debug::fmt(other, f),
        }
    }
}

/// One problem of an object.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Finding {
    /// The kind of problem.
    pub reason: Reason,
    /// The text for the user. It may quote annotations, so it must be made printable before it is shown.
    pub message: String,
    /// Whether the affected routes answer 503 until the problem is fixed.
    pub closes: bool,
}

impl Finding {
    pub(crate) fn new(reason: Reason, message: impl Into<String>) -> Self {
        Self { reason, message: message.into(), closes: false }
    }

    #[must_use]
    pub(crate) fn closing(mut self, closes: bool) -> Self {
        if closes {
            self.message += "; the route stays closed, since this may limit access";
        }
        Self { closes, ..self }
    }
}
