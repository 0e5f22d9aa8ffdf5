//! Builds the objects that every part has: its metadata, its ServiceAccount and its RBAC rules.

use std::collections::BTreeMap;

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::{
    self as core, ConfigMap, PersistentVolumeClaim, PersistentVolumeClaimSpec, Secret,
    ServiceAccount, VolumeResourceRequirements,
};
use k8s_openapi::api::rbac::v1::{
    ClusterRole, ClusterRoleBinding, PolicyRule, Role, RoleBinding, RoleRef, Subject,
};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta};
use serde::Serialize;
use serde_json::Value;
use towline_api::{Namespace, ObjectName};

use crate::options::{self, PodOptions};
use crate::part::Part;

pub(super) const RBAC_GROUP: &str = "rbac.authorization.k8s.io";
pub(super) const COORDINATION_GROUP: &str = "coordination.k8s.io";
pub(crate) const OPTIONS_KEY: &str = "options.json";
pub(crate) const OPTIONS_LABEL: &str = "towline.dev/options-of";
pub(crate) const POD_SECURITY_LABEL: &str = "pod-security.kubernetes.io/enforce";

/// Serialises an object without its empty lists and maps, so an unset option leaves no trace.
pub(super) fn to_json(object: &impl Serialize) -> Value {
    let mut value = serde_json::to_value(object).expect("a Kubernetes object is JSON");
    towline_addon::without_nulls(&mut value);
    value
}

pub(super) fn string_map(
    entries: impl IntoIterator<Item = (impl ToString, impl ToString)>,
) -> BTreeMap<String, String> {
    entries.into_iter().map(|(key, value)| (key.to_string(), value.to_string())).collect()
}

pub(super) fn strings(items: impl IntoIterator<Item = impl ToString>) -> Vec<String> {
    items.into_iter().map(|item| item.to_string()).collect()
}

pub(crate) fn namespace(part: Part, name: &Namespace) -> Value {
    let level = if part == Part::Balancer { "privileged" } else { "restricted" };
    let metadata = ObjectMeta {
        name: Some(name.to_string()),
        labels: Some(string_map([(POD_SECURITY_LABEL, level)])),
        ..Default::default()
    };
    to_json(&core::Namespace { metadata, ..Default::default() })
}

pub(super) fn rule(group: &str, resources: &[&str], verbs: &[&str]) -> PolicyRule {
    PolicyRule {
        api_groups: Some(strings([group])),
        resources: Some(strings(resources)),
        verbs: strings(verbs),
        ..Default::default()
    }
}

/// Limits a rule to the objects with these names. RBAC cannot limit `create` in this way.
pub(super) fn named(
    names: impl IntoIterator<Item = impl ToString>,
    rule: PolicyRule,
) -> PolicyRule {
    PolicyRule { resource_names: Some(strings(names)), ..rule }
}

pub(super) fn role_ref(kind: &str, name: &str) -> RoleRef {
    RoleRef {
        api_group: RBAC_GROUP.to_owned().into(),
        kind: kind.to_owned(),
        name: name.to_owned(),
    }
}

/// Makes a Secret of the entries that have a value.
pub(super) fn secret(metadata: ObjectMeta, entries: &[(&str, Option<&str>)]) -> Value {
    let data = entries
        .iter()
        .filter_map(|(key, text)| Some(((*key).to_owned(), ByteString((*text)?.into()))));
    to_json(&Secret { metadata, data: Some(data.collect()), ..Default::default() })
}

pub(super) fn config_map(metadata: ObjectMeta, data: BTreeMap<String, String>) -> Value {
    to_json(&ConfigMap { metadata, data: Some(data), ..Default::default() })
}

pub(super) fn annotated(metadata: ObjectMeta, annotations: BTreeMap<String, String>) -> ObjectMeta {
    ObjectMeta { annotations: Some(annotations), ..metadata }
}

/// Marks an object as data, which outlasts an uninstall. Helm and the addon engine both honour this.
pub(super) fn keep_policy() -> BTreeMap<String, String> {
    string_map([("helm.sh/resource-policy", "keep")])
}

/// Builds the objects of one part in one namespace.
pub(super) struct Builder<'a> {
    pub(super) part: Part,
    pub(super) namespace: &'a Namespace,
    pub(super) pod: &'a PodOptions,
}

