//! Builds the edge's objects.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{Container, ContainerPort, Service, ServicePort, ServiceSpec};
use k8s_openapi::api::networking::v1::{IngressClass, IngressClassSpec};
use k8s_openapi::api::rbac::v1::PolicyRule;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde_json::Value;
use towline_api::Namespace;
use towline_edge::{
    CONTROLLER, DEFAULT_CLASS_ANNOTATION, POLICY_DEFINITION, bans_secret_name,
    lease_and_secret_name,
};

use super::builder::{
    Builder, COORDINATION_GROUP, annotated, config_map, named, rule, string_map, to_json,
};
use super::pod::{
    Env, MountedVolume, PodSettings, claim_volume, config_map_volume, container_port, probe,
    requests, scrape_annotations, surge_first,
};
use crate::options::{EdgeOptions, PodOptions};
use crate::part::Part;

const PART: Part = Part::Edge;
const NETWORKING_GROUP: &str = "networking.k8s.io";
const GATEWAY_GROUP: &str = "gateway.networking.k8s.io";
const POLICY_GROUP: &str = "edge.towline.dev";
const DEFINITIONS_GROUP: &str = "apiextensions.k8s.io";
pub(super) const DEFAULT_REPLICAS: u8 = 2;
const RULES_DIR: &str = "/etc/towline/rules";
const GEOIP_DIR: &str = "/etc/towline/geoip";
pub(crate) const REDIS_KEY: &str = "url";

/// The verbs for the objects that the edge makes for Gateways.
const MANAGE: &[&str] = &["get", "list", "watch", "create", "patch", "delete"];

/// Returns what the edge needs for Gateways. A rule may name a kind whose CRD comes later.
fn gateway_rules() -> Vec<PolicyRule> {
    let with_status = [
        "gatewayclasses",
        "gateways",
        "listenersets",
        "httproutes",
        "grpcroutes",
        "tlsroutes",
        "tcproutes",
        "udproutes",
        "backendtlspolicies",
    ];
    let statuses = with_status.map(|plural| format!("{plural}/status"));
    vec![
        rule(GATEWAY_GROUP, &[&with_status[..], &["referencegrants"]].concat(), &["list", "watch"]),
        rule(GATEWAY_GROUP, &statuses.each_ref().map(String::as_str), &["patch"]),
        rule(GATEWAY_GROUP, &["gatewayclasses"], &["create"]),
        rule(POLICY_GROUP, &["edgepolicies"], &["list", "watch"]),
        rule(POLICY_GROUP, &["edgepolicies/status"], &["patch"]),
        // With these, the edge learns of a new CRD without polling.
        rule(DEFINITIONS_GROUP, &["customresourcedefinitions"], &["list", "watch"]),
        rule("apiregistration.k8s.io", &["apiservices"], &["list", "watch"]),
        // A server-side apply has the name in its path, so RBAC can limit even its `create`.
        named(
            [POLICY_DEFINITION],
            rule(DEFINITIONS_GROUP, &["customresourcedefinitions"], &["create", "patch"]),
        ),
    ]
}

fn roles(builder: &Builder<'_>, options: &EdgeOptions) -> impl Iterator<Item = Value> {
    let object_name = lease_and_secret_name(options.class());
    let role = builder.role(vec![
        named(
            [&object_name, &bans_secret_name(options.class())],
            rule("", &["secrets"], &["get", "patch"]),
        ),
        named([&object_name], rule(COORDINATION_GROUP, &["leases"], &["get", "update"])),
        rule(COORDINATION_GROUP, &["leases"], &["create"]),
        rule("apps", &["deployments"], MANAGE),
    ]);
    let mut rules = vec![
        rule(NETWORKING_GROUP, &["ingresses", "ingressclasses"], &["list", "watch"]),
        rule(NETWORKING_GROUP, &["ingresses/status"], &["patch"]),
        rule("discovery.k8s.io", &["endpointslices"], MANAGE),
        rule("", &["services"], MANAGE),
        rule("", &["configmaps", "namespaces"], &["list", "watch"]),
        // The edge writes the certificates that it gets by ACME.
        rule("", &["secrets"], &["list", "watch", "create", "update"]),
        rule("", &["events"], &["create", "patch"]),
    ];
    rules.extend(gateway_rules());
    role.into_iter().chain(builder.cluster_role(rules))
}

