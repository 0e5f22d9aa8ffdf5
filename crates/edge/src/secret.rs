//! The certificate and the passwords in one Secret, which are parsed when they are first needed.

use std::sync::{Arc, OnceLock};

use towline_pki::{Certificate, ClientCas, Credentials};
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
    client_cas: OnceLock<Result<Arc<ClientCas>, String>>,
}

impl ParsedSecret {
    pub(crate) fn new(secret: Secret, earlier: Option<&Self>) -> Self {
        let used = earlier.and_then(|earlier| {
            let parsed = earlier.certificate.get().and_then(|parsed| parsed.as_ref().ok());
            parsed.or(earlier.earlier.as_ref()).cloned()
        });
        Self {
            secret,
            certificate: OnceLock::new(),
            earlier: used,
            passwords: OnceLock::new(),
            client_cas: OnceLock::new(),
        }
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

    fn ca_text(&self) -> Result<String, String> {
        self.secret
            .text(|data| &data.ca)
            .ok_or_else(|| CertificateError::MissingKey("ca.crt").to_string())
    }

    pub(crate) fn cas(&self) -> Result<Vec<Certificate>, String> {
        Certificate::all_from_pem(&self.ca_text()?).map_err(|cause| format!("ca.crt: {cause}"))
    }

    pub(crate) fn client_cas(&self) -> Result<Arc<ClientCas>, String> {
        let parse = || {
            let revocations = self.secret.text(|data| &data.revocations);
            let cas = ClientCas::from_pem(&self.ca_text()?, revocations.as_deref());
            cas.map(Arc::new).map_err(|cause| cause.to_string())
        };
        self.client_cas.get_or_init(parse).clone()
    }

    pub(crate) fn passwords(&self) -> Result<Arc<Passwords>, PasswordsError> {
        let parse = || {
            let text = self.secret.text(|data| &data.auth).ok_or(PasswordsError::MissingKey)?;
            Ok(Arc::new(Passwords::from_htpasswd(&text)?))
        };
        self.passwords.get_or_init(parse).clone()
    }
}
