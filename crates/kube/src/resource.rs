//! A kind of object, as a cluster serves it.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Resource {
    /// Empty for the core group.
    pub group: String,
    pub version: String,
    pub kind: String,
    pub plural: String,
    pub is_namespaced: bool,
}

/// Those that every supported cluster serves at this version, so that using one takes no discovery.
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

/// The group and the version of an `apiVersion`.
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
    /// The resource of a `k8s-openapi` type. This uses only the type's constants, so it is cheap to compile.
    pub fn of<K: k8s_openapi::Resource<Scope: Scope>>() -> Self {
        Self::new(K::API_VERSION, K::KIND, K::URL_PATH_SEGMENT, K::Scope::IS_NAMESPACED)
    }

    /// A resource that `k8s-openapi` does not know.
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

    /// Each with its short name.
    pub(crate) fn all_built_in() -> impl Iterator<Item = (Self, &'static str)> {
        BUILT_IN.iter().map(|&(api_version, kind, plural, short, is_namespaced)| {
            (Self::new(api_version, kind, plural, is_namespaced), short)
        })
    }

    /// # Panics
    /// If `kind` is not one of the few that towline itself reads.
    pub fn built_in(kind: &'static str) -> Self {
        Self::all_built_in()
            .map(|(resource, _)| resource)
            .find(|resource| resource.kind == kind)
            .expect("it is in the table")
    }

    pub fn api_version(&self) -> String {
        if self.group.is_empty() {
            self.version.clone()
        } else {
            format!("{}/{}", self.group, self.version)
        }
    }

    /// Of its collection.
    pub fn path(&self, namespace: Option<&str>) -> String {
        let namespace =
            namespace.map(|name| format!("/namespaces/{}", escaped(name))).unwrap_or_default();
        format!("{}{namespace}/{}", group_path(&self.api_version()), self.plural)
    }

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