fn ingress_class(builder: &Builder<'_>, options: &EdgeOptions) -> Value {
    let annotations =
        string_map(options.default_class.then_some((DEFAULT_CLASS_ANNOTATION, "true")));
    to_json(&IngressClass {
        metadata: annotated(builder.cluster_scoped_metadata(options.class()), annotations),
        spec: Some(IngressClassSpec { controller: Some(CONTROLLER.to_owned()), parameters: None }),
    })
}

/// Returns the protocols that have further ports, each with those ports.
fn stream_ports(options: &EdgeOptions) -> impl Iterator<Item = (&str, &BTreeMap<u16, String>)> {
    [("tcp", &options.tcp), ("udp", &options.udp)]
        .into_iter()
        .filter(|(_, ports)| !ports.is_empty())
}

fn service(builder: &Builder<'_>, options: &EdgeOptions) -> Value {
    let port = |index: usize, name: &str, port| ServicePort {
        name: Some(name.to_owned()),
        port,
        target_port: Some(IntOrString::String(name.to_owned())),
        node_port: options.node_ports.map(|both| both[index].into()),
        ..Default::default()
    };
    let mut ports = vec![port(0, "http", 80), port(1, "https", 443)];
    let http3 = ServicePort { protocol: Some("UDP".to_owned()), ..port(1, "http3", 443) };
    ports.extend(options.http3.then_some(http3));
    for (protocol, targets) in stream_ports(options) {
        ports.extend(targets.keys().map(|&number| ServicePort {
            name: Some(format!("{protocol}-{number}")),
            port: number.into(),
            protocol: Some(protocol.to_uppercase()),
            ..Default::default()
        }));
    }
    let service_type = if options.node_ports.is_some() { "NodePort" } else { "LoadBalancer" };
    let spec = ServiceSpec {
        type_: Some(service_type.to_owned()),
        load_balancer_class: options.load_balancer_class.as_ref().map(ToString::to_string),
        // Limits and allow lists go by the caller's address, which a hop between nodes would hide.
        external_traffic_policy: Some("Local".to_owned()),
        selector: Some(builder.selector_labels()),
        ports: Some(ports),
        ..Default::default()
    };
    let metadata =
        annotated(builder.metadata(PART.name()), string_map(&options.service_annotations));
    to_json(&Service { metadata, spec: Some(spec), status: None })
}

fn env(namespace: &Namespace, options: &EdgeOptions) -> Env {
    let mut env = Env::default();
    env.set("TOWLINE_CLASS", options.class());
    env.set_if_some("TOWLINE_DEFAULT_CLASS", options.default_class.then_some(true));
    env.set("TOWLINE_HTTP", "[::]:8080");
    env.set("TOWLINE_HTTPS", "[::]:8443");
    env.set("TOWLINE_GATEWAY_PODS", PART.name());
    env.set("TOWLINE_HEALTH_LISTEN", ":9090");
    // kube-proxy and load balancers need a moment to stop sending to a pod.
    env.set("TOWLINE_DRAIN_DELAY", "5s");
    match options.publish_address.as_deref().unwrap_or_default() {
        [] => env.set("TOWLINE_PUBLISH_SERVICE", format!("{namespace}/{}", PART.name())),
        addresses => env.set("TOWLINE_PUBLISH_ADDRESS", addresses.join(",")),
    }
    env.set_if_some("TOWLINE_SETTINGS_NAMESPACE", options.settings_namespace.as_ref());
    env.set_if_some("TOWLINE_NGINX_CONFIGMAP", options.nginx_configmap.as_ref());
    env.set_if_some("TOWLINE_DEFAULT_CERTIFICATE", options.default_certificate.as_ref());
    env.set_if_some("TOWLINE_ACME_DIRECTORY", options.acme_directory.as_ref());
    env.set_if_some("TOWLINE_ACME_EMAIL", options.acme_email.as_ref());
    env.set_list("TOWLINE_TRUSTED_PROXIES", options.trusted_proxies.as_deref(), ",");
    env.set_if_some("TOWLINE_PROXY_PROTOCOL", options.proxy_protocol.then_some(true));
    env.set_if_some("TOWLINE_HTTP3", options.http3.then_some(true));
    for (protocol, _) in stream_ports(options) {
        let variable = format!("TOWLINE_{}_SERVICES_CONFIGMAP", protocol.to_uppercase());
        env.set(&variable, format!("{namespace}/{}", PART.object_name(protocol)));
    }
    env.set_if_some("TOWLINE_ACCESS_LOG", options.access_log.then_some("-"));
    env.set_if_some("TOWLINE_RULES", options.rules.as_ref().map(|_| RULES_DIR));
    if let Some(secret) = &options.redis_secret {
        env.set_from_secret("TOWLINE_REDIS", secret.as_str(), REDIS_KEY, false);
    }
    let integrations = &options.integrations;
    env.set_if_some("TOWLINE_GEOIP", integrations.geoip_claim.as_ref().map(|_| GEOIP_DIR));
    env.set_if_some("TOWLINE_LIST_REFRESH", integrations.list_refresh.as_ref());
    env.set_list("TOWLINE_DNS_RESOLVERS", integrations.dns_resolvers.as_deref(), ",");
    env.set_list("TOWLINE_ACME_DNS_ZONES", integrations.acme_dns_zones.as_deref(), ",");
    env.set_if_some("TOWLINE_ACME_DNS_WAIT", integrations.acme_dns_wait.as_ref());
    env.set_if_some("TOWLINE_OTLP_ENDPOINT", integrations.otlp_endpoint.as_ref());
    env.set_if_some("TOWLINE_OTLP_SERVICE_NAME", integrations.otlp_service_name.as_ref());
    for one in integrations.secret_variables() {
        env.set_from_secret(one.variable, one.secret.as_str(), one.key, one.is_optional);
    }
    env
}

