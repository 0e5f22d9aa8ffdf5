//! Encrypts data under keys derived from a CA's key, so that whoever has the CA needs no other secret.
//!
//! An encrypted value is the byte 1, a nonce of 12 bytes, and the AES-256-GCM ciphertext with its tag.

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce};
use aws_lc_rs::{hkdf, hmac};
use towline_api::Fingerprint;

use crate::{Authority, DecryptError};

const FORMAT: u8 = 1;

/// Encrypts and fingerprints the hub's data, with keys that survive a rotation of the CA.
pub struct DataCipher {
    cipher: LessSafeKey,
    mac: hmac::Key,
}

impl DataCipher {
    /// Derives the keys from a CA.
    pub fn of(authority: &Authority) -> Self {
        Self::from_seed(&authority.seed())
    }

    /// Derives the keys from 32 random bytes.
    pub fn from_seed(seed: &[u8; 32]) -> Self {
        let secret = hkdf::Prk::new_less_safe(hkdf::HKDF_SHA256, seed);
        let fits = "one block is within HKDF's limit";
        Self {
            cipher: LessSafeKey::new(secret.expand(&[b"cipher"], &AES_256_GCM).expect(fits).into()),
            mac: secret.expand(&[b"mac"], hmac::HMAC_SHA256).expect(fits).into(),
        }
    }

    /// Encrypts `plain`. The result can be decrypted only with the same `purpose`.
    pub fn encrypt(&self, purpose: &str, mut plain: Vec<u8>) -> Vec<u8> {
        let nonce: [u8; NONCE_LEN] = crate::random();
        self.cipher
            .seal_in_place_append_tag(
                Nonce::assume_unique_for_key(nonce),
                Aad::from(purpose),
                &mut plain,
            )
            .expect("it is far under 64 GiB");
        [&[FORMAT], &nonce[..], &plain].concat()
    }

    /// Decrypts the result of [`Self::encrypt`]. Fails if the CA or the `purpose` differs, or the data is
    /// damaged.
    pub fn decrypt(&self, purpose: &str, encrypted: &[u8]) -> Result<Vec<u8>, DecryptError> {
        let rest = encrypted.strip_prefix(&[FORMAT]).ok_or(DecryptError::Newer)?;
        let (nonce, rest) = rest.split_first_chunk().ok_or(DecryptError::Wrong)?;
        let mut plain = rest.to_vec();
        let opened = self.cipher.open_in_place(
            Nonce::assume_unique_for_key(*nonce),
            Aad::from(purpose),
            &mut plain,
        );
        let length = opened.map_err(|_| DecryptError::Wrong)?.len();
        plain.truncate(length);
        Ok(plain)
    }

    /// Returns a keyed fingerprint. It is safe to show, because nobody can test a guess of `bytes` against it.
    pub fn fingerprint(&self, bytes: &[u8]) -> Fingerprint {
        crate::fingerprint(hmac::sign(&self.mac, bytes).as_ref())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_same_ca_and_purpose_open_it() {
        let ca = Authority::generate("a").unwrap();
        let other = DataCipher::of(&Authority::generate("a").unwrap());
        let read_again = DataCipher::of(
            &Authority::from_pem(&ca.certificate().to_pem(), &ca.expose_key_pem()).unwrap(),
        );
        let encrypted = DataCipher::of(&ca).encrypt("one", b"secret".to_vec());
        assert_eq!(read_again.decrypt("one", &encrypted).unwrap(), b"secret");
        assert_eq!(read_again.decrypt("two", &encrypted), Err(DecryptError::Wrong));
        assert_eq!(other.decrypt("one", &encrypted), Err(DecryptError::Wrong));
        assert_eq!(read_again.fingerprint(b"x"), DataCipher::of(&ca).fingerprint(b"x"));
        assert_ne!(read_again.fingerprint(b"x"), other.fingerprint(b"x"));
    }
}
