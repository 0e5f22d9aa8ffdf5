//! Comparing two states of an object as text, without noise and without a Secret's values.

use serde_json::{Map, Value};
use similar::TextDiff;
use towline_runtime::yaml;

use crate::manifest::{items, ownership};

pub(super) const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
const NOT_SHOWN: [&str; 5] =
    ["managedFields", "uid", "resourceVersion", "generation", "creationTimestamp"];

/// Formats one side of a diff. `other` is the same object on the other side.
fn display_yaml(object: &Value, other: &Value, side: &str) -> String {
    let mut object = object.clone();
    let Some(fields) = object.as_object_mut() else { return String::new() };
    fields.remove("status");
    object["metadata"]
        .as_object_mut()
        .into_iter()
        .for_each(|metadata| metadata.retain(|field, _| !NOT_SHOWN.contains(&&**field)));
    // This annotation repeats the whole object, including a Secret's values.
    object
        .pointer_mut("/metadata/annotations")
        .and_then(Value::as_object_mut)
        .map(|annotations| annotations.remove(LAST_APPLIED));
    ownership::remove_ownership_metadata(&mut object);
    if object["kind"] == "Secret" {
        for (key, value) in
            object.get_mut("data").and_then(Value::as_object_mut).into_iter().flatten()
        {
            let is_changed = other["data"].get(key).is_some_and(|theirs| theirs != value);
            *value =
                if is_changed { format!("(hidden, {side})").into() } else { "(hidden)".into() };
        }
    }
    yaml::write(&object)
}

pub(super) fn unified_diff(before: &Value, after: &Value) -> String {
    let old = display_yaml(before, after, "before");
    let new = display_yaml(after, before, "after");
    TextDiff::configure()
        .timeout(std::time::Duration::from_secs(1))
        .diff_lines(&old, &new)
        .unified_diff()
        .to_string()
}

/// Removes from `object` the fields that `former` sets and `desired` does not.
pub(super) fn drop_last_applied_fields(object: &mut Value, former: &Value, desired: &Value) {
    match (object, former) {
        (Value::Object(fields), Value::Object(set)) => fields.retain(|key, inner| {
            let Some(former_value) = set.get(key) else { return true };
            drop_last_applied_fields(inner, former_value, &desired[key]);
            desired.get(key).is_some() || inner.as_object().is_some_and(|left| !Map::is_empty(left))
        }),
        (Value::Array(list), Value::Array(set)) => list.retain_mut(|item| {
            let name = item["name"].clone();
            let is_match = |other: &&Value| name.is_string() && other["name"] == name;
            let desired_item = items(desired).iter().find(is_match);
            let Some(former_value) = set.iter().find(is_match) else {
                return true;
            };
            desired_item
                .map(|desired_item| drop_last_applied_fields(item, former_value, desired_item))
                .is_some()
        }),
        _ => {}
    }
}

/// Removes from `object` the fields that `desired` does not have.
pub(super) fn keep_only(object: &mut Value, desired: &Value) {
    match (object, desired) {
        (Value::Object(fields), Value::Object(named)) => fields
            .retain(|key, inner| named.get(key).map(|desired| keep_only(inner, desired)).is_some()),
        (Value::Array(list), Value::Array(named)) => {
            list.iter_mut().zip(named).for_each(|(item, desired)| keep_only(item, desired))
        }
        _ => {}
    }
}
