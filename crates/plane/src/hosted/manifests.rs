//! Builds a hosted plane's Kubernetes objects, with no I/O.

use std::collections::BTreeMap;

use k8s_openapi::ByteString;
use k8s_openapi::api::apps::v1::{
    Deployment, DeploymentSpec, DeploymentStrategy, RollingUpdateDeployment,
};
use k8s_openapi::api::core::v1::{
    ConfigMap, PersistentVolumeClaim, PersistentVolumeClaimSpec, PodTemplateSpec, Secret, Service,
    ServiceAccount, ServicePort, ServiceSpec, VolumeResourceRequirements,
};
use k8s_openapi::api::networking::v1::{
    NetworkPolicy, NetworkPolicyIngressRule, NetworkPolicyPeer, NetworkPolicySpec,
};
use k8s_openapi::api::policy::v1::{PodDisruptionBudget, PodDisruptionBudgetSpec};
use k8s_openapi::api::rbac::v1::{PolicyRule, Role, RoleBinding, RoleRef, Subject};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{
    LabelSelector, LabelSelectorRequirement, ObjectMeta,
};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde::Serialize;
use serde_json::Value;
use towline_addon::without_nulls;
use towline_api::Image;
use towline_api::objects::Hosted;

use super::part::{MEMBERS, Part};
use crate::config::{Component, ControlPlaneConfig, ETCD_CAS, Ports};
use crate::state::Plane;

pub(super) const PORTS: Ports = Ports { api: 6443, etcd: 2379, etcd_peer: 2380 };

