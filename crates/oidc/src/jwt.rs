//! Reading an ID token, and checking its signature and times.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use jiff::{SignedDuration, Timestamp};
use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{Algorithm, DecodingKey};
use serde_json::{Map, Value};
use towline_api::{Claims, IdToken, ParseError, printable};

/// How far an issuer's clock may be ahead. An expired token gets no such allowance.
const CLOCK_SKEW: SignedDuration = SignedDuration::from_secs(30);

/// The accepted algorithms, each with the type of key that it needs. HMAC is left out, because with a shared
/// secret anyone who can verify a token can also forge one.
const ALGORITHMS: [(&str, Algorithm, &str); 9] = [
    ("RS256", Algorithm::RS256, "RSA"),
    ("RS384", Algorithm::RS384, "RSA"),
    ("RS512", Algorithm::RS512, "RSA"),
    ("PS256", Algorithm::PS256, "RSA"),
    ("PS384", Algorithm::PS384, "RSA"),
    ("PS512", Algorithm::PS512, "RSA"),
    ("ES256", Algorithm::ES256, "P-256"),
    ("ES384", Algorithm::ES384, "P-384"),
    ("EdDSA", Algorithm::EdDSA, "Ed25519"),
];

/// Why an ID token is refused, whoever signed it.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum TokenError {
    /// A part of the token cannot be decoded.
    #[error("the token's {part} is not a JSON object in base64")]
    Malformed {
        /// `header` or `payload`.
        part: &'static str,
    },
    /// A time claim is not a number of seconds in the supported range.
    #[error("the token's {claim} is not a time in seconds")]
    BadTime {
        /// The claim's name.
        claim: &'static str,
    },
    /// The token's algorithm is not accepted.
    #[error(
        "the token's algorithm \"{}\" is none of {}",
        printable(name, 20),
        ALGORITHMS.map(|(name, ..)| name).join(", ")
    )]
    UnknownAlgorithm {
        /// The header's `alg`.
        name: String,
    },
    /// The header has `crit`.
    #[error("the token's header has extensions (crit), and towline knows none")]
    CriticalExtension,
    /// A claim contains a control character.
    #[error(transparent)]
    Claim(#[from] ParseError),
    /// The token has no `exp`.
    #[error("the token has no expiry (exp)")]
    NoExpiry,
    /// The token's start is further ahead than clock skew explains.
    #[error("the token is not valid until {starts:.0}, and here it is {now:.0}; check both clocks")]
    NotYetValid {
        /// The later of the token's `nbf` and `iat`.
        starts: Timestamp,
        /// The time on this machine.
        now: Timestamp,
    },
}

/// A public key with which an issuer's signatures are verified.
pub struct VerificationKey {
    pub(crate) published: Value,
    key: DecodingKey,
}

impl VerificationKey {
    /// Reads a JWK. Returns `None` if the key cannot verify any accepted algorithm.
    pub(crate) fn read(published: &Value) -> Option<Self> {
        let key =
            DecodingKey::from_jwk(&serde_json::from_value::<Jwk>(published.clone()).ok()?).ok()?;
        let key = Self { published: published.clone(), key };
        let signs = published.get("use").is_none_or(|purpose| purpose == "sig");
        (signs && ALGORITHMS.iter().any(|(name, _, kind)| key.supports(name, kind))).then_some(key)
    }

    fn supports(&self, algorithm: &str, kind: &str) -> bool {
        let field = if self.published["kty"] == "RSA" { "kty" } else { "crv" };
        self.published["kty"] != "oct"
            && self.published[field] == kind
            && self.published.get("alg").is_none_or(|only| only == algorithm)
    }
}

/// A well-formed ID token whose signature has not been verified, so its claims cannot be trusted yet.
pub struct UnverifiedToken<'a> {
    /// The token's claims.
    pub claims: Claims,
    /// The token's `exp`.
    pub expires: Timestamp,
    starts: Option<Timestamp>,
    algorithm: &'static (&'static str, Algorithm, &'static str),
    pub(crate) key_id: Option<String>,
    signed: &'a str,
    signature: &'a str,
}

fn part(name: &'static str, encoded: &str) -> Result<Map<String, Value>, TokenError> {
    let read = BASE64.decode(encoded).ok().and_then(|json| serde_json::from_slice(&json).ok());
    read.ok_or(TokenError::Malformed { part: name })
}

fn time(payload: &Map<String, Value>, name: &'static str) -> Result<Option<Timestamp>, TokenError> {
    let read = |value: &Value| {
        Timestamp::from_duration(SignedDuration::try_from_secs_f64(value.as_f64()?).ok()?).ok()
    };
    let unreadable = || TokenError::BadTime { claim: name };
    payload.get(name).map(|value| read(value).ok_or_else(unreadable)).transpose()
}

