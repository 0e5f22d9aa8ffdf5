//! Making ID tokens, with none of the code that checks them.

use anyhow::{Result, bail};
use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::rsa::KeySize;
use aws_lc_rs::signature::{self, EcdsaKeyPair, Ed25519KeyPair, KeyPair, RsaEncoding, RsaKeyPair};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use serde_json::{Value, json};

enum Pair {
    Rsa(RsaKeyPair, &'static dyn RsaEncoding),
    Curve(EcdsaKeyPair, &'static str),
    Edwards(Ed25519KeyPair),
}

/// A private key that signs ID tokens.
pub struct Signer {
    algorithm: String,
    id: String,
    pair: Pair,
}

/// Returns `base` with the fields of `changes` set. A null removes a field.
pub(crate) fn merged(mut base: Value, changes: &Value) -> Value {
    if let (Some(fields), Some(changes)) = (base.as_object_mut(), changes.as_object()) {
        fields.extend(changes.clone());
        fields.retain(|_, value| !value.is_null());
    }
    base
}

impl Signer {
    /// Generates a key for a JWS algorithm such as `RS256`. `id` is the key's `kid`.
    pub fn new(algorithm: &str, id: &str) -> Result<Self> {
        let rsa = |padding| anyhow::Ok(Pair::Rsa(RsaKeyPair::generate(KeySize::Rsa2048)?, padding));
        let curve = |signing, name| anyhow::Ok(Pair::Curve(EcdsaKeyPair::generate(signing)?, name));
        let pair = match algorithm {
            "RS256" => rsa(&signature::RSA_PKCS1_SHA256)?,
            "RS384" => rsa(&signature::RSA_PKCS1_SHA384)?,
            "RS512" => rsa(&signature::RSA_PKCS1_SHA512)?,
            "PS256" => rsa(&signature::RSA_PSS_SHA256)?,
            "PS384" => rsa(&signature::RSA_PSS_SHA384)?,
            "PS512" => rsa(&signature::RSA_PSS_SHA512)?,
            "ES256" => curve(&signature::ECDSA_P256_SHA256_FIXED_SIGNING, "P-256")?,
            "ES384" => curve(&signature::ECDSA_P384_SHA384_FIXED_SIGNING, "P-384")?,
            "EdDSA" => Pair::Edwards(Ed25519KeyPair::generate()?),
            other => bail!("there is no algorithm {other}"),
        };
        Ok(Self { algorithm: algorithm.to_owned(), id: id.to_owned(), pair })
    }

    /// Returns the public key as a JWK.
    pub fn published(&self) -> Value {
        let key = match &self.pair {
            Pair::Rsa(pair, _) => {
                let public = pair.public_key();
                let n = public.modulus();
                let e = public.exponent();
                json!({"kty": "RSA", "n": BASE64.encode(n.big_endian_without_leading_zero()), "e": BASE64.encode(e.big_endian_without_leading_zero())})
            }
            Pair::Curve(pair, curve) => {
                let point = &pair.public_key().as_ref()[1..];
                let (x, y) = point.split_at(point.len() / 2);
                json!({"kty": "EC", "crv": curve, "x": BASE64.encode(x), "y": BASE64.encode(y)})
            }
            Pair::Edwards(pair) => {
                json!({"kty": "OKP", "crv": "Ed25519", "x": BASE64.encode(pair.public_key())})
            }
        };
        merged(key, &json!({"kid": self.id, "use": "sig", "alg": self.algorithm}))
    }

    fn unsigned(&self, header: &Value, claims: &Value) -> String {
        let header = merged(json!({"alg": self.algorithm, "kid": self.id, "typ": "JWT"}), header);
        format!("{}.{}", BASE64.encode(header.to_string()), BASE64.encode(claims.to_string()))
    }

    /// Returns a signed token. The fields of `header` override those of the default header.
    pub fn sign(&self, header: &Value, claims: &Value) -> Result<String> {
        let message = self.unsigned(header, claims);
        let random = SystemRandom::new();
        let signature = match &self.pair {
            Pair::Rsa(pair, padding) => {
                let mut signature = vec![0; pair.public_modulus_len()];
                pair.sign(*padding, &random, message.as_bytes(), &mut signature)?;
                signature
            }
            Pair::Curve(pair, _) => pair.sign(&random, message.as_bytes())?.as_ref().to_vec(),
            Pair::Edwards(pair) => pair.sign(message.as_bytes()).as_ref().to_vec(),
        };
        Ok(format!("{message}.{}", BASE64.encode(signature)))
    }

    /// Returns HS256 tokens, each with one encoding of the public key as its secret.
    pub fn sign_with_public_key(&self, claims: &Value) -> Result<Vec<String>> {
        let Pair::Rsa(pair, _) = &self.pair else { bail!("it is not an RSA key") };
        let message = self.unsigned(&json!({"alg": "HS256"}), claims);
        let public = pair.public_key();
        let secrets = [
            public.as_ref(),
            public.modulus().big_endian_without_leading_zero(),
            self.published().to_string().as_bytes(),
        ]
        .map(|secret| aws_lc_rs::hmac::Key::new(aws_lc_rs::hmac::HMAC_SHA256, secret));
        Ok(secrets
            .iter()
            .map(|secret| {
                format!(
                    "{message}.{}",
                    BASE64.encode(aws_lc_rs::hmac::sign(secret, message.as_bytes()))
                )
            })
            .collect())
    }
}
