//! Builds the objects that bring clients to a Gateway: its Service, that Service's endpoints, and any own pods.
//!
//! The Service is in the Gateway's namespace and the pods are in the edge's. A selector cannot cross
//! namespaces, so the Service has none, and the edge writes its EndpointSlices.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{Service, ServicePort, ServiceSpec};
use k8s_openapi::api::discovery::v1::{Endpoint, EndpointPort, EndpointSlice};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde_json::{Value, json};
use towline_kube::{ObjectKey, object_meta};

use crate::gateway::{Kind, PortKey, ResolvedGateway, ServiceType};
use crate::snapshot::Snapshot;

/// The label of all that an edge makes for Gateways. Its value stands for the edge's class.
pub(super) const EDGE_LABEL: &str = "towline.dev/edge";
pub(super) const SERVICE_NAME_LABEL: &str = "kubernetes.io/service-name";
const GATEWAY_NAME_LABEL: &str = "gateway.networking.k8s.io/gateway-name";
/// The label of a Gateway's own pods. Its value is the name of their Deployment.
const PODS_LABEL: &str = "towline.dev/gateway-pods";
const MAX_LABEL_BYTES: usize = 63;

/// An annotation of the edge's own Service that has one of these in its name is copied to each Gateway's. An
/// edge behind an internal load balancer then gives no Gateway a public one.
const INHERITED_WORDS: [&str; 9] = [
    "internal",
    "private",
    "scheme",
    "type",
    "pool",
    "subnet",
    "source-ranges",
    "proxy-protocol",
    "proxyprotocol",
];

fn short_hash(text: &str) -> String {
    towline_pki::digest(text.as_bytes()).to_string()[..12].to_owned()
}

/// Returns a name as it is if it can be a Service's name and a label's value, or else a unique stand-in.
pub(super) fn short_name(name: &str) -> String {
    if name.len() <= MAX_LABEL_BYTES
        && !name.contains('.')
        && name.starts_with(|first: char| first.is_ascii_lowercase())
    {
        return name.to_owned();
    }
    let start = name[..name.floor_char_boundary(40)].replace('.', "-");
    format!("gw-{start}-{}", short_hash(name))
}

pub(super) fn service_key(gateway: &ResolvedGateway) -> ObjectKey {
    ObjectKey::new(
        &gateway.key.namespace,
        &short_name(&format!("{}-{}", gateway.key.name, gateway.class)),
    )
}

/// Names a Gateway's own pods and its EndpointSlices. Only that one Gateway can have this name.
pub(super) fn unique_name(gateway: &ResolvedGateway) -> String {
    format!("towline-gateway-{}", short_hash(&gateway.uid))
}

fn owner(api_version: &str, kind: &str, name: &str, uid: &str) -> OwnerReference {
    OwnerReference {
        api_version: api_version.to_owned(),
        kind: kind.to_owned(),
        name: name.to_owned(),
        uid: uid.to_owned(),
        ..OwnerReference::default()
    }
}

/// Returns the edge's IngressClass as an owner. What it owns is deleted when the edge is uninstalled.
pub(super) fn class_owner(snapshot: &Snapshot) -> Option<OwnerReference> {
    let name = snapshot.selection.class.as_ref()?.as_str();
    let class = snapshot.gateway_objects.edges.get(name)?;
    Some(owner("networking.k8s.io/v1", "IngressClass", name, &class.uid))
}

fn port_name(port: PortKey) -> String {
    format!("{}-{}", port.transport().to_ascii_lowercase(), port.number)
}

/// Builds the objects of one Gateway.
pub(super) struct Manifests<'a> {
    pub(super) gateway: &'a ResolvedGateway,
    /// Each of the Gateway's ports, with its port on the pods.
    pub(super) ports: &'a [(PortKey, u16)],
    /// The value of [`EDGE_LABEL`].
    pub(super) edge: &'a str,
    /// The owner of all but the Service, which is the Gateway's.
    pub(super) owner: &'a OwnerReference,
}

