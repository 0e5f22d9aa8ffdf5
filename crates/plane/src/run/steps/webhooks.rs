//! Finds the admission webhooks that would keep a plane from waking. This module does no I/O.
//!
//! While a plane wakes, a webhook that runs inside it has no pod. If the webhook fails closed, nothing that
//! it covers can be written.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;
use towline_api::objects::Selector;
use towline_api::{ClusterName, Labels};
use towline_kube::{Metadata, PartialObject};

#[derive(Clone, Copy)]
enum Scope {
    Cluster,
    Namespace(&'static str),
    /// The namespace of the webhook's own Service.
    WebhookNamespace,
}

/// The group, resource and scope of each write that must succeed before any pod can serve.
const REQUIRED_WRITES: [(&str, &str, Scope); 10] = [
    ("", "nodes", Scope::Cluster),
    ("certificates.k8s.io", "certificatesigningrequests", Scope::Cluster),
    ("coordination.k8s.io", "leases", Scope::Namespace("kube-node-lease")),
    ("", "serviceaccounts/token", Scope::Namespace("kube-system")),
    ("", "pods", Scope::Namespace("kube-system")),
    ("", "pods", Scope::WebhookNamespace),
    ("", "pods/binding", Scope::WebhookNamespace),
    ("", "pods/status", Scope::WebhookNamespace),
    ("", "serviceaccounts/token", Scope::WebhookNamespace),
    ("discovery.k8s.io", "endpointslices", Scope::WebhookNamespace),
];

/// A view of a MutatingWebhookConfiguration or a ValidatingWebhookConfiguration.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct WebhookConfiguration {
    metadata: Metadata,
    webhooks: Vec<Webhook>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Webhook {
    name: String,
    client_config: ClientConfig,
    failure_policy: String,
    rules: Vec<Rule>,
    /// The selectors are parsed late, since one that cannot be read must not fail the list.
    namespace_selector: Value,
    object_selector: Value,
}

#[derive(Default, Deserialize)]
struct ClientConfig {
    service: Option<ServiceReference>,
}

#[derive(Deserialize)]
struct ServiceReference {
    namespace: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Rule {
    operations: Vec<String>,
    api_groups: Vec<String>,
    resources: Vec<String>,
    scope: String,
}

/// Whether the selector matches the labels. A selector that cannot be parsed is assumed to match.
fn selects(selector: &Value, labels: Option<&BTreeMap<String, String>>) -> bool {
    let parsed = labels
        .into_iter()
        .flatten()
        .map(|(key, value)| Some((key.parse().ok()?, value.parse().ok()?)));
    let labels = parsed.collect::<Option<Labels>>().unwrap_or_default();
    let any: ClusterName = "any".parse().expect("it is a name");
    Selector::deserialize(selector).ok().is_none_or(|selector| selector.selects(&any, &labels))
}

impl Rule {
    fn covers(&self, group: &str, resource: &str, is_namespaced: bool) -> bool {
        let has = |list: &[String], wanted: &[&str]| {
            list.iter().any(|item| wanted.contains(&item.as_str()))
        };
        let spellings = match resource.split_once('/') {
            Some((main, sub)) => [format!("{main}/*"), format!("*/{sub}")],
            None => ["*".to_owned(), format!("{resource}/*")],
        };
        has(&self.operations, &["*", "CREATE", "UPDATE"])
            && has(&self.api_groups, &["*", group])
            && has(&self.resources, &["*/*", resource, &spellings[0], &spellings[1]])
            && self.scope != if is_namespaced { "Cluster" } else { "Namespaced" }
    }
}

impl Webhook {
    /// Names the first needed write that this webhook would refuse while it has no pod.
    fn blocked_write(&self, namespaces: &[PartialObject]) -> Option<String> {
        let service =
            self.client_config.service.as_ref().filter(|_| self.failure_policy != "Ignore")?;
        let labels_of = |name: &str| {
            namespaces.iter().find(|one| one.metadata.name == name).map(|one| &one.metadata.labels)
        };
        REQUIRED_WRITES.into_iter().find_map(|(group, resource, scope)| {
            let namespace = match scope {
                Scope::Cluster => None,
                Scope::Namespace(name) => Some(name),
                Scope::WebhookNamespace => Some(service.namespace.as_str()),
            };
            let is_covered =
                self.rules.iter().any(|rule| rule.covers(group, resource, namespace.is_some()))
                    && namespace
                        .is_none_or(|name| selects(&self.namespace_selector, labels_of(name)))
                    && selects(&self.object_selector, None);
            is_covered.then(|| {
                namespace.map_or(resource.to_owned(), |name| format!("{resource} in {name}"))
            })
        })
    }
}

/// Describes each webhook that would keep the plane from waking.
pub(super) fn blocking(
    configurations: &[WebhookConfiguration],
    namespaces: &[PartialObject],
) -> Vec<String> {
    let mut found = Vec::new();
    for configuration in configurations {
        for webhook in &configuration.webhooks {
            if let Some(write) = webhook.blocked_write(namespaces) {
                found.push(format!(
                    "{} of {} covers {write}",
                    webhook.name, configuration.metadata.name
                ));
            }
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn only_a_webhook_that_fails_closed_on_a_required_write_blocks_waking() {
        let namespaces = ["kube-system", "guard"].map(|name| {
            from_value(json!({"metadata": {"name": name, "labels": {"name": name}}})).unwrap()
        });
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
            let configuration = json!({"metadata": {"name": "b"}, "webhooks": [webhook]});
            let found = blocking(&[from_value(configuration).unwrap()], &namespaces).concat();
            assert_eq!(found.trim_start_matches("a of b covers "), expected, "{change}");
        }
    }
}
