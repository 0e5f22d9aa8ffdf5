//! What is wrong with an Ingress, as an Event and `edge check` tell it.

use serde::Serialize;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub enum Reason {
    UnknownSetting,
    UnsupportedSetting,
    InvalidSetting,
    ConflictingSettings,
    InvalidPath,
    PathTaken,
    MissingBackend,
    BadCertificate,
    BadSecret,
    BadRules,
    MissingRules,
    IdleRules,
    UnusedCanary,
    OverLimit,
    /// towline refuses what the product that the Ingress was written for would serve.
    Stricter,
    NginxConfigMap,
    AuthLoop,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Finding {
    pub reason: Reason,
    pub message: String,
    /// Whether routes answer 503 until it is mended.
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
