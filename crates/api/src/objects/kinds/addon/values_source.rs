//! Values that each cluster supplies itself, from one of its Secrets or ConfigMaps.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::objects::is_default;
use crate::{Namespace, ObjectName};

/// One key of a Secret or a ConfigMap, which the hub reads in each cluster.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ValuesSource {
    /// The object's kind.
    pub kind: ValuesKind,
    /// The object's name.
    pub name: ObjectName,
    /// The object's namespace. The default is the Addon's `namespace`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<Namespace>,
    /// The key to read. The default is `values.yaml`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub values_key: Option<String>,
    /// The one value that the key sets, as in `db.password`. By default, the key holds a YAML map of values.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target_path: Option<String>,
    /// Skips this entry in a cluster that lacks the object or the key. The default is `false`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub optional: bool,
}

/// The kinds of object that can hold values.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ValuesKind {
    /// The hub never shows its values.
    Secret,
    /// Its values may appear in errors.
    ConfigMap,
}

impl ValuesSource {
    /// Returns the key to read.
    pub fn key(&self) -> &str {
        self.values_key.as_deref().unwrap_or("values.yaml")
    }
}
