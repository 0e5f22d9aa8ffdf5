//! The key with which a hub signs JSON Web Tokens that say who a user is.

use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, KeyPair};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;

use crate::{Authority, digest, hmac_sha256};

/// The DER before and after the scalar of a P-256 private key, in the form of RFC 5915.
const DER_START: [u8; 7] = [0x30, 0x31, 0x02, 0x01, 0x01, 0x04, 0x20];
const DER_END: [u8; 12] = [0xa0, 0x0a, 0x06, 0x08, 0x2a, 0x86, 0x48, 0xce, 0x3d, 0x03, 0x01, 0x07];

/// An ES256 key that follows from a CA's key. All replicas have it, and a rotation of the CA replaces it.
pub struct AssertionKey {
    key: EcdsaKeyPair,
    id: String,
}

impl AssertionKey {
    /// Derives the key of this CA.
    pub fn of(authority: &Authority) -> Self {
        let secret = authority.key_der();
        // About one scalar in four billion is outside the curve's order.
        let candidates = (0..=u8::MAX).filter_map(|attempt| {
            let scalar = hmac_sha256(&secret, &[b"towline assertion", &[attempt][..]].concat());
            let der = [&DER_START[..], &scalar.0, &DER_END].concat();
            EcdsaKeyPair::from_private_key_der(&ECDSA_P256_SHA256_FIXED_SIGNING, &der).ok()
        });
        let key = { candidates }.next().expect("one of 256 scalars is valid");
        Self { id: BASE64.encode(&digest(key.public_key().as_ref()).0[..12]), key }
    }

    /// Returns the JSON Web Key Set that holds the public key.
    pub fn key_set(&self) -> String {
        let (x, y) = self.key.public_key().as_ref()[1..].split_at(32);
        let [x, y] = [x, y].map(|coordinate| BASE64.encode(coordinate));
        let id = &self.id;
        format!(
            r#"{{"keys":[{{"kty":"EC","crv":"P-256","alg":"ES256","use":"sig","kid":"{id}","x":"{x}","y":"{y}"}}]}}"#
        )
    }

    /// Returns a token whose payload is the JSON text `claims`.
    pub fn sign(&self, claims: &str) -> String {
        let header = format!(r#"{{"alg":"ES256","typ":"JWT","kid":"{}"}}"#, self.id);
        let signed = format!("{}.{}", BASE64.encode(header), BASE64.encode(claims));
        let signature = self.key.sign(&SystemRandom::new(), signed.as_bytes());
        format!("{signed}.{}", BASE64.encode(signature.expect("the key is valid")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn replicas_share_the_key_and_a_rotation_replaces_it() {
        let first = Authority::generate("hub").unwrap();
        let read = Authority::from_pem(&first.certificate().to_pem(), &first.expose_key_pem());
        let [own, replicas, next] = [&first, &read.unwrap(), &first.successor("hub").unwrap()]
            .map(|authority| AssertionKey::of(authority).key_set());
        assert_eq!(own, replicas);
        assert_ne!(own, next);
    }
}
