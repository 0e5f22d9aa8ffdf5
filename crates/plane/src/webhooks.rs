//! Which admission webhooks would keep a plane from waking. It does no I/O.
//!
//! A webhook that runs inside has no pod then. If it fails closed, nothing that it covers can be written.

use serde_json::Value;
use towline_api::objects::Selector;
use towline_api::{ClusterName, Labels};

/// What must be written before any pod can serve: its group, its resource, and its namespace.
/// None is for the whole cluster, and "" for that of the webhook's own Service.
const NEEDS: [(&str, &str, Option<&str>); 10] = [
    ("", "nodes", None),
    ("certificates.k8s.io", "certificatesigningrequests", None),
    ("coordination.k8s.io", "leases", Some("kube-node-lease")),
    ("", "serviceaccounts/token", Some("kube-system")),
    ("", "pods", Some("kube-system")),
    ("", "pods", Some("")),
    ("", "pods/binding", Some("")),
    ("", "pods/status", Some("")),
    ("", "serviceaccounts/token", Some("")),
    ("discovery.k8s.io", "endpointslices", Some("")),
];

pub(crate) fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// One that cannot be read is taken to select.
fn selects(selector: &Value, labels: &Value) -> bool {
    let labels: Labels = serde_json::from_value(labels.clone()).unwrap_or_default();
    let any: ClusterName = "any".parse().expect("it is a name");
    serde_json::from_value::<Selector>(selector.clone())
        .ok()
        .is_none_or(|selector| selector.selects(&any, &labels))
}

fn covers(rule: &Value, group: &str, resource: &str, is_namespaced: bool) -> bool {
    let has = |field: &str, wanted: &[&str]| {
        items(&rule[field]).iter().any(|item| wanted.iter().any(|one| item == one))
    };
    let spellings = match resource.split_once('/') {
        Some((main, sub)) => [format!("{main}/*"), format!("*/{sub}")],
        None => ["*".to_owned(), format!("{resource}/*")],
    };
    has("operations", &["*", "CREATE", "UPDATE"])
        && has("apiGroups", &["*", group])
        && has("resources", &["*/*", resource, &spellings[0], &spellings[1]])
        && rule["scope"] != if is_namespaced { "Cluster" } else { "Namespaced" }
}

/// Each in words.
pub(crate) fn blocking(configurations: &[Value], namespaces: &[Value]) -> Vec<String> {
    let labels = |name: &str| {
        namespaces
            .iter()
            .find(|one| one["metadata"]["name"] == name)
            .map_or(&Value::Null, |one| &one["metadata"]["labels"])
    };
    let block = |configuration: &Value, webhook: &Value| {
        let own = webhook["clientConfig"]["service"]["namespace"]
            .as_str()
            .filter(|_| webhook["failurePolicy"] != "Ignore")?;
        let mut needs = NEEDS.into_iter().map(|(group, resource, namespace)| {
            (group, resource, namespace.map(|name| if name.is_empty() { own } else { name }))
        });
        let (_, resource, namespace) = needs.find(|(group, resource, namespace)| {
            items(&webhook["rules"])
                .iter()
                .any(|rule| covers(rule, group, resource, namespace.is_some()))
                && namespace.is_none_or(|name| selects(&webhook["namespaceSelector"], labels(name)))
                && selects(&webhook["objectSelector"], &Value::Null)
        })?;
        let (name, of) = (webhook["name"].as_str()?, configuration["metadata"]["name"].as_str()?);
        Some(format!(
            "{name} of {of} covers {resource}{}",
            namespace.map(|name| format!(" in {name}")).unwrap_or_default()
        ))
    };
    configurations
        .iter()
        .flat_map(|one| items(&one["webhooks"]).iter().filter_map(|webhook| block(one, webhook)))
        .collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_one_that_fails_closed_on_what_waking_needs_is_named() {
        let namespaces = ["kube-system", "guard"]
            .map(|name| json!({"metadata": {"name": name, "labels": {"name": name}}}));
        let not_in = |names| json!({"namespaceSelector": {"matchExpressions": [{"key": "name", "operator": "NotIn", "values": names}]}});
        let rules = |group, resource| json!({"rules": [{"operations": ["*"], "apiGroups": [group], "resources": [resource]}]});
        for (change, expected) in [
            (json!({}), "pods in kube-system"),
            (not_in(json!(["kube-system"])), "pods in guard"),
            (not_in(json!(["kube-system", "guard"])), ""),
            (json!({"failurePolicy": "Ignore"}), ""),
            (json!({"clientConfig": {"url": "https://outside.test"}}), ""),
            (json!({"objectSelector": {"matchLabels": {"inject": "yes"}}}), ""),
            (rules("*", "*"), "nodes"),
            (rules("", "*/status"), "pods/status in guard"),
            (rules("apps", "*"), ""),
        ] {
            let mut webhook = json!({"name": "a", "clientConfig": {"service": {"namespace": "guard"}}, "rules": rules("", "pods")["rules"]});
            webhook.as_object_mut().unwrap().extend(change.as_object().unwrap().clone());
            let found =
                blocking(&[json!({"metadata": {"name": "b"}, "webhooks": [webhook]})], &namespaces)
                    .concat();
            assert_eq!(found.trim_start_matches("a of b covers "), expected, "{change}");
        }
    }
}
