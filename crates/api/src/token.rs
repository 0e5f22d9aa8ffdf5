//! Secrets and the tokens that carry them. None has `Display`, and `Debug` hides the secret.

use std::fmt;
use std::str::FromStr;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use hex::FromHex;

use crate::text::{ParseError, serde_as_text};
use crate::{HubUrl, TokenId};

/// 256 random bits.
#[derive(Clone)]
pub struct Secret([u8; 32]);

impl Secret {
    /// Returns the secret's bytes, which must not be logged.
    pub fn expose(&self) -> &[u8; 32] {
        &self.0
    }
}

impl From<[u8; 32]> for Secret {
    fn from(random: [u8; 32]) -> Self {
        Self(random)
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}

/// A SHA-256 digest, of a secret, a key or a certificate.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Digest(pub [u8; 32]);

impl FromStr for Digest {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        FromHex::from_hex(text)
            .map(Self)
            .map_err(|_| ParseError::new("a digest is 64 hexadecimal digits"))
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

serde_as_text!(Digest);

/// A caller's credential: `tl1_ID_SECRET`.
#[derive(Debug, Clone)]
pub struct HubToken {
    /// The public part, by which the hub looks up and revokes the token.
    pub id: TokenId,
    /// The part that proves possession.
    pub secret: Secret,
}

impl HubToken {
    /// Returns the whole token as text, including the secret.
    pub fn expose(&self) -> String {
        format!("tl1_{}_{}", self.id, hex::encode(self.secret.0))
    }
}

impl FromStr for HubToken {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let parse = || {
            let (id, secret) = text.strip_prefix("tl1_")?.split_once('_')?;
            Some(Self { id: id.parse().ok()?, secret: Secret(FromHex::from_hex(secret).ok()?) })
        };
        parse().ok_or_else(|| {
            ParseError::new(match text {
                _ if text.starts_with("tlj") => "this is a join token, which only an agent can use",
                _ if text.contains(":tl1_") => {
                    "this is a kubeconfig's token, with a cluster's name in front"
                }
                _ => "this is not a whole hub token, which looks like tl1_ID_SECRET",
            })
        })
    }
}

serde_as_text!(HubToken, HubToken::expose);

/// An OpenID Connect ID token that has not been decoded or verified.
#[derive(Clone)]
pub struct IdToken(String);

impl IdToken {
    /// The size limit of a token, which leaves room for a few hundred groups.
    pub const MAX_BYTES: usize = 16 << 10;

    /// Whether `credential` is meant to be an ID token. In base64, every JSON object starts with `e`.
    pub fn looks_like_one(credential: &str) -> bool {
        credential.starts_with('e') && credential.contains('.')
    }

    /// Returns the token's text, which is a secret.
    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for IdToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("IdToken(..)")
    }
}

impl FromStr for IdToken {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let text = text.trim();
        let limit = Self::MAX_BYTES;
        if text.len() > limit {
            return Err(ParseError::new(format!(
                "the ID token is over the limit of {limit} bytes"
            )));
        }
        let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
        if text.split('.').count() != 3 || !text.bytes().all(is_allowed) {
            return Err(ParseError::new(
                "this is not a whole ID token, which is three dotted parts in base64",
            ));
        }
        Ok(Self(text.to_owned()))
    }
}

serde_as_text!(IdToken, IdToken::expose);

/// The bearer token that a caller presents to the hub.
#[derive(Debug, Clone)]
pub enum Credential {
    /// A token that the hub issued, which may be a session.
    Hub(HubToken),
    /// A token from an Issuer.
    Id(IdToken),
}

impl Credential {
    /// Returns the whole token as text, including the secret.
    pub fn expose(&self) -> String {
        match self {
            Self::Hub(token) => token.expose(),
            Self::Id(token) => token.expose().to_owned(),
        }
    }
}

