//! The master key, and everything that is encrypted under it.
//!
//! Every other key is an HMAC-SHA256 of a purpose and an id under the master key. Each such key encrypts one
//! file or one blob with AES-256-GCM, so nonces are only counters.

use std::str::FromStr;

use aws_lc_rs::cipher::{AES_256, EncryptingKey, EncryptionContext, UnboundCipherKey};
use aws_lc_rs::hmac;
// On a CPU that has VAES and lacks AVX-512, only ring uses the wider instructions.
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ring::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use towline_api::ParseError;

use crate::names::BlobId;

const KEY_PREFIX: &str = "tls3k1_";
const SEALED_FORMAT: u8 = 1;
const SALT_BYTES: usize = 16;
pub(crate) const TAG_BYTES: usize = 16;

/// The secret from which a service derives its identity, its encryption keys and its access keys' secrets.
/// It has no `Display` or `Debug`, so it cannot be shown by accident.
#[derive(Clone)]
pub struct MasterKey {
    bytes: [u8; 32],
    hmac: hmac::Key,
}

/// Why encrypted data cannot be read.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum OpenError {
    #[error("it is damaged")]
    Damaged,
    #[error("it is damaged, or a newer towline wrote it")]
    UnknownFormat,
}

impl From<[u8; 32]> for MasterKey {
    fn from(bytes: [u8; 32]) -> Self {
        Self { bytes, hmac: hmac::Key::new(hmac::HMAC_SHA256, &bytes) }
    }
}

impl FromStr for MasterKey {
    type Err = ParseError;

    /// Reads the one line that is neither empty nor a comment.
    fn from_str(text: &str) -> Result<Self, ParseError> {
        let lines = text.lines().map(str::trim).filter(|line| !line.starts_with('#'));
        let line: String = lines.collect();
        let digits = line.strip_prefix(KEY_PREFIX).unwrap_or(&line);
        let bytes: Result<[u8; 32], _> = hex::FromHex::from_hex(digits);
        bytes.map(Self::from).map_err(|_| {
            ParseError::new(
                "a master key is 64 hexadecimal digits, such as `openssl rand -hex 32` prints",
            )
        })
    }
}

impl MasterKey {
    pub(crate) fn generate() -> Self {
        towline_pki::random()
    }

    pub(crate) fn expose(&self) -> String {
        format!("{KEY_PREFIX}{}", hex::encode(self.bytes))
    }

    fn derive(&self, purpose: &str, ids: &[&[u8]]) -> hmac::Tag {
        let mut context = hmac::Context::with_key(&self.hmac);
        context.update(purpose.as_bytes());
        context.update(&[0]);
        ids.iter().for_each(|id| context.update(id));
        context.sign()
    }

    fn aead(&self, purpose: &str, id: &[u8]) -> LessSafeKey {
        let key = UnboundKey::new(&AES_256_GCM, self.derive(purpose, &[id]).as_ref());
        LessSafeKey::new(key.expect("a digest is as long as a key"))
    }

    /// Returns the id of the service that has this key. It names the service's folder in every store.
    pub(crate) fn service_id(&self) -> String {
        hex::encode(&self.derive("service", &[]).as_ref()[..12])
    }

    /// Returns the secret of an access key. Secrets are derived, so the index holds none.
    pub(crate) fn secret_of(&self, access_key_id: &str) -> String {
        hex::encode(&self.derive("secret", &[access_key_id.as_bytes()]).as_ref()[..20])
    }

    /// Returns a digest by which a customer's key is recognised, and which does not reveal that key.
    pub(crate) fn fingerprint(&self, key: &CustomerKey) -> String {
        STANDARD.encode(&self.derive("fingerprint", &[&key.0]).as_ref()[..18])
    }

    /// Encrypts `plain` so that it opens only under this `name`. The result is the format byte, a salt, and
    /// the ciphertext with its tag.
    pub(crate) fn seal(&self, name: &str, plain: &[u8]) -> Vec<u8> {
        let salt: [u8; SALT_BYTES] = towline_pki::random();
        let mut sealed = [&[SEALED_FORMAT][..], &salt, plain, &[0; TAG_BYTES]].concat();
        seal_in_place(&self.aead("file", &salt), 0, name, &mut sealed[1 + SALT_BYTES..]);
        sealed
    }

    pub(crate) fn open(&self, name: &str, sealed: &[u8]) -> Result<Vec<u8>, OpenError> {
        let (header, body) = sealed.split_at_checked(1 + SALT_BYTES).ok_or(OpenError::Damaged)?;
        if header[0] != SEALED_FORMAT {
            return Err(OpenError::UnknownFormat);
        }
        let mut plain = body.to_vec();
        open_in_place(&self.aead("file", &header[1..]), 0, name, &mut plain)?;
        plain.truncate(body.len() - TAG_BYTES);
        Ok(plain)
    }

