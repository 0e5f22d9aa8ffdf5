//! An OpenID issuer for CI jobs: nginx serves what it publishes, and a [`Signer`] makes its tokens.

use std::fs;

use anyhow::Result;
use serde_json::{Value, json};

use crate::signer::merged;
use crate::{Nginx, Signer, free_port};

/// An OpenID issuer on loopback that imitates GitLab and GitHub.
pub struct Issuer {
    /// The server of the discovery document and the keys.
    pub nginx: Nginx,
    /// The key that signs the issuer's tokens.
    pub signer: Signer,
}

impl Issuer {
    /// The bearer token with which a GitHub runner asks for an ID token at [`Self::github_url`].
    pub const GITHUB_BEARER: &str = "the-runners-own-token";

    /// Starts an issuer that publishes one RS256 key.
    pub fn start() -> Result<Self> {
        let server = format!(
            r#"access_log $root/requests;
            location = /github {{
                if ($http_authorization != "Bearer {}") {{ return 401; }}
                if ($arg_api_version != "2") {{ return 400; }}
                try_files /github-$arg_audience =404;
            }}"#,
            Self::GITHUB_BEARER
        );
        let issuer = Self {
            nginx: Nginx::start("127.0.0.1", free_port()?, "", "", &server)?,
            signer: Signer::new("RS256", "first")?,
        };
        fs::create_dir(issuer.nginx.root().join(".well-known"))?;
        issuer.describe(&json!({}))?;
        issuer.publish(&[&issuer.signer])?;
        Ok(issuer)
    }

    /// Returns the issuer's URL, which is also the `iss` claim of its tokens.
    pub fn url(&self) -> String {
        format!("https://127.0.0.1:{}", self.nginx.port)
    }

    fn serve(&self, path: &str, document: &Value) -> Result<()> {
        Ok(towline_runtime::files::write_public(
            &self.nginx.root().join(path),
            &document.to_string(),
        )?)
    }

    /// Serves the usual discovery document, with these changes.
    pub fn describe(&self, changes: &Value) -> Result<()> {
        let default = json!({"issuer": self.url(), "jwks_uri": format!("{}/keys", self.url())});
        self.serve(".well-known/openid-configuration", &merged(default, changes))
    }

    /// Replaces the published key set with the keys of these signers.
    pub fn publish(&self, signers: &[&Signer]) -> Result<()> {
        self.serve(
            "keys",
            &json!({"keys": signers.iter().map(|signer| signer.published()).collect::<Vec<_>>()}),
        )
    }

    /// Counts the GET requests so far whose path starts with `path`.
    pub fn requests(&self, path: &str) -> Result<usize> {
        Ok(fs::read_to_string(self.nginx.root().join("requests"))?
            .matches(&format!("GET {path}"))
            .count())
    }

    /// Returns the Issuer object that makes a hub trust this issuer.
    pub fn object(&self, name: &str, profile: &str) -> Result<Value> {
        let spec = json!({"url": self.url(), "audience": "towline", "profile": profile, "ca": fs::read_to_string(self.nginx.tls.ca())?});
        Ok(
            json!({"apiVersion": "towline.dev/v1", "kind": "Issuer", "metadata": {"name": name}, "spec": spec}),
        )
    }

    fn claims(&self, own: Value, changes: &Value) -> Value {
        let now = jiff::Timestamp::now().as_second();
        let default = json!({"iss": self.url(), "aud": "towline", "iat": now, "nbf": now - 5, "exp": now + 3600, "jti": format!("{:032x}", fastrand::u128(..))});
        merged(merged(default, &own), changes)
    }

    /// Returns GitLab's claims for a job on the protected branch of `shop/api`, with these changes.
    pub fn gitlab_claims(&self, changes: &Value) -> Value {
        let text = |name: &str, default| changes[name].as_str().unwrap_or(default).to_owned();
        let project = text("project_path", "shop/api");
        let branch = text("ref", "main");
        let commit = "7".repeat(40);
        let own = json!({
            "sub": format!("project_path:{project}:ref_type:branch:ref:{branch}"),
            "namespace_id": "72", "namespace_path": project.split('/').next(), "project_id": "20", "project_path": project,
            "job_project_id": "20", "job_project_path": project, "project_visibility": "private",
            "user_id": "1", "user_login": "release-bot", "user_email": "release-bot@example.com", "user_access_level": "maintainer",
            "pipeline_id": "574", "pipeline_source": "push", "job_id": "302", "runner_id": 1, "runner_environment": "self-hosted",
            "ref": branch, "ref_type": "branch", "ref_path": format!("refs/heads/{branch}"), "ref_protected": "true",
            "environment": "production", "environment_protected": "true", "sha": commit, "ci_config_sha": commit,
            "ci_config_ref_uri": format!("gitlab.example.com/{project}//.gitlab-ci.yml@refs/heads/{branch}"),
        });
        self.claims(own, changes)
    }

    /// Returns a signed ID token with the claims of [`Self::gitlab_claims`].
    pub fn gitlab_token(&self, changes: &Value) -> Result<String> {
        self.signer.sign(&json!({}), &self.gitlab_claims(changes))
    }

    /// Starts serving a token for a GitHub job of `shop/api`, with these changes. Returns the token's URL.
    pub fn github_url(&self, changes: &Value) -> Result<String> {
        let own = json!({
            "sub": "repo:shop/api:ref:refs/heads/main", "repository": "shop/api", "repository_id": "74",
            "repository_owner": "shop", "repository_owner_id": "65", "ref": "refs/heads/main", "ref_protected": "true",
            "event_name": "push", "run_id": "9001", "actor": "release-bot",
        });
        let claims = self.claims(own, changes);
        let path = format!("github-{}", claims["aud"].as_str().unwrap_or_default());
        self.serve(&path, &json!({"value": self.signer.sign(&json!({}), &claims)?}))?;
        Ok(format!("{}/github?api_version=2", self.url()))
    }
}
