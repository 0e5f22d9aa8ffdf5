//! What a live object's metadata shows about its owner and about edits to it.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ManagedFieldsEntry, ObjectMeta};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use towline_api::{Fingerprint, Nonce};

use super::ownership;
use super::ownership::{FIELD_MANAGER, PrunePolicy, Uid, parse_initial_fields};

/// A view of any object, or a patch for one, that has its whole metadata and nothing else.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct MetadataOnly {
    pub(crate) metadata: ObjectMeta,
}

impl MetadataOnly {
    /// Reads the metadata of an object that the API server has returned whole.
    pub(crate) fn of(object: &Value) -> Self {
        Self::deserialize(object).unwrap_or_default()
    }
}

/// An object in the cluster, as described by its metadata alone.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct LiveObject {
    pub(crate) uid: Uid,
    pub(crate) version: String,
    /// The value of the owner annotation.
    pub(crate) owner: Option<String>,
    pub(crate) nonce: Option<Nonce>,
    /// The digest of the manifest that was last applied.
    pub(crate) digest: Option<Fingerprint>,
    /// The fingerprint of the set of fields that towline owns, except `spec.replicas` and the initial fields.
    /// Changing or removing a field takes it out of the set, while defaults and mutating webhooks never do.
    /// So drift can be detected without comparing any value.
    pub(crate) fields: Fingerprint,
    pub(crate) owns_replicas: bool,
    pub(crate) prune_policy: Option<PrunePolicy>,
    pub(crate) is_deleting: bool,
    pub(crate) is_hook: bool,
    /// The manager that last wrote to the object, if that was after towline.
    pub(crate) editor: Option<String>,
}

pub(crate) fn is_own_manager(entry: &ManagedFieldsEntry) -> bool {
    entry.manager.as_deref() == Some(FIELD_MANAGER)
        && is_apply(entry)
        && entry.subresource.is_none()
}

pub(crate) fn is_apply(entry: &ManagedFieldsEntry) -> bool {
    entry.operation.as_deref() == Some("Apply")
}

/// Removes a field from a set, with the maps that this leaves empty. Returns whether the set had the field.
fn take_field(set: &mut Value, path: &[String]) -> bool {
    let (Some((first, rest)), Some(fields)) = (path.split_first(), set.as_object_mut()) else {
        return false;
    };
    let key = format!("f:{first}");
    let Some(inner) = fields.get_mut(&key) else { return false };
    let was_there = rest.is_empty() || take_field(inner, rest);
    if rest.is_empty() || inner.as_object().is_some_and(serde_json::Map::is_empty) {
        fields.remove(&key);
    }
    was_there
}

impl From<MetadataOnly> for LiveObject {
    fn from(MetadataOnly { metadata }: MetadataOnly) -> Self {
        let annotations = metadata.annotations.unwrap_or_default();
        let annotation = |name: &str| annotations.get(name).map_or("", String::as_str);
        let mut managers = metadata.managed_fields.unwrap_or_default();
        let own = managers.iter().position(is_own_manager);
        let own = own.map(|index| managers.remove(index)).unwrap_or_default();
        let mut fields = own.fields_v1.map(|fields| fields.0).unwrap_or_default();
        let owns_replicas = take_field(&mut fields, &["spec".to_owned(), "replicas".to_owned()]);
        for path in parse_initial_fields(annotation(ownership::INITIAL)) {
            take_field(&mut fields, &path);
        }
        // The entry for a write to the `scale` subresource has no time.
        let editor = managers
            .into_iter()
            .filter(|entry| {
                !is_own_manager(entry) && entry.subresource.as_deref() != Some("status")
            })
            .filter(|entry| entry.time.is_none() || entry.time >= own.time)
            .max_by_key(|entry| entry.time.clone());
        Self {
            uid: Uid(metadata.uid.unwrap_or_default()),
            version: metadata.resource_version.unwrap_or_default(),
            owner: annotations.get(ownership::OWNER).cloned(),
            nonce: annotation(ownership::NONCE).parse().ok(),
            digest: annotation(ownership::DIGEST).parse().ok(),
            fields: towline_pki::fingerprint(fields.to_string().as_bytes()),
            owns_replicas,
            prune_policy: PrunePolicy::of(&annotations),
            is_deleting: metadata.deletion_timestamp.is_some(),
            is_hook: annotations.contains_key("helm.sh/hook"),
            editor: editor.and_then(|entry| entry.manager),
        }
    }
}

impl LiveObject {
    pub(crate) fn of(object: &Value) -> Self {
        MetadataOnly::of(object).into()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Inventories store this fingerprint, so the text that it is made from must never change.
    #[test]
    fn the_fields_fingerprint_leaves_out_replicas_and_initial_fields() {
        let fields =
            json!({"f:spec": {"f:replicas": {}, "f:b": {}, "f:a": {}}, "f:data": {"f:k": {}}});
        let live = LiveObject::of(&json!({"metadata": {
            "annotations": {"towline.dev/initial": "data.k"},
            "managedFields": [
                {"manager": "earlier", "operation": "Update", "time": "2030-01-01T00:00:00Z"},
                {"manager": "towline", "operation": "Apply", "time": "2030-01-02T00:00:00Z", "fieldsV1": fields},
                {"manager": "kubectl-edit", "operation": "Update", "time": "2030-01-03T00:00:00Z"},
                {"manager": "kubelet", "subresource": "status", "time": "2030-01-04T00:00:00Z"},
            ],
        }}));
        assert_eq!(live.fields, towline_pki::fingerprint(br#"{"f:spec":{"f:a":{},"f:b":{}}}"#));
        assert!(live.owns_replicas);
        assert_eq!(live.editor.as_deref(), Some("kubectl-edit"));
        assert_eq!(LiveObject::of(&json!({})).fields, towline_pki::fingerprint(b"null"));
    }
}
