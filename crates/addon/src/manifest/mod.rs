//! Objects as users write them: their identity, and the annotations that towline and Helm define.

pub(crate) mod annotations;
pub(crate) mod crd;
pub(crate) mod duplicates;
pub(crate) mod hook;
pub(crate) mod live;
pub(crate) mod normalize;
pub(crate) mod ownership;
pub(crate) mod restart;
pub(crate) mod validate;

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use towline_api::printable;
use towline_kube::split_api_version;
use towline_runtime::Failure;

/// The identity of an object in a cluster. It has no API version, since an object is the same in every version.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ObjectId {
    /// The API group, which is empty for the core group.
    pub group: String,
    /// The kind as a manifest spells it, such as `Deployment`.
    pub kind: String,
    /// The namespace, or `None` for a cluster-scoped object.
    pub namespace: Option<String>,
    /// The object's `metadata.name`.
    pub name: String,
}

impl ObjectId {
    pub(crate) fn is(&self, group: &str, kind: &str) -> bool {
        self.group == group && self.kind == kind
    }

    pub(crate) fn is_crd(&self) -> bool {
        self.is("apiextensions.k8s.io", "CustomResourceDefinition")
    }
}

impl fmt::Display for ObjectId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.kind.to_lowercase(), self.name)?;
        self.namespace.iter().try_for_each(|namespace| write!(f, " in {namespace}"))
    }
}

/// One object as an addon's source declares it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Manifest {
    /// The whole object, which may be of any kind.
    pub value: Value,
    /// The object's location as `FILE:LINE`, if it was just read from a file.
    pub place: Option<String>,
}

impl From<Value> for Manifest {
    fn from(value: Value) -> Self {
        Self { value, place: None }
    }
}

impl Manifest {
    /// Returns the object's identity, with `namespace` if the manifest names none. The result always has a
    /// namespace, because only a cluster knows which kinds are cluster-scoped.
    pub fn key(&self, namespace: &str) -> ObjectId {
        Self::key_of(&self.value, namespace)
    }

    pub(crate) fn key_of(object: &Value, namespace: &str) -> ObjectId {
        let metadata = &object["metadata"];
        let own = Some(text(&metadata["namespace"])).filter(|own| !own.is_empty());
        ObjectId {
            group: split_api_version(text(&object["apiVersion"])).0.to_owned(),
            kind: text(&object["kind"]).to_owned(),
            namespace: Some(own.unwrap_or(namespace).to_owned()),
            name: text(&metadata["name"]).to_owned(),
        }
    }

    pub(crate) fn annotation(&self, name: &str) -> Option<&str> {
        self.value["metadata"]["annotations"][name].as_str()
    }

    /// Names the object in a message, with its file and line if those are known.
    pub(crate) fn title(&self) -> String {
        let key = ObjectId { namespace: None, ..self.key("") };
        match &self.place {
            Some(place) => format!("{place}: {key}"),
            None => key.to_string(),
        }
    }

    pub(crate) fn invalid(&self, problem: impl fmt::Display) -> Failure {
        Failure::input(printable(&format!("{}: {problem}", self.title()), 2000))
    }

    pub(crate) fn duplicate_of(&self, first: &Self) -> Failure {
        let place = first.place.as_ref().map(|place| format!("; the first is at {place}"));
        self.invalid(format_args!("it is given twice{}", place.unwrap_or_default()))
    }
}

pub(crate) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub(crate) fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// Removes nulls, and the lists and maps that are then empty, so that an unset option leaves no trace.
/// An `emptyDir` is kept. Returns whether anything is left.
pub fn without_nulls(value: &mut Value) -> bool {
    match value {
        Value::Array(all) => {
            all.retain_mut(without_nulls);
            !all.is_empty()
        }
        Value::Object(all) => {
            all.retain(|key, value| without_nulls(value) || key == "emptyDir");
            !all.is_empty()
        }
        other => !other.is_null(),
    }
}

/// Splits a path of keys at its dots, except for those after a backslash.
pub(crate) fn split_path(path: &str) -> Vec<String> {
    path.replace("\\.", "\0").split('.').map(|key| key.replace('\0', ".")).collect()
}
