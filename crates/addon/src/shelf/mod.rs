//! Where an addon's inventory and history are kept: in Secrets of its cluster.
//!
//! One small Secret, the head, names all the others, which never change. So one write with a
//! precondition moves from one whole state to the next. The head is also the lock.

mod blob;
mod lock;

use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use towline_api::addon::{Conduct, Edition};
use towline_api::{AddonName, Fingerprint, Namespace, Nonce, Period};
use towline_kube::{Client, Collection, Resource};
use towline_runtime::Failure;

use self::blob::Blob;
use self::lock::Holder;
use crate::api::{Api, Reply, Tell, Verb};
use crate::inventory::{Entry, Inventory};
use crate::manifest::text;
use crate::{Addon, Key, Manifest};

const FORMAT: u32 = 1;
const HEAD_TYPE: &str = "towline.dev/addon";
const PART_TYPE: &str = "towline.dev/addon-part";
/// On the head and its parts.
const LABEL: &str = "towline.dev/inventory";
pub(crate) const MAX_REVISIONS: usize = 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RevisionState {
    /// It is being applied, or its run was killed.
    Pending,
    Applied,
    Failed,
}

/// One set of objects that an addon was given.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Revision {
    #[serde(rename = "revision")]
    pub number: u32,
    pub time: Timestamp,
    pub state: RevisionState,
    pub namespace: Namespace,
    pub objects: usize,
    /// Where it came from.
    pub origin: String,
    /// Why it failed.
    pub message: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Stored {
    #[serde(flatten)]
    pub(crate) revision: Revision,
    pub(crate) digest: Fingerprint,
    pub(crate) manifests: Blob,
}

/// The hub that has ordered an addon, and how.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Steward {
    /// It stands for the hub and this cluster's name there.
    pub(crate) id: Fingerprint,
    pub(crate) edition: Edition,
    pub(crate) conduct: Conduct,
    /// The Addon is no longer for this cluster, and left its objects.
    pub(crate) has_left: bool,
    /// This edition has been ready, so its Jobs have succeeded, whether or not they are still there.
    #[serde(default)]
    pub(crate) was_ready: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Head {
    format: u32,
    pub(crate) salt: Nonce,
    inventory: Option<Blob>,
    /// The oldest first. With none, the addon was deleted, and only what it kept is on record.
    pub(crate) revisions: Vec<Stored>,
    /// Whether a revision has ever been applied whole, so that the next one is an upgrade.
    pub(crate) is_installed: bool,
    pub(crate) steward: Option<Steward>,
    holder: Option<Holder>,
    /// The run that wrote this.
    writer: Option<Nonce>,
}

/// What a cluster holds of one addon, as of one moment.
#[derive(Clone)]
pub(crate) struct Record {
    pub(crate) head: Head,
    /// None if there is no head yet.
    version: Option<String>,
    pub(crate) inventory: Inventory,
}

#[derive(Clone)]
pub(crate) struct Shelf<'a> {
    api: Api<'a>,
    addon: &'a Addon,
}

fn secrets() -> Resource {
    Resource::built_in("Secret")
}

fn head_name(addon: &AddonName) -> String {
    format!("towline.addon.{addon}")
}

impl Head {
    fn read(secret: &Value) -> Result<Self, Failure> {
        let metadata = &secret["metadata"];
        let unusable = |problem: &str| {
            Failure::failed(format!(
                "cannot use the Secret {}/{}: {problem}",
                text(&metadata["namespace"]),
                text(&metadata["name"])
            ))
        };
        let json: Value = serde_json::from_slice(
            &BASE64.decode(text(&secret["data"]["head"])).unwrap_or_default(),
        )
        .unwrap_or_default();
        match json["format"].as_u64() {
            Some(format) if format > FORMAT.into() => Err(unusable(&format!(
                "a newer towline wrote it (format {format}), so upgrade towline"
            ))),
            _ => serde_json::from_value(json).map_err(|_| {
                unusable("it is damaged; restore it, or delete it and apply with --adopt")
            }),
        }
    }

    pub(crate) fn latest(&self) -> Option<&Stored> {
        self.revisions.last()
    }

    /// That of the last revision that was applied whole, so that a slip does not become the default.
    pub(crate) fn namespace(&self) -> Option<&Namespace> {
        let applied =
            self.revisions.iter().rfind(|stored| stored.revision.state == RevisionState::Applied);
        applied.or(self.latest()).map(|stored| &stored.revision.namespace)
    }

    /// The hub's orders, while they hold.
    pub(crate) fn ordered(&self) -> Option<&Steward> {
        self.steward.as_ref().filter(|steward| !steward.has_left)
    }
}

impl Record {
    pub(crate) fn exists(&self) -> bool {
        self.version.is_some()
    }

    pub(crate) fn is_locked(&self) -> bool {
        self.head.holder.is_some()
    }
}

