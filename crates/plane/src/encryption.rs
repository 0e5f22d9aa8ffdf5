//! Encrypts and decrypts Secrets as the API server's `secretbox` provider does in etcd.
//!
//! A backup holds Secrets in plain text inside its own encryption, so it can be restored under any keys.

use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;
use crypto_secretbox::XSalsa20Poly1305;
use crypto_secretbox::aead::{Aead, KeyInit};
use serde_json::{Value, json};

use crate::backup::Entry;
use crate::error::StepError;
use crate::keys::Keys;

/// The path of Secrets in etcd, below the plane's prefix.
pub(crate) const SECRETS: &str = "secrets";
const KEY_NAME: &str = "towline";
const CIPHERTEXT_PREFIX: &[u8] = b"k8s:enc:secretbox:v1:towline:";
const NONCE_BYTES: usize = 24;

pub(crate) struct StorageKey([u8; 32]);

impl StorageKey {
    /// Derives the key from the private key of etcd's CA, which only the hub has. So a hub that is restored
    /// from an older backup can still derive it.
    pub(crate) fn of(keys: &Keys) -> Self {
        Self(
            towline_pki::digest(format!("towline: Secrets at rest\n{}", keys.etcd.key).as_bytes())
                .0,
        )
    }

    /// Returns the API server's EncryptionConfiguration, which can also read unencrypted Secrets.
    pub(crate) fn configuration(&self) -> Value {
        let keys = json!([{"name": KEY_NAME, "secret": BASE64.encode(self.0)}]);
        json!({
            "apiVersion": "apiserver.config.k8s.io/v1", "kind": "EncryptionConfiguration",
            "resources": [{"resources": [SECRETS], "providers": [{"secretbox": {"keys": keys}}, {"identity": {}}]}],
        })
    }

    fn cipher(&self) -> XSalsa20Poly1305 {
        XSalsa20Poly1305::new(&self.0.into())
    }

    pub(crate) fn is_encrypted(value: &[u8]) -> bool {
        value.starts_with(CIPHERTEXT_PREFIX)
    }

    pub(crate) fn encrypt(&self, plain: &[u8]) -> Vec<u8> {
        let nonce: [u8; NONCE_BYTES] = towline_pki::random();
        let sealed =
            self.cipher().encrypt(&nonce.into(), plain).expect("a Vec has room for the tag");
        [CIPHERTEXT_PREFIX, &nonce, &sealed].concat()
    }

    pub(crate) fn encrypt_if_secret(&self, entry: &mut Entry) {
        let (key, value) = entry;
        if key.split('/').next() == Some(SECRETS) {
            *value = self.encrypt(value);
        }
    }

    pub(crate) fn decrypt(&self, entry: &mut Entry) -> Result<(), StepError> {
        let (key, value) = entry;
        let Some(rest) = value.strip_prefix(CIPHERTEXT_PREFIX) else { return Ok(()) };
        let opened = rest
            .split_first_chunk::<NONCE_BYTES>()
            .and_then(|(nonce, sealed)| self.cipher().decrypt(&(*nonce).into(), sealed).ok());
        *value = opened.ok_or_else(|| {
            StepError::permanent(format!("{key} does not open with the plane's key"))
        })?;
        Ok(())
    }
}
