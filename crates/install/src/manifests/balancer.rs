//! Builds the balancer's objects.

use k8s_openapi::api::apps::v1::{
    DaemonSet, DaemonSetSpec, DaemonSetUpdateStrategy, RollingUpdateDaemonSet,
};
use k8s_openapi::api::core::v1::{
    Container, PodSecurityContext, PodSpec, PodTemplateSpec, Probe, Toleration,
};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde_json::Value;
use towline_api::Namespace;
use towline_balancer::metallb::Kind;
use towline_kube::Resource;

use super::builder::{Builder, COORDINATION_GROUP, named, rule, to_json};
use super::pod::{
    Env, NON_ROOT_ID, PodSettings, container_port, default_seccomp_profile, probe, requests,
    scrape_annotations,
};
use crate::options::BalancerOptions;
use crate::part::Part;

const PART: Part = Part::Balancer;
pub(super) const DEFAULT_HEALTH_PORT: u16 = 9472;

fn roles(builder: &Builder<'_>, options: &BalancerOptions) -> impl Iterator<Item = Value> {
    let object_name = options.classes().record_name();
    let role = builder.role(vec![
        named([&object_name], rule("", &["configmaps"], &["get", "update"])),
        named([&object_name], rule("", &["secrets"], &["list", "watch", "update"])),
        rule("", &["configmaps", "secrets"], &["create"]),
        // Each node's report is a Lease with a name of its own.
        rule(COORDINATION_GROUP, &["leases"], &["get", "create", "update", "patch", "delete"]),
    ]);
    let mut cluster_rules = vec![
        rule("", &["services"], &["get", "list", "watch"]),
        rule("", &["services/status"], &["patch"]),
        rule("discovery.k8s.io", &["endpointslices"], &["list", "watch"]),
        rule("", &["nodes"], &["list", "watch"]),
        rule("", &["events"], &["create", "patch"]),
    ];
    let mut metallb_role = None;
    if let Some(namespace) = &options.metallb_namespace {
        cluster_rules.push(rule("", &["namespaces"], &["list", "watch"]));
        let plurals: Vec<_> =
            metallb_resources().map(|resource| resource.plural.to_string()).collect();
        let plurals: Vec<_> = plurals.iter().map(String::as_str).collect();
        let rules = vec![
            rule("metallb.io", &plurals, &["list", "watch"]),
            rule("", &["secrets"], &["list", "watch"]),
        ];
        metallb_role = Some(builder.role_in(namespace, "towline-balancer-metallb", rules));
    }
    role.into_iter()
        .chain(builder.cluster_role(cluster_rules))
        .chain(metallb_role.into_iter().flatten())
}

fn metallb_resources() -> impl Iterator<Item = Resource> {
    Kind::ALL.into_iter().filter(|kind| *kind != Kind::Secret).map(Kind::resource)
}

/// Points a probe at loopback. The node's own address may be IPv6, on which the balancer does not listen.
fn on_loopback(mut probe: Probe) -> Probe {
    probe.http_get.get_or_insert_default().host = Some("127.0.0.1".to_owned());
    probe
}

fn pod(options: &BalancerOptions) -> PodSettings {
    let port = options.health_port.unwrap_or(DEFAULT_HEALTH_PORT);
    let mut env = Env::default();
    env.set_list("TOWLINE_POOL", options.pool.as_deref(), ";");
    env.set_if_some("TOWLINE_CLASS", options.class.as_ref());
    env.set_if_some("TOWLINE_DEFAULT_CLASS", options.default_class.then_some(true));
    env.set_list("TOWLINE_INTERFACE", options.interface.as_deref(), ",");
    env.set_if_some("TOWLINE_METALLB_NAMESPACE", options.metallb_namespace.as_ref());
    env.set_if_some("TOWLINE_ASN", options.asn);
    env.set_list("TOWLINE_PEER", options.peer.as_deref(), ";");
    env.set_list("TOWLINE_ANNOUNCE", options.announce.as_deref(), ",");
    env.set_if_some("TOWLINE_IGNORE_EXCLUDE_LABEL", options.ignore_exclude_label.then_some(true));
    env.set("TOWLINE_HEALTH_LISTEN", format!(":{port}"));
    env.set_from_field("TOWLINE_NODE_NAME", "spec.nodeName");
    let container = Container {
        ports: Some(vec![container_port("metrics", port)]),
        readiness_probe: Some(on_loopback(probe("/readyz", "metrics", 2, 3))),
        liveness_probe: Some(on_loopback(probe("/livez", "metrics", 20, 6))),
        resources: Some(requests("20m", "32Mi")),
        ..Default::default()
    };
    PodSettings {
        container,
        env,
        volumes: Vec::new(),
        annotations: scrape_annotations(port),
        binds_low_ports: false,
        added_capabilities: &["NET_RAW"],
    }
}

fn daemon_set(builder: &Builder<'_>, options: &BalancerOptions) -> Value {
    let (pod_metadata, pod_spec) = builder.pod(pod(options));
    let pod_spec = PodSpec {
        host_network: Some(true),
        priority_class_name: Some("system-node-critical".to_owned()),
        // Wherever a Service's pod may run, its address must be announced.
        tolerations: Some(vec![Toleration {
            operator: Some("Exists".to_owned()),
            effect: Some("NoSchedule".to_owned()),
            ..Default::default()
        }]),
        // Kubernetes gives an added capability only to root.
        security_context: Some(PodSecurityContext {
            run_as_user: Some(0),
            run_as_group: Some(NON_ROOT_ID),
            seccomp_profile: Some(default_seccomp_profile()),
            ..Default::default()
        }),
        ..pod_spec
    };
    let spec = DaemonSetSpec {
        // A new pod listens for 2 s before it takes an address, so the next old pod must not stop sooner.
        min_ready_seconds: Some(3),
        update_strategy: Some(DaemonSetUpdateStrategy {
            type_: Some("RollingUpdate".to_owned()),
            rolling_update: Some(RollingUpdateDaemonSet {
                max_unavailable: Some(IntOrString::Int(1)),
                max_surge: None,
            }),
        }),
        selector: builder.selector(),
        template: PodTemplateSpec { metadata: Some(pod_metadata), spec: Some(pod_spec) },
        ..Default::default()
    };
    to_json(&DaemonSet { metadata: builder.metadata(PART.name()), spec, status: None })
}

pub(crate) fn build(namespace: &Namespace, options: &BalancerOptions) -> Vec<Value> {
    let builder = Builder { part: PART, namespace, pod: &options.pod };
    let mut objects =
        vec![builder.service_account(), builder.options_config_map(options, Default::default())];
    objects.extend(roles(&builder, options));
    objects.push(daemon_set(&builder, options));
    objects
}
