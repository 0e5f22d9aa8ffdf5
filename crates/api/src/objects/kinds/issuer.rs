//! The kind Issuer: a source of ID tokens that the hub trusts.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::grant::Grant;
use crate::names::is_header_safe;
use crate::objects::validation::{require_maps, require_unit};
use crate::objects::{
    Kind, Metadata, Resource, Review, Table, ValidationError, cell, is_default, or_empty,
};
use crate::text::{checked_text, serde_as_text};
use crate::{Claims, ExtraKey, Identity, ObjectName, ParseError, Period, User, WebUrl};

const JOB_SESSION: Period = Period::from_secs(3600);
const LOGIN_SESSION: Period = Period::from_secs(8 * 3600);

/// A CI system or an OpenID provider whose ID tokens the hub verifies. An Issuer admits nobody without a
/// Grant.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Issuer {
    /// The `iss` claim of the tokens. It must start with `https://`. The hub finds the signing keys through
    /// `/.well-known/openid-configuration` under this URL.
    pub url: IssuerUrl,
    /// The value that a token's `aud` claim must contain. For `towline login`, it is also the OAuth client id.
    pub audience: Audience,
    /// `gitlab`, `github` or `generic`. The profile determines which claims identify an owner, a project and a
    /// job. The default is `generic`.
    #[serde(default, deserialize_with = "or_empty")]
    #[schemars(with = "Option<IssuerProfile>")]
    pub profile: IssuerProfile,
    /// The CA of an issuer that has a private CA, as PEM text. By default the hub trusts the system's roots,
    /// and this CA replaces them.
    #[serde(default, deserialize_with = "or_empty", skip_serializing_if = "is_default")]
    #[schemars(with = "Option<String>")]
    pub ca: String,
    /// Declares that only your own people can get this issuer's tokens, so Grants do not have to name an
    /// owner. The default is `false`.
    #[serde(default, deserialize_with = "or_empty", skip_serializing_if = "is_default")]
    #[schemars(with = "Option<bool>")]
    pub private: bool,
    /// The lifetime of the session that an ID token is exchanged for, from `1m` to `7d`. The default is `1h`,
    /// or `8h` with `login`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub session_ttl: Option<Period>,
    /// The claims that clusters and the audit log see as the project, the ref and the job. By default the
    /// profile chooses them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub extras: Option<ExtraClaims>,
    /// Makes the Issuer available to `towline login`. Write `{}` for the default settings. Without this field,
    /// the Issuer is not offered.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub login: Option<LoginSettings>,
}

/// The type of an issuer, which determines what its claims mean.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(rename = "Profile")]
pub enum IssuerProfile {
    /// GitLab CI.
    Gitlab,
    /// GitHub Actions.
    Github,
    /// Any other OpenID provider.
    #[default]
    Generic,
}

/// The names of the claims that describe a CI job.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Extras")]
pub struct ExtraClaims {
    /// The claim that names the project. The default is `job_project_path` or else `project_path` for
    /// `gitlab`, `repository` for `github`, and none for `generic`.
    #[serde(skip_serializing_if = "Option::is_none")]
    project: Option<String>,
    /// The claim that names the branch or the tag. The default is `ref`, and none for `generic`.
    #[serde(rename = "ref", skip_serializing_if = "Option::is_none")]
    git_ref: Option<String>,
    /// The claim that names the job. The default is `job_id` for `gitlab`, `run_id` for `github`, and none for
    /// `generic`.
    #[serde(skip_serializing_if = "Option::is_none")]
    job: Option<String>,
}

/// The settings for `towline login`. They are all public, because the hub gives them to anyone who wants to
/// log in.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(rename = "Login")]
pub struct LoginSettings {
    /// The scopes to request besides `openid`. The default is `email`, `profile` and `groups`, as far as the
    /// provider lists them. If the provider lists no scopes, the default is `email` and `profile`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scopes: Option<Vec<String>>,
    /// The redirect URL on the user's machine, for a provider that requires one exact URL. The default is
    /// `http://127.0.0.1:18000/callback`, or a free port if that port is taken.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub redirect_url: Option<WebUrl>,
    /// The client secret, for a provider that requires one even from a desktop program. Anyone can read it
    /// from the hub. By default there is none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub public_secret: Option<String>,
}

checked_text!(
    /// The value that an Issuer requires in a token's `aud` claim.
    Audience,
    "audience",
    "use 1 to 512 printable bytes, with no space at either end",
    is_header_safe
);

/// An `https://` URL with no query.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct IssuerUrl(WebUrl);

impl IssuerUrl {
    /// Whether `named` is this URL. Trailing slashes are ignored, because issuers and people are inconsistent
    /// about them.
    pub fn is(&self, named: &str) -> bool {
        self.0.as_str().trim_end_matches('/') == named.trim_end_matches('/')
    }