    pub(crate) fn blob_cipher(&self, id: BlobId, customer: Option<&CustomerKey>) -> BlobCipher {
        let inner = customer.map(|customer| {
            let key = self.derive("customer", &[&id.0, &customer.0]);
            UnboundCipherKey::new(&AES_256, key.as_ref())
                .and_then(EncryptingKey::ctr)
                .expect("a digest is as long as a key")
        });
        BlobCipher { outer: self.aead("blob", &id.0), inner }
    }
}

fn nonce(counter: u64) -> Nonce {
    let mut bytes = [0; 12];
    bytes[4..].copy_from_slice(&counter.to_be_bytes());
    Nonce::assume_unique_for_key(bytes)
}

/// Encrypts all but the end of `buffer`, and writes the tag into that end.
fn seal_in_place(key: &LessSafeKey, counter: u64, name: &str, buffer: &mut [u8]) {
    let (data, room) = buffer.split_at_mut(buffer.len() - TAG_BYTES);
    let tag = key.seal_in_place_separate_tag(nonce(counter), Aad::from(name), data);
    room.copy_from_slice(tag.expect("no file comes near the cipher's limit").as_ref());
}

fn open_in_place(
    key: &LessSafeKey,
    counter: u64,
    name: &str,
    buffer: &mut [u8],
) -> Result<(), OpenError> {
    let opened = key.open_in_place(nonce(counter), Aad::from(name), buffer);
    opened.map(drop).map_err(|_| OpenError::Damaged)
}

/// A key that a client sends with each request for an object (SSE-C). The service never stores it.
#[derive(Clone)]
pub(crate) struct CustomerKey(pub(crate) [u8; 32]);

/// Encrypts the frames of one blob. A frame opens only in its own blob and at its own position.
///
/// A customer's key adds an inner layer of AES-CTR, so that a scrub can verify frames without that key.
pub(crate) struct BlobCipher {
    outer: LessSafeKey,
    inner: Option<EncryptingKey>,
}

impl BlobCipher {
    /// Encrypts a frame that ends in room for its tag.
    pub(crate) fn seal(&self, number: u64, frame: &mut [u8]) {
        self.toggle_inner_layer(number, frame);
        seal_in_place(&self.outer, number, "", frame);
    }

    /// Verifies and decrypts a frame. The plain text is all but the last [`TAG_BYTES`].
    pub(crate) fn open(&self, number: u64, frame: &mut [u8]) -> Result<(), OpenError> {
        open_in_place(&self.outer, number, "", frame)?;
        self.toggle_inner_layer(number, frame);
        Ok(())
    }

    fn toggle_inner_layer(&self, number: u64, frame: &mut [u8]) {
        let Some(key) = &self.inner else { return };
        let counter = EncryptionContext::Iv128((u128::from(number) << 64).to_be_bytes().into());
        let length = frame.len() - TAG_BYTES;
        key.less_safe_encrypt(&mut frame[..length], counter).expect("CTR takes any length");
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::names::Time;

    #[test]
    fn a_file_opens_only_whole_under_its_name_and_key() {
        let key = MasterKey::generate();
        let sealed = key.seal("a", b"text");
        assert_eq!(key.open("a", &sealed).unwrap(), b"text");
        assert!(key.open("b", &sealed).is_err());
        assert!(MasterKey::generate().open("a", &sealed).is_err());
        for position in 0..sealed.len() {
            let mut flipped = sealed.clone();
            flipped[position] ^= 1;
            assert!(
                key.open("a", &flipped).is_err() && key.open("a", &sealed[..position]).is_err()
            );
        }
    }

    #[test]
    fn a_customers_frame_is_verified_but_not_revealed_without_that_key() {
        let key = MasterKey::generate();
        let id = BlobId::new(Time::now());
        let cipher = key.blob_cipher(id, Some(&CustomerKey([7; 32])));
        let mut frame = [&b"some plain text"[..], &[0; TAG_BYTES]].concat();
        cipher.seal(3, &mut frame);
        assert_eq!(cipher.open(4, &mut frame.clone()), Err(OpenError::Damaged));
        let mut scrubbed = frame.clone();
        key.blob_cipher(id, None).open(3, &mut scrubbed).unwrap();
        assert!(!scrubbed.starts_with(b"some"));
        cipher.open(3, &mut frame).unwrap();
        assert!(frame.starts_with(b"some plain text"));
    }

    #[test]
    fn a_key_is_read_as_people_save_it() {
        let key = MasterKey::generate();
        let digits = hex::encode_upper(key.bytes);
        for text in [format!("# note\n\n  {} \n", key.expose()), digits] {
            assert_eq!(text.parse::<MasterKey>().unwrap().service_id(), key.service_id());
        }
        assert!(!"hunter2".parse::<MasterKey>().err().unwrap().to_string().contains("hunter2"));
    }
}