impl Builder<'_> {
    pub(super) fn selector_labels(&self) -> BTreeMap<String, String> {
        string_map([("app.kubernetes.io/name", self.part.name())])
    }

    pub(super) fn labels(&self) -> BTreeMap<String, String> {
        let mut labels = self.selector_labels();
        labels.insert("app.kubernetes.io/part-of".to_owned(), "towline".to_owned());
        labels
    }

    pub(super) fn selector(&self) -> LabelSelector {
        LabelSelector { match_labels: Some(self.selector_labels()), ..Default::default() }
    }

    /// Names the cluster-scoped objects, since a cluster may run the part in several namespaces.
    pub(super) fn cluster_scoped_name(&self) -> String {
        match self.part.name() {
            name if *self.namespace == self.part.default_namespace() => name.to_owned(),
            name => format!("{name}.{}", self.namespace),
        }
    }

    pub(super) fn cluster_scoped_metadata(&self, name: &str) -> ObjectMeta {
        ObjectMeta {
            name: Some(name.to_owned()),
            labels: Some(self.labels()),
            ..Default::default()
        }
    }

    pub(super) fn metadata(&self, name: &str) -> ObjectMeta {
        let namespace = Some(self.namespace.to_string());
        ObjectMeta { namespace, ..self.cluster_scoped_metadata(name) }
    }

    pub(super) fn service_account(&self) -> Value {
        to_json(&ServiceAccount { metadata: self.metadata(self.part.name()), ..Default::default() })
    }

    /// Makes the claim for the part's own volume, which outlasts an uninstall.
    pub(super) fn volume_claim(&self, size: &str, class: Option<&ObjectName>) -> Value {
        let spec = PersistentVolumeClaimSpec {
            access_modes: Some(strings(["ReadWriteOnce"])),
            storage_class_name: class.map(ToString::to_string),
            resources: Some(VolumeResourceRequirements {
                requests: Some([("storage".to_owned(), Quantity(size.to_owned()))].into()),
                limits: None,
            }),
            ..Default::default()
        };
        let metadata = annotated(self.metadata(self.part.name()), keep_policy());
        to_json(&PersistentVolumeClaim { metadata, spec: Some(spec), status: None })
    }

    /// Stores the options that the next run starts from.
    pub(super) fn options_config_map(
        &self,
        options: &impl Serialize,
        annotations: BTreeMap<String, String>,
    ) -> Value {
        let mut metadata = annotated(self.metadata(&self.part.object_name("options")), annotations);
        let labels = metadata.labels.get_or_insert_default();
        labels.insert(OPTIONS_LABEL.to_owned(), self.part.name().to_owned());
        let text = format!("{:#}\n", Value::from(options::stored(options)));
        config_map(metadata, string_map([(OPTIONS_KEY, text)]))
    }

    fn subject(&self) -> Subject {
        Subject {
            kind: "ServiceAccount".to_owned(),
            name: self.part.name().to_owned(),
            namespace: Some(self.namespace.to_string()),
            api_group: None,
        }
    }

    /// Makes a Role, and binds it to the part's ServiceAccount.
    pub(super) fn role(&self, rules: Vec<PolicyRule>) -> [Value; 2] {
        self.role_in(self.namespace, self.part.name(), rules)
    }

    /// Makes a Role in any namespace, and binds it to the part's ServiceAccount.
    pub(super) fn role_in(
        &self,
        namespace: &Namespace,
        name: &str,
        rules: Vec<PolicyRule>,
    ) -> [Value; 2] {
        let metadata = ObjectMeta { namespace: Some(namespace.to_string()), ..self.metadata(name) };
        let role = Role { metadata: metadata.clone(), rules: Some(rules) };
        let binding = RoleBinding {
            metadata,
            role_ref: role_ref("Role", name),
            subjects: Some(vec![self.subject()]),
        };
        [to_json(&role), to_json(&binding)]
    }

    /// Makes a ClusterRole, and binds it to the part's ServiceAccount.
    pub(super) fn cluster_role(&self, rules: Vec<PolicyRule>) -> [Value; 2] {
        let name = self.cluster_scoped_name();
        let role = ClusterRole {
            metadata: self.cluster_scoped_metadata(&name),
            rules: Some(rules),
            aggregation_rule: None,
        };
        [to_json(&role), self.cluster_role_binding(&name, &name, self.subject())]
    }

    pub(super) fn cluster_role_binding(&self, name: &str, role: &str, subject: Subject) -> Value {
        to_json(&ClusterRoleBinding {
            metadata: self.cluster_scoped_metadata(name),
            role_ref: role_ref("ClusterRole", role),
            subjects: Some(vec![subject]),
        })
    }
}
