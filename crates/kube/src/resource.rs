//! A kind of object, as a cluster serves it.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize};

/// A kind of object, with what is needed to address it in the API.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Resource {
    /// The API group, which is empty for the core group.
    pub group: String,
    /// The version within the group, such as `v1`.
    pub version: String,
    /// The kind, such as `Deployment`.
    pub kind: String,
    /// The name in paths, such as `deployments`.
    pub plural: String,
    /// Whether the objects live in a namespace.
    pub is_namespaced: bool,
}

/// The resources that every supported cluster serves at these versions, so that using them takes no
/// discovery. Each row has the apiVersion, the kind, the plural, the short name, and whether the kind is
/// namespaced.
const BUILT_IN: &[(&str, &str, &str, &str, bool)] = &[
    ("v1", "ConfigMap", "configmaps", "cm", true),
    ("v1", "Endpoints", "endpoints", "ep", true),
    ("v1", "Event", "events", "ev", true),
    ("v1", "Namespace", "namespaces", "ns", false),
    ("v1", "Node", "nodes", "no", false),
    ("v1", "PersistentVolumeClaim", "persistentvolumeclaims", "pvc", true),
    ("v1", "Pod", "pods", "po", true),
    ("v1", "ResourceQuota", "resourcequotas", "quota", true),
    ("v1", "Secret", "secrets", "", true),
    ("v1", "Service", "services", "svc", true),
    ("v1", "ServiceAccount", "serviceaccounts", "sa", true),
    ("apps/v1", "DaemonSet", "daemonsets", "ds", true),
    ("apps/v1", "Deployment", "deployments", "deploy", true),
    ("apps/v1", "ReplicaSet", "replicasets", "rs", true),
    ("apps/v1", "StatefulSet", "statefulsets", "sts", true),
    ("autoscaling/v2", "HorizontalPodAutoscaler", "horizontalpodautoscalers", "hpa", true),
    ("batch/v1", "CronJob", "cronjobs", "cj", true),
    ("batch/v1", "Job", "jobs", "", true),
    ("discovery.k8s.io/v1", "EndpointSlice", "endpointslices", "", true),
    ("networking.k8s.io/v1", "Ingress", "ingresses", "ing", true),
    ("networking.k8s.io/v1", "IngressClass", "ingressclasses", "", false),
    ("storage.k8s.io/v1", "StorageClass", "storageclasses", "sc", false),
];

/// Splits an `apiVersion` into its group and its version. The core group is empty.
pub fn split_api_version(api_version: &str) -> (&str, &str) {
    api_version.split_once('/').unwrap_or(("", api_version))
}

/// Tells whether a `k8s-openapi` type is namespaced.
pub trait Scope {
    /// Whether objects of this scope live in a namespace.
    const IS_NAMESPACED: bool;
}

impl Scope for k8s_openapi::NamespaceResourceScope {
    const IS_NAMESPACED: bool = true;
}

impl Scope for k8s_openapi::ClusterResourceScope {
    const IS_NAMESPACED: bool = false;
}

impl Resource {
    /// Returns the resource of a `k8s-openapi` type. This uses only the type's constants, so it is cheap to
    /// compile.
    pub fn of<K: k8s_openapi::Resource<Scope: Scope>>() -> Self {
        Self::new(K::API_VERSION, K::KIND, K::URL_PATH_SEGMENT, K::Scope::IS_NAMESPACED)
    }

    /// Describes a resource that `k8s-openapi` does not know.
    pub fn new(api_version: &str, kind: &str, plural: &str, is_namespaced: bool) -> Self {
        let (group, version) = split_api_version(api_version);
        Self {
            group: group.into(),
            version: version.into(),
            kind: kind.into(),
            plural: plural.into(),
            is_namespaced,
        }
    }

    /// Returns each built-in resource with its short name.
    pub(crate) fn all_built_in() -> impl Iterator<Item = (Self, &'static str)> {
        BUILT_IN.iter().map(|&(api_version, kind, plural, short, is_namespaced)| {
            (Self::new(api_version, kind, plural, is_namespaced), short)
        })
    }

    /// Returns the built-in resource of this kind.
    ///
    /// # Panics
    ///
    /// Panics if `kind` is not one of the few kinds that towline itself reads.
    pub fn built_in(kind: &'static str) -> Self {
        Self::all_built_in()
            .map(|(resource, _)| resource)
            .find(|resource| resource.kind == kind)
            .expect("it is in the table")
    }

    /// Returns the `apiVersion`: `GROUP/VERSION`, or only the version for the core group.
    pub fn api_version(&self) -> String {
        if self.group.is_empty() {
            self.version.clone()
        } else {
            format!("{}/{}", self.group, self.version)
        }
    }

    /// Returns the path of the resource's collection, in `namespace` if one is given.
    pub fn path(&self, namespace: Option<&str>) -> String {
        let namespace =
            namespace.map(|name| format!("/namespaces/{}", escaped(name))).unwrap_or_default();
        format!("{}{namespace}/{}", group_path(&self.api_version()), self.plural)
    }

    /// Returns the path of the object `name`.
    pub fn path_of(&self, namespace: Option<&str>, name: &str) -> String {
        format!("{}/{}", self.path(namespace), escaped(name))
    }
}

fn escaped(name: &str) -> String {
    const SPECIAL: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.');
    utf8_percent_encode(name, SPECIAL).to_string()
}

pub(crate) fn group_path(api_version: &str) -> String {
    format!("/{}/{api_version}", if api_version.contains('/') { "apis" } else { "api" })
}
