//! Adding the kinds of a chart's own CRDs to a cluster's discovery, before those CRDs exist.

use serde_json::{Value, json};
use towline_kube::Resource;

use crate::manifest::{items, text};

/// The resources that these CRDs serve. Objects of other kinds are passed over.
pub(crate) fn served_by<'a>(objects: impl IntoIterator<Item = &'a Value>) -> Vec<Resource> {
    let definitions =
        objects.into_iter().filter(|object| object["kind"] == "CustomResourceDefinition");
    let resources = definitions.map(|definition| &definition["spec"]).flat_map(|spec| {
        let served = items(&spec["versions"]).iter().filter(|version| version["served"] == true);
        served.map(|version| Resource {
            group: text(&spec["group"]).to_owned(),
            version: text(&version["name"]).to_owned(),
            kind: text(&spec["names"]["kind"]).to_owned(),
            plural: text(&spec["names"]["plural"]).to_owned(),
            is_namespaced: spec["scope"] == "Namespaced",
        })
    });
    resources.collect()
}

/// What these CRDs add to `.Capabilities.APIVersions`.
pub(super) fn api_versions(definitions: &[Value]) -> Vec<String> {
    let both = |resource: Resource| {
        [resource.api_version(), format!("{}/{}", resource.api_version(), resource.kind)]
    };
    served_by(definitions).into_iter().flat_map(both).collect()
}

/// The item of `list` that has the same value at `pointer` as `blank`. If there is none, `blank` is added.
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

    #[test]
    fn a_cluster_with_no_aggregated_discovery_gets_each_group_and_version_once() {
        let definition = json!({"kind": "CustomResourceDefinition", "spec": {"group": "a.example", "names": {"kind": "A", "plural": "as"},
            "versions": [{"name": "v1", "served": true}, {"name": "v2", "served": true}, {"name": "v0", "served": false}]}});
        let mut groups = json!({"kind": "APIGroupList", "groups": [{"name": "apps"}]});
        for resource in served_by([&definition, &definition]) {
            add_to_groups(&mut groups, &resource);
        }
        assert_eq!(items(&groups["groups"]).len(), 2);
        assert_eq!(
            groups["groups"][1]["versions"],
            json!([{"groupVersion": "a.example/v1", "version": "v1"}, {"groupVersion": "a.example/v2", "version": "v2"}])
        );
    }
}
