//! The trait that the spec of every kind implements.

use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{Kind, Metadata, Review, Selector, Spec, Table, ValidationError};
use crate::ObjectName;

/// The spec of a kind, with all that the hub, the client and the CLI need to know about the kind.
///
/// A kind that the hub only stores needs `Status`, `NAME` and `PLURAL`. All else has a default.
pub trait Resource: Serialize + DeserializeOwned + JsonSchema {
    /// What the hub shows under `status`. It is `()` for a kind that has no status.
    type Status: Serialize + DeserializeOwned;

    /// The lower-case name in commands, URLs and the store's keys, such as `grant`.
    const NAME: &str;
    /// The plural of [`Self::NAME`].
    const PLURAL: &str;
    /// How many objects of this kind a hub holds.
    const MAX_OBJECTS: usize = 1000;
    /// Whether a file may leave out `spec`, because every field has a default.
    const SPEC_IS_OPTIONAL: bool = false;
    /// Whether a controller must clean up before a deleted object is removed. Until the controller is done,
    /// the object stays in the store and still needs its dependencies.
    const HAS_FINALIZER: bool = false;
    /// The advice for someone who tries to delete a dependency of an object of this kind.
    const IN_USE_ADVICE: &str = "delete that first, or with it";

    /// Checks the whole object as JSON, for mistakes that serde would accept or explain badly.
    fn validate_json(_object: &Value) -> Result<(), ValidationError> {
        Ok(())
    }

    /// Checks the object by itself.
    fn validate(&self, _metadata: &Metadata) -> Result<(), ValidationError> {
        Ok(())
    }

    /// Lists the objects that this one refers to. They cannot be deleted while this one exists.
    fn dependencies(&self) -> Vec<Dependency<'_>> {
        Vec::new()
    }

    /// Checks an applied object against the others, once its required dependencies are known to exist.
    fn review(&self, _name: &ObjectName, _review: &Review<'_>) -> Vec<ValidationError> {
        Vec::new()
    }

    /// Returns the selector in `spec.clusters`, so that the hub can warn if it selects nothing.
    fn cluster_selector(&self) -> Option<&Selector> {
        None
    }

    /// Replaces each secret by a placeholder. The hub shows what remains, and stores it unencrypted.
    fn redact(&mut self) {}

    /// Builds the table of `towline get KIND`. The objects are JSON, since a newer hub may add fields.
    fn table(objects: &[Value]) -> Table {
        Table::of_fields(objects, [("NAME", "/metadata/name")])
    }

    /// Builds the text of `towline get KIND NAME`.
    fn describe(object: &Value) -> Result<String, serde_json::Error> {
        Ok(Self::table(std::slice::from_ref(object)).to_string())
    }
}

/// A [`Resource`] that is listed in [`kinds`](super::kinds), where a macro implements this trait.
pub trait Registered: Resource + Into<Spec> {
    /// The kind whose spec this type is.
    const KIND: Kind;

    /// Returns the spec if it is of this kind.
    fn from_spec(spec: &Spec) -> Option<&Self>;
}

/// An object that another object refers to by name.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Dependency<'a> {
    /// The kind of the object that is referred to.
    pub kind: Kind,
    /// The name of the object that is referred to.
    pub name: &'a str,
    /// The field of `spec` that holds the name.
    pub field: &'static str,
    /// Whether an apply is refused while the dependency is missing. Otherwise the hub only warns.
    pub is_required: bool,
}