impl Manifests<'_> {
    fn metadata(&self, namespace: &str, name: &str, more: &[(&str, &str)]) -> ObjectMeta {
        let own = &self.gateway.key.name;
        let gateway = if own.len() <= MAX_LABEL_BYTES { own.to_string() } else { short_name(own) };
        let labels = [(EDGE_LABEL, self.edge), (GATEWAY_NAME_LABEL, &gateway)];
        let labels = labels
            .iter()
            .chain(more)
            .map(|(name, value)| ((*name).to_owned(), (*value).to_owned()));
        ObjectMeta {
            labels: Some(labels.collect()),
            owner_references: Some(vec![self.owner.clone()]),
            ..object_meta(Some(namespace), name)
        }
    }

    /// Builds the Gateway's Service, which is like `own`, the edge's Service, in how it is exposed.
    pub(super) fn service(&self, own: &Value) -> Value {
        let ResolvedGateway { key, uid, api_version, provisioning, .. } = self.gateway;
        let mut metadata = self.metadata(&key.namespace, &service_key(self.gateway).name, &[]);
        let own_labels = metadata.labels.replace(provisioning.labels.clone());
        metadata.labels.get_or_insert_default().extend(own_labels.into_iter().flatten());
        let gateway = owner(api_version, Kind::Gateway.name(), &key.name, uid);
        metadata.owner_references =
            Some(vec![OwnerReference { controller: Some(true), ..gateway }]);

        let of_edge = own["metadata"]["annotations"].as_object().into_iter().flatten();
        let inherited = of_edge.filter(|(name, _)| {
            INHERITED_WORDS.iter().any(|word| name.to_ascii_lowercase().contains(word))
        });
        let inherited =
            inherited.filter_map(|(name, value)| Some((name.clone(), value.as_str()?.to_owned())));
        let mut annotations =
            BTreeMap::from_iter(inherited.chain(provisioning.annotations.clone()));
        let port = |(port, own): &(PortKey, u16)| ServicePort {
            name: Some(port_name(*port)),
            port: port.number.into(),
            protocol: Some(port.transport().to_owned()),
            target_port: Some(IntOrString::Int((*own).into())),
            ..ServicePort::default()
        };
        let mut spec = ServiceSpec {
            type_: Some(format!("{:?}", provisioning.service_type)),
            ports: Some(self.ports.iter().map(port).collect()),
            // Limits and allow lists go by the client's address, which a hop between nodes would hide.
            external_traffic_policy: (provisioning.service_type != ServiceType::ClusterIP)
                .then(|| "Local".to_owned()),
            ..ServiceSpec::default()
        };
        if provisioning.service_type == ServiceType::LoadBalancer {
            spec.load_balancer_class = own["spec"]["loadBalancerClass"].as_str().map(str::to_owned);
            spec.load_balancer_source_ranges =
                serde_json::from_value(own["spec"]["loadBalancerSourceRanges"].clone()).ok();
            match &provisioning.addresses[..] {
                [] => {}
                [only] => {
                    spec.load_balancer_ip = Some(only.to_string());
                    spec.ip_families = only.is_ipv6().then(|| vec!["IPv6".to_owned()]);
                }
                several => {
                    let listed = Vec::from_iter(several.iter().map(ToString::to_string)).join(",");
                    annotations.insert("towline.dev/addresses".to_owned(), listed);
                    spec.ip_family_policy = Some("PreferDualStack".to_owned());
                }
            }
        }
        metadata.annotations = Some(annotations);
        json!(Service { metadata, spec: Some(spec), status: None })
    }

    pub(super) fn slice(&self, address_type: &str, endpoints: Vec<Endpoint>) -> Value {
        let service = service_key(self.gateway);
        let name = format!("{}-{}", unique_name(self.gateway), address_type.to_ascii_lowercase());
        let labels = [
            (SERVICE_NAME_LABEL, &*service.name),
            ("endpointslice.kubernetes.io/managed-by", "edge.towline.dev"),
        ];
        let port = |(port, own): &(PortKey, u16)| EndpointPort {
            name: Some(port_name(*port)),
            port: Some((*own).into()),
            protocol: Some(port.transport().to_owned()),
            app_protocol: None,
        };
        json!(EndpointSlice {
            metadata: self.metadata(&service.namespace, &name, &labels),
            address_type: address_type.to_owned(),
            endpoints: endpoints.into(),
            ports: Some(self.ports.iter().map(port).collect()),
        })
    }

    /// Builds a Deployment like `own`, the edge's, that serves only this Gateway, and a Service that finds its pods.
    pub(super) fn own_pods(&self, namespace: &str, own: &Value, replicas: u8) -> [Value; 2] {
        let name = unique_name(self.gateway);
        let selector = BTreeMap::from([(PODS_LABEL.to_owned(), name.clone())]);
        let mut template = own["spec"]["template"].clone();
        template["metadata"]["labels"]["app.kubernetes.io/name"] = "towline-gateway".into();
        template["metadata"]["labels"][PODS_LABEL] = name.as_str().into();
        if let Some(variables) =
            template.pointer_mut("/spec/containers/0/env").and_then(Value::as_array_mut)
        {
            variables.push(
                json!({"name": "TOWLINE_ONLY_GATEWAY", "value": self.gateway.key.to_string()}),
            );
        }
        let constraints =
            template.pointer_mut("/spec/topologySpreadConstraints").and_then(Value::as_array_mut);
        constraints
            .into_iter()
            .flatten()
            .for_each(|one| one["labelSelector"] = json!({"matchLabels": selector}));
        let metadata = self.metadata(namespace, &name, &[]);
        let spec = json!({"replicas": replicas, "selector": {"matchLabels": selector}, "strategy": own["spec"]["strategy"], "template": template});
        let deployment = json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": spec});
        let spec = ServiceSpec {
            cluster_ip: Some("None".to_owned()),
            selector: Some(selector),
            ..ServiceSpec::default()
        };
        [deployment, json!(Service { metadata, spec: Some(spec), status: None })]
    }
}
