//! What one Secret holds, read when it is first needed.

use std::sync::{Arc, OnceLock};

use rustls::sign::CertifiedKey;
use towline_pki::{Certificate, Credentials};

use crate::objects::Secret;
use crate::passwords::Passwords;

#[derive(Clone)]
pub(crate) struct Identity {
    pub(crate) leaf: Arc<Certificate>,
    pub(crate) key: Arc<CertifiedKey>,
}

pub(crate) struct Vault {
    pub(crate) secret: Secret,
    identity: OnceLock<Result<Identity, String>>,
    /// The last good one of this Secret's earlier versions.
    earlier: Option<Identity>,
    passwords: OnceLock<Result<Arc<Passwords>, String>>,
}

impl Vault {
    pub(crate) fn new(secret: Secret, earlier: Option<&Self>) -> Self {
        let used = earlier.and_then(|earlier| {
            earlier.identity.get().cloned().and_then(Result::ok).or_else(|| earlier.earlier.clone())
        });
        Self { secret, identity: OnceLock::new(), earlier: used, passwords: OnceLock::new() }
    }

    /// An error completes a sentence that names the Secret.
    pub(crate) fn identity(&self) -> Result<&Identity, &str> {
        let read = || {
            let certificate =
                self.secret.text(|data| &data.certificate).ok_or("it has no tls.crt")?;
            let key = self.secret.text(|data| &data.key).ok_or("it has no tls.key")?;
            let chain =
                Certificate::all_from_pem(&certificate).map_err(|error| error.to_string())?;
            let key = Credentials::new(&chain, &key).map_err(|error| error.to_string())?.into();
            Ok(Identity {
                leaf: Arc::new(chain.into_iter().next().ok_or("it holds no certificate")?),
                key,
            })
        };
        self.identity.get_or_init(read).as_ref().map_err(String::as_str)
    }

    pub(crate) fn last_good(&self) -> Option<&Identity> {
        self.identity().ok().or(self.earlier.as_ref())
    }

    pub(crate) fn passwords(&self) -> Result<Arc<Passwords>, String> {
        let read = || {
            let text = self.secret.text(|data| &data.auth).ok_or("it has no key named auth")?;
            Passwords::from_htpasswd(&text).map(Arc::new)
        };
        self.passwords.get_or_init(read).clone()
    }
}
