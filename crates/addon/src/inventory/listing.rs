//! Queries that need only the stored records of addons, and none of their objects.

use futures_util::future::LocalBoxFuture;
use k8s_openapi::api::core::v1::Secret;
use serde::Serialize;
use towline_api::{AddonName, Namespace, Period};
use towline_kube::{Client, Collection};
use towline_runtime::Failure;

use super::head::{Head, Revision};
use super::store::{
    HEAD_TYPE, INVENTORY_LABEL, InventoryRecord, InventoryStore, access_error, head_name, secrets,
};
use crate::addon::Addon;
use crate::api::ApiSession;
use crate::change::{ApplyEvent, EventSink};
use crate::error::{Error, InventoryError};
use crate::manifest::ObjectId;

/// Lists every addon that has a head in `inventory_namespace`, sorted by name.
pub(crate) async fn list_heads(
    api: &ApiSession<'_>,
    inventory_namespace: &Namespace,
) -> Result<Vec<(AddonName, Result<Head, InventoryError>)>, Error> {
    let mut found = std::collections::BTreeMap::new();
    let visit = |secret: Secret| {
        let label = secret.metadata.labels.as_ref().and_then(|labels| labels.get(INVENTORY_LABEL));
        let name = label.and_then(|name| name.parse().ok());
        let name = name.filter(|name| secret.metadata.name == Some(head_name(name)));
        found.extend(name.map(|name| (name, Head::read(&secret))));
    };
    let collection =
        Collection::of(secrets(), Some(inventory_namespace.as_str())).with_field("type", HEAD_TYPE);
    api.list(&collection, visit)
        .await?
        .map_err(|refusal| access_error(inventory_namespace, refusal))?;
    Ok(found.into_iter().collect())
}

/// An addon and its latest revision.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct AddonSummary {
    /// The addon's name.
    pub name: AddonName,
    /// Whether a hub's agent reconciles the addon.
    pub from_hub: bool,
    /// The latest revision, whether or not it was applied.
    #[serde(flatten)]
    pub latest: Revision,
}

/// Lists the addons with an inventory in `inventory_namespace`, sorted by name.
/// An unreadable head, or a deleted addon that has kept objects, is emitted as a warning.
pub fn list<'a>(
    client: &'a std::sync::Arc<Client>,
    inventory_namespace: &'a Namespace,
    timeout: Period,
    emit: EventSink<'a>,
) -> LocalBoxFuture<'a, Result<Vec<AddonSummary>, Failure>> {
    Box::pin(async move {
        let mut all = Vec::new();
        for (name, head) in
            list_heads(&ApiSession::new(client, timeout.duration(), emit), inventory_namespace)
                .await?
        {
            match head {
                Ok(head) if head.latest().is_none() && head.inventory.is_some() => {
                    emit(ApplyEvent::Warning(format!(
                        "the addon {name} is deleted, but has kept objects; see: towline addon delete {name} --dry-run"
                    )));
                }
                Ok(head) => all.extend(head.latest().map(|latest| AddonSummary {
                    name,
                    from_hub: head.active_hub_owner().is_some(),
                    latest: latest.revision.clone(),
                })),
                Err(error) => emit(ApplyEvent::Warning(error.to_string())),
            }
        }
        Ok(all)
    })
}

impl Addon {
    /// Returns the failure which says that this addon does not exist.
    pub fn not_found_error(&self) -> Failure {
        Failure::failed(format!(
            "there is no addon \"{}\" with an inventory in {}; see: towline addon list",
            self.name, self.inventory_namespace
        ))
    }

    /// Returns the namespace for objects that name none, or `None` if the addon does not exist.
    pub fn namespace<'a>(
        &'a self,
        emit: EventSink<'a>,
    ) -> LocalBoxFuture<'a, Result<Option<Namespace>, Failure>> {
        Box::pin(async move {
            let head = InventoryStore::new(&ApiSession::of(self, emit), self).read_head().await?;
            Ok(head.and_then(|(head, _)| head.namespace().cloned()))
        })
    }

    /// Fails if the addon is in another namespace than `given`, and has no object in `given`.
    /// Helm's names are per namespace, so a user who is used to Helm may mean another addon of the same name.
    pub fn check_namespace<'a>(
        &'a self,
        given: &'a Namespace,
        emit: EventSink<'a>,
    ) -> LocalBoxFuture<'a, Result<(), Failure>> {
        Box::pin(async move {
            let InventoryRecord { head, inventory, .. } =
                InventoryStore::new(&ApiSession::of(self, emit), self).read().await?;
            let holds = |key: &ObjectId| key.namespace.as_deref() == Some(given.as_str());
            match head.namespace().filter(|own| *own != given && !inventory.keys().any(holds)) {
                Some(own) => Err(Failure::input(format!(
                    "the addon \"{}\" is in {own}, and has nothing in {given}; a name is one addon in the whole cluster",
                    self.name
                ))),
                None => Ok(()),
            }
        })
    }

    /// Returns the stored revisions, oldest first. The list is empty if the addon does not exist.
    pub fn history<'a>(
        &'a self,
        emit: EventSink<'a>,
    ) -> LocalBoxFuture<'a, Result<Vec<Revision>, Failure>> {
        Box::pin(async move {
            let head = InventoryStore::new(&ApiSession::of(self, emit), self).read_head().await?;
            Ok(head
                .into_iter()
                .flat_map(|(head, _)| head.revisions)
                .map(|stored| stored.revision)
                .collect())
        })
    }
}