fn pod(namespace: &Namespace, options: &EdgeOptions) -> PodSettings {
    let mut ports = vec![
        container_port("http", 8080),
        container_port("https", 8443),
        container_port("metrics", 9090),
    ];
    let http3 = ContainerPort { protocol: Some("UDP".to_owned()), ..container_port("http3", 8443) };
    ports.extend(options.http3.then_some(http3));
    let container = Container {
        ports: Some(ports),
        readiness_probe: Some(probe("/readyz", "metrics", 2, 3)),
        liveness_probe: Some(probe("/livez", "metrics", 20, 6)),
        resources: Some(requests("100m", if options.rules.is_some() { "128Mi" } else { "64Mi" })),
        ..Default::default()
    };
    let rules = options.rules.as_ref().map(|_| {
        MountedVolume::new(config_map_volume("rules", PART.object_name("rules")), RULES_DIR)
    });
    let geoip = options.integrations.geoip_claim.as_ref().map(|claim| {
        let mut volume = claim_volume("geoip", claim.as_str());
        volume.persistent_volume_claim.iter_mut().for_each(|source| source.read_only = Some(true));
        MountedVolume::new(volume, GEOIP_DIR)
    });
    PodSettings {
        container,
        env: env(namespace, options),
        volumes: rules.into_iter().chain(geoip).collect(),
        annotations: scrape_annotations(9090),
        binds_low_ports: stream_ports(options).next().is_some(),
        ..Default::default()
    }
}

pub(crate) fn build(namespace: &Namespace, options: &EdgeOptions) -> Vec<Value> {
    let replicas = options.pod.replicas.or(Some(DEFAULT_REPLICAS));
    let pod_options = PodOptions { replicas, ..options.pod.clone() };
    let builder = Builder { part: PART, namespace, pod: &pod_options };
    let mut objects =
        vec![builder.service_account(), builder.options_config_map(options, Default::default())];
    objects.extend(roles(&builder, options));
    objects.push(ingress_class(&builder, options));
    objects.push(service(&builder, options));
    if let Some(rules) = &options.rules {
        objects.push(config_map(builder.metadata(&PART.object_name("rules")), rules.0.clone()));
    }
    for (protocol, targets) in stream_ports(options) {
        let data = targets.iter().map(|(port, target)| (port.to_string(), target.clone()));
        objects.push(config_map(builder.metadata(&PART.object_name(protocol)), data.collect()));
    }
    objects.extend(builder.deployment(surge_first(), pod(namespace, options)));
    objects
}
