//! Stores the agent's identity between starts, in a folder or in a Secret.

use std::fmt;
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use towline_api::{ClusterName, HubUrl, ObjectName, TokenId};
use towline_kube::{Client, SecretData, SecretRef};
use towline_runtime::files::DataDir;
use towline_runtime::{Failure, files, yaml};

use crate::options::IdentityLocation;
use crate::retry::retry_transient;

const FORMAT: u32 = 1;
/// The name of the file, and of the Secret's key.
const FILE: &str = "identity.json";

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct StoredIdentity {
    format: u32,
    /// The key for an enrolment in progress. It is saved before it is sent with a join token, since only the
    /// same key can use that token again.
    pub(crate) pending_key: Option<String>,
    pub(crate) enrolment: Option<Enrolment>,
}

/// Why a stored identity cannot be read.
#[derive(Debug, thiserror::Error)]
enum FormatError {
    #[error("{}", yaml::without_secrets(&format!("it is damaged: {_0}")))]
    Damaged(#[from] serde_json::Error),
    #[error("a newer towline wrote it (format {0}), so upgrade towline")]
    Newer(u32),
}

impl StoredIdentity {
    pub(crate) fn new(enrolment: Option<Enrolment>) -> Self {
        Self { format: FORMAT, pending_key: None, enrolment }
    }

    fn parse(text: &str) -> Result<Self, FormatError> {
        #[derive(Deserialize)]
        struct Header {
            format: u32,
        }

        match serde_json::from_str::<Header>(text)?.format {
            FORMAT => Ok(serde_json::from_str(text)?),
            other => Err(FormatError::Newer(other)),
        }
    }
}

/// The result of enrolling with a hub. Keys and certificates are PEM.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Enrolment {
    pub(crate) cluster: ClusterName,
    pub(crate) join_token: TokenId,
    pub(crate) ca: String,
    /// The hub's first CA, if that CA has been replaced.
    pub(crate) first_ca: Option<String>,
    pub(crate) certificate: String,
    pub(crate) key: String,
    /// When to renew, by this machine's clock, which need not agree with the hub's.
    pub(crate) renew_at: Timestamp,
    /// The address that last worked.
    pub(crate) hub: HubUrl,
    /// The address that the hub last gave as its own.
    pub(crate) announced: Option<HubUrl>,
    /// False until the steps that follow an enrolment are done.
    #[serde(rename = "settled")]
    pub(crate) is_bootstrapped: bool,
}

/// The parts of an agent's identity that are not secret.
pub struct EnrolmentInfo {
    /// The cluster's name at the hub.
    pub cluster: ClusterName,
    /// The address that last worked.
    pub hub: HubUrl,
    /// The hub's CA, as PEM.
    pub ca: String,
}

impl EnrolmentInfo {
    /// Reads an agent's identity Secret. Returns `None` if the agent has not enrolled or the data is unreadable.
    pub fn in_secret(secret: &SecretData) -> Option<Self> {
        let Enrolment { cluster, hub, ca, .. } =
            StoredIdentity::parse(&secret.text(FILE)?).ok()?.enrolment?;
        Some(Self { cluster, hub, ca })
    }
}

pub(crate) enum IdentityStore {
    Folder(DataDir),
    Secret { cluster: Arc<Client>, namespace: String, name: ObjectName },
}

impl IdentityStore {
    pub(crate) async fn open(
        location: IdentityLocation,
        cluster: Arc<Client>,
    ) -> Result<Self, Failure> {
        Ok(match location {
            IdentityLocation::PodsSecret(name) => {
                let cluster = Arc::new(Client::new(towline_kube::ConfigSource::Pod).await?);
                Self::Secret { namespace: cluster.namespace(), cluster, name }
            }
            IdentityLocation::Folder(path) => Self::Folder(DataDir::open(&path)?),
            IdentityLocation::Secret { namespace, name } => {
                let namespace =
                    namespace.map_or_else(|| cluster.namespace(), |given| given.to_string());
                Self::Secret { cluster, namespace, name }
            }
        })
    }

