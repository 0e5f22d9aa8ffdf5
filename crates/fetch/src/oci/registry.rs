//! Requests to one repository of a registry, and its logins.

use http::{Method, StatusCode, header};
use serde::Deserialize;
use towline_api::{RemoteUrl, is_loopback};
use url::{Position, Url};

use crate::access::{Access, Settings};
use crate::error::Error;
use crate::http::{Answer, Request, authorization, below, join};
use crate::limits;

const MANIFEST_TYPES: &str = "application/vnd.oci.image.manifest.v1+json, application/vnd.docker.distribution.manifest.v2+json, application/vnd.oci.image.index.v1+json, */*;q=0.1";
const DOCKER_HUB: &str = "registry-1.docker.io";

pub(super) struct Registry<'a> {
    access: &'a Access<'a>,
    /// The `oci://` URL, by which the Credential is found.
    source: &'a RemoteUrl,
    /// The URL under which the repository's manifests and blobs are.
    base: Url,
}

#[derive(Deserialize)]
struct Token {
    token: Option<String>,
    access_token: Option<String>,
}

/// Returns whether a registry's login may go to its token service. That is so on the registry's own host, and
/// on the two hosts that Docker Hub and GitLab use. Any other service needs a Credential of its own.
fn is_own_token_service(registry: &Url, service: &Url) -> bool {
    let [own, other] = [registry, service].map(|url| url.host_str().unwrap_or_default());
    own == other
        || (own, other) == (DOCKER_HUB, "auth.docker.io")
        || own.strip_prefix("registry.") == Some(other)
}

impl<'a> Registry<'a> {
    pub(super) fn of(access: &'a Access<'a>, source: &'a RemoteUrl) -> Result<Self, Error> {
        let key = format!("registry {source}");
        if let Some(base) = access.client.memory.get(&key) {
            return Ok(Self { access, source, base });
        }
        let host = match &source.url()[Position::BeforeHost..Position::AfterPort] {
            "docker.io" | "index.docker.io" => DOCKER_HUB,
            host => host,
        };
        let at = |scheme| {
            join(
                source.url(),
                &format!("{scheme}://{host}/v2/{}", source.url().path().trim_matches('/')),
            )
        };
        let secure = at("https")?;
        // As for docker, a registry on this machine need not have TLS.
        let probe = Request {
            source: source.url().clone(),
            ..Request::get(join(&secure, "/v2/")?, limits::LISTING_BYTES)
        };
        let is_plain = is_loopback(&secure) && access.lacks_tls(&probe)?;
        Ok(Self { access, source, base: if is_plain { at("http")? } else { secure } })
    }

    pub(super) fn url(&self, rest: &str) -> Result<Url, Error> {
        below(&self.base, rest)
    }

    /// Returns the `Authorization` that a 401 asks for, if there is one to be had.
    fn answer_challenge(&self, refusal: &Answer) -> Result<Option<String>, Error> {
        let credential = self.access.credential(self.source.url());
        let own = credential.as_ref().and_then(authorization);
        let challenges = http_auth::parse_challenges(
            refusal.header(header::WWW_AUTHENTICATE).unwrap_or_default(),
        )
        .unwrap_or_default();
        let bearer =
            challenges.iter().find(|challenge| challenge.scheme.eq_ignore_ascii_case("bearer"));
        let Some(bearer) =
            bearer.filter(|_| credential.as_ref().is_none_or(|it| it.bearer_token.is_none()))
        else {
            return Ok(own);
        };
        let parameter = |name: &str| {
            bearer
                .params
                .iter()
                .find(|(key, _)| key.eq_ignore_ascii_case(name))
                .map(|(_, value)| value.to_unescaped())
        };
        let mut url = join(&self.base, &parameter("realm").unwrap_or_default())?;
        let scope = format!("repository:{}:pull", self.source.url().path().trim_matches('/'));
        url.query_pairs_mut()
            .extend_pairs(parameter("service").map(|service| ("service", service)))
            .append_pair("scope", &scope);
        let is_own = is_own_token_service(&self.base, &url);
        let request = Request {
            authorization: own.filter(|_| is_own),
            ..Request::get(url, limits::LISTING_BYTES)
        };
        let settings = &self.with_own_ca();
        let answer = Access { settings, ..*self.access }.send(request)?.ok()?;
        let token = serde_json::from_slice(&answer.body)
            .ok()
            .and_then(|Token { token, access_token }| token.or(access_token));
        let token = token.ok_or_else(|| Error::unavailable("its token service gives no token"))?;
        Ok(Some(format!("Bearer {token}")))
    }

    /// Returns the settings with the CA of the registry's Credential, which its token service may need too.
    fn with_own_ca(&self) -> Settings {
        let mut settings = self.access.settings.clone();
        settings.ca.extend(
            self.access
                .credential(self.source.url())
                .and_then(|it| it.ca)
                .map(|ca| format!("\n{ca}")),
        );
        settings
    }

    pub(super) fn send(&self, method: Method, url: Url, max_bytes: usize) -> Result<Answer, Error> {
        let memory = &self.access.client.memory;
        let key = format!("authorization {}", self.source);
        let settings = self.with_own_ca();
        let send = |authorization: String| {
            let request = Request {
                method: method.clone(),
                source: self.base.clone(),
                authorization: Some(authorization),
                ..Request::get(url.clone(), max_bytes)
            };
            Access { settings: &settings, ..*self.access }
                .send(request.with(header::ACCEPT, MANIFEST_TYPES))
        };
        let mut answer = send(memory.get(&key).unwrap_or_default())?;
        memory.set(format!("registry {}", self.source), self.base.clone());
        // The challenge of a server that the registry has redirected to is not the registry's.
        if answer.status == StatusCode::UNAUTHORIZED
            && answer.url.origin() == self.base.origin()
            && let Some(authorization) = self.answer_challenge(&answer)?
        {
            memory.set(key, authorization.clone());
            answer = send(authorization)?;
        }
        answer.has_logged_in =
            self.access.credential(self.source.url()).as_ref().and_then(authorization).is_some();
        Ok(answer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_login_goes_only_to_the_registrys_own_token_service() {
        for (registry, service, expected) in [
            ("ghcr.example", "ghcr.example", true),
            ("registry.forge.example", "forge.example", true),
            (DOCKER_HUB, "auth.docker.io", true),
            ("ghcr.example", "auth.docker.io", false),
            ("a.cloud.example", "b.cloud.example", false),
            ("a.cloud.example", "cloud.example", false),
        ] {
            let [registry, service] =
                [registry, service].map(|host| format!("https://{host}/").parse().unwrap());
            assert_eq!(is_own_token_service(&registry, &service), expected, "{registry} {service}");
        }
    }
}
