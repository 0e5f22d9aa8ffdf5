//! An object of any kind, and how it is read from JSON.

use std::borrow::Cow;
use std::collections::BTreeMap;

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::validation::require_maps;
use super::{Kind, Registered, Spec, Subscription, ValidationError, decode};
use crate::{LabelKey, Labels, ObjectName};

/// The `apiVersion` of every object.
pub const API_VERSION: &str = "towline.dev/v1";
/// Limits an object's size as JSON, once its secrets are redacted.
const MAX_BYTES: usize = 256 << 10;

/// The name, labels and annotations of an object.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Metadata {
    /// The object's name, which is unique within its kind.
    pub name: ObjectName,
    /// Labels for your own use. A Plane's labels also become the labels of its cluster. By default there are
    /// none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub labels: Option<Labels>,
    /// Annotations for your own use. By default there are none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub annotations: Option<BTreeMap<LabelKey, String>>,
}

/// Identifies an object on the hub.
#[derive(
    Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Reference")]
pub struct ObjectReference {
    /// The object's kind.
    pub kind: Kind,
    /// The object's name.
    pub name: ObjectName,
}

impl ObjectReference {
    /// Returns the reference to `object`.
    pub fn to(object: &Object) -> Self {
        Self { kind: object.kind(), name: object.name().clone() }
    }
}

impl std::fmt::Display for ObjectReference {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", self.kind, self.name)
    }
}

/// An object that has passed the validation of its kind.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Object {
    /// The object's name, labels and annotations.
    pub metadata: Metadata,
    /// The object's spec, which also determines its kind.
    pub spec: Spec,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[expect(dead_code, reason = "three fields are here to be allowed, and for the schema")]
pub(super) struct Manifest<S> {
    api_version: String,
    kind: String,
    metadata: Metadata,
    spec: S,
    /// The status that `towline get` adds. An apply ignores it.
    status: Option<Value>,
}

/// Reads and validates an object that is known to be of the kind `R`.
pub(super) fn read_as<R: Registered>(value: &Value) -> Result<Object, ValidationError> {
    R::validate_json(value)?;
    let mut value = Cow::Borrowed(value);
    if R::SPEC_IS_OPTIONAL && value["spec"].is_null() {
        value.to_mut()["spec"] = json!({});
    }
    let Manifest::<R> { metadata, spec, .. } = decode(&value)?;
    spec.validate(&metadata)?;
    Ok(Object { metadata, spec: spec.into() })
}

fn validate_api_version(value: &Value) -> Result<(), ValidationError> {
    let hint = match value["apiVersion"].as_str() {
        Some(API_VERSION) => return Ok(()),
        Some(other) if !other.starts_with("towline") => {
            "; a cluster's own objects are applied with kubectl"
        }
        _ => "",
    };
    Err(ValidationError::at(&["apiVersion"], format!("it must be {API_VERSION}{hint}")))
}

impl Object {
    /// Reads an object of any kind, and validates it by itself.
    pub fn read(value: &Value) -> Result<Self, ValidationError> {
        #[derive(Deserialize)]
        struct TypeMeta {
            kind: Kind,
        }
        validate_api_version(value)?;
        require_maps(value, &[&["metadata"], &["spec"], &["spec", "clusters"]])?;
        let TypeMeta { kind } = decode(value)?;
        let object = (kind.descriptor().read)(value)?;
        if object.clone().redacted().to_json().to_string().len() > MAX_BYTES {
            let problem = format!("the object is over the limit of {} KiB", MAX_BYTES >> 10);
            return Err(ValidationError::at(&[], problem));
        }
        Ok(object)
    }

    /// Returns the object's kind.
    pub fn kind(&self) -> Kind {
        self.spec.kind()
    }

    /// Returns `metadata.name`.
    pub fn name(&self) -> &ObjectName {
        &self.metadata.name
    }

    /// Returns the spec if the object is of the kind `R`.
    pub fn spec_as<R: Registered>(&self) -> Option<&R> {
        R::from_spec(&self.spec)
    }

    /// Returns what the object follows, if it is an Addon or a Repository that follows a source.
    pub fn subscription(&self) -> Option<Subscription<'_>> {
        match &self.spec {
            Spec::Addon(addon) => addon.source.subscription(),
            Spec::Repository(repository) => repository.subscription(),
            _ => None,
        }
    }

    /// Returns whether the object is an Addon or a Repository that is suspended.
    pub fn is_suspended(&self) -> bool {
        match &self.spec {
            Spec::Addon(addon) => addon.suspend,
            Spec::Repository(repository) => repository.suspend,
            _ => false,
        }
    }

    /// Returns the object without its secrets, as the hub shows it and stores it unencrypted.
    #[must_use]
    pub fn redacted(mut self) -> Self {
        self.spec.redact();
        self
    }

    /// Returns the object as a manifest, with no status.
    pub fn to_json(&self) -> Value {
        json!({"apiVersion": API_VERSION, "kind": self.kind(), "metadata": self.metadata, "spec": self.spec})
    }

    /// Returns the object as the hub shows it. The object must be of the kind `R`.
    pub fn to_json_with_status<R: Registered>(&self, status: &R::Status) -> Value {
        debug_assert_eq!(self.kind(), R::KIND);
        let mut value = self.to_json();
        value["status"] = json!(status);
        value
    }
}

impl JsonSchema for Object {
    fn schema_name() -> Cow<'static, str> {
        "Object".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        schemars::json_schema!({"oneOf": Kind::ALL.map(|kind| kind.subschema(generator))})
    }
}
