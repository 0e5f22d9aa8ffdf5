//! Overriding any field of a rendered object.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use towline_api::{closest, printable};
use towline_runtime::Failure;

use super::check;
use crate::manifest::text;
use crate::{Key, Manifest};

const DIRECTIVE: &str = "$patch";
const OPERATIONS: &str = "jsonPatch";
/// What tells the items of a list apart. A volume may be mounted twice, so its path comes before its name.
const ITEM_KEYS: [&str; 4] = ["mountPath", "name", "containerPort", "port"];

/// Part of an object, with the kind and the name of the one that it is for.
#[derive(Clone, Serialize, Deserialize)]
pub struct Patch {
    /// Where it was written.
    pub place: String,
    pub value: Value,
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

fn merge(base: &mut Value, patch: &Value) -> Result<(), String> {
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
                        return Err(format!(
                            "there is no item with the {key} {} to delete",
                            item[key]
                        ));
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
    /// It must match an object, and with no namespace it matches in every one.
    pub(super) fn apply(
        &self,
        manifests: &mut Vec<Manifest>,
        namespace: &str,
    ) -> Result<(), Failure> {
        let fail = |problem: String| {
            Failure::input(format!("{}: {}", self.place, printable(&problem, 500)))
        };
        let wanted = Manifest::key_of(&self.value, "");
        if wanted.kind.is_empty() || wanted.name.is_empty() {
            return Err(fail(
                "a patch needs the kind and the metadata.name of its object".to_owned(),
            ));
        }
        if let Some(directive) = unknown_directive(&self.value) {
            return Err(fail(format!(
                "{directive} is not known; use {DIRECTIVE}: delete, {DIRECTIVE}: replace, or {OPERATIONS}"
            )));
        }
        let fits = |manifest: &Manifest| {
            text(&manifest.value["metadata"]["name"]) == wanted.name && {
                let key = manifest.key(namespace);
                key.kind == wanted.kind
                    && (self.value["apiVersion"].is_null() || key.group == wanted.group)
                    && (wanted.namespace.as_deref() == Some("")
                        || key.namespace == wanted.namespace)
            }
        };
        if !manifests.iter().any(fits) {
            let title = |key: Key| format!("{}/{}", key.kind, key.name);
            let known: Vec<String> =
                manifests.iter().map(|manifest| title(manifest.key(""))).collect();
            let wanted = title(wanted.clone());
            let advice = match closest(&wanted, known.iter().map(String::as_str)) {
                Some(near) if near == wanted => "; check its namespace and apiVersion".to_owned(),
                near => near.map(|near| format!("; did you mean {near}?")).unwrap_or_default(),
            };
            return Err(fail(format!(
                "the patch is for {wanted}, which the addon does not have{advice}"
            )));
        }
        if self.value[DIRECTIVE] == "delete" {
            manifests.retain(|manifest| !fits(manifest));
            return Ok(());
        }
        let mut fields = self.value.as_object().cloned().unwrap_or_default();
        let operations =
            fields.remove(OPERATIONS).map(serde_json::from_value::<json_patch::Patch>).transpose();
        let operations = operations.map_err(|_| {
            fail(format!("{OPERATIONS} must be a list of operations, each with an op and a path"))
        })?;
        // It only says which group is meant.
        fields.remove("apiVersion");
        let fields = Value::Object(fields);
        for manifest in manifests.iter_mut().filter(|manifest| fits(manifest)) {
            merge(&mut manifest.value, &fields).map_err(fail)?;
            if let Some(operations) = &operations {
                json_patch::patch(&mut manifest.value, operations)
                    .map_err(|error| fail(format!("in {OPERATIONS}, {error}")))?;
            }
            check::object(&manifest.value)
                .map_err(|(_, problem)| fail(format!("after this patch, {problem}")))?;
        }
        Ok(())
    }
}
