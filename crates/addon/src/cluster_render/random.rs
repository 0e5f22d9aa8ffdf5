//! Keeping a chart's random values when the chart is rendered again without a change.
//!
//! A value that differs between two renders of the same input is random, so its stored value is kept.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use crate::manifest::Manifest;

fn keep(value: &mut Value, again: &Value, stored: &Value) {
    match (value, again) {
        (value, again) if value == again => {}
        (Value::Object(fields), Value::Object(_)) => {
            fields.iter_mut().for_each(|(key, field)| keep(field, &again[key], &stored[key]))
        }
        (Value::Array(list), Value::Array(other)) if list.len() == other.len() => {
            for (index, item) in list.iter_mut().enumerate() {
                keep(item, &other[index], &stored[index]);
            }
        }
        (value, _) if !stored.is_null() => *value = stored.clone(),
        _ => {}
    }
}

/// Replaces the random values in `manifests` with those in `stored`. `again` is a second render of the
/// same input.
pub(super) fn keep_random_values(
    manifests: &mut [Manifest],
    again: &[Manifest],
    stored: &[Manifest],
) {
    let by_key: HashMap<_, _> = stored.iter().map(|one| (one.key(""), &one.value)).collect();
    // An object with a random name can only be matched by its position among the objects of its kind.
    let names: HashSet<_> = manifests.iter().map(|one| one.key("")).collect();
    let mut unmatched: Vec<_> = stored.iter().filter(|one| !names.contains(&one.key(""))).collect();
    for (manifest, again) in manifests.iter_mut().zip(again) {
        let key = manifest.key("");
        let earlier = match key == again.key("") {
            true => by_key.get(&key).copied(),
            false => (unmatched.iter().position(|one| one.value["kind"] == *key.kind))
                .map(|place| &unmatched.remove(place).value),
        };
        if let Some(earlier) = earlier {
            keep(&mut manifest.value, &again.value, earlier);
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_random_value_stays_and_a_changed_one_changes() {
        let render = |size: &str, random: &str| {
            [
                json!({"kind": "Secret", "metadata": {"name": "a"}, "data": {"size": size, "password": random}}),
                json!({"kind": "Job", "metadata": {"name": format!("job-{random}")}, "spec": [size]}),
            ]
            .map(Manifest::from)
        };
        let mut manifests = render("large", "b");
        keep_random_values(&mut manifests, &render("large", "c"), &render("small", "a"));
        assert_eq!(manifests, render("large", "a"));
    }
}
