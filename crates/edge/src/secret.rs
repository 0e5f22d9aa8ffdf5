//! The certificate and the passwords in one Secret, which are parsed when they are first needed.

use std::sync::{Arc, OnceLock};

use towline_pki::{Certificate, Credentials};
use towline_proxy::{HtpasswdError, Passwords, ServerCertificate};

use crate::objects::Secret;

/// Why a Secret gives no certificate. The text completes a sentence that names the Secret.
#[derive(Debug, thiserror::Error)]
pub(crate) enum CertificateError {
    #[error("it has no {0}")]
    MissingKey(&'static str),
    #[error("it holds no certificate")]
    EmptyChain,
    #[error(transparent)]
    Invalid(#[from] towline_pki::Error),
}

/// Why a Secret gives no passwords. The text completes a sentence that names the Secret.
#[derive(Debug, Clone, Copy, thiserror::Error)]
pub(crate) enum PasswordsError {
    #[error("it does not exist, or has no key named auth")]
    MissingSecret,
    #[error("it has no key named auth")]
    MissingKey,
    #[error(transparent)]
    Invalid(#[from] HtpasswdError),
}

pub(crate) struct ParsedSecret {
    pub(crate) secret: Secret,
    certificate: OnceLock<Result<ServerCertificate, CertificateError>>,
    /// The last good certificate of this Secret's earlier versions.
    earlier: Option<ServerCertificate>,
    passwords: OnceLock<Result<Arc<Passwords>, PasswordsError>>,
}

impl ParsedSecret {
    pub(crate) fn new(secret: Secret, earlier: Option<&Self>) -> Self {
        let used = earlier.and_then(|earlier| {
            let parsed = earlier.certificate.get().and_then(|parsed| parsed.as_ref().ok());
            parsed.or(earlier.earlier.as_ref()).cloned()
        });
        Self { secret, certificate: OnceLock::new(), earlier: used, passwords: OnceLock::new() }
    }

    pub(crate) fn certificate(&self) -> Result<&ServerCertificate, &CertificateError> {
        let parse = || {
            let chain = self
                .secret
                .text(|data| &data.certificate)
                .ok_or(CertificateError::MissingKey("tls.crt"))?;
            let key = self
                .secret
                .text(|data| &data.key)
                .ok_or(CertificateError::MissingKey("tls.key"))?;
            let chain = Certificate::all_from_pem(&chain)?;
            let key = Credentials::new(&chain, &key)?.into();
            let leaf = chain.into_iter().next().ok_or(CertificateError::EmptyChain)?;
            Ok(ServerCertificate { leaf: Arc::new(leaf), key })
        };
        self.certificate.get_or_init(parse).as_ref()
    }

    pub(crate) fn last_good(&self) -> Option<&ServerCertificate> {
        self.certificate().ok().or(self.earlier.as_ref())
    }

    pub(crate) fn passwords(&self) -> Result<Arc<Passwords>, PasswordsError> {
        let parse = || {
            let text = self.secret.text(|data| &data.auth).ok_or(PasswordsError::MissingKey)?;
            Ok(Arc::new(Passwords::from_htpasswd(&text)?))
        };
        self.passwords.get_or_init(parse).clone()
    }
}
