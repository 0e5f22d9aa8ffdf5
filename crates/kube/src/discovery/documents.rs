//! The documents in which an API server lists its resources, in both the aggregated and the older form.

use serde::Deserialize;

use crate::metadata::{Metadata, null_as_default};
use crate::resource::Resource;

/// A served resource.
#[derive(Clone)]
pub(super) struct Entry {
    pub(super) resource: Resource,
    /// The resource's short names and its singular name.
    pub(super) aliases: Vec<String>,
}

/// The answer to `/api` or `/apis`.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Root {
    /// The groups of aggregated discovery.
    #[serde(deserialize_with = "null_as_default")]
    items: Vec<AggregatedGroup>,
    /// The core group's versions, in the older form.
    #[serde(deserialize_with = "null_as_default")]
    versions: Vec<String>,
    /// The other groups, in the older form.
    #[serde(deserialize_with = "null_as_default")]
    groups: Vec<Group>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct AggregatedGroup {
    metadata: Metadata,
    #[serde(deserialize_with = "null_as_default")]
    versions: Vec<AggregatedVersion>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct AggregatedVersion {
    version: String,
    freshness: String,
    #[serde(deserialize_with = "null_as_default")]
    resources: Vec<AggregatedResource>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct AggregatedResource {
    resource: String,
    #[serde(deserialize_with = "null_as_default")]
    response_kind: ResponseKind,
    scope: String,
    singular_resource: String,
    #[serde(deserialize_with = "null_as_default")]
    short_names: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ResponseKind {
    kind: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Group {
    #[serde(deserialize_with = "null_as_default")]
    versions: Vec<GroupVersion>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct GroupVersion {
    group_version: String,
}

/// The resources of one group version, in the older form.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct ResourceList {
    #[serde(deserialize_with = "null_as_default")]
    resources: Vec<ListedResource>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ListedResource {
    name: String,
    kind: String,
    namespaced: bool,
    singular_name: String,
    #[serde(deserialize_with = "null_as_default")]
    short_names: Vec<String>,
}

fn aliases(short_names: &[String], singular: &str) -> Vec<String> {
    short_names.iter().cloned().chain([singular.to_owned()]).collect()
}

impl Root {
    /// Returns the resources that aggregated discovery lists.
    pub(super) fn resources(&self) -> Vec<Entry> {
        let mut entries = Vec::new();
        for group in &self.items {
            for version in &group.versions {
                entries.extend(version.resources.iter().map(|listed| Entry {
                    resource: Resource {
                        group: group.metadata.name.clone(),
                        version: version.version.clone(),
                        kind: listed.response_kind.kind.clone(),
                        plural: listed.resource.clone(),
                        is_namespaced: listed.scope == "Namespaced",
                    },
                    aliases: aliases(&listed.short_names, &listed.singular_resource),
                }));
            }
        }
        entries
    }

    /// Returns whether the API server could not reach the server of some group.
    pub(super) fn is_stale(&self) -> bool {
        let mut versions = self.items.iter().flat_map(|group| &group.versions);
        versions.any(|version| version.freshness == "Stale")
    }

    /// Returns the group versions of the older form, whose resources must be requested one by one.
    pub(super) fn group_versions(&self) -> Vec<String> {
        let grouped = self.groups.iter().flat_map(|group| &group.versions);
        self.versions.iter().chain(grouped.map(|version| &version.group_version)).cloned().collect()
    }
}

impl ResourceList {
    /// Returns the resources, without their subresources.
    pub(super) fn resources(&self, api_version: &str) -> Vec<Entry> {
        let entry = |listed: &ListedResource| Entry {
            resource: Resource::new(api_version, &listed.kind, &listed.name, listed.namespaced),
            aliases: aliases(&listed.short_names, &listed.singular_name),
        };
        self.resources.iter().filter(|listed| !listed.name.contains('/')).map(entry).collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn aggregated_discovery_is_read_with_its_nulls() {
        let root: Root = serde_json::from_value(json!({"items": [
            {"metadata": {"creationTimestamp": null}, "versions": [{"version": "v1", "freshness": "Current", "resources": [
                {"resource": "pods", "responseKind": {"kind": "Pod"}, "scope": "Namespaced", "singularResource": "pod", "shortNames": ["po"]},
            ]}]},
            {"metadata": {"name": "metrics.k8s.io"}, "versions": [{"version": "v1beta1", "freshness": "Stale", "resources": null}]},
        ]}))
        .unwrap();
        let [Entry { resource, aliases }] = &root.resources()[..] else { panic!() };
        assert_eq!(*resource, Resource::built_in("Pod"));
        assert_eq!(aliases, &["po", "pod"]);
        assert!(root.is_stale());
        assert!(root.group_versions().is_empty());
    }

    #[test]
    fn the_older_form_names_the_group_versions_to_ask() {
        let core: Root = serde_json::from_value(json!({"versions": ["v1"]})).unwrap();
        let others =
            json!({"groups": [{"name": "apps", "versions": [{"groupVersion": "apps/v1"}]}]});
        let others: Root = serde_json::from_value(others).unwrap();
        assert_eq!([core.group_versions(), others.group_versions()].concat(), ["v1", "apps/v1"]);
    }
}