impl<'a> Shelf<'a> {
    pub(crate) fn new(api: &Api<'a>, addon: &'a Addon) -> Self {
        Self { api: api.unfenced(), addon }
    }

    fn path(&self, name: &str) -> String {
        secrets().path_of(Some(self.addon.home.as_str()), name)
    }

    fn secret(&self, name: &str, kind: &str, key: &str, bytes: &[u8]) -> Value {
        json!({"apiVersion": "v1", "kind": "Secret", "type": kind, "data": {key: BASE64.encode(bytes)},
            "metadata": {"name": name, "labels": {LABEL: self.addon.name}}})
    }

    fn explain(&self, failure: Failure) -> Failure {
        explain(&self.addon.home, failure)
    }

    async fn read_head(&self) -> Result<Option<(Head, String)>, Failure> {
        let secret = self
            .api
            .get(&self.path(&head_name(&self.addon.name)))
            .await
            .map_err(|failure| self.explain(failure))?;
        secret
            .map(|secret| {
                Ok((Head::read(&secret)?, text(&secret["metadata"]["resourceVersion"]).to_owned()))
            })
            .transpose()
    }

    /// Only if it is still at `version`.
    async fn write_head(&self, head: &Head, version: Option<&str>) -> Result<Reply, Failure> {
        let name = head_name(&self.addon.name);
        let mut secret = self.secret(&name, HEAD_TYPE, "head", json!(head).to_string().as_bytes());
        let Some(version) = version else {
            return self
                .api
                .metadata()
                .call(Verb::Create, &secrets().path(Some(self.addon.home.as_str())), Some(&secret))
                .await;
        };
        secret["metadata"]["resourceVersion"] = version.into();
        self.api.metadata().call(Verb::Replace, &self.path(&name), Some(&secret)).await
    }

    pub(crate) async fn read(&self) -> Result<Record, Failure> {
        let mut missed = None;
        loop {
            let Some((head, version)) = self.read_head().await? else {
                let head = Head {
                    format: FORMAT,
                    salt: towline_pki::random(),
                    inventory: None,
                    revisions: Vec::new(),
                    is_installed: false,
                    steward: None,
                    holder: None,
                    writer: None,
                };
                return Ok(Record { head, version: None, inventory: Inventory::new() });
            };
            let entries = match &head.inventory {
                Some(blob) => self.load::<Vec<(Key, Entry)>>(blob).await?,
                None => Some(Vec::new()),
            };
            match entries {
                Some(entries) => {
                    return Ok(Record {
                        head,
                        version: Some(version),
                        inventory: entries.into_iter().collect(),
                    });
                }
                None if missed == head.inventory => return Err(self.lost("inventory")),
                // Another run has just replaced it.
                None => missed = head.inventory,
            }
        }
    }

    pub(crate) async fn is_unchanged(&self, record: &Record) -> Result<bool, Failure> {
        Ok(self.read_head().await?.map(|(_, version)| version) == record.version)
    }

    /// For one that must exist.
    pub(crate) async fn read_installed(&self) -> Result<(Record, Stored), Failure> {
        let record = self.read().await?;
        let latest = record.head.latest().cloned().ok_or_else(|| self.addon.missing())?;
        Ok((record, latest))
    }

    fn lost(&self, what: &str) -> Failure {
        let (home, name) = (&self.addon.home, head_name(&self.addon.name));
        Failure::failed(format!(
            "a Secret {name}.* in {home} with part of the addon's {what} is missing or damaged; restore it, or delete the Secret {name} and apply with --adopt"
        ))
    }

    pub(crate) async fn manifests(&self, stored: &Stored) -> Result<Vec<Manifest>, Failure> {
        let values: Vec<Value> =
            self.load(&stored.manifests).await?.ok_or_else(|| self.lost("history"))?;
        Ok(values.into_iter().map(Manifest::from).collect())
    }
}

fn explain(home: &Namespace, failure: Failure) -> Failure {
    let message = match &failure.message {
        message if message.contains("forbidden") => {
            format!("{message}; an addon's inventory is kept in Secrets of {home}")
        }
        message if message.starts_with("namespaces ") => {
            format!("{message}; create it, to keep the inventory there")
        }
        _ => return failure,
    };
    Failure { message, ..failure }
}

/// Every addon that has a head in `home`, by name.
pub(crate) async fn heads(
    api: &Api<'_>,
    home: &Namespace,
) -> Result<Vec<(AddonName, Result<Head, Failure>)>, Failure> {
    let mut found = std::collections::BTreeMap::new();
    let take = |secret: Value| {
        let name = text(&secret["metadata"]["labels"][LABEL]).parse().ok();
        found.extend(
            name.filter(|name| secret["metadata"]["name"] == head_name(name))
                .map(|name| (name, Head::read(&secret))),
        );
    };
    let collection = Collection::of(secrets(), Some(home.as_str())).with_field("type", HEAD_TYPE);
    api.list(&collection, take).await?.map_err(|refusal| explain(home, refusal.failure()))?;
    Ok(found.into_iter().collect())
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    pub name: AddonName,
    /// Whether a hub's agent keeps it.
    pub from_hub: bool,
    #[serde(flatten)]
    pub latest: Revision,
}

