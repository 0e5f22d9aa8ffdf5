//! The values that replicas share through their database in encrypted form: the CA and the administrator's
//! token.

use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;
use serde::{Deserialize, Serialize};
use towline_api::HubToken;
use towline_pki::{Authority, Passphrase};
use towline_runtime::Failure;
use towline_store::{Error, Location, Setting, Store};

pub(crate) fn database_failure(location: &Location) -> impl Fn(Error) -> Failure {
    move |error| {
        let message = format!("cannot use {location}: {}", towline_runtime::causes(&error));
        match error {
            Error::Postgres(_) => Failure::access(message),
            _ => Failure::failed(message),
        }
    }
}

/// A CA, as it is sealed and backed up.
#[derive(Serialize, Deserialize)]
pub(crate) struct AuthorityPem {
    certificate: String,
    key: String,
}

impl AuthorityPem {
    pub(crate) fn of(authority: &Authority) -> Self {
        Self { certificate: authority.certificate().to_pem(), key: authority.expose_key_pem() }
    }

    pub(crate) fn read(&self) -> Result<Authority, Failure> {
        Ok(Authority::from_pem(&self.certificate, &self.key)?)
    }
}

#[derive(Debug, thiserror::Error)]
enum UnsealError {
    #[error(transparent)]
    Seal(#[from] towline_pki::DecryptError),
    #[error("it is damaged")]
    Damaged,
}

/// The secret that all replicas share.
pub(crate) struct HubSecret(pub(crate) Passphrase);

impl HubSecret {
    fn seal(&self, purpose: &str, value: &impl Serialize) -> Result<String, Failure> {
        Ok(BASE64.encode(self.0.seal(purpose, serde_json::to_vec(value).map_err(Failure::failed)?)))
    }

    fn unseal<T: serde::de::DeserializeOwned>(
        &self,
        purpose: &str,
        sealed: &str,
    ) -> Result<T, UnsealError> {
        let plain = self.0.unseal(purpose, &BASE64.decode(sealed).unwrap_or_default())?;
        serde_json::from_slice(&plain).map_err(|_| UnsealError::Damaged)
    }

    pub(crate) fn seal_authority(&self, authority: &Authority) -> Result<String, Failure> {
        self.seal("authority", &AuthorityPem::of(authority))
    }

    pub(crate) fn unseal_authority(
        &self,
        sealed: &str,
        location: &Location,
    ) -> Result<Authority, Failure> {
        let pem: AuthorityPem = self.unseal("authority", sealed).map_err(|problem| {
            Failure::input(format!("cannot open the CA in {location}: {problem}; every replica needs the first one's secret"))
        })?;
        pem.read()
    }

    /// Returns the token that another replica put in its `admin.yaml`, so that not every start creates a
    /// token.
    pub(crate) async fn admin_token(&self, store: &Store) -> Result<Option<HubToken>, Failure> {
        let sealed =
            store.setting(Setting::AdminToken).await.map_err(database_failure(store.location()))?;
        Ok(sealed.and_then(|sealed| self.unseal("admin token", &sealed).ok()))
    }

    pub(crate) async fn share_admin_token(
        &self,
        store: &Store,
        token: &HubToken,
    ) -> Result<(), Failure> {
        store
            .set_setting(Setting::AdminToken, &self.seal("admin token", token)?)
            .await
            .map_err(database_failure(store.location()))
    }
}
