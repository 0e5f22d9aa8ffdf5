//! Builds a hosted plane's Kubernetes objects, with no I/O.

use std::collections::BTreeMap;

use k8s_openapi::ByteString;
use k8s_openapi::api::apps::v1::{Deployment, DeploymentSpec, DeploymentStrategy};
use k8s_openapi::api::core::v1::{
    PersistentVolumeClaim, PersistentVolumeClaimSpec, PodTemplateSpec, Secret, Service,
    ServiceAccount, ServicePort, ServiceSpec, VolumeResourceRequirements,
};
use k8s_openapi::api::networking::v1::{
    NetworkPolicy, NetworkPolicyIngressRule, NetworkPolicyPeer, NetworkPolicySpec,
};
use k8s_openapi::api::rbac::v1::{PolicyRule, Role, RoleBinding, RoleRef, Subject};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta};
use serde::Serialize;
use serde_json::Value;
use towline_addon::without_nulls;
use towline_api::Image;
use towline_api::objects::Hosted;

use crate::config::{Component, ControlPlaneConfig, Ports};
use crate::state::Plane;

pub(super) const PORTS: Ports = Ports { api: 6443, etcd: 2379, etcd_peer: 2380 };

/// Serialises an object without its empty lists and maps.
fn to_json(object: &impl Serialize) -> Value {
    let mut value = serde_json::to_value(object).expect("a Kubernetes object is JSON");
    without_nulls(&mut value);
    value
}

pub(super) fn strings(items: &[&str]) -> Vec<String> {
    items.iter().map(ToString::to_string).collect()
}

pub(super) struct ManifestBuilder<'a> {
    pub(super) plane: &'a Plane,
    pub(super) host: &'a Hosted,
    pub(super) towline: &'a Image,
}

