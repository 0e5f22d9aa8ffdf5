//! Why a call to the hub failed.

use std::time::Duration;

use http::StatusCode;
use towline_api::objects::ValidationError;
use towline_api::v1::StatusCause;
use towline_api::{ClusterName, HubUrl, Status, printable};
use towline_kube::manifest::{DroppedTag, Location};
use towline_pki::UntrustedCertificate;
use towline_runtime::web::WebError;
use towline_runtime::{DialError, Failure, FailureKind};

/// Converts into a [`Failure`] with the exit code that fits.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot reach the hub at {url}: {cause}")]
    Unreachable { url: HubUrl, cause: UnreachableCause },
    #[error("the certificate of {url} {why}{}", remedy(*why))]
    Untrusted { url: HubUrl, why: UntrustedCertificate },
    #[error(transparent)]
    Refused(#[from] Status),
    #[error("{user} has no access to {}", cluster.as_ref().map_or("any cluster".to_owned(), |name| format!("a cluster named \"{name}\"")))]
    NotGranted { user: String, cluster: Option<ClusterName> },
    /// The hub's word on objects that it was sent.
    #[error("the hub refused the objects, and nothing was changed")]
    Invalid(Vec<StatusCause>),
    /// The files hold these mistakes.
    #[error("nothing was changed")]
    InvalidManifests(Vec<ManifestError>),
    #[error(transparent)]
    Other(#[from] Failure),
}

fn remedy(why: UntrustedCertificate) -> &'static str {
    match why {
        UntrustedCertificate::UnknownCa => {
            "; set TOWLINE_CA to the hub's ca.crt or, if a load balancer ends TLS there, name its CA with the hub's --outer-ca or in TOWLINE_CA"
        }
        _ => "",
    }
}

impl Error {
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Unreachable { .. })
            || matches!(self, Self::Refused(status) if status.code.is_server_error())
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let kind = match &error {
            Error::Other(failure) => failure.kind,
            Error::Unreachable { .. } | Error::Untrusted { .. } | Error::NotGranted { .. } => {
                FailureKind::Access
            }
            Error::Invalid(_) | Error::InvalidManifests(_) => FailureKind::Input,
            Error::Refused(status) => match status.code.as_u16() {
                400 | 413 => FailureKind::Input,
                401 | 403 | 502..=504 => FailureKind::Access,
                _ => FailureKind::Failed,
            },
        };
        Self::new(kind, error)
    }
}

/// Why the hub gave no answer.
#[derive(Debug, thiserror::Error)]
pub enum UnreachableCause {
    #[error(transparent)]
    Dial(DialError),
    #[error(transparent)]
    Exchange(WebError),
    #[error("no answer within {0:?}")]
    TimedOut(Duration),
    #[error("a proxy in front of it answered {0}")]
    Gateway(StatusCode),
}

/// A mistake in a file that was given to `apply` or `delete`. Each message starts with the file and the line.
#[derive(Debug, thiserror::Error)]
pub enum ManifestError {
    #[error("{place}: {error}")]
    Invalid { place: Location, error: ValidationError },
    #[error(
        "{place}: the key \"{}\" is given twice, and only the last would count",
        printable(key, 80)
    )]
    RepeatedKey { place: Location, key: String },
    /// YAML would drop a word that it takes for a tag.
    #[error(transparent)]
    DroppedTag(#[from] DroppedTag),
    #[error("{place}: YAML reads {spelling} as {value}; put it in quotes")]
    Unquoted { place: Location, spelling: String, value: serde_json::Value },
}
