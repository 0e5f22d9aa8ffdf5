//! The label and the annotations that towline puts on an object, and those that users set for it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use towline_api::{AddonName, Namespace};

use super::{ObjectId, split_path, text};

pub(crate) const FIELD_MANAGER: &str = "towline";
/// The field manager of a write that has to precede an apply. Its fields are then transferred to towline.
pub(crate) const INTERIM_MANAGER: &str = "towline-strategy";
const HELM_RESOURCE_POLICY: &str = "helm.sh/resource-policy";
/// The label that names an object's addon. It narrows watches and lists, and is no proof of ownership.
pub(crate) const LABEL: &str = "towline.dev/addon";
pub(crate) const OWNER: &str = "towline.dev/owner";
pub(crate) const NONCE: &str = "towline.dev/nonce";
pub(crate) const DIGEST: &str = "towline.dev/digest";
pub(crate) const PRUNE: &str = "towline.dev/prune";
pub(crate) const INITIAL: &str = "towline.dev/initial";
pub(crate) const RECREATE: &str = "towline.dev/recreate";
/// An object with this annotation is left as it is if it exists and is not the addon's.
pub(crate) const SHARED: &str = "towline.dev/shared";

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct Uid(pub(crate) String);

/// An addon's identity in owner annotations: the namespace of its inventory, and its name.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct AddonId(String);

impl AddonId {
    pub(crate) fn new(inventory_namespace: &Namespace, addon: &AddonName) -> Self {
        Self(format!("{inventory_namespace}/{addon}"))
    }

    pub(crate) fn has_inventory_in(&self, namespace: &str) -> bool {
        self.0.split('/').next() == Some(namespace)
    }

    /// Returns the owner annotation for an object. It names the object too, so it is invalid on any copy.
    pub(crate) fn annotation_for(
        &self,
        ObjectId { group, kind, namespace, name }: &ObjectId,
    ) -> String {
        format!("{} {group}/{kind}/{}/{name}", self.0, namespace.as_deref().unwrap_or_default())
    }

    /// Returns the addon that an owner annotation names, if the annotation is valid for this object.
    /// An addon whose inventory is in another namespace is returned as `NAMESPACE/NAME`.
    pub(crate) fn addon_named_in<'a>(
        &self,
        annotation: &'a str,
        key: &ObjectId,
    ) -> Option<&'a str> {
        let (owner, _) = annotation.split_once(' ')?;
        let short = owner
            .split_once('/')
            .filter(|(inventory_namespace, _)| self.has_inventory_in(inventory_namespace))
            .map(|(_, name)| name);
        (Self(owner.to_owned()).annotation_for(key) == annotation).then_some(short.unwrap_or(owner))
    }
}

/// What an annotation asks for an object that leaves its addon.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum PrunePolicy {
    Keep(&'static str),
    Release,
    Delete,
}

impl PrunePolicy {
    /// Reads the policy from an object's annotations. An unknown value keeps the object.
    pub(crate) fn of(annotations: &BTreeMap<String, String>) -> Option<Self> {
        match annotations.get(PRUNE).map(String::as_str) {
            Some("release") => Some(Self::Release),
            Some("delete") => Some(Self::Delete),
            Some(_) => Some(Self::Keep(PRUNE)),
            None => annotations
                .get(HELM_RESOURCE_POLICY)
                .is_some_and(|policy| policy == "keep")
                .then_some(Self::Keep(HELM_RESOURCE_POLICY)),
        }
    }
}

/// Returns the paths of the fields that the object's annotation says are set only at creation.
pub(crate) fn initial_fields(object: &Value) -> Vec<Vec<String>> {
    parse_initial_fields(text(&object["metadata"]["annotations"][INITIAL]))
}

pub(super) fn parse_initial_fields(annotation: &str) -> Vec<Vec<String>> {
    let paths = annotation.split(',').map(str::trim);
    paths.filter(|path| !path.is_empty()).map(split_path).collect()
}

/// Removes towline's label and ownership annotations from an object.
pub(crate) fn remove_ownership_metadata(object: &mut Value) {
    for (map, keys) in [("annotations", &[OWNER, NONCE, DIGEST, SHARED][..]), ("labels", &[LABEL])]
    {
        let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) else {
            return;
        };
        let left = metadata.get_mut(map).and_then(Value::as_object_mut).map(|entries| {
            entries.retain(|key, _| !keys.contains(&&**key));
            entries.len()
        });
        if left.is_none_or(|left| left == 0) {
            metadata.remove(map);
        }
    }
}
