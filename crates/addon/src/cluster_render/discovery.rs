//! Adding the kinds of a chart's own CRDs to a cluster's discovery, before those CRDs exist.

use serde_json::{Value, json};
use towline_kube::Resource;

use crate::manifest::items;

/// Returns the item of `list` that has the same value at `pointer` as `blank`. If there is none,
/// `blank` is added.
fn entry<'a>(list: &'a mut Value, pointer: &str, blank: Value) -> &'a mut Value {
    let mut all = items(list).to_vec();
    let found = all.iter().position(|item| item.pointer(pointer) == blank.pointer(pointer));
    let index = found.unwrap_or(all.len());
    all.extend(found.is_none().then_some(blank));
    *list = all.into();
    &mut list[index]
}

/// Adds a resource to the document at `/apis`, in its aggregated or its older form.
pub(super) fn add_to_groups(document: &mut Value, resource: &Resource) {
    let Resource { group, version, kind, plural, is_namespaced } = resource;
    if document["kind"] == "APIGroupList" {
        let version = json!({"groupVersion": resource.api_version(), "version": version});
        let blank = json!({"name": group, "preferredVersion": version});
        let group = entry(&mut document["groups"], "/name", blank);
        entry(&mut group["versions"], "/version", version);
    } else if document["kind"] == "APIGroupDiscoveryList" {
        let described = json!({
            "resource": plural, "singularResource": kind.to_lowercase(), "verbs": ["get", "list"],
            "responseKind": {"group": group, "version": version, "kind": kind},
            "scope": if *is_namespaced { "Namespaced" } else { "Cluster" },
        });
        let group =
            entry(&mut document["items"], "/metadata/name", json!({"metadata": {"name": group}}));
        let version = entry(&mut group["versions"], "/version", json!({"version": version}));
        entry(&mut version["resources"], "/resource", described);
    }
}

/// Adds a resource to the document of its group and version. Anything else, such as a 404, is replaced.
pub(super) fn add_to_version(document: &mut Value, resource: &Resource) {
    if document["kind"] != "APIResourceList" {
        *document = json!({"apiVersion": "v1", "kind": "APIResourceList", "groupVersion": resource.api_version()});
    }
    let described = json!({
        "name": resource.plural, "singularName": resource.kind.to_lowercase(), "kind": resource.kind,
        "namespaced": resource.is_namespaced, "verbs": ["get", "list"],
    });
    entry(&mut document["resources"], "/name", described);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::manifest::crd::resources_of_crds;

    #[test]
    fn a_cluster_with_no_aggregated_discovery_gets_each_group_and_version_once() {
        let definition = json!({"kind": "CustomResourceDefinition", "spec": {"group": "a.example", "names": {"kind": "A", "plural": "as"},
            "versions": [{"name": "v1", "served": true}, {"name": "v2", "served": true}, {"name": "v0", "served": false}]}});
        let mut groups = json!({"kind": "APIGroupList", "groups": [{"name": "apps"}]});
        for resource in resources_of_crds([&definition, &definition]) {
            add_to_groups(&mut groups, &resource);
        }
        assert_eq!(items(&groups["groups"]).len(), 2);
        assert_eq!(
            groups["groups"][1]["versions"],
            json!([{"groupVersion": "a.example/v1", "version": "v1"}, {"groupVersion": "a.example/v2", "version": "v2"}])
        );
    }
}
