//! Taking over an object's fields from the tool that deployed it, so that fields which the addon drops
//! are removed.

use http::StatusCode;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{FieldsV1, ManagedFieldsEntry, ObjectMeta};
use serde_json::{Value, json};

use super::run::ApplyRun;
use super::write::apply_path;
use crate::api::Verb;
use crate::api::response::ApiResponse;
use crate::error::Error;
use crate::manifest::duplicates;
use crate::manifest::live::{LiveObject, MetadataOnly, is_own_manager};
use crate::manifest::ownership::{FIELD_MANAGER, INTERIM_MANAGER};
use crate::plan::desired::DesiredObject;

const FORMER_MANAGERS: [&str; 9] = [
    "kubectl-client-side-apply",
    "kubectl",
    "kubectl-last-applied",
    "helm",
    "kustomize-controller",
    "helm-controller",
    "argocd-controller",
    "before-first-apply",
    INTERIM_MANAGER,
];

/// Whether this manager deployed the object before towline. A write through a subresource, such as
/// `kubectl scale`, is not a deployment.
pub(crate) fn is_former_manager(entry: &ManagedFieldsEntry) -> bool {
    FORMER_MANAGERS.contains(&entry.manager.as_deref().unwrap_or_default())
        && entry.subresource.is_none()
}

fn merge_field_sets(fields: &mut Value, more: &Value) {
    for (key, inner) in more.as_object().into_iter().flatten() {
        match fields.get_mut(key) {
            // An empty set stands for the field itself. Beside other members, that is spelt ".".
            Some(own) if *own != *inner => {
                let is_leaf = |set: &Value| set.as_object().is_some_and(serde_json::Map::is_empty);
                if is_leaf(own) || is_leaf(inner) {
                    own["."] = json!({});
                }
                merge_field_sets(own, inner);
            }
            _ => fields[key] = inner.clone(),
        }
    }
}

/// Merges the managers that `is_chosen` selects into towline's entry. Returns `None` if it selects none.
fn with_fields_transferred(
    managers: Vec<ManagedFieldsEntry>,
    is_chosen: fn(&ManagedFieldsEntry) -> bool,
) -> Option<Vec<ManagedFieldsEntry>> {
    let version = managers.iter().find(|entry| is_chosen(entry))?.api_version.clone();
    let (taken, mut others): (Vec<_>, Vec<_>) = managers.into_iter().partition(|entry| {
        is_own_manager(entry) || is_chosen(entry) && entry.api_version == version
    });
    let mut fields = json!({});
    for entry in taken.iter().filter(|entry| entry.api_version == version) {
        entry.fields_v1.iter().for_each(|more| merge_field_sets(&mut fields, &more.0));
    }
    others.push(ManagedFieldsEntry {
        manager: Some(FIELD_MANAGER.to_owned()),
        operation: Some("Apply".to_owned()),
        api_version: version,
        fields_type: Some("FieldsV1".to_owned()),
        fields_v1: Some(FieldsV1(fields)),
        ..ManagedFieldsEntry::default()
    });
    Some(others)
}

impl ApplyRun<'_> {
    /// Takes over the former managers' fields, and returns whether it did. If the API server would refuse
    /// the apply, the fields stay with their managers.
    pub(super) async fn take_field_ownership(
        &self,
        desired: &DesiredObject,
        live: &LiveObject,
        object: &Value,
    ) -> Result<bool, Error> {
        let path = apply_path(desired, FIELD_MANAGER, true);
        if !self.api.metadata().write(Verb::Apply, &path, object).await?.is_ok() {
            return Ok(false);
        }
        self.transfer_fields(desired, live, is_former_manager).await.map(|()| true)
    }

    /// Transfers to towline the fields of the managers that `is_chosen` selects.
    pub(super) async fn transfer_fields(
        &self,
        desired: &DesiredObject,
        live: &LiveObject,
        is_chosen: fn(&ManagedFieldsEntry) -> bool,
    ) -> Result<(), Error> {
        let api = self.api.metadata();
        let mut attempts = self.api.attempts();
        let is_same = |current: &MetadataOnly| current.metadata.uid.as_ref() == Some(&live.uid.0);
        while let Some(MetadataOnly { metadata }) = api.get(&desired.path()).await?.filter(is_same)
        {
            let managed_fields =
                with_fields_transferred(metadata.managed_fields.unwrap_or_default(), is_chosen);
            if managed_fields.is_none() {
                break;
            }
            let resource_version = metadata.resource_version;
            let patch = MetadataOnly {
                metadata: ObjectMeta { resource_version, managed_fields, ..ObjectMeta::default() },
            };
            let path = format!("{}?fieldManager={FIELD_MANAGER}", desired.path());
            match api.write(Verb::Merge, &path, &patch).await? {
                response if response.code == StatusCode::CONFLICT => {
                    api.wait_to_retry(&mut attempts, "it keeps changing").await?
                }
                response => return Ok(response.check()?),
            }
        }
        Ok(())
    }

    /// Adopts an object without applying it. An apply would merge the live object's duplicate list items,
    /// and so restart its pods. If the spec would not change otherwise, this only patches the object's
    /// metadata, and returns the patched object.
    pub(super) async fn adopt_as_it_is(
        &self,
        desired: &DesiredObject,
        live: &LiveObject,
        object: &Value,
    ) -> Result<Option<ApiResponse>, Error> {
        let tried =
            self.api.write(Verb::Apply, &apply_path(desired, FIELD_MANAGER, true), object).await?;
        let mut current: Value = self.api.get(&desired.path()).await?.unwrap_or_default();
        if !duplicates::merge(&mut current)
            || !tried.decode::<Value>().is_ok_and(|tried| tried["spec"] == current["spec"])
        {
            return Ok(None);
        }
        let api = self.api.metadata();
        let path = format!("{}?fieldManager={INTERIM_MANAGER}", desired.path());
        let metadata_patch = json!({"metadata": object["metadata"]});
        if !api.write(Verb::Merge, &path, &metadata_patch).await?.is_ok() {
            return Ok(None);
        }
        self.transfer_fields(desired, live, is_former_manager).await?;
        api.read(&desired.path()).await.map(Some)
    }
}