impl<'a> UnverifiedToken<'a> {
    /// Decodes a token. Keys that the token contains or points to, in `jwk`, `jku` or `x5u`, are ignored.
    pub fn read(token: &'a IdToken) -> Result<Self, TokenError> {
        let (signed, signature) = token.expose().rsplit_once('.').unwrap_or_default();
        let (header, payload) = signed.split_once('.').unwrap_or_default();
        let header = part("header", header)?;
        let payload = part("payload", payload)?;
        let named = header.get("alg").and_then(Value::as_str).unwrap_or_default();
        let algorithm = ALGORITHMS
            .iter()
            .find(|(name, ..)| *name == named)
            .ok_or_else(|| TokenError::UnknownAlgorithm { name: named.to_owned() })?;
        if header.contains_key("crit") {
            return Err(TokenError::CriticalExtension);
        }
        Ok(Self {
            claims: Claims::from_json(&payload)?,
            expires: time(&payload, "exp")?.ok_or(TokenError::NoExpiry)?,
            starts: time(&payload, "nbf")?.max(time(&payload, "iat")?),
            algorithm,
            key_id: header.get("kid").and_then(Value::as_str).map(str::to_owned),
            signed,
            signature,
        })
    }

    /// Checks that the token has become valid. The caller must check the expiry, because it may cache the
    /// result.
    pub fn check_start(&self, now: Timestamp) -> Result<(), TokenError> {
        match self.starts.filter(|starts| starts.duration_since(now) > CLOCK_SKEW) {
            Some(starts) => Err(TokenError::NotYetValid { starts, now }),
            None => Ok(()),
        }
    }

    pub(crate) fn names(&self, key: &VerificationKey) -> bool {
        self.key_id.as_ref().is_none_or(|id| key.published["kid"] == *id)
    }

    pub(crate) fn is_signed_by(&self, key: &VerificationKey) -> bool {
        let (name, algorithm, kind) = *self.algorithm;
        self.names(key)
            && key.supports(name, kind)
            && jsonwebtoken::crypto::verify(
                self.signature,
                self.signed.as_bytes(),
                &key.key,
                algorithm,
            )
            .unwrap_or(false)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use towline_testkit::Signer;

    use super::*;

    fn signed_by(token: &str, published: &Value) -> bool {
        let key = VerificationKey::read(published);
        token.parse().is_ok_and(|token| {
            UnverifiedToken::read(&token)
                .is_ok_and(|token| key.is_some_and(|key| token.is_signed_by(&key)))
        })
    }

    #[test]
    fn each_algorithm_checks_only_with_its_own_key() {
        let signers = ALGORITHMS.map(|(name, ..)| Signer::new(name, "one").unwrap());
        for (index, signer) in signers.iter().enumerate() {
            let token = signer.sign(&json!({}), &json!({"exp": 1})).unwrap();
            let passes: Vec<usize> = (0..signers.len())
                .filter(|other| signed_by(&token, &signers[*other].published()))
                .collect();
            assert_eq!(passes, [index]);
        }
    }

    #[test]
    fn a_key_is_used_only_as_it_is_published() {
        let signer = Signer::new("ES256", "one").unwrap();
        let token = signer.sign(&json!({}), &json!({"exp": 1})).unwrap();
        for (field, value) in [("use", "enc"), ("alg", "ES384"), ("kid", "two"), ("crv", "P-384")] {
            let mut published = signer.published();
            published[field] = value.into();
            assert!(!signed_by(&token, &published), "{field}");
        }
        assert!(
            VerificationKey::read(&json!({"kty": "oct", "k": "c2VjcmV0", "crv": "P-256"}))
                .is_none()
        );
    }

    #[test]
    fn no_change_to_a_token_goes_unseen() {
        let signer = Signer::new("EdDSA", "one").unwrap();
        let token = signer.sign(&json!({}), &json!({"exp": 1, "sub": "a"})).unwrap();
        let published = signer.published();
        assert!(signed_by(&token, &published));
        for at in 0..token.len() {
            let other = if &token[at..=at] == "A" { "B" } else { "A" };
            for changed in
                [[&token[..at], other, &token[at + 1..]].concat(), token[..at].to_owned()]
            {
                assert!(!signed_by(&changed, &published), "{changed}");
            }
        }
    }

    #[test]
    fn a_token_needs_an_expiry_and_holds_from_just_before_its_start() {
        let signer = Signer::new("EdDSA", "one").unwrap();
        let now = Timestamp::from_second(1000).unwrap();
        for (times, expected) in [
            (json!({"exp": 1000.5}), ""),
            (json!({"exp": 2000, "nbf": 1030, "iat": 1030}), ""),
            (json!({"exp": 2000, "nbf": 1031}), "not valid until"),
            (json!({"exp": 2000, "iat": 1031, "nbf": 0}), "not valid until"),
            (json!({"exp": "2000"}), "not a time"),
            (json!({"exp": 1e300}), "not a time"),
            (json!({}), "no expiry"),
        ] {
            let token = signer.sign(&json!({}), &times).unwrap().parse().unwrap();
            let message = UnverifiedToken::read(&token)
                .and_then(|token| token.check_start(now))
                .err()
                .map(|problem| problem.to_string());
            assert!(
                message.as_ref().map_or(expected.is_empty(), |message| !expected.is_empty()
                    && message.contains(expected)),
                "{times}: {message:?}"
            );
        }
    }
}
