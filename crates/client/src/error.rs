//! Why a call to the hub failed.

use std::time::Duration;

use http::StatusCode;
use towline_api::objects::ValidationError;
use towline_api::v1::StatusCause;
use towline_api::{ClusterName, HubUrl, Status};
use towline_kube::manifest::{Location, Misspelling};
use towline_pki::UntrustedCertificate;
use towline_runtime::web::WebError;
use towline_runtime::{DialError, Failure, FailureKind};

/// The error of a call to the hub. It converts into a [`Failure`] with the fitting exit code.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The hub gave no answer.
    #[error("cannot reach the hub at {url}: {cause}")]
    Unreachable {
        /// The hub's URL.
        url: HubUrl,
        /// What went wrong on the way.
        cause: UnreachableCause,
    },
    /// The server's certificate was not accepted.
    #[error("the certificate of {url} {why}{}", advice(*why))]
    Untrusted {
        /// The hub's URL.
        url: HubUrl,
        /// What is wrong with the certificate.
        why: UntrustedCertificate,
    },
    /// The hub answered with an error.
    #[error(transparent)]
    Refused(#[from] Status),
    /// The caller has no access to the clusters that it asked for.
    #[error("{user} has no access to {}", cluster.as_ref().map_or("any cluster".to_owned(), |name| format!("a cluster named \"{name}\"")))]
    NotGranted {
        /// The caller's user name.
        user: String,
        /// The cluster, or `None` if the caller reaches no cluster at all.
        cluster: Option<ClusterName>,
    },
    /// The hub found these mistakes in the objects that it was sent.
    #[error("the hub refused the objects, and nothing was changed")]
    Invalid(Vec<StatusCause>),
    /// The files hold these mistakes.
    #[error("nothing was changed")]
    InvalidManifests(Vec<ManifestError>),
    /// Any other failure, which carries its own exit code.
    #[error(transparent)]
    Other(#[from] Failure),
}

fn advice(why: UntrustedCertificate) -> &'static str {
    match why {
        UntrustedCertificate::UnknownCa => {
            "; set TOWLINE_CA to the hub's ca.crt or, if a load balancer ends TLS there, name its CA with the hub's --outer-ca or in TOWLINE_CA"
        }
        _ => "",
    }
}

impl Error {
    /// Whether the same call may succeed later, because the hub was unreachable or answered with a 5xx code.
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
                400 | 413 | 422 => FailureKind::Input,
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
    /// No connection could be made.
    #[error(transparent)]
    Dial(DialError),
    /// The request failed on an open connection.
    #[error(transparent)]
    Exchange(WebError),
    /// The response did not arrive within this time.
    #[error("no answer within {0:?}")]
    TimedOut(Duration),
    /// A proxy in front of the hub answered with this server error.
    #[error("a proxy in front of it answered {0}")]
    Gateway(StatusCode),
}

/// A mistake in a file that was given to `apply` or `delete`. Each message starts with the file and the line.
#[derive(Debug, thiserror::Error)]
pub enum ManifestError {
    /// An object is not valid.
    #[error("{location}: {error}")]
    Invalid {
        /// The file and the line of the field.
        location: Location,
        /// The field, and what is wrong with it.
        error: ValidationError,
    },
    /// The file does not say what its author meant.
    #[error(transparent)]
    Misspelt(#[from] Misspelling),
}
