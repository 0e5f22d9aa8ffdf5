//! Logging a person in, and keeping the session in their config.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::Value;
use towline_api::v1::{IssuedToken, NewSession, PublicIssuer};
use towline_api::{Credential, HubConfig, HubUrl, IdToken, ObjectName, Period};
use towline_kube::manifest;
use towline_pki::Certificate;
use towline_runtime::{Failure, files, yaml};

use crate::settings::{self, CredentialSource};
use crate::{Client, Error, Settings};

/// A login in progress, for which the hub and the Issuer have been chosen.
pub struct Login {
    hub: Client,
    /// The client of the session that this login replaces.
    earlier: Option<Client>,
    /// The Issuer to get an ID token from.
    pub issuer: PublicIssuer,
    /// The config file that the session will be written to.
    pub config: PathBuf,
}

impl Login {
    /// Chooses the hub and the Issuer, which default to those of the last login. Fails if the config holds a
    /// token that no login made, because that token would be lost.
    pub async fn begin(url: Option<HubUrl>, issuer: Option<ObjectName>) -> Result<Self, Error> {
        let config = settings::config_path()?;
        let is_empty = files::read_optional(&config)
            .map_err(Failure::from)?
            .is_none_or(|text| text.trim().is_empty());
        let earlier = (!is_empty).then(|| Settings::from_file(&config)).transpose()?;
        if earlier.as_ref().is_some_and(|earlier| earlier.login.is_none()) {
            let path = config.display();
            return Err(Failure::input(format!("{path} holds a token that no login made, which would be lost; set TOWLINE_CONFIG to another file")).into());
        }
        let replaced = earlier.clone().map(Client::new);
        let url = url
            .or(settings::parsed_variable("TOWLINE_URL")?)
            .or(earlier.as_ref().map(|earlier| earlier.url.clone()));
        let url = url.ok_or_else(|| {
            Failure::input("name the hub, as in: towline login https://hub.example.com")
        })?;
        let earlier = earlier
            .filter(|earlier| earlier.url == url)
            .unwrap_or_else(|| Settings::new(url, CredentialSource::Nothing));
        let last = earlier.login.clone();
        let hub = Client::new(Settings {
            credential_source: CredentialSource::Nothing,
            login: None,
            given_ca: settings::given_ca()?,
            ..earlier
        });

        let mut offered: Vec<PublicIssuer> =
            hub.issuers().await?.into_iter().filter(|issuer| issuer.login.is_some()).collect();
        let names =
            offered.iter().map(|issuer| issuer.name.as_str()).collect::<Vec<_>>().join(", ");
        let wanted =
            issuer.or(last.filter(|last| offered.iter().any(|issuer| issuer.name == *last)));
        offered.retain(|issuer| wanted.as_ref().is_none_or(|name| *name == issuer.name));
        match (offered.pop(), offered.is_empty()) {
            (Some(issuer), true) => Ok(Self { hub, earlier: replaced, issuer, config }),
            _ if names.is_empty() => Err(Failure::access("the hub has no Issuer with spec.login; its administrator adds one with towline apply").into()),
            _ => Err(Failure::input(format!("choose with --issuer one of: {names}")).into()),
        }
    }

    /// Returns a client that presents the ID token itself, to exchange the token or to ask why it is rejected.
    pub fn client_with_token(&self, token: IdToken) -> Client {
        Client::new(Settings {
            credential_source: CredentialSource::Given(Credential::Id(token)),
            ..self.hub.settings.clone()
        })
    }

    /// Exchanges the ID token of `holder` for a session, and writes the session to the config. The ID token is
    /// not kept. Returns a client that uses the session.
    pub async fn finish(&self, holder: &Client, ttl: Option<Period>) -> Result<Client, Error> {
        let IssuedToken { token, .. } =
            holder.exchange(&NewSession { clusters: None, ttl, with_role: true }).await?;
        let settings = &self.hub.settings;
        let pem = |all: &[Certificate]| (!all.is_empty()).then(|| Certificate::bundle(all));
        let config = HubConfig {
            url: settings.url.clone(),
            local_address: None,
            token,
            ca: pem(&settings.hub_ca),
            outer_ca: pem(&settings.given_ca).or_else(|| pem(&settings.outer_ca)),
            login: Some(self.issuer.name.clone()),
        };
        files::write_config(&self.config, &yaml::write(&config)).map_err(Failure::from)?;
        // End the replaced session, because its token is gone from the config and nobody could log out of it.
        if let Some(earlier) = &self.earlier {
            let _ = earlier.logout().await;
        }
        Ok(Client::new(Settings::from_file(&self.config)?))
    }
}

impl Client {
    /// Returns a client for each of the caller's sessions. A caller with a hub token has just that token. For
    /// a CI job, the sessions are the tokens for this hub in its `kubeconfig`.
    pub fn sessions(&self, kubeconfig: &Path) -> Result<Vec<Self>, Failure> {
        if let CredentialSource::Given(Credential::Hub(_)) = self.settings.credential_source {
            return Ok(vec![Self::new(self.settings.clone())]);
        }
        let text = files::read_optional(kubeconfig)?.unwrap_or_default();
        let config =
            manifest::values("", &text).ok().and_then(|mut all| all.pop()).unwrap_or_default();
        let entries = |list: &str| config[list].as_array().cloned().unwrap_or_default();
        let clusters = entries("clusters");
        let start = format!("{}/clusters/", self.settings.url);
        let is_for_hub = |name: &Value| {
            clusters.iter().any(|entry| {
                entry["name"] == *name
                    && entry["cluster"]["server"]
                        .as_str()
                        .is_some_and(|url| url.starts_with(&start))
            })
        };
        let mut tokens = BTreeMap::new();
        for user in entries("users").iter().filter(|user| is_for_hub(&user["name"])) {
            if let Some(Ok(Credential::Hub(token))) = user["user"]["token"].as_str().map(str::parse)
            {
                tokens.insert(token.id, token);
            }
        }
        let holder = |token| {
            Self::new(Settings {
                credential_source: CredentialSource::Given(Credential::Hub(token)),
                ..self.settings.clone()
            })
        };
        Ok(tokens.into_values().map(holder).collect())
    }
}
