//! The kind Receiver: a URL on the hub at which a forge reports pushes.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::RemoteUrl;
use crate::objects::{
    Metadata, Resource, SecretText, Table, ValidationError, is_default, or_empty,
};

/// A shorter secret could be guessed from one signed request.
const MIN_SECRET_BYTES: usize = 16;

/// Takes the webhooks of GitHub, GitLab and Gitea, and makes the hub check the pushed repository at once.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Receiver {
    /// The webhook's secret, of at least 16 characters.
    pub secret: SecretText,
    /// Each request checks the sources at these URLs or below them. By default, a request checks the sources
    /// in the repository that it names, or all sources if it names none.
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "or_empty")]
    pub sources: Vec<RemoteUrl>,
}

/// Where a Receiver listens.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReceiverStatus {
    /// The URL to give the forge.
    pub url: String,
}

impl Resource for Receiver {
    type Status = ReceiverStatus;

    const NAME: &str = "receiver";
    const PLURAL: &str = "receivers";

    fn validate(&self, _: &Metadata) -> Result<(), ValidationError> {
        if self.secret.is_redacted() || self.secret.expose().len() >= MIN_SECRET_BYTES {
            return Ok(());
        }
        let problem =
            format!("it needs {MIN_SECRET_BYTES} characters or more; try: openssl rand -hex 16");
        Err(ValidationError::at(&["spec", "secret"], problem))
    }

    fn redact(&mut self) {
        self.secret.redact();
    }

    fn table(objects: &[Value]) -> Table {
        Table::of_fields(objects, [("NAME", "/metadata/name"), ("URL", "/status/url")])
    }
}