    /// Returns the URL of the OpenID discovery document. Fails if that URL would be too long.
    pub fn discovery(&self) -> Result<WebUrl, ParseError> {
        format!("{}/.well-known/openid-configuration", self.0.as_str().trim_end_matches('/'))
            .parse()
    }

    /// Returns the profile, if this is a public CI system on which anyone can run a job.
    pub(super) fn public_profile(&self) -> Option<IssuerProfile> {
        match self.0.host().to_ascii_lowercase().as_str() {
            "gitlab.com" => Some(IssuerProfile::Gitlab),
            "token.actions.githubusercontent.com" if self.0.uri().path() == "/" => {
                Some(IssuerProfile::Github)
            }
            _ => None,
        }
    }
}

impl FromStr for IssuerUrl {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let url: WebUrl = text.parse()?;
        let bad = |rule| Err(ParseError::value("issuer URL", text, rule));
        match url.uri().path() {
            _ if !url.is_https() || url.uri().query().is_some() => {
                bad("write it as https://HOST[:PORT][/PATH]")
            }
            path if path.contains("/.well-known/") => {
                bad("leave out /.well-known/ and what follows it")
            }
            _ => Ok(Self(url)),
        }
    }
}

impl fmt::Display for IssuerUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

serde_as_text!(IssuerUrl);

/// Turns the `repo:OWNER@ID/NAME@ID:REST` of a newer GitHub repository into `repo:OWNER/NAME:REST`.
fn without_ids(subject: &str) -> Option<String> {
    let (repository, rest) = subject.strip_prefix("repo:")?.split_once(':')?;
    let (owner, name) = repository.split_once('/')?;
    Some(format!("repo:{}/{}:{rest}", owner.split_once('@')?.0, name.split_once('@')?.0))
}

impl Issuer {
    /// The upper limit of `sessionTtl`.
    pub const MAX_SESSION: Period = Period::from_secs(7 * 86_400);

    /// Whether the claims name this Issuer's URL and audience. The signature is not checked here.
    pub fn is_named_in(&self, claims: &Claims) -> bool {
        claims.one("iss").is_some_and(|url| self.url.is(url))
            && claims.all("aud").iter().any(|audience| audience == self.audience.as_str())
    }

    /// Returns the values that a Grant's pattern for the claim `name` is matched against.
    pub(super) fn values<'a>(&self, claims: &'a Claims, name: &str) -> Cow<'a, [String]> {
        match (name, claims.all(name)) {
            // GitLab's ID tokens for people have only the groups of which they are direct members.
            ("groups", []) if self.login.is_some() => claims.all("groups_direct").into(),
            ("sub", [subject]) if self.profile == IssuerProfile::Github => {
                [subject.clone()].into_iter().chain(without_ids(subject)).collect()
            }
            (_, values) => values.into(),
        }
    }

    /// Returns `sessionTtl`, or its default.
    pub fn session_ttl(&self) -> Period {
        self.session_ttl.unwrap_or(if self.login.is_some() { LOGIN_SESSION } else { JOB_SESSION })
    }

    /// Returns the token's holder as clusters see it, with no groups yet. `name` is this Issuer's name.
    pub fn identity(&self, name: &ObjectName, claims: &Claims) -> Result<Identity, ParseError> {
        // A GitLab job can ask for any audience, and its token lists the groups of whoever started it.
        if self.login.is_some()
            && self.profile == IssuerProfile::Generic
            && claims.one("pipeline_id").is_some()
        {
            return Err(ParseError::new(format!(
                "the token is a CI job's, and issuer \"{name}\" is for people"
            )));
        }
        let subject = claims.one("sub").filter(|subject| !subject.is_empty());
        let user = User::of_subject(
            name,
            subject.ok_or_else(|| ParseError::new("the token has no subject (sub)"))?,
        )?;
        let default_claims: [&[&str]; 3] = match self.profile {
            // In a merge request, `job_project_path` is where the job runs, and `project_path` is where its
            // code comes from.
            IssuerProfile::Gitlab => [&["job_project_path", "project_path"], &["ref"], &["job_id"]],
            IssuerProfile::Github => [&["repository"], &["ref"], &["run_id"]],
            IssuerProfile::Generic => [&[]; 3],
        };
        let ExtraClaims { project, git_ref, job } = self.extras.clone().unwrap_or_default();
        let mut extra = BTreeMap::new();
        for ((key, chosen), default_claims) in
            [(ExtraKey::Project, project), (ExtraKey::Ref, git_ref), (ExtraKey::Job, job)]
                .into_iter()
                .zip(default_claims)
        {
            let value = match &chosen {
                Some(claim) => claims.one(claim),
                None => default_claims.iter().find_map(|claim| claims.one(claim)),
            };
            if let Some(value) = value.filter(|value| !value.is_empty()) {
                if !is_header_safe(value) {
                    return Err(ParseError::value(
                        key.as_str(),
                        value,
                        "it must hold up to 512 bytes, with no space at either end",
                    ));
                }
                extra.insert(key, value.to_owned());
            }
        }
        Ok(Identity { user, groups: Vec::new(), extra })
    }
}

