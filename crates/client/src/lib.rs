//! The hub's own API, typed.
//!
//! [`Settings`] come from the config file and the environment, and a [`Client`] makes the calls.
//! This crate does not know the terminal.

mod audit;
mod binding;
mod calls;
mod kubeconfig;
mod login;
mod objects;
mod planes;
mod rollout;
mod settings;
mod transport;
mod trust;

pub use audit::Found;
pub use binding::{Binding, Extent, Rights};
pub use kubeconfig::{DEFAULT_TOKEN_TTL, Embedded, IssuedKubeconfig, Lifetime, WantedKubeconfig};
pub use login::Login;
pub use objects::references;
pub use settings::{Settings, config_path, given_ca};

use parking_lot::Mutex;
use towline_api::v1::Cause;
use towline_api::{ClusterName, Credential, HubUrl, Status};
use towline_pki::Distrust;
use towline_runtime::{Failure, FailureKind};

pub struct Client {
    settings: Settings,
    /// Once it has been found.
    jobs_token: Mutex<Option<Credential>>,
}

impl Client {
    pub fn new(settings: Settings) -> Self {
        Self { settings, jobs_token: Mutex::default() }
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot reach the hub at {url}: {cause}")]
    Unreachable { url: HubUrl, cause: String },
    #[error("the certificate of {url} {why}{}", remedy(*why))]
    Untrusted { url: HubUrl, why: Distrust },
    #[error(transparent)]
    Refused(#[from] Status),
    #[error("{user} has no access to {}", cluster.as_ref().map_or("any cluster".to_owned(), |name| format!("a cluster named \"{name}\"")))]
    NotGranted { user: String, cluster: Option<ClusterName> },
    /// The hub's word on objects that it was sent.
    #[error("the hub refused the objects, and nothing was changed")]
    Invalid(Vec<Cause>),
    /// Each is a sentence that starts with its file and line.
    #[error("nothing was changed")]
    Flawed(Vec<String>),
    #[error(transparent)]
    Other(#[from] Failure),
}

fn remedy(why: Distrust) -> &'static str {
    match why {
        Distrust::UnknownCa => {
            "; set TOWLINE_CA to the hub's ca.crt or, if a load balancer ends TLS there, name its CA with the hub's --outer-ca or in TOWLINE_CA"
        }
        _ => "",
    }
}

impl Error {
    pub fn may_pass(&self) -> bool {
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
            Error::Invalid(_) | Error::Flawed(_) => FailureKind::Input,
            Error::Refused(status) => match status.code.as_u16() {
                400 | 413 => FailureKind::Input,
                401 | 403 | 502..=504 => FailureKind::Access,
                _ => FailureKind::Failed,
            },
        };
        Self::new(kind, error)
    }
}
