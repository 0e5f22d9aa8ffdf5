//! Where an addon's inventory and history are kept: in Secrets of its cluster.
//!
//! One small Secret, the head, names all the others, which never change. So one write with a
//! precondition moves from one whole state to the next. The head is also the lock.

mod blob;
mod head;
mod listing;
mod lock;

use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;
use serde_json::{Value, json};
use towline_api::{AddonName, Namespace};
use towline_kube::Resource;
use towline_runtime::Failure;

pub(crate) use self::head::{Head, Steward, Stored};
pub use self::head::{Revision, RevisionState};
pub(crate) use self::listing::heads;
pub use self::listing::{Summary, list};
use crate::api::{Api, Reply, Verb};
use crate::inventory::{Entry, Inventory};
use crate::manifest::text;
use crate::{Addon, Key, Manifest};

const HEAD_TYPE: &str = "towline.dev/addon";
const PART_TYPE: &str = "towline.dev/addon-part";
/// On the head and its parts.
const LABEL: &str = "towline.dev/inventory";
pub(crate) const MAX_REVISIONS: usize = 10;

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
                return Ok(Record {
                    head: Head::new(),
                    version: None,
                    inventory: Inventory::new(),
                });
            };
            let entries = match &head.inventory {
                Some(blob) => self.load::<Vec<(Key, Entry)>>(blob).await?,
                None => Some(Vec::new()),
            };
            match entries {
                Some(entries) => {
                    let mut inventory: Inventory = entries.into_iter().collect();
                    if head.steward.as_ref().is_some_and(|steward| steward.was_ready) {
                        let jobs = inventory.iter_mut().filter(|(key, _)| key.is("batch", "Job"));
                        jobs.for_each(|(_, entry)| entry.is_complete = true);
                    }
                    return Ok(Record { head, version: Some(version), inventory });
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
