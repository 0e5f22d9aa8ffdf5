//! Lists and lifts the bans of all replicas, by messages in a Secret.
//!
//! The replicas watch Secrets anyway, so this needs no port, and the API server's RBAC decides who may do it.
//! Each replica that can have bans keeps a [`ReplicaEntry`] in the Secret. A client writes a [`BanRequest`],
//! waits until every entry has the answer to it, and removes the request.

mod client;

use std::collections::BTreeMap;
use std::time::Duration;

use http::StatusCode;
use jiff::Timestamp;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;
use towline_kube::{Api, Client, Error, ObjectKey, object_meta};
use towline_proxy::{Ban, BanQuery};

pub use self::client::{BanReport, query_bans};

const REQUEST_KEY: &str = "ban-request.json";
const REPLICA_PREFIX: &str = "replica.";
pub(crate) const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(60);
/// A replica whose entry is older than this has died.
const ENTRY_LIFETIME: Duration = Duration::from_secs(150);

/// Returns the name of the Secret through which the replicas of one class are asked about their bans.
pub fn bans_secret_name(class: &str) -> String {
    format!("towline-edge-{class}.bans")
}

#[derive(Serialize, Deserialize)]
pub(crate) struct BanRequest {
    pub(crate) id: u64,
    pub(crate) query: BanQuery,
    /// The room for each replica's bans, since all answers must fit in one Secret.
    pub(crate) max_bytes: usize,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct BanAnswer {
    pub(crate) id: u64,
    pub(crate) bans: Vec<Ban>,
    /// Whether there are more bans than there was room for.
    pub(crate) is_cut: bool,
    /// Why the bans in Redis are missing.
    pub(crate) failure: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct ReplicaEntry {
    pub(crate) written: Timestamp,
    pub(crate) answer: Option<BanAnswer>,
}

/// The Secret as it was read.
pub(crate) struct Messages {
    version: Option<String>,
    request: Option<BanRequest>,
    /// The entries of the replicas that are alive, by their names.
    replicas: BTreeMap<String, ReplicaEntry>,
    /// The names of the replicas that have died without removing their entries.
    pub(crate) dead: Vec<String>,
}

fn parse<T: DeserializeOwned>(ByteString(bytes): &ByteString) -> Option<T> {
    serde_json::from_slice(bytes).ok()
}

fn encode(message: &impl Serialize) -> ByteString {
    ByteString(json!(message).to_string().into_bytes())
}

/// The Secret that holds the messages.
pub(crate) struct Mailbox<'a> {
    client: &'a Client,
    pub(crate) secret: ObjectKey,
}

impl<'a> Mailbox<'a> {
    pub(crate) fn new(client: &'a Client, namespace: &str, class: &str) -> Self {
        Self { client, secret: ObjectKey::new(namespace, &bans_secret_name(class)) }
    }

    fn api(&self) -> Api<'a, Secret> {
        Api::namespaced(self.client, &self.secret.namespace)
    }

    pub(crate) async fn read(&self) -> Result<Messages, Error> {
        let secret = self.api().get_optional(&self.secret.name).await?.unwrap_or_default();
        let data = secret.data.unwrap_or_default();
        let entries = data.iter().filter_map(|(key, bytes)| {
            Some((key.strip_prefix(REPLICA_PREFIX)?.to_owned(), parse::<ReplicaEntry>(bytes)?))
        });
        let oldest = Timestamp::now() - ENTRY_LIFETIME;
        let (replicas, dead): (BTreeMap<_, _>, _) =
            entries.partition(|(_, entry)| entry.written >= oldest);
        Ok(Messages {
            version: secret.metadata.resource_version,
            request: data.get(REQUEST_KEY).and_then(parse),
            replicas,
            dead: dead.into_keys().collect(),
        })
    }

    /// Sets or removes the request. It fails with a conflict if the Secret has changed since `seen`.
    async fn set_request(
        &self,
        request: Option<&BanRequest>,
        seen: &Messages,
    ) -> Result<(), Error> {
        let patch = json!({"metadata": {"resourceVersion": seen.version}, "data": {REQUEST_KEY: request.map(encode)}});
        self.api().patch(&self.secret.name, &patch).await.map(drop)
    }

    /// Sets or removes a replica's entry, and creates the Secret if an entry needs it.
    pub(crate) async fn set_entry(
        &self,
        replica: &str,
        entry: Option<&ReplicaEntry>,
    ) -> Result<(), Error> {
        let api = self.api();
        let patch = json!({"data": {format!("{REPLICA_PREFIX}{replica}"): entry.map(encode)}});
        match api.patch(&self.secret.name, &patch).await {
            Err(error) if error.is_status(StatusCode::NOT_FOUND) && entry.is_some() => {}
            outcome => return outcome.map(drop),
        }
        let empty = Secret { metadata: object_meta(None, &self.secret.name), ..Secret::default() };
        match api.create(&empty).await {
            Err(error) if !error.is_status(StatusCode::CONFLICT) => Err(error),
            _ => api.patch(&self.secret.name, &patch).await.map(drop),
        }
    }
}