pub(super) const PART_LABEL: &str = "towline.dev/part";
const ID_LABEL: &str = "towline.dev/plane-id";
/// How many pods of the API server, and of the controllers, a highly available plane has.
const REPLICAS: i32 = 2;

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
    pub(super) fn name(&self, part: Part) -> String {
        format!("{}-{}", self.plane.name, part.name())
    }

    pub(super) fn agent_name(&self) -> String {
        format!("{}-agent", self.plane.name)
    }

    fn labels(&self, part: Part) -> BTreeMap<String, String> {
        BTreeMap::from([
            ("towline.dev/plane".to_owned(), self.plane.name.to_string()),
            (ID_LABEL.to_owned(), self.plane.id.to_string()),
            (PART_LABEL.to_owned(), part.name()),
        ])
    }

    pub(super) fn members(&self) -> usize {
        if self.host.high_availability { MEMBERS } else { 1 }
    }

    pub(super) fn parts(&self, component: Component) -> Vec<Part> {
        Part::of(component, self.members())
    }

    /// Returns the selector of the pods of these parts, as text.
    pub(super) fn selector(&self, parts: &[Part]) -> String {
        let names = Vec::from_iter(parts.iter().map(|part| part.name()));
        format!("{ID_LABEL}={},{PART_LABEL} in ({})", self.plane.id, names.join(","))
    }

    /// Returns the selector of the pods of all of a component's parts.
    pub(super) fn component_selector(&self, component: Component) -> LabelSelector {
        let parts = LabelSelectorRequirement {
            key: PART_LABEL.to_owned(),
            operator: "In".to_owned(),
            values: Some(self.parts(component).into_iter().map(Part::name).collect()),
        };
        LabelSelector {
            match_labels: Some([(ID_LABEL.to_owned(), self.plane.id.to_string())].into()),
            match_expressions: Some(vec![parts]),
        }
    }

    fn label_selector(&self, part: Part) -> LabelSelector {
        LabelSelector { match_labels: Some(self.labels(part)), ..Default::default() }
    }

    fn metadata(&self, part: Part) -> ObjectMeta {
        ObjectMeta {
            name: Some(self.name(part)),
            labels: Some(self.labels(part)),
            ..Default::default()
        }
    }

    fn service(&self, part: Part, ports: &[(&str, u16)]) -> Value {
        let mut metadata = self.metadata(part);
        let mut service_type = "ClusterIP";
        if part == Part::Api {
            let annotations = self.host.service_annotations.iter();
            metadata.annotations =
                Some(annotations.map(|(key, value)| (key.to_string(), value.clone())).collect());
            if self.host.load_balancer {
                service_type = "LoadBalancer";
            }
        }
        let port = |(name, port): &(&str, u16)| ServicePort {
            name: Some((*name).to_owned()),
            port: (*port).into(),
            ..Default::default()
        };
        let spec = ServiceSpec {
            type_: Some(service_type.to_owned()),
            selector: Some(self.labels(part)),
            ports: Some(ports.iter().map(port).collect()),
            // A member becomes ready only once its peers have reached it.
            publish_not_ready_addresses: (self.host.high_availability && part != Part::Api)
                .then_some(true),
            ..Default::default()
        };
        to_json(&Service { metadata, spec: Some(spec), status: None })
    }

    fn volume_claim(&self, member: usize) -> Value {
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
            metadata: self.metadata(Part::Member(member)),
            spec: Some(spec),
            status: None,
        })
    }

    /// Lets only the API server's pods and etcd's own members reach etcd.
    fn network_policy(&self) -> Value {
        let peer = |component| NetworkPolicyPeer {
            pod_selector: Some(self.component_selector(component)),
            ..Default::default()
        };
        let from = Some(vec![peer(Component::Api), peer(Component::Etcd)]);
        let spec = NetworkPolicySpec {
            pod_selector: Some(self.component_selector(Component::Etcd)),
            ingress: Some(vec![NetworkPolicyIngressRule { from, ports: None }]),
            ..Default::default()
        };
        to_json(&NetworkPolicy { metadata: self.metadata(Part::Member(0)), spec: Some(spec) })
    }

    /// Lets a drain of the host's nodes take only one of a component's pods at a time.
    fn disruption_budget(&self, component: Component) -> Value {
        let parts = self.parts(component);
        let needed = if component == Component::Etcd { 2 } else { REPLICAS - 1 };
        let spec = PodDisruptionBudgetSpec {
            selector: Some(self.component_selector(component)),
            min_available: Some(IntOrString::Int(needed)),
            ..Default::default()
        };
        to_json(&PodDisruptionBudget {
            metadata: self.metadata(parts[0]),
            spec: Some(spec),
            status: None,
        })
    }

    /// Builds the objects that outlast the plane's pods.
    pub(super) fn base(&self) -> Vec<Value> {
        let is_replicated = self.host.high_availability;
        let voters = self.plane.status.voters();
        let mut objects =
            vec![self.service(Part::Api, &[("https", PORTS.api)]), self.network_policy()];
        for member in 0..self.members() {
            let client_port = voters.contains(&member).then_some(("https", PORTS.etcd));
            let peer_port = is_replicated.then_some(("peer", PORTS.etcd_peer));
            let ports = Vec::from_iter(client_port.into_iter().chain(peer_port));
            objects.extend([self.service(Part::Member(member), &ports), self.volume_claim(member)]);
        }
        if is_replicated {
            objects.extend(Component::ALL.map(|component| self.disruption_budget(component)));
        }
        objects
    }

    pub(super) fn base_without_claim(&self, member: usize) -> Vec<Value> {
        let claim = self.volume_claim(member);
        self.base().into_iter().filter(|object| *object != claim).collect()
    }

    /// Builds the agent's ServiceAccount, which may keep the agent's identity in one Secret.
    fn agent_account(&self) -> Vec<Value> {
        let name = self.agent_name();
        let metadata = ObjectMeta { name: Some(name.clone()), ..self.metadata(Part::Api) };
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

    fn deployment(
        &self,
        part: Part,
        config: &ControlPlaneConfig,
        files: &BTreeMap<String, String>,
    ) -> Value {
        // etcd reads its own certificate at each handshake, and so restarts only for other CAs. A restart of its
        // leader can fail the writes that are in flight.
        let trusted = files.get(ETCD_CAS).filter(|_| matches!(part, Part::Member(_)));
        let annotation = |name: &str, value: String| BTreeMap::from([(name.to_owned(), value)]);
        let on_pod = trusted.map(|cas| {
            annotation("towline.dev/cas", towline_pki::digest(cas.as_bytes()).to_string())
        });
        let annotations =
            trusted.is_none().then(|| annotation("towline.dev/restart-on", "secrets".to_owned()));
        let is_replicated =
            self.host.high_availability && matches!(part, Part::Api | Part::Controllers);
        let strategy = match part {
            Part::Api if is_replicated => DeploymentStrategy {
                type_: Some("RollingUpdate".to_owned()),
                rolling_update: Some(RollingUpdateDeployment {
                    max_surge: Some(IntOrString::Int(1)),
                    max_unavailable: Some(IntOrString::Int(0)),
                }),
            },
            // An old and a new pod must never run at once. They would share a volume, or work for which the
            // old pod elects no leader.
            _ => DeploymentStrategy { type_: Some("Recreate".to_owned()), rolling_update: None },
        };
        let spec = DeploymentSpec {
            replicas: Some(if is_replicated { REPLICAS } else { 1 }),
            strategy: Some(strategy),
            selector: self.label_selector(part),
            template: PodTemplateSpec {
                metadata: Some(ObjectMeta {
                    name: None,
                    annotations: on_pod,
                    ..self.metadata(part)
                }),
                spec: Some(self.pod_spec(part, config)),
            },
            ..Default::default()
        };

        let metadata = ObjectMeta { annotations, ..self.metadata(part) };
        to_json(&Deployment { metadata, spec, status: None })
    }

    /// Builds the objects of one running part.
    pub(super) fn part(
        &self,
        part: Part,
        config: &ControlPlaneConfig,
        files: &BTreeMap<String, String>,
    ) -> Vec<Value> {
        let mut objects = if part == Part::Api { self.agent_account() } else { Vec::new() };
        if matches!(part, Part::Member(_)) && config.is_highly_available() {
            // A change to this ConfigMap restarts nothing, since a member that has data ignores it.
            let data = Some(config.membership(&self.plane.status.etcd_members));
            objects.push(to_json(&ConfigMap {
                metadata: self.metadata(part),
                data,
                ..Default::default()
            }));
        }
        let data =
            files.iter().map(|(name, text)| (name.clone(), ByteString(text.as_str().into())));
        let secret = Secret {
            metadata: self.metadata(part),
            data: Some(data.collect()),
            ..Default::default()
        };
        objects.extend([to_json(&secret), self.deployment(part, config, files)]);
        objects
    }
}