impl FromStr for Credential {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        // A token that is copied from a kubeconfig has its cluster's name in front.
        let text = text.trim().rsplit(':').next().unwrap_or_default();
        if IdToken::looks_like_one(text) {
            text.parse().map(Self::Id)
        } else {
            text.parse().map(Self::Hub)
        }
    }
}

serde_as_text!(Credential, Credential::expose);

/// The token with which an agent enrols: `tlj1_ID_SECRET_PIN_URL`, with the URL in base64.
#[derive(Debug, Clone)]
pub struct JoinToken {
    /// The public part, by which the hub looks up the token.
    pub id: TokenId,
    /// The part that proves possession.
    pub secret: Secret,
    /// The digest of the hub's CA certificate.
    pub pin: Digest,
    /// The URL that the agent dials.
    pub hub: HubUrl,
}

impl JoinToken {
    /// Returns the whole token as text, including the secret.
    pub fn expose(&self) -> String {
        // The token ends in a dot and the URL's length, because a truncated token could otherwise still
        // decode.
        let url = self.hub.to_string();
        let secret = hex::encode(self.secret.0);
        format!("tlj1_{}_{secret}_{}_{}.{}", self.id, self.pin, BASE64.encode(&url), url.len())
    }
}

impl FromStr for JoinToken {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        // Tokens pass through editors, `echo` and Secrets, which add byte order marks and line ends.
        let text = text.trim_start_matches('\u{feff}').trim();
        if text.starts_with("tl1_") {
            return Err(ParseError::new(
                "this is a hub token, not a join token; get one with: towline cluster token NAME",
            ));
        }
        if text.starts_with("tlj") && text.split_once('_').is_some_and(|(form, _)| form != "tlj1") {
            return Err(ParseError::new(
                "a newer towline made this join token, so upgrade the agent",
            ));
        }
        let parse = || {
            let mut parts = text.strip_prefix("tlj1_")?.splitn(4, '_');
            let id = parts.next()?.parse().ok()?;
            let secret = Secret(FromHex::from_hex(parts.next()?).ok()?);
            let pin = parts.next()?.parse().ok()?;
            let (url, length) = parts.next()?.split_once('.')?;
            let url = String::from_utf8(BASE64.decode(url).ok()?).ok()?;
            (length.parse() == Ok(url.len())).then_some(Self {
                id,
                secret,
                pin,
                hub: url.parse().ok()?,
            })
        };
        parse().ok_or_else(|| {
            ParseError::new("the join token is damaged or cut short; copy the whole line that starts with tlj1_")
        })
    }
}

serde_as_text!(JoinToken, JoinToken::expose);

#[cfg(test)]
mod tests {
    use super::*;

    fn join_token() -> JoinToken {
        JoinToken {
            id: [1; 8].into(),
            secret: [0xab; 32].into(),
            pin: Digest([3; 32]),
            hub: "https://hub.example.com:8443".parse().unwrap(),
        }
    }

    #[test]
    fn a_hub_token_has_its_documented_form() {
        let token = HubToken { id: [1; 8].into(), secret: [0xab; 32].into() };
        let text = format!("tl1_0101010101010101_{}", "ab".repeat(32));
        assert_eq!(token.expose(), text);
        assert_eq!(text.parse::<HubToken>().unwrap().secret.expose(), &[0xab; 32]);
    }

    #[test]
    fn a_join_token_survives_an_editor() {
        let text = join_token().expose();
        let read: JoinToken = format!("\u{feff} {text}\r\n").parse().unwrap();
        assert_eq!(read.expose(), text);
    }

    #[test]
    fn every_cut_of_a_join_token_is_refused_without_repeating_it() {
        let text = join_token().expose();
        for end in 0..text.len() {
            let error = text[..end].parse::<JoinToken>().unwrap_err();
            assert!(!error.to_string().contains("abab"));
        }
    }

    #[test]
    fn debug_hides_the_secret() {
        let shown = format!("{:?}", join_token());
        assert!(!shown.contains("abab") && !shown.contains("171"), "{shown}");
    }
}
