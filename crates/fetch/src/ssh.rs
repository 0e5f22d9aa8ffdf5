//! Logging in over SSH with a private key, to a server whose host key is pinned.

use std::sync::Arc;
use std::time::Duration;

use russh::Preferred;
use russh::client::{self, Config, Handle, Handler};
use russh::keys::{
    Algorithm, HashAlg, PrivateKey, PrivateKeyWithHashAlg, PublicKey, PublicKeyOrCertificate,
};
use towline_runtime::{DialError, Dialer};

/// A server that answers none of three such probes is given up.
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(15);

/// What a client needs to log in to one server.
#[derive(Clone)]
pub struct Login {
    /// The user's private key.
    pub key: Arc<PrivateKey>,
    /// The server must prove that it has one of these keys.
    pub host_keys: Vec<PublicKey>,
}

/// Why a login failed.
#[derive(Debug, thiserror::Error)]
pub enum LoginError {
    /// No connection was made.
    #[error("{0}")]
    Dial(#[from] DialError),
    /// The server has none of the pinned keys.
    #[error("its host key is not the pinned one")]
    HostKey,
    /// The server does not let this user in with the key.
    #[error("it refuses the key for the user {0}")]
    Refused(String),
    /// The protocol failed.
    #[error("SSH has failed: {0}")]
    Protocol(russh::Error),
}

impl From<russh::Error> for LoginError {
    fn from(error: russh::Error) -> Self {
        match error {
            russh::Error::UnknownKey => Self::HostKey,
            other => Self::Protocol(other),
        }
    }
}

/// Accepts only the pinned host keys.
pub struct HostCheck(Vec<PublicKey>);

impl Handler for HostCheck {
    type Error = russh::Error;

    async fn check_server_key(
        &mut self,
        shown: &PublicKeyOrCertificate,
    ) -> Result<bool, russh::Error> {
        let PublicKeyOrCertificate::PublicKey { key, .. } = shown else { return Ok(false) };
        Ok(self.0.iter().any(|known| known.key_data() == key.key_data()))
    }
}

impl Login {
    /// Connects, checks the server's key, and logs in as `user`.
    pub async fn open(self, dialer: &Dialer, user: &str) -> Result<Handle<HostCheck>, LoginError> {
        let Self { key, host_keys } = self;
        // The server must prove itself with a kind of key that is known, although it may have others.
        let is_known = |kind: &&Algorithm| {
            host_keys.iter().any(|key| {
                key.algorithm() == **kind || key.algorithm().is_rsa() && (*kind).clone().is_rsa()
            })
        };
        let kinds: Vec<_> = Preferred::DEFAULT.key.iter().filter(is_known).cloned().collect();
        let mut config = Config::default();
        config.keepalive_interval = Some(KEEPALIVE_INTERVAL);
        config.preferred.key = kinds.into();
        let io = dialer.plain().await?;
        let mut session =
            client::connect_stream(Arc::new(config), io, HostCheck(host_keys)).await?;
        let hash = match key.algorithm().is_rsa() {
            true => session.best_supported_rsa_hash().await?.unwrap_or(Some(HashAlg::Sha512)),
            false => None,
        };
        let login = session.authenticate_publickey(user, PrivateKeyWithHashAlg::new(key, hash));
        match login.await?.success() {
            true => Ok(session),
            false => Err(LoginError::Refused(user.to_owned())),
        }
    }
}
