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
    /// A request to the issuer failed.
    #[error("cannot fetch {}: {cause}", printable(url.as_str(), 200))]
    Fetch {
        /// The URL that was requested.
        url: Box<WebUrl>,
        /// Why the request failed.
        cause: FetchError,
    },
    /// The address of the discovery document is too long.
    #[error(transparent)]
    DiscoveryUrl(ParseError),
    /// The discovery document names another issuer.
    #[error(
        "{issuer} calls itself \"{}\", and the Issuer's url must be that",
        printable(found, 200)
    )]
    IssuerMismatch {
        /// The configured URL.
        issuer: Box<IssuerUrl>,
        /// The document's `issuer`.
        found: String,
    },
    /// The discovery document lacks an endpoint.
    #[error("{issuer} has no {name}")]
    MissingEndpoint {
        /// The issuer's URL.
        issuer: Box<IssuerUrl>,
        /// The missing field, such as `jwks_uri`.
        name: &'static str,
    },
    /// An endpoint in the discovery document is not a valid HTTPS URL.
    #[error("the {name} of {issuer} is not an https:// URL")]
    InsecureEndpoint {
        /// The issuer's URL.
        issuer: Box<IssuerUrl>,
        /// The endpoint's field, such as `jwks_uri`.
        name: &'static str,
    },
    /// The key set is too large.
    #[error("it publishes more keys than the limit of {limit}")]
    TooManyKeys {
        /// The most keys that are accepted.
        limit: usize,
    },
}

/// Why one request to an issuer gave no document.
#[derive(Debug, thiserror::Error)]
pub enum FetchError {
    /// The body is not the expected JSON.
    #[error("it is not the JSON that OpenID Connect describes")]
    Malformed,
    /// The issuer answered with a redirect.
    #[error("it answered {0}, and no redirect is followed")]
    Redirect(StatusCode),
    /// The issuer answered with an error code.
    #[error("it answered {0}")]
    Status(StatusCode),
    /// The issuer's certificate was not accepted.
    #[error("{0}; a private CA goes in the Issuer's ca")]
    Untrusted(WebError),
    /// The connection or the request failed in any other way.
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
    /// Makes a provider that trusts the PEM in `ca`, or the system's roots if `ca` is empty.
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
