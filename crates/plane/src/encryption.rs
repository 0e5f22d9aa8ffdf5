//! Encrypts and decrypts Secrets as the API server's `secretbox` provider does in etcd.
//!
//! A backup holds Secrets in plain text inside its own encryption, so it can be restored under any keys.

use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;
use crypto_secretbox::XSalsa20Poly1305;
use crypto_secretbox::aead::{Aead, KeyInit};
use serde_json::{Value, json};

use crate::entry::Entry;
use crate::error::StepError;
use crate::keys::Keys;

/// The path of Secrets in etcd, below the plane's prefix.
pub(crate) const SECRETS: &str = "secrets";
const CIPHERTEXT_PREFIX: &str = "k8s:enc:secretbox:v1:";
const NONCE_BYTES: usize = 24;

struct NamedKey {
    name: String,
    secret: [u8; 32],
}

impl NamedKey {
    /// Derives the key from the private key of etcd's CA, which only the hub has. So a hub that is restored
    /// from an older backup can still derive it.
    fn of(keys: &Keys) -> Self {
        let material = format!("towline: Secrets at rest\n{}", keys.etcd.key);
        let name = match keys.generation {
            0 => "towline".to_owned(),
            later => format!("towline-{later}"),
        };
        Self { name, secret: towline_pki::digest(material.as_bytes()).0 }
    }

    fn prefix(&self) -> Vec<u8> {
        format!("{CIPHERTEXT_PREFIX}{}:", self.name).into_bytes()
    }

    fn cipher(&self) -> XSalsa20Poly1305 {
        XSalsa20Poly1305::new(&self.secret.into())
    }

    fn decrypt(&self, value: &[u8]) -> Option<Vec<u8>> {
        let (nonce, sealed) =
            value.strip_prefix(&*self.prefix())?.split_first_chunk::<NONCE_BYTES>()?;
        self.cipher().decrypt(&(*nonce).into(), sealed).ok()
    }
}

/// The key that encrypts Secrets, followed by any other that may decrypt them.
pub(crate) struct StorageKey(Vec<NamedKey>);

impl StorageKey {
    pub(crate) fn of(keys: &Keys) -> Self {
        Self(keys.accepted().map(NamedKey::of).collect())
    }

    /// Returns the API server's EncryptionConfiguration, which can also read unencrypted Secrets.
    pub(crate) fn configuration(&self) -> Value {
        let describe =
            |key: &NamedKey| json!({"name": key.name, "secret": BASE64.encode(key.secret)});
        let keys = Vec::from_iter(self.0.iter().map(describe));
        json!({
            "apiVersion": "apiserver.config.k8s.io/v1", "kind": "EncryptionConfiguration",
            "resources": [{"resources": [SECRETS], "providers": [{"secretbox": {"keys": keys}}, {"identity": {}}]}],
        })
    }

    /// Whether the value is encrypted with the key in use.
    pub(crate) fn has_encrypted(&self, value: &[u8]) -> bool {
        value.starts_with(&self.0[0].prefix())
    }

    pub(crate) fn encrypt(&self, plain: &[u8]) -> Vec<u8> {
        let key = &self.0[0];
        let nonce: [u8; NONCE_BYTES] = towline_pki::random();
        let sealed =
            key.cipher().encrypt(&nonce.into(), plain).expect("a Vec has room for the tag");
        [&key.prefix()[..], &nonce, &sealed].concat()
    }

    pub(crate) fn encrypt_if_secret(&self, entry: &mut Entry) {
        let (key, value) = entry;
        if key.split('/').next() == Some(SECRETS) {
            *value = self.encrypt(value);
        }
    }

    pub(crate) fn decrypt(&self, entry: &mut Entry) -> Result<(), StepError> {
        let (key, value) = entry;
        if !value.starts_with(CIPHERTEXT_PREFIX.as_bytes()) {
            return Ok(());
        }
        let opened = self.0.iter().find_map(|key| key.decrypt(value));
        *value = opened.ok_or_else(|| {
            StepError::permanent(format!("{key} does not open with the plane's key"))
        })?;
        Ok(())
    }
}
