//! Obtains an ID token for a person, in a browser on this machine or with a code on any other device.

mod browser;
mod device;

use std::fmt::Display;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use http::{Request, header};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use towline_api::objects::LoginSettings;
use towline_api::v1::PublicIssuer;
use towline_api::{IdToken, WebUrl, printable};
use towline_runtime::Failure;

pub use self::browser::AuthorizationRequest;
use crate::provider::{Discovery, Provider};

/// A public OAuth client of one provider.
pub struct LoginClient {
    provider: Provider,
    discovery: Discovery,
    id: String,
    settings: LoginSettings,
}

fn random_token() -> String {
    BASE64.encode(towline_pki::random::<32, [u8; 32]>())
}

/// Returns the PKCE challenge for `verifier`, by the method S256.
fn challenge(verifier: &str) -> String {
    BASE64.encode(towline_pki::digest(verifier.as_bytes()).0)
}

/// The error that an OAuth provider answers with in place of a token.
#[derive(Deserialize)]
struct OAuthError {
    error: String,
    error_description: Option<String>,
}

impl From<OAuthError> for Failure {
    fn from(OAuthError { error, error_description }: OAuthError) -> Self {
        let description = error_description
            .map(|text| format!(" ({})", printable(&text, 300)))
            .unwrap_or_default();
        Self::access(format!(
            "the provider refused the login: {}{description}",
            printable(&error, 80)
        ))
    }
}

#[derive(Deserialize)]
struct Tokens {
    id_token: Option<IdToken>,
}

impl Tokens {
    fn id_token(self) -> Result<IdToken, Failure> {
        self.id_token.ok_or_else(|| {
            Failure::access("the provider gave no ID token; let the client have the scope openid")
        })
    }
}

impl LoginClient {
    /// Fetches the issuer's discovery document, and makes a client whose id is the Issuer's audience.
    pub async fn discover(issuer: &PublicIssuer) -> Result<Self, Failure> {
        let provider = Provider::new(&issuer.url, issuer.ca.as_deref().unwrap_or_default())
            .map_err(Failure::failed)?;
        let discovery = provider.discover().await.map_err(Failure::access)?;
        Ok(Self {
            provider,
            discovery,
            id: issuer.audience.to_string(),
            settings: issuer.login.clone().unwrap_or_default(),
        })
    }

    fn scope(&self) -> String {
        let supported = self.discovery.scopes_supported.as_ref();
        let is_offered = |scope: &&str| {
            supported.map_or(*scope != "groups", |all| all.iter().any(|one| one == scope))
        };
        let wanted: Vec<&str> = match &self.settings.scopes {
            Some(scopes) => {
                scopes.iter().map(String::as_str).filter(|scope| *scope != "openid").collect()
            }
            None => ["email", "profile", "groups"].into_iter().filter(is_offered).collect(),
        };
        [&["openid"], &wanted[..]].concat().join(" ")
    }

    fn endpoint(&self, name: &'static str, named: &Option<String>) -> Result<WebUrl, Failure> {
        self.provider.endpoint(name, named.as_deref()).map_err(Failure::failed)
    }

    async fn post<T: DeserializeOwned>(
        &self,
        url: &WebUrl,
        fields: &[(&str, &str)],
    ) -> Result<Result<T, OAuthError>, Failure> {
        let form = form_urlencoded::Serializer::new(String::new())
            .append_pair("client_id", &self.id)
            .extend_pairs(
                self.settings.public_secret.iter().map(|secret| ("client_secret", secret)),
            )
            .extend_pairs(fields)
            .finish();
        let request = Request::builder()
            .method("POST")
            .header(header::CONTENT_TYPE, "application/x-www-form-urlencoded");
        let failed = |problem: &dyn Display| {
            Failure::access(format!("cannot use {}: {problem}", printable(url.as_str(), 200)))
        };
        let (status, body) =
            self.provider.web.send(url, request, form).await.map_err(|error| failed(&error))?;
        match (serde_json::from_slice(&body), serde_json::from_slice(&body)) {
            (Ok(refusal), _) => Ok(Err(refusal)),
            (_, Ok(answer)) if status.is_success() => Ok(Ok(answer)),
            _ => Err(failed(&format_args!("it answered {status}, and not as OAuth describes"))),
        }
    }
}