/// What the hub knows of an Issuer's signing keys.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct IssuerStatus {
    /// How many keys the hub has fetched.
    pub keys: usize,
    /// Why the last fetch failed.
    pub problem: Option<String>,
}

impl Resource for Issuer {
    type Status = IssuerStatus;

    const NAME: &str = "issuer";
    const PLURAL: &str = "issuers";
    const MAX_OBJECTS: usize = 100;

    fn validate_json(object: &Value) -> Result<(), ValidationError> {
        require_maps(object, &[&["spec", "login"], &["spec", "extras"]])?;
        require_unit(object, &["spec", "sessionTtl"])
    }

    fn validate(&self, _: &Metadata) -> Result<(), ValidationError> {
        if let Some(profile) = self.url.public_profile() {
            if self.private {
                return Err(ValidationError::at(
                    &["spec", "private"],
                    format!("anyone can get a token from {}", self.url),
                ));
            }
            if self.profile != profile && self.login.is_none() {
                return Err(ValidationError::at(
                    &["spec", "profile"],
                    format!("for {} it must be {}", self.url, serde_json::json!(profile)),
                ));
            }
        }
        if self
            .session_ttl
            .is_some_and(|ttl| !(Period::from_secs(60)..=Self::MAX_SESSION).contains(&ttl))
        {
            return Err(ValidationError::at(
                &["spec", "sessionTtl"],
                format!("it must be from 1m to {}", Self::MAX_SESSION),
            ));
        }
        if self.ca.contains("PRIVATE KEY") {
            return Err(ValidationError::at(
                &["spec", "ca"],
                "it holds a private key; give only the CA's certificate",
            ));
        }
        let Some(login) = &self.login else { return Ok(()) };
        if login
            .redirect_url
            .as_ref()
            .is_some_and(|url| url.is_https() || url.uri().query().is_some())
        {
            return Err(ValidationError::at(
                &["spec", "login", "redirectUrl"],
                "write it as http://127.0.0.1:PORT/PATH or http://localhost:PORT/PATH",
            ));
        }
        let is_scope = |scope: &String| {
            (1..=200).contains(&scope.len()) && scope.bytes().all(|byte| byte.is_ascii_graphic())
        };
        if login
            .scopes
            .as_ref()
            .is_some_and(|scopes| scopes.len() > 32 || !scopes.iter().all(is_scope))
        {
            return Err(ValidationError::at(
                &["spec", "login", "scopes"],
                "list up to 32 scopes, each one word",
            ));
        }
        Ok(())
    }

    fn review(&self, name: &ObjectName, review: &Review<'_>) -> Vec<ValidationError> {
        let url = self.url.to_string();
        let duplicate = review.all::<Self>().find(|(other_name, other)| {
            *other_name != name && other.audience == self.audience && other.url.is(&url)
        });
        let duplicate = duplicate.map(|(other, _)| {
            ValidationError::at(
                &["spec", "url"],
                format!("issuer \"{other}\" has the same url and audience"),
            )
        });
        // A Grant that is part of the apply reports this itself.
        let widened = review.all::<Grant>().filter(|(grant_name, grant)| {
            !review.is_applied(Kind::Grant, grant_name) && grant.admits_strangers_of(name, self)
        });
        let widened = widened.map(|(grant, _)| {
            let problem = format!(
                "with this change, grant \"{grant}\" would admit anyone who can get a token from {url}; narrow it first"
            );
            ValidationError::at(&["spec"], problem)
        });
        duplicate.into_iter().chain(widened).collect()
    }

    fn table(objects: &[Value]) -> Table {
        let row = |issuer: &Value| {
            [
                cell(issuer, "/metadata/name"),
                cell(issuer, "/spec/profile"),
                cell(issuer, "/spec/url"),
                cell(issuer, "/spec/audience"),
                if issuer["spec"]["login"].is_null() { "no" } else { "yes" }.to_owned(),
                cell(issuer, "/status/keys"),
                cell(issuer, "/status/problem"),
            ]
        };
        let titles = ["NAME", "PROFILE", "URL", "AUDIENCE", "LOGIN", "KEYS", "PROBLEM"];
        Table::new(titles, objects.iter().map(row))
    }
}
