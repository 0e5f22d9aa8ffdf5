//! What an issuer publishes about itself.

use http::Request;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use towline_api::objects::IssuerUrl;
use towline_api::{WebUrl, printable};
use towline_pki::Certificate;
use towline_runtime::web::Web;

pub(crate) struct Provider {
    pub(crate) url: IssuerUrl,
    pub(crate) web: Web,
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
    pub(crate) fn new(url: &IssuerUrl, ca: &str) -> Result<Self, String> {
        let ca = match ca.trim() {
            "" => Vec::new(),
            pem => Certificate::all_from_pem(pem).map_err(|problem| problem.to_string())?,
        };
        Ok(Self { url: url.clone(), web: Web::trusting(&ca) })
    }

    pub(crate) async fn get<T: DeserializeOwned>(&self, url: &WebUrl) -> Result<T, String> {
        let problem = match self.web.send(url, Request::builder(), String::new()).await {
            Ok((status, body)) if status.is_success() => match serde_json::from_slice(&body) {
                Ok(document) => return Ok(document),
                Err(_) => "it is not the JSON that OpenID Connect describes".to_owned(),
            },
            Ok((status, _)) if status.is_redirection() => {
                format!("it answered {status}, and no redirect is followed")
            }
            Ok((status, _)) => format!("it answered {status}"),
            Err(cause) if cause.contains("its certificate") => {
                format!("{cause}; a private CA goes in the Issuer's ca")
            }
            Err(cause) => cause,
        };
        Err(format!("cannot fetch {}: {problem}", printable(url.as_str(), 200)))
    }

    pub(crate) async fn discover(&self) -> Result<Discovery, String> {
        let found: Discovery =
            self.get(&self.url.discovery().map_err(|problem| problem.to_string())?).await?;
        if !self.url.is(&found.issuer) {
            return Err(format!(
                "{} calls itself \"{}\", and the Issuer's url must be that",
                self.url,
                printable(&found.issuer, 200)
            ));
        }
        Ok(found)
    }

    pub(crate) fn endpoint(&self, name: &str, named: Option<&str>) -> Result<WebUrl, String> {
        let url = named.ok_or_else(|| format!("{} has no {name}", self.url))?.parse().ok();
        url.filter(WebUrl::is_https)
            .ok_or_else(|| format!("the {name} of {} is not an https:// URL", self.url))
    }
}