impl ManifestBuilder<'_> {
    pub(super) fn name(&self, component: Component) -> String {
        format!("{}-{}", self.plane.name, component.name())
    }

    pub(super) fn agent_name(&self) -> String {
        format!("{}-agent", self.plane.name)
    }

    fn labels(&self, component: Component) -> BTreeMap<String, String> {
        BTreeMap::from([
            ("towline.dev/plane".to_owned(), self.plane.name.to_string()),
            ("towline.dev/plane-id".to_owned(), self.plane.id.to_string()),
            ("towline.dev/part".to_owned(), component.name().to_owned()),
        ])
    }

    pub(super) fn selector(&self, component: Component) -> String {
        format!("towline.dev/plane-id={},towline.dev/part={}", self.plane.id, component.name())
    }

    fn label_selector(&self, component: Component) -> LabelSelector {
        LabelSelector { match_labels: Some(self.labels(component)), ..Default::default() }
    }

    fn metadata(&self, component: Component) -> ObjectMeta {
        ObjectMeta {
            name: Some(self.name(component)),
            labels: Some(self.labels(component)),
            ..Default::default()
        }
    }

    fn service(&self, component: Component, port: u16) -> Value {
        let mut metadata = self.metadata(component);
        let mut service_type = "ClusterIP";
        if component == Component::Api {
            let annotations = self.host.service_annotations.iter();
            metadata.annotations =
                Some(annotations.map(|(key, value)| (key.to_string(), value.clone())).collect());
            if self.host.load_balancer {
                service_type = "LoadBalancer";
            }
        }
        let port =
            ServicePort { name: Some("https".to_owned()), port: port.into(), ..Default::default() };
        let spec = ServiceSpec {
            type_: Some(service_type.to_owned()),
            selector: Some(self.labels(component)),
            ports: Some(vec![port]),
            ..Default::default()
        };
        to_json(&Service { metadata, spec: Some(spec), status: None })
    }

    fn volume_claim(&self) -> Value {
        let size = Quantity(self.host.volume_size().to_string());
        let spec = PersistentVolumeClaimSpec {
            access_modes: Some(strings(&["ReadWriteOnce"])),
            storage_class_name: self.host.storage_class.as_ref().map(ToString::to_string),
            resources: Some(VolumeResourceRequirements {
                requests: Some([("storage".to_owned(), size)].into()),
                limits: None,
            }),
            ..Default::default()
        };
        to_json(&PersistentVolumeClaim {
            metadata: self.metadata(Component::Etcd),
            spec: Some(spec),
            status: None,
        })
    }

    /// Lets only the API server's pod reach etcd.
    fn network_policy(&self) -> Value {
        let peer = NetworkPolicyPeer {
            pod_selector: Some(self.label_selector(Component::Api)),
            ..Default::default()
        };
        let spec = NetworkPolicySpec {
            pod_selector: Some(self.label_selector(Component::Etcd)),
            ingress: Some(vec![NetworkPolicyIngressRule { from: Some(vec![peer]), ports: None }]),
            ..Default::default()
        };
        to_json(&NetworkPolicy { metadata: self.metadata(Component::Etcd), spec: Some(spec) })
    }

    /// Builds the objects that outlast the plane's pods.
    pub(super) fn base(&self) -> Vec<Value> {
        vec![
            self.service(Component::Api, PORTS.api),
            self.service(Component::Etcd, PORTS.etcd),
            self.volume_claim(),
            self.network_policy(),
        ]
    }

    /// Builds the agent's ServiceAccount, which may keep the agent's identity in one Secret.
    fn agent_account(&self) -> Vec<Value> {
        let name = self.agent_name();
        let metadata = ObjectMeta { name: Some(name.clone()), ..self.metadata(Component::Api) };
        let rule = PolicyRule {
            api_groups: Some(strings(&[""])),
            resources: Some(strings(&["secrets"])),
            resource_names: Some(strings(&[&name])),
            verbs: strings(&["get", "patch"]),
            ..Default::default()
        };
        let role_ref = RoleRef {
            api_group: "rbac.authorization.k8s.io".to_owned().into(),
            kind: "Role".to_owned(),
            name: name.clone(),
        };
        let subject = Subject {
            kind: "ServiceAccount".to_owned(),
            name,
            namespace: Some(self.host.namespace().to_string()),
            api_group: None,
        };
        vec![
            to_json(&ServiceAccount { metadata: metadata.clone(), ..Default::default() }),
            to_json(&Secret { metadata: metadata.clone(), ..Default::default() }),
            to_json(&Role { metadata: metadata.clone(), rules: Some(vec![rule]) }),
            to_json(&RoleBinding { metadata, role_ref, subjects: Some(vec![subject]) }),
        ]
    }

    fn deployment(&self, component: Component, config: &ControlPlaneConfig) -> Value {
        let spec = DeploymentSpec {
            replicas: Some(1),
            // Two pods must never run at once: they would share a volume, an identity, or work that has no leader.
            strategy: Some(DeploymentStrategy {
                type_: Some("Recreate".to_owned()),
                rolling_update: None,
            }),
            selector: self.label_selector(component),
            template: PodTemplateSpec {
                metadata: Some(ObjectMeta { name: None, ..self.metadata(component) }),
                spec: Some(self.pod_spec(component, config)),
            },
            ..Default::default()
        };
        let annotations =
            Some([("towline.dev/restart-on".to_owned(), "secrets".to_owned())].into());
        let metadata = ObjectMeta { annotations, ..self.metadata(component) };
        to_json(&Deployment { metadata, spec, status: None })
    }

    /// Builds the objects of one running component.
    pub(super) fn component(
        &self,
        component: Component,
        config: &ControlPlaneConfig,
        files: &BTreeMap<String, String>,
    ) -> Vec<Value> {
        let mut objects =
            if component == Component::Api { self.agent_account() } else { Vec::new() };
        let data =
            files.iter().map(|(name, text)| (name.clone(), ByteString(text.as_str().into())));
        let secret = Secret {
            metadata: self.metadata(component),
            data: Some(data.collect()),
            ..Default::default()
        };
        objects.extend([to_json(&secret), self.deployment(component, config)]);
        objects
    }
}
