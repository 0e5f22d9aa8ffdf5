//! Merging list items that a workload names twice. kubectl accepts them, and a server-side apply does not.
//!
//! The merged lists give the pod the same values that it would have seen with the duplicates.

use serde_json::Value;

use super::text;

fn pod_spec(object: &mut Value) -> Option<&mut Value> {
    let pointer = match (text(&object["apiVersion"]), text(&object["kind"])) {
        ("v1", "Pod") => "/spec",
        ("batch/v1", "CronJob") => "/spec/jobTemplate/spec/template/spec",
        ("apps/v1" | "batch/v1", _) | ("v1", "ReplicationController") => "/spec/template/spec",
        _ => return None,
    };
    object.pointer_mut(pointer)
}

fn list<'a>(parent: &'a mut Value, field: &str) -> Option<&'a mut Vec<Value>> {
    parent.get_mut(field)?.as_array_mut()
}

/// Keeps the last value of each name. A reference to an earlier value is replaced by that value's text.
fn merge_variables(variables: &mut Vec<Value>) -> bool {
    let before = variables.len();
    let mut index = 0;
    while index < variables.len() {
        let name = &variables[index]["name"];
        let Some(next) = variables[index + 1..].iter().position(|other| other["name"] == *name)
        else {
            index += 1;
            continue;
        };
        let reference = format!("$({})", text(name));
        let readers = index..=index + next;
        let is_read = variables[index + 1..=index + 1 + next]
            .iter()
            .any(|other| text(&other["value"]).contains(&reference));
        // A value from a Secret or a field has no text to copy, so the duplicate stays for the API
        // server to refuse.
        if is_read && !variables[index]["valueFrom"].is_null() {
            index += 1;
            continue;
        }
        let earlier = variables.remove(index);
        for value in variables[readers].iter_mut().filter_map(|other| other.get_mut("value")) {
            if let Value::String(value) = value {
                // `$$` is an escaped dollar sign.
                let parts =
                    value.split("$$").map(|part| part.replace(&reference, text(&earlier["value"])));
                *value = parts.collect::<Vec<_>>().join("$$");
            }
        }
    }
    variables.len() < before
}

fn drop_repeats(items: &mut Vec<Value>) -> bool {
    let all = std::mem::take(items);
    let before = all.len();
    for item in all {
        if !items.contains(&item) {
            items.push(item);
        }
    }
    items.len() < before
}

/// Merges the duplicates in an object's pod spec. Returns whether there were any.
pub(crate) fn merge(object: &mut Value) -> bool {
    let Some(pod) = pod_spec(object) else { return false };
    let mut had_any = false;
    for field in ["imagePullSecrets", "hostAliases"] {
        had_any |= list(pod, field).is_some_and(drop_repeats);
    }
    for field in ["initContainers", "containers"] {
        for container in list(pod, field).into_iter().flatten() {
            had_any |= list(container, "env").is_some_and(merge_variables);
            had_any |= list(container, "ports").is_some_and(drop_repeats);
        }
    }
    had_any
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pod_sees_the_same_variables_after_the_merge() {
        let pod = |variables: &str| {
            let pairs = variables.split(' ').filter_map(|pair| pair.split_once('='));
            let env: Value =
                pairs.map(|(name, value)| json!({"name": name, "value": value})).collect();
            json!({"apiVersion": "v1", "kind": "Pod", "spec": {"containers": [{"env": env}]}})
        };
        for (given, merged) in [
            ("A=1 B=2", "A=1 B=2"),
            ("A=1 B=2 A=3 A=4", "B=2 A=4"),
            ("A=1 B=$(A) A=$(A):2 C=$(A)", "B=1 A=1:2 C=$(A)"),
            ("A=1 B=$$(A) A=2", "B=$$(A) A=2"),
        ] {
            let mut object = pod(given);
            assert_eq!(merge(&mut object), given != merged);
            assert_eq!(object, pod(merged));
        }
    }
}
