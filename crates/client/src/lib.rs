//! The hub's own API, typed.
//!
//! [`Settings`] come from the config file and the environment, and a [`Client`] makes the calls.
//! This crate does not know the terminal.

mod calls;
mod kubeconfig;
mod settings;
mod transport;

pub use kubeconfig::IssuedKubeconfig;
pub use settings::Settings;

use towline_api::{HubUrl, Status};
use towline_pki::Distrust;
use towline_runtime::{Failure, FailureKind};

pub struct Client {
    settings: Settings,
}

impl Client {
    pub fn new(settings: Settings) -> Self {
        Self { settings }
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
    fn may_pass(&self) -> bool {
        matches!(self, Self::Unreachable { .. })
            || matches!(self, Self::Refused(status) if status.code.is_server_error())
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let kind = match &error {
            Error::Other(failure) => failure.kind,
            Error::Unreachable { .. } | Error::Untrusted { .. } => FailureKind::Access,
            Error::Refused(status) => match status.code.as_u16() {
                400 | 413 => FailureKind::Input,
                401 | 403 | 502..=504 => FailureKind::Access,
                _ => FailureKind::Failed,
            },
        };
        Self::new(kind, error)
    }
}
