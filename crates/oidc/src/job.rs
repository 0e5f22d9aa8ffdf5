//! Finding the ID token of the CI job that this process runs in.

use http::{Request, header};
use serde::Deserialize;
use towline_api::objects::IssuerProfile;
use towline_api::v1::PublicIssuer;
use towline_api::{HubUrl, IdToken, WebUrl, printable};
use towline_runtime::web::WebClient;
use towline_runtime::{Failure, env_var};

use crate::UnverifiedToken;

const GITHUB_URL: &str = "ACTIONS_ID_TOKEN_REQUEST_URL";
const GITHUB_TOKEN: &str = "ACTIONS_ID_TOKEN_REQUEST_TOKEN";
const AUDIENCE: &str = "TOWLINE_AUDIENCE";

/// A CI system that gives its jobs ID tokens.
#[derive(Debug, Clone, Copy)]
pub enum CiProvider {
    /// GitLab CI, which puts the token in an environment variable.
    Gitlab,
    /// GitHub Actions, where the job requests the token over HTTP.
    Github,
}

impl CiProvider {
    /// Detects the CI system from the environment. Returns `None` outside a CI job.
    pub fn detect() -> Option<Self> {
        let markers = [
            ("GITLAB_CI", Self::Gitlab),
            (GITHUB_URL, Self::Github),
            ("GITHUB_ACTIONS", Self::Github),
        ];
        markers.into_iter().find(|(name, _)| env_var(name).is_some()).map(|(_, job)| job)
    }

    /// Returns the job's ID token for the hub at `hub`, whose Issuers are `issuers`.
    pub async fn token(self, hub: &HubUrl, issuers: &[PublicIssuer]) -> Result<IdToken, Failure> {
        let audience = self.audiences(hub, issuers)?;
        match self {
            Self::Gitlab => find_in_environment(&audience, issuers),
            Self::Github => request_from_github(&audience[0]).await,
        }
    }

    /// Returns the audiences that are safe to use for this hub. A job may hold tokens for other services, and
    /// a hub that could name any audience could ask for those tokens.
    fn audiences(self, hub: &HubUrl, issuers: &[PublicIssuer]) -> Result<Vec<String>, Failure> {
        if let Some(chosen) = env_var(AUDIENCE) {
            return Ok(vec![chosen]);
        }
        let (profile, name) = match self {
            Self::Gitlab => (IssuerProfile::Gitlab, "gitlab"),
            Self::Github => (IssuerProfile::Github, "github"),
        };
        let offered: Vec<String> = issuers
            .iter()
            .filter(|issuer| issuer.profile == profile)
            .map(|issuer| issuer.audience.to_string())
            .collect();
        let is_the_hubs = |audience: &String| {
            audience.starts_with("towline")
                || audience == hub.host()
                || audience.parse().as_ref() == Ok(hub)
        };
        let safe: Vec<String> =
            offered.iter().filter(|audience| is_the_hubs(audience)).cloned().collect();
        match offered.first() {
            None => Err(Failure::access(format!(
                "the hub at {hub} has no Issuer with profile: {name}; its administrator adds one with towline apply"
            ))),
            Some(other) if safe.is_empty() => Err(Failure::input(format!(
                "the hub wants a token for the audience \"{}\", which could be another service's; if it is the hub's, set {AUDIENCE} to it",
                printable(other, 100)
            ))),
            Some(_) => Ok(safe),
        }
    }
}

/// Searches all environment variables, because GitLab puts the token in a variable whose name the job chooses.
fn find_in_environment(audiences: &[String], issuers: &[PublicIssuer]) -> Result<IdToken, Failure> {
    let fit = |token: &IdToken| {
        let claims = UnverifiedToken::read(token).ok()?.claims;
        let is_known =
            issuers.iter().any(|issuer| claims.one("iss").is_some_and(|url| issuer.url.is(url)));
        claims.all("aud").iter().any(|audience| audiences.contains(audience)).then_some(is_known)
    };
    let tokens =
        std::env::vars_os().filter_map(|(_, value)| value.to_str()?.parse::<IdToken>().ok());
    tokens.filter_map(|token| Some((fit(&token)?, token))).max_by_key(|(is_known, _)| *is_known).map(|(_, token)| token).ok_or_else(|| {
        Failure::input(format!("this job has no ID token for the hub; add to it: id_tokens: {{TOWLINE_ID_TOKEN: {{aud: {}}}}}", printable(&audiences[0], 100)))
    })
}

async fn request_from_github(audience: &str) -> Result<IdToken, Failure> {
    #[derive(Deserialize)]
    struct Answer {
        value: IdToken,
    }
    let (Some(url), Some(bearer)) = (env_var(GITHUB_URL), env_var(GITHUB_TOKEN)) else {
        return Err(Failure::input(
            "this job may not get an ID token; add to it: permissions: {id-token: write}",
        ));
    };
    let url: WebUrl =
        url.parse().map_err(|_| Failure::input(format!("{GITHUB_URL} is not an https:// URL")))?;
    let url = url.with_query(&[("audience", audience)]);
    let web = WebClient::trusting(&[]);
    let mut backoff = towline_runtime::Backoff::new(
        std::time::Duration::from_millis(500),
        std::time::Duration::from_secs(2),
    );
    let mut tries_left = 3;
    loop {
        let request = Request::builder().header(header::AUTHORIZATION, format!("Bearer {bearer}"));
        let (problem, is_transient) = match web.send(&url, request, String::new()).await {
            Ok((status, body)) => match serde_json::from_slice(&body) {
                Ok(Answer { value }) => return Ok(value),
                Err(_) => {
                    (format!("it answered {status}"), status.is_server_error() || status == 429)
                }
            },
            Err(cause) => (cause.to_string(), true),
        };
        tries_left -= 1;
        if !is_transient || tries_left == 0 {
            return Err(Failure::access(format!(
                "cannot get the job's ID token from {}: {problem}",
                url.host()
            )));
        }
        backoff.wait().await;
    }
}
