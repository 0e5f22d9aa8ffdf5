//! The kind Credential: how the hub logs in to a Git server, a registry or a chart repository.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::objects::{Metadata, Resource, Review, SecretText, Table, ValidationError};
use crate::{ObjectName, RemoteUrl};

/// A login for the sources at one URL or below it. The hub sends it nowhere else.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Credential {
    /// A server, or a path on it, such as `https://github.com/acme`, `ssh://github.com/acme` or
    /// `oci://ghcr.io/acme`. If several Credentials cover a source, the one with the longest path is used.
    pub url: RemoteUrl,
    /// The user name that goes with `password`. The default is `git`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub username: Option<String>,
    /// A password or an access token, for `https://` and `oci://`. By default there is none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub password: Option<SecretText>,
    /// An alternative to `password`, for a server that wants `Authorization: Bearer`. By default there is none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bearer_token: Option<SecretText>,
    /// A private key with no passphrase. `ssh://` needs it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ssh_key: Option<SecretText>,
    /// The server's public keys, as `ssh-keyscan` prints them. `ssh://` needs them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub known_hosts: Option<String>,
    /// CA certificates, in PEM, to trust for this URL beside the system's. By default there are none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ca: Option<String>,
}

impl Credential {
    /// Returns a login with a password.
    pub fn basic(url: RemoteUrl, username: String, password: String) -> Self {
        Self {
            url,
            username: Some(username),
            password: Some(password.into()),
            bearer_token: None,
            ssh_key: None,
            known_hosts: None,
            ca: None,
        }
    }
}

impl Credential {
    /// Returns the Credential with the longest path among those that cover `url`. Of equals, the last is used.
    pub fn best_for<'a>(
        url: &url::Url,
        all: impl IntoIterator<Item = &'a Self>,
    ) -> Option<&'a Self> {
        let covering = all.into_iter().filter(|credential| credential.url.covers(url));
        covering.max_by_key(|credential| credential.url.repository().len())
    }
}

impl Resource for Credential {
    type Status = ();

    const NAME: &str = "credential";
    const PLURAL: &str = "credentials";

    fn validate(&self, _: &Metadata) -> Result<(), ValidationError> {
        let for_ssh = [self.ssh_key.is_some(), self.known_hosts.is_some()];
        let for_https = [self.password.is_some(), self.bearer_token.is_some(), self.ca.is_some()];
        let problem = match (self.url.scheme(), for_ssh, for_https) {
            ("ssh", [true, true], [false, false, false]) if self.username.is_none() => {
                return Ok(());
            }
            ("ssh", ..) => "an SSH URL takes sshKey and knownHosts, and nothing else",
            (_, [true, _] | [_, true], _) => {
                "sshKey and knownHosts need a URL that starts with ssh://"
            }
            (_, _, [true, true, _]) => "give either password or bearerToken",
            (_, _, [false, ..]) if self.username.is_some() => "username needs a password",
            (_, _, [false, false, false]) => "give it a password, a bearerToken or a ca",
            _ => return Ok(()),
        };
        Err(ValidationError::at(&["spec"], problem))
    }

    fn review(&self, name: &ObjectName, review: &Review<'_>) -> Vec<ValidationError> {
        let is_twin =
            |other: &Self| self.url.covers(other.url.url()) && other.url.covers(self.url.url());
        let twin = review.all::<Self>().find(|(other, spec)| *other != name && is_twin(spec));
        let problem = twin.map(|(other, _)| format!("credential \"{other}\" is for the same URL"));
        Vec::from_iter(problem.map(|problem| ValidationError::at(&["spec", "url"], problem)))
    }

    fn redact(&mut self) {
        let secrets = [&mut self.password, &mut self.bearer_token, &mut self.ssh_key];
        secrets.into_iter().flatten().for_each(SecretText::redact);
    }

    fn table(objects: &[Value]) -> Table {
        let columns =
            [("NAME", "/metadata/name"), ("URL", "/spec/url"), ("USER", "/spec/username")];
        Table::of_fields(objects, columns)
    }
}
