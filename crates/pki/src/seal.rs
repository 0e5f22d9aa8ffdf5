//! Encrypting with a passphrase: AES-256-GCM under a key from PBKDF2-HMAC-SHA256.
//!
//! A sealed value is the line `towline-sealed-1`, 16 bytes of salt, and the ciphertext with its tag.

use std::num::NonZeroU32;
use std::str::FromStr;

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use aws_lc_rs::pbkdf2;
use towline_api::ParseError;

const FAMILY: &[u8] = b"towline-sealed-";
const MAGIC: &[u8] = b"towline-sealed-1\n";
const ROUNDS: NonZeroU32 = NonZeroU32::new(600_000).expect("it is not zero");
const MIN_CHARS: usize = 16;

/// Whether `bytes` start like a sealed value of any format version.
pub fn is_sealed(bytes: &[u8]) -> bool {
    bytes.starts_with(FAMILY)
}

/// A secret line of at least 16 characters. It has no `Display` or `Debug`, so it cannot be shown by accident.
#[derive(Clone)]
pub struct Passphrase(String);

impl FromStr for Passphrase {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let text = text.trim_start_matches('\u{feff}').trim();
        if text.chars().count() < MIN_CHARS || text.contains('\n') {
            return Err(ParseError::new(format!(
                "it must be one line of at least {MIN_CHARS} characters; make one with: openssl rand -base64 32"
            )));
        }
        Ok(Self(text.to_owned()))
    }
}

/// Why data cannot be decrypted. Each message completes a sentence that names the data.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecryptError {
    /// The data does not start with towline's marker.
    #[error("towline did not write it")]
    Foreign,
    /// The data has a format version that this release does not know.
    #[error("a newer towline wrote it, so upgrade towline")]
    Newer,
    /// The key or the purpose is wrong, or the data has been changed.
    #[error("it was sealed with another secret, or is damaged")]
    Wrong,
}

impl Passphrase {
    /// Generates a passphrase of 256 random bits, in hexadecimal.
    pub fn generate() -> Self {
        Self(towline_api::Digest(crate::random()).to_string())
    }

    /// Returns the passphrase's text, which must not be logged.
    pub fn expose(&self) -> &str {
        &self.0
    }

    /// Derives the key for a salt. Each salt gives a key that is used only once, so the nonce can be fixed.
    fn key(&self, salt: &[u8; 16]) -> (LessSafeKey, Nonce) {
        let mut key = [0; 32];
        pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA256, ROUNDS, salt, self.0.as_bytes(), &mut key);
        let key = UnboundKey::new(&AES_256_GCM, &key).expect("it has the cipher's length");
        (LessSafeKey::new(key), Nonce::assume_unique_for_key([0; 12]))
    }

    /// Encrypts `plain`. The result can be unsealed only with the same `purpose`.
    pub fn seal(&self, purpose: &str, mut plain: Vec<u8>) -> Vec<u8> {
        let salt = crate::random();
        let (key, nonce) = self.key(&salt);
        key.seal_in_place_append_tag(nonce, Aad::from(purpose), &mut plain)
            .expect("it is far under 64 GiB");
        [MAGIC, &salt, &plain].concat()
    }

    /// Decrypts the result of [`Self::seal`].
    pub fn unseal(&self, purpose: &str, sealed: &[u8]) -> Result<Vec<u8>, DecryptError> {
        let unknown = if is_sealed(sealed) { DecryptError::Newer } else { DecryptError::Foreign };
        let (salt, rest) = sealed
            .strip_prefix(MAGIC)
            .ok_or(unknown)?
            .split_first_chunk()
            .ok_or(DecryptError::Wrong)?;
        let (key, nonce) = self.key(salt);
        let mut plain = rest.to_vec();
        let length = key
            .open_in_place(nonce, Aad::from(purpose), &mut plain)
            .map_err(|_| DecryptError::Wrong)?
            .len();
        plain.truncate(length);
        Ok(plain)
    }
}

/// Encrypts or decrypts a long stream, chunk by chunk. A chunk decrypts only at its own position, and the last
/// chunk decrypts only as the last, so reordering and truncation are detected.
pub struct ChunkCipher {
    key: LessSafeKey,
    count: u64,
}

impl ChunkCipher {
    /// Starts at the first chunk. A salt must be used for only one stream.
    pub fn new(passphrase: &Passphrase, salt: &[u8; 16]) -> Self {
        Self { key: passphrase.key(salt).0, count: 0 }
    }

    fn next_nonce(&mut self, is_last: bool) -> Nonce {
        self.count += 1;
        let mut nonce = [u8::from(is_last); 12];
        nonce[4..].copy_from_slice(&self.count.to_be_bytes());
        Nonce::assume_unique_for_key(nonce)
    }

    /// Encrypts the next chunk.
    pub fn seal(&mut self, mut plain: Vec<u8>, is_last: bool) -> Vec<u8> {
        let nonce = self.next_nonce(is_last);
        self.key
            .seal_in_place_append_tag(nonce, Aad::empty(), &mut plain)
            .expect("it is far under 64 GiB");
        plain
    }

    /// Decrypts the next chunk.
    pub fn unseal(&mut self, mut sealed: Vec<u8>, is_last: bool) -> Result<Vec<u8>, DecryptError> {
        let nonce = self.next_nonce(is_last);
        let opened = self.key.open_in_place(nonce, Aad::empty(), &mut sealed);
        let length = opened.map_err(|_| DecryptError::Wrong)?.len();
        sealed.truncate(length);
        Ok(sealed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sealed_value_opens_only_whole_and_with_its_passphrase_and_purpose() {
        let right: Passphrase = "\u{feff}correct horse battery\r\n".parse().unwrap();
        let sealed = right.seal("backup", b"the key".to_vec());
        assert!(!sealed.windows(7).any(|part| part == b"the key"));
        assert_eq!(
            "correct horse battery"
                .parse::<Passphrase>()
                .unwrap()
                .unseal("backup", &sealed)
                .unwrap(),
            b"the key"
        );
        assert_eq!(Passphrase::generate().unseal("backup", &sealed), Err(DecryptError::Wrong));
        assert_eq!(right.unseal("other", &sealed), Err(DecryptError::Wrong));
        assert_eq!(right.unseal("backup", &sealed[..sealed.len() - 1]), Err(DecryptError::Wrong));
        assert_eq!(right.unseal("backup", b"towline-sealed-2\n"), Err(DecryptError::Newer));
        assert!("short".parse::<Passphrase>().is_err());
    }
}
