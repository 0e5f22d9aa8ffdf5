//! The metadata that every object has.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::{Deserialize, Deserializer};

/// An object's `metadata`, for views. It leaves out `managedFields`, and an absent field is empty.
#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    /// The object's name.
    pub name: String,
    /// The object's namespace, unless it is cluster-scoped.
    pub namespace: Option<String>,
    /// The identifier that distinguishes the object from earlier objects of the same name.
    pub uid: String,
    /// The version, which changes with every write.
    pub resource_version: String,
    /// The generation, which changes with every write to the spec.
    pub generation: Option<i64>,
    /// When the object was created.
    pub creation_timestamp: Option<Timestamp>,
    /// The deletion time, which is set once the object is being deleted.
    pub deletion_timestamp: Option<Timestamp>,
    /// The object's labels.
    #[serde(deserialize_with = "null_as_default")]
    pub labels: BTreeMap<String, String>,
    /// The object's annotations.
    #[serde(deserialize_with = "null_as_default")]
    pub annotations: BTreeMap<String, String>,
    /// The finalizers, which must all be removed before the object is.
    #[serde(deserialize_with = "null_as_default")]
    pub finalizers: Vec<String>,
    /// The objects that own this one.
    #[serde(deserialize_with = "null_as_default")]
    pub owner_references: Vec<OwnerReference>,
}

/// One of an object's owners.
#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct OwnerReference {
    /// The owner's `apiVersion`.
    pub api_version: String,
    /// The owner's kind.
    pub kind: String,
    /// The owner's name.
    pub name: String,
    /// The owner's UID.
    pub uid: String,
    /// Whether the owner is the object's controller.
    #[serde(deserialize_with = "null_as_default")]
    pub controller: bool,
}

/// A view of any object that has only its metadata.
#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize)]
pub struct PartialObject {
    /// The object's metadata.
    pub metadata: Metadata,
}

impl Metadata {
    /// Returns the value of a label.
    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels.get(key).map(String::as_str)
    }

    /// Returns the value of an annotation.
    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations.get(key).map(String::as_str)
    }
}

/// Builds the metadata of a new `k8s-openapi` object.
pub fn object_meta(namespace: Option<&str>, name: &str) -> ObjectMeta {
    ObjectMeta {
        namespace: namespace.map(str::to_owned),
        name: Some(name.to_owned()),
        ..ObjectMeta::default()
    }
}

/// Reads `null` as the default value, for `#[serde(deserialize_with)]`. Go writes an empty list or map as
/// `null`.
pub fn null_as_default<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: Deserialize<'de> + Default,
{
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}
