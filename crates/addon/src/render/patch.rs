//! Overriding any field of a rendered object.

use serde_json::Value;
use towline_api::{closest_match, printable};
use towline_runtime::Failure;

use crate::manifest::validate::{ValidationError, validate_object};
use crate::manifest::{Manifest, ObjectId, text};
use crate::source::overrides::Patch;

const DIRECTIVE: &str = "$patch";
const OPERATIONS: &str = "jsonPatch";
/// The fields that identify a list's items. A volume may be mounted twice, so its path comes before its name.
const ITEM_KEYS: [&str; 4] = ["mountPath", "name", "containerPort", "port"];

#[derive(Debug, thiserror::Error)]
enum PatchError {
    #[error("a patch needs the kind and the metadata.name of its object")]
    NoTarget,
    #[error("{0} is not known; use {DIRECTIVE}: delete, {DIRECTIVE}: replace, or {OPERATIONS}")]
    UnknownDirective(String),
    #[error("the patch is for {target}, which the addon does not have{}", match near {
        Some(near) if near == target => "; check its namespace and apiVersion".to_owned(),
        Some(near) => format!("; did you mean {near}?"),
        None => String::new(),
    })]
    NoMatch { target: String, near: Option<String> },
    #[error("there is no item with the {key} {value} to delete")]
    NoItem { key: &'static str, value: Value },
    #[error("{OPERATIONS} must be a list of operations, each with an op and a path")]
    MalformedOperations,
    #[error("in {OPERATIONS}, {0}")]
    Operation(#[from] json_patch::PatchError),
    #[error("after this patch, {0}")]
    InvalidResult(#[from] ValidationError),
}

fn without_directives(value: &Value) -> Value {
    match value {
        Value::Object(fields) => fields
            .iter()
            .filter(|(key, inner)| {
                *key != DIRECTIVE && !inner.is_null() && inner[DIRECTIVE] != "delete"
            })
            .map(|(key, inner)| (key.clone(), without_directives(inner)))
            .collect(),
        Value::Array(items) => items
            .iter()
            .filter(|item| item[DIRECTIVE] != "delete" && !replaces_its_list(item))
            .map(without_directives)
            .collect(),
        other => other.clone(),
    }
}

fn replaces_its_list(item: &Value) -> bool {
    item[DIRECTIVE] == "replace" && item.as_object().is_some_and(|fields| fields.len() == 1)
}

fn unknown_directive(value: &Value) -> Option<String> {
    match value {
        Value::Object(fields) => fields.iter().find_map(|(key, inner)| match &**key {
            DIRECTIVE if inner != "delete" && inner != "replace" => {
                Some(format!("{DIRECTIVE}: {inner}"))
            }
            "$retainKeys" => Some(key.clone()),
            _ if key.starts_with("$setElementOrder")
                || key.starts_with("$deleteFromPrimitiveList") =>
            {
                Some(key.clone())
            }
            _ => unknown_directive(inner),
        }),
        Value::Array(items) => items.iter().find_map(unknown_directive),
        _ => None,
    }
}

fn merge(base: &mut Value, patch: &Value) -> Result<(), PatchError> {
    match (&mut *base, patch) {
        (Value::Object(fields), Value::Object(more)) if patch[DIRECTIVE] != "replace" => {
            for (key, value) in more {
                match fields.get_mut(key) {
                    _ if value.is_null() || value[DIRECTIVE] == "delete" => {
                        drop(fields.remove(key))
                    }
                    Some(field) => merge(field, value)?,
                    None => drop(fields.insert(key.clone(), without_directives(value))),
                }
            }
        }
        (Value::Array(items), Value::Array(more)) if !more.is_empty() => {
            let Some(key) =
                ITEM_KEYS.into_iter().find(|key| more.iter().all(|item| !item[key].is_null()))
            else {
                *base = without_directives(patch);
                return Ok(());
            };
            // A port that has a name may also be known by its number.
            let key = ITEM_KEYS
                .into_iter()
                .find(|key| items.iter().chain(more).all(|item| !item[key].is_null()))
                .unwrap_or(key);
            for item in more {
                // One number may be a TCP port and a UDP port.
                let has_its_protocol = |own: &Value| {
                    key == "name"
                        || item["protocol"].as_str().is_none_or(|protocol| {
                            own["protocol"].as_str().unwrap_or("TCP") == protocol
                        })
                };
                match (
                    items.iter().position(|own| own[key] == item[key] && has_its_protocol(own)),
                    item[DIRECTIVE] == "delete",
                ) {
                    (Some(index), true) => drop(items.remove(index)),
                    (Some(index), false) => merge(&mut items[index], item)?,
                    (None, true) => {
                        return Err(PatchError::NoItem { key, value: item[key].clone() });
                    }
                    (None, false) => items.push(without_directives(item)),
                }
            }
        }
        _ => *base = without_directives(patch),
    }
    Ok(())
}

impl Patch {
    /// Applies the patch, and fails if it matches no object. A patch with no namespace matches in every
    /// namespace.
    pub(super) fn apply(
        &self,
        manifests: &mut Vec<Manifest>,
        namespace: &str,
    ) -> Result<(), Failure> {
        self.apply_to_matches(manifests, namespace).map_err(|error| {
            Failure::input(format!("{}: {}", self.place, printable(&error.to_string(), 500)))
        })
    }

    fn apply_to_matches(
        &self,
        manifests: &mut Vec<Manifest>,
        namespace: &str,
    ) -> Result<(), PatchError> {
        let target_id = Manifest::key_of(&self.value, "");
        if target_id.kind.is_empty() || target_id.name.is_empty() {
            return Err(PatchError::NoTarget);
        }
        if let Some(directive) = unknown_directive(&self.value) {
            return Err(PatchError::UnknownDirective(directive));
        }
        let is_match = |manifest: &Manifest| {
            text(&manifest.value["metadata"]["name"]) == target_id.name && {
                let key = manifest.key(namespace);
                key.kind == target_id.kind
                    && (self.value["apiVersion"].is_null() || key.group == target_id.group)
                    && (target_id.namespace.as_deref() == Some("")
                        || key.namespace == target_id.namespace)
            }
        };
        if !manifests.iter().any(is_match) {
            let title = |key: ObjectId| format!("{}/{}", key.kind, key.name);
            let known: Vec<String> =
                manifests.iter().map(|manifest| title(manifest.key(""))).collect();
            let target = title(target_id.clone());
            let near = closest_match(&target, known.iter().map(String::as_str))
                .map(|near| near.to_string());
            return Err(PatchError::NoMatch { target, near });
        }
        if self.value[DIRECTIVE] == "delete" {
            manifests.retain(|manifest| !is_match(manifest));
            return Ok(());
        }
        let mut fields = self.value.as_object().cloned().unwrap_or_default();
        let operations =
            fields.remove(OPERATIONS).map(serde_json::from_value::<json_patch::Patch>).transpose();
        let operations = operations.map_err(|_| PatchError::MalformedOperations)?;
        // A patch's `apiVersion` only selects the group, and must not change the object's version.
        fields.remove("apiVersion");
        let fields = Value::Object(fields);
        for manifest in manifests.iter_mut().filter(|manifest| is_match(manifest)) {
            merge(&mut manifest.value, &fields)?;
            if let Some(operations) = &operations {
                json_patch::patch(&mut manifest.value, operations)?;
            }
            validate_object(&manifest.value)?;
        }
        Ok(())
    }
}