    pub(crate) fn unusable(&self, problem: impl fmt::Display) -> Failure {
        Failure::input(format!("cannot use {self}: {problem}"))
    }

    /// Reads the stored identity. It waits while the API server is down.
    pub(crate) async fn load(&self) -> Result<StoredIdentity, Failure> {
        Ok(self.read().await?.0)
    }

    async fn read(&self) -> Result<(StoredIdentity, Option<SecretData>), Failure> {
        let (text, seen) = match self {
            Self::Folder(folder) => {
                files::make_private(&folder.file(FILE))?;
                (files::read_optional(&folder.file(FILE))?, None)
            }
            Self::Secret { cluster, namespace, name } => {
                let secret = SecretRef::new(cluster, namespace, name.as_str());
                let found = retry_transient(async || secret.read().await).await;
                let found = found
                    .map_err(|error| Failure::access(format!("cannot read {self}: {error}")))?;
                (found.text(FILE), Some(found))
            }
        };
        let stored =
            text.map_or(Ok(StoredIdentity::new(None)), |text| StoredIdentity::parse(&text));
        Ok((stored.map_err(|problem| self.unusable(problem))?, seen))
    }

    /// Stores `key` as the key to send with a join token, unless another pod has already stored a key or
    /// used that `token`. Returns the identity that is then stored.
    pub(crate) async fn reserve_key(
        &self,
        key: String,
        token: TokenId,
    ) -> Result<StoredIdentity, Failure> {
        loop {
            let (mut stored, seen) = self.read().await?;
            if stored.pending_key.is_some()
                || stored.enrolment.as_ref().is_some_and(|done| done.join_token == token)
            {
                return Ok(stored);
            }
            stored.pending_key = Some(key.clone());
            if self.write(&stored, seen.as_ref()).await? {
                return Ok(stored);
            }
        }
    }

    pub(crate) async fn save(&self, stored: &StoredIdentity) -> Result<(), Failure> {
        self.write(stored, None).await.map(drop)
    }

    /// Writes the identity. Returns false if the Secret has changed since it was `seen`.
    async fn write(
        &self,
        stored: &StoredIdentity,
        seen: Option<&SecretData>,
    ) -> Result<bool, Failure> {
        let text = serde_json::to_string_pretty(stored).map_err(Failure::failed)?;
        match self {
            Self::Folder(folder) => {
                Ok(files::write_private(&folder.file(FILE), &text).map(|()| true)?)
            }
            Self::Secret { cluster, namespace, name } => {
                let secret = SecretRef::new(cluster, namespace, name.as_str());
                match retry_transient(async || {
                    secret.write("towline-agent", FILE, &text, seen).await
                })
                .await
                {
                    Err(error) if seen.is_some() && error.is_status(http::StatusCode::CONFLICT) => {
                        Ok(false)
                    }
                    written => written
                        .map(|()| true)
                        .map_err(|error| Failure::access(format!("cannot write {self}: {error}"))),
                }
            }
        }
    }
}

impl fmt::Display for IdentityStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Folder(folder) => folder.file(FILE).display().fmt(f),
            Self::Secret { namespace, name, .. } => write!(f, "the Secret {namespace}/{name}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn format_one_stays_readable() {
        let text = r#"{"format": 1, "pendingKey": null, "enrolment": {
            "cluster": "prod", "joinToken": "0101010101010101", "ca": "CA", "certificate": "CERT", "key": "KEY",
            "renewAt": "2030-01-01T00:00:00Z", "hub": "https://hub", "announced": null, "settled": true}}"#;
        let enrolment = StoredIdentity::parse(text).unwrap().enrolment.unwrap();
        assert_eq!((enrolment.cluster.as_str(), enrolment.key.as_str()), ("prod", "KEY"));
    }

    #[test]
    fn a_newer_format_is_refused_and_not_overwritten() {
        assert!(
            StoredIdentity::parse(r#"{"format": 2, "enrolment": 5}"#)
                .err()
                .unwrap()
                .to_string()
                .contains("newer towline")
        );
    }
}