pub async fn list(
    client: &std::sync::Arc<Client>,
    home: &Namespace,
    timeout: Period,
    tell: Tell<'_>,
) -> Result<Vec<Summary>, Failure> {
    let mut all = Vec::new();
    for (name, head) in heads(&Api::new(client, timeout.duration(), tell), home).await? {
        match head {
            Ok(head) if head.latest().is_none() && head.inventory.is_some() => {
                tell(crate::Note::Warning(format!(
                    "the addon {name} is deleted, but has kept objects; see: towline addon delete {name} --dry-run"
                )));
            }
            Ok(head) => all.extend(head.latest().map(|latest| Summary {
                name,
                from_hub: head.ordered().is_some(),
                latest: latest.revision.clone(),
            })),
            Err(failure) => tell(crate::Note::Warning(failure.message)),
        }
    }
    Ok(all)
}

impl Addon {
    pub fn missing(&self) -> Failure {
        Failure::failed(format!(
            "there is no addon \"{}\" with an inventory in {}; see: towline addon list",
            self.name, self.home
        ))
    }

    /// For objects that name none. None for an addon that does not exist.
    pub async fn namespace(&self, tell: Tell<'_>) -> Result<Option<Namespace>, Failure> {
        let head = Shelf::new(&Api::of(self, tell), self).read_head().await?;
        Ok(head.and_then(|(head, _)| head.namespace().cloned()))
    }

    /// Those who are used to Helm may mean another addon, of the same name, in the namespace that they give.
    pub async fn check_is_in(&self, given: &Namespace, tell: Tell<'_>) -> Result<(), Failure> {
        let Record { head, inventory, .. } = Shelf::new(&Api::of(self, tell), self).read().await?;
        let holds = |key: &Key| key.namespace.as_deref() == Some(given.as_str());
        match head.namespace().filter(|own| *own != given && !inventory.keys().any(holds)) {
            Some(own) => Err(Failure::input(format!(
                "the addon \"{}\" is in {own}, and has nothing in {given}; a name is one addon in the whole cluster",
                self.name
            ))),
            None => Ok(()),
        }
    }

    /// The oldest first. None for an addon that does not exist.
    pub async fn history(&self, tell: Tell<'_>) -> Result<Vec<Revision>, Failure> {
        let head = Shelf::new(&Api::of(self, tell), self).read_head().await?;
        Ok(head
            .into_iter()
            .flat_map(|(head, _)| head.revisions)
            .map(|stored| stored.revision)
            .collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(head: &str) -> Result<Head, Failure> {
        Head::read(&json!({"data": {"head": BASE64.encode(head)}}))
    }

    #[test]
    fn format_one_stays_readable() {
        let head = r#"{"format": 1, "salt": "0101010101010101", "inventory": {"id": "0202020202020202", "parts": 1}, "isInstalled": true,
            "revisions": [{"revision": 4, "time": "2030-01-01T00:00:00Z", "state": "applied", "namespace": "shop", "objects": 2, "origin": "apply",
                "message": null, "digest": "0303030303030303", "manifests": {"id": "0404040404040404", "parts": 2}}],
            "steward": {"id": "0505050505050505", "edition": {"revision": "0606060606060606", "input": "0707070707070707"}, "hasLeft": false,
                "conduct": {"adopt": false, "recreate": false, "alsoDelete": ["crds"], "drift": "mend", "suspend": false, "whenUnselected": "keep", "timeout": "5m"}},
            "holder": {"run": "0808080808080808", "who": "a", "process": null, "beat": 1}, "writer": null}"#;
        let head = read(head).unwrap();
        assert!(head.latest().unwrap().revision.number == 4 && head.ordered().is_some());
        let entries = r#"[[{"group": "", "kind": "Pod", "namespace": "a", "name": "b"},
            {"resource": {"group": "", "version": "v1", "kind": "Pod", "plural": "pods", "isNamespaced": true}, "uid": "u",
             "intent": "0101010101010101", "settled": {"digest": "0202020202020202", "fields": "0303030303030303"}, "left": true}]]"#;
        let read: Vec<(Key, Entry)> = serde_json::from_str(entries).unwrap();
        assert_eq!(json!(read), entries.parse::<Value>().unwrap());
    }

    #[test]
    fn a_newer_or_damaged_head_is_refused() {
        assert!(read(r#"{"format": 2}"#).unwrap_err().message.contains("newer towline"));
        assert!(read("{").unwrap_err().message.contains("damaged"));
    }
}
