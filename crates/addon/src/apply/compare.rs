//! Comparing two states of an object as text, without noise and without a Secret's values.

use std::ops::Range;
use std::time::{Duration, Instant};

use serde_json::{Map, Value};
use similar::algorithms::{Capture, Compact, Replace, myers};
use towline_runtime::yaml;

use crate::manifest::{items, ownership};

pub(crate) const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
const CONTEXT_LINES: usize = 3;
/// After this time, the rest of a diff shows whole blocks as replaced.
const DIFF_TIME: Duration = Duration::from_secs(1);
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
        // An object that no API server has seen may still have these.
        let plain =
            object.get_mut("stringData").and_then(Value::as_object_mut).into_iter().flatten();
        plain.for_each(|(_, value)| *value = "(hidden)".into());
    }
    yaml::write(&object)
}

/// Returns a unified diff of two objects as YAML, with no header. Null stands for an object that does not exist.
pub fn unified_diff(before: &Value, after: &Value) -> String {
    let old = display_yaml(before, after, "before");
    let new = display_yaml(after, before, "after");
    diff_lines(&Vec::from_iter(old.lines()), &Vec::from_iter(new.lines()))
}

/// Formats the hunks of a unified diff.
///
/// `similar::TextDiff` does the same, but it compiles every algorithm, which slows a release build.
fn diff_lines(old: &[&str], new: &[&str]) -> String {
    let deadline = Instant::now() + DIFF_TIME;
    let mut hook = Compact::new(Replace::new(Capture::new()), old, new);
    let Ok(()) =
        myers::diff_deadline_raw(&mut hook, old, 0..old.len(), new, 0..new.len(), Some(deadline));
    let mut text = String::new();
    for hunk in similar::group_diff_ops(hook.into_inner().into_inner().into_ops(), CONTEXT_LINES) {
        let (Some(first), Some(last)) = (hunk.first(), hunk.last()) else { continue };
        text += &format!(
            "@@ -{} +{} @@\n",
            hunk_range(first.old_range().start..last.old_range().end),
            hunk_range(first.new_range().start..last.new_range().end)
        );
        for change in hunk.iter().flat_map(|operation| operation.iter_changes(old, new)) {
            text += &format!("{}{}\n", change.tag(), change.value());
        }
    }
    text
}

fn hunk_range(lines: Range<usize>) -> String {
    match lines.len() {
        0 => format!("{},0", lines.start),
        1 => format!("{}", lines.start + 1),
        count => format!("{},{count}", lines.start + 1),
    }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hunks_are_written_as_gnu_diff_writes_them() {
        let lines = |text: &'static str| Vec::from_iter(text.split_whitespace());
        for (old, new, expected) in [
            ("a", "a", ""),
            ("a", "b", "@@ -1 +1 @@\n-a\n+b\n"),
            ("", "a b", "@@ -0,0 +1,2 @@\n+a\n+b\n"),
            ("a b", "", "@@ -1,2 +0,0 @@\n-a\n-b\n"),
            (
                "a b c d e f g h i j",
                "b c d e f g h i J",
                "@@ -1,4 +1,3 @@\n-a\n b\n c\n d\n@@ -7,4 +6,4 @@\n g\n h\n i\n-j\n+J\n",
            ),
        ] {
            assert_eq!(diff_lines(&lines(old), &lines(new)), expected);
        }
    }
}
