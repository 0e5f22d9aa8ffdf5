//! The fields of a CustomResourceDefinition that say which resources it serves.

use serde::Deserialize;
use serde_json::Value;
use towline_kube::Resource;

/// A CRD's spec. Fields may be missing from a user's CRD, which the API server reports when it is applied.
#[derive(Default, Deserialize)]
#[serde(default)]
struct CrdSpec {
    group: String,
    names: Names,
    scope: String,
    versions: Vec<Version>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Names {
    kind: String,
    plural: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Version {
    name: String,
    served: Option<bool>,
}

/// Lists the resources that these CRDs serve. Objects of other kinds are skipped.
pub(crate) fn resources_of_crds<'a>(objects: impl IntoIterator<Item = &'a Value>) -> Vec<Resource> {
    let crds = objects.into_iter().filter(|object| object["kind"] == "CustomResourceDefinition");
    let mut resources = Vec::new();
    for spec in crds.filter_map(|crd| CrdSpec::deserialize(&crd["spec"]).ok()) {
        let served = spec.versions.into_iter().filter(|version| version.served == Some(true));
        resources.extend(served.map(|version| Resource {
            group: spec.group.clone(),
            version: version.name,
            kind: spec.names.kind.clone(),
            plural: spec.names.plural.clone(),
            is_namespaced: spec.scope == "Namespaced",
        }));
    }
    resources
}

/// Lists what these CRDs add to Helm's `.Capabilities.APIVersions`.
pub(crate) fn api_versions_of_crds(crds: &[Value]) -> Vec<String> {
    let both = |resource: Resource| {
        [resource.api_version(), format!("{}/{}", resource.api_version(), resource.kind)]
    };
    resources_of_crds(crds).into_iter().flat_map(both).collect()
}
