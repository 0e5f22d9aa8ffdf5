//! What an issuer publishes about itself.

use http::{Request, StatusCode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use towline_api::objects::IssuerUrl;
use towline_api::{ParseError, WebUrl, printable};
use towline_pki::Certificate;
use towline_runtime::DialError;
use towline_runtime::web::{WebClient, WebError};

/// Why an issuer's discovery document or keys cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum ProviderError {
    #[error("cannot fetch {}: {cause}", printable(url.as_str(), 200))]
    Fetch { url: Box<WebUrl>, cause: FetchError },
    /// The address of the discovery document is too long.
    #[error(transparent)]
    DiscoveryUrl(ParseError),
    #[error(
        "{issuer} calls itself \"{}\", and the Issuer's url must be that",
        printable(found, 200)
    )]
    IssuerMismatch { issuer: Box<IssuerUrl>, found: String },
    #[error("{issuer} has no {name}")]
    MissingEndpoint { issuer: Box<IssuerUrl>, name: &'static str },
    #[error("the {name} of {issuer} is not an https:// URL")]
    InsecureEndpoint { issuer: Box<IssuerUrl>, name: &'static str },
    #[error("it publishes more keys than the limit of {limit}")]
    TooManyKeys { limit: usize },
}

/// Why one request to an issuer gave no document.
#[derive(Debug, thiserror::Error)]
pub enum FetchError {
    #[error("it is not the JSON that OpenID Connect describes")]
    Malformed,
    #[error("it answered {0}, and no redirect is followed")]
    Redirect(StatusCode),
    #[error("it answered {0}")]
    Status(StatusCode),
    #[error("{0}; a private CA goes in the Issuer's ca")]
    Untrusted(WebError),
    #[error("{0}")]
    Transport(WebError),
}

pub(crate) struct Provider {
    pub(crate) url: IssuerUrl,
    pub(crate) web: WebClient,
}

#[derive(Deserialize)]
pub(crate) struct Discovery {
    issuer: String,
    pub(crate) jwks_uri: Option<String>,
    pub(crate) authorization_endpoint: Option<String>,
    pub(crate) device_authorization_endpoint: Option<String>,
    pub(crate) token_endpoint: Option<String>,
    pub(crate) scopes_supported: Option<Vec<String>>,
}

impl Provider {
    /// With an empty `ca`, it trusts the system's roots.
    pub(crate) fn new(url: &IssuerUrl, ca: &str) -> Result<Self, towline_pki::Error> {
        let ca = match ca.trim() {
            "" => Vec::new(),
            pem => Certificate::all_from_pem(pem)?,
        };
        Ok(Self { url: url.clone(), web: WebClient::trusting(&ca) })
    }

    pub(crate) async fn get<T: DeserializeOwned>(&self, url: &WebUrl) -> Result<T, ProviderError> {
        let cause = match self.web.send(url, Request::builder(), String::new()).await {
            Ok((status, body)) if status.is_success() => match serde_json::from_slice(&body) {
                Ok(document) => return Ok(document),
                Err(_) => FetchError::Malformed,
            },
            Ok((status, _)) if status.is_redirection() => FetchError::Redirect(status),
            Ok((status, _)) => FetchError::Status(status),
            Err(error @ WebError::Dial(DialError::Untrusted(_))) => FetchError::Untrusted(error),
            Err(error) => FetchError::Transport(error),
        };
        Err(ProviderError::Fetch { url: url.clone().into(), cause })
    }

    pub(crate) async fn discover(&self) -> Result<Discovery, ProviderError> {
        let url = self.url.discovery().map_err(ProviderError::DiscoveryUrl)?;
        let discovery: Discovery = self.get(&url).await?;
        if !self.url.is(&discovery.issuer) {
            return Err(ProviderError::IssuerMismatch {
                issuer: self.url.clone().into(),
                found: discovery.issuer,
            });
        }
        Ok(discovery)
    }

    /// Checks the `value` of the field `name` of the discovery document.
    pub(crate) fn endpoint(
        &self,
        name: &'static str,
        value: Option<&str>,
    ) -> Result<WebUrl, ProviderError> {
        let issuer = || self.url.clone().into();
        let value =
            value.ok_or_else(|| ProviderError::MissingEndpoint { issuer: issuer(), name })?;
        let url = value.parse().ok().filter(WebUrl::is_https);
        url.ok_or_else(|| ProviderError::InsecureEndpoint { issuer: issuer(), name })
    }
}
