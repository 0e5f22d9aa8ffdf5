//! Storing an addon's inventory and history in Secrets of its cluster.
//!
//! One small Secret, the head, names all the others, which never change. So a single write with a
//! precondition moves from one consistent state to the next. The head is also the lock.

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::{Value, json};
use towline_api::{AddonName, Namespace};
use towline_kube::{Resource, object_meta};

use super::head::{HEAD_KEY, Head, StoredRevision};
use super::{Entry, Inventory};
use crate::addon::Addon;
use crate::api::response::ApiResponse;
use crate::api::{ApiSession, Verb};
use crate::error::{Error, InventoryError};
use crate::manifest::{Manifest, ObjectId};
use crate::reason::ApiError;

pub(super) const HEAD_TYPE: &str = "towline.dev/addon";
pub(super) const PART_TYPE: &str = "towline.dev/addon-part";
/// The label that names the addon on its head and its parts.
pub(super) const INVENTORY_LABEL: &str = "towline.dev/inventory";
pub(crate) const MAX_REVISIONS: usize = 10;

/// A snapshot of what a cluster stores about one addon.
#[derive(Clone)]
pub(crate) struct InventoryRecord {
    pub(crate) head: Head,
    /// The resource version of the head's Secret, or `None` if there is no head yet.
    pub(super) version: Option<String>,
    pub(crate) inventory: Inventory,
}

#[derive(Clone)]
pub(crate) struct InventoryStore<'a> {
    pub(super) api: ApiSession<'a>,
    pub(super) addon: &'a Addon,
}

pub(super) fn secrets() -> Resource {
    Resource::of::<Secret>()
}

pub(super) fn head_name(addon: &AddonName) -> String {
    format!("towline.addon.{addon}")
}

impl InventoryRecord {
    pub(crate) fn exists(&self) -> bool {
        self.version.is_some()
    }

    pub(crate) fn is_locked(&self) -> bool {
        self.head.holder.is_some()
    }
}

impl<'a> InventoryStore<'a> {
    pub(crate) fn new(api: &ApiSession<'a>, addon: &'a Addon) -> Self {
        Self { api: api.unfenced(), addon }
    }

    pub(super) fn path(&self, name: &str) -> String {
        secrets().path_of(Some(self.addon.inventory_namespace.as_str()), name)
    }

    pub(super) fn secret(
        &self,
        name: &str,
        secret_type: &str,
        key: &str,
        bytes: Vec<u8>,
    ) -> Secret {
        let labels = [(INVENTORY_LABEL.to_owned(), self.addon.name.to_string())];
        Secret {
            metadata: ObjectMeta { labels: Some(labels.into()), ..object_meta(None, name) },
            type_: Some(secret_type.to_owned()),
            data: Some([(key.to_owned(), ByteString(bytes))].into()),
            ..Secret::default()
        }
    }

    pub(super) fn access_error(&self, source: ApiError) -> Error {
        access_error(&self.addon.inventory_namespace, source)
    }

    /// Returns the head with the resource version of its Secret.
    pub(super) async fn read_head(&self) -> Result<Option<(Head, String)>, Error> {
        let response = self.api.read(&self.path(&head_name(&self.addon.name))).await?;
        if response.is_absence() {
            return Ok(None);
        }
        let secret: Secret = response.decode().map_err(|source| self.access_error(source))?;
        Ok(Some((Head::read(&secret)?, secret.metadata.resource_version.unwrap_or_default())))
    }

    /// Replaces the head only if it is still at `version`. With no `version`, this creates the head.
    pub(super) async fn write_head(
        &self,
        head: &Head,
        version: Option<&str>,
    ) -> Result<ApiResponse, Error> {
        let name = head_name(&self.addon.name);
        let mut secret =
            self.secret(&name, HEAD_TYPE, HEAD_KEY, json!(head).to_string().into_bytes());
        let Some(version) = version else {
            return self
                .api
                .metadata()
                .write(
                    Verb::Create,
                    &secrets().path(Some(self.addon.inventory_namespace.as_str())),
                    &secret,
                )
                .await;
        };
        secret.metadata.resource_version = Some(version.to_owned());
        self.api.metadata().write(Verb::Replace, &self.path(&name), &secret).await
    }

    pub(crate) async fn read(&self) -> Result<InventoryRecord, Error> {
        let mut missed = None;
        loop {
            let Some((head, version)) = self.read_head().await? else {
                return Ok(InventoryRecord {
                    head: Head::new(),
                    version: None,
                    inventory: Inventory::new(),
                });
            };
            let entries = match &head.inventory {
                Some(blob) => self.load_blob::<Vec<(ObjectId, Entry)>>(blob).await?,
                None => Some(Vec::new()),
            };
            match entries {
                Some(entries) => {
                    let mut inventory: Inventory = entries.into_iter().collect();
                    if head.hub_owner.as_ref().is_some_and(|hub_owner| hub_owner.was_ready) {
                        let jobs = inventory.iter_mut().filter(|(key, _)| key.is("batch", "Job"));
                        jobs.for_each(|(_, entry)| entry.is_complete = true);
                    }
                    return Ok(InventoryRecord { head, version: Some(version), inventory });
                }
                None if missed == head.inventory => return Err(self.missing_part("inventory")),
                // Another run may have just replaced the blob, so the head is read again.
                None => missed = head.inventory,
            }
        }
    }

    pub(crate) async fn is_unchanged(&self, record: &InventoryRecord) -> Result<bool, Error> {
        Ok(self.read_head().await?.map(|(_, version)| version) == record.version)
    }

    /// Reads the record and the latest revision, and fails if the addon does not exist.
    pub(crate) async fn read_installed(&self) -> Result<(InventoryRecord, StoredRevision), Error> {
        let record = self.read().await?;
        let latest = record.head.latest().cloned().ok_or_else(|| self.addon.not_found_error())?;
        Ok((record, latest))
    }

    fn missing_part(&self, content: &'static str) -> Error {
        InventoryError::MissingPart {
            namespace: self.addon.inventory_namespace.clone(),
            head: head_name(&self.addon.name),
            content,
        }
        .into()
    }

    pub(crate) async fn manifests(&self, stored: &StoredRevision) -> Result<Vec<Manifest>, Error> {
        let values: Vec<Value> =
            self.load_blob(&stored.manifests).await?.ok_or_else(|| self.missing_part("history"))?;
        Ok(values.into_iter().map(Manifest::from).collect())
    }
}

pub(super) fn access_error(namespace: &Namespace, source: ApiError) -> Error {
    Error::InventoryAccess { namespace: namespace.clone(), source }
}
