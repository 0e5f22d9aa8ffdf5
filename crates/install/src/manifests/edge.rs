//! The edge's objects.

use serde_json::{Value, json};
use towline_api::Namespace;
use towline_edge::{CONTROLLER, DEFAULT_CLASS_MARK, record_name};

use super::{
    COORDINATION, Maker, Workload, from_secret, joined, one_more_first, only, probe, rule, variable,
};
use crate::Part;
use crate::edge::EdgeOptions;
use crate::options::PodOptions;

const PART: Part = Part::Edge;
const NETWORKING: &str = "networking.k8s.io";
const DEFAULT_REPLICAS: u8 = 2;
const RULES_FOLDER: &str = "/etc/towline/rules";
pub(crate) const REDIS_KEY: &str = "url";

fn roles(maker: &Maker<'_>, options: &EdgeOptions) -> impl Iterator<Item = Value> {
    let everywhere = json!([
        rule(NETWORKING, &["ingresses", "ingressclasses"], &["list", "watch"]),
        rule(NETWORKING, &["ingresses/status"], &["patch"]),
        rule("discovery.k8s.io", &["endpointslices"], &["list", "watch"]),
        rule("", &["services", "configmaps"], &["list", "watch"]),
        // It writes the certificates that it gets by ACME.
        rule("", &["secrets"], &["list", "watch", "create", "update"]),
        rule("", &["events"], &["create", "patch"]),
    ]);
    let own = record_name(options.class());
    let at_home = json!([
        only(&own, rule("", &["secrets"], &["get", "patch"])),
        only(&own, rule(COORDINATION, &["leases"], &["get", "update"])),
        rule(COORDINATION, &["leases"], &["create"]),
    ]);
    let wide = maker.role("ClusterRole", &maker.wide_name(), everywhere);
    maker.role("Role", PART.name(), at_home).into_iter().chain(wide)
}

fn class(maker: &Maker<'_>, options: &EdgeOptions) -> Value {
    let spec = json!({"spec": {"controller": CONTROLLER}});
    let mut class =
        maker.object(&format!("{NETWORKING}/v1"), "IngressClass", options.class(), spec);
    class["metadata"]["annotations"][DEFAULT_CLASS_MARK] =
        options.default_class.then_some("true").into();
    class
}

fn service(maker: &Maker<'_>, options: &EdgeOptions) -> Value {
    let port = |index: usize, name: &str, port: u16| json!({"name": name, "port": port, "targetPort": name, "nodePort": options.node_ports.map(|both| both[index])});
    let spec = json!({
        "type": if options.node_ports.is_some() { "NodePort" } else { "LoadBalancer" },
        "loadBalancerClass": options.load_balancer_class,
        // Limits and allow lists go by the caller's address, which a hop between nodes would hide.
        "externalTrafficPolicy": "Local",
        "selector": maker.selector(),
        "ports": [port(0, "http", 80), port(1, "https", 443)],
    });
    let mut service = maker.object("v1", "Service", PART.name(), json!({"spec": spec}));
    service["metadata"]["annotations"] = json!(options.service_annotations);
    service
}

fn workload(namespace: &Namespace, options: &EdgeOptions) -> Workload {
    let published = joined(options.publish_address.as_deref().unwrap_or_default(), ",");
    let own_service = published.is_none().then(|| format!("{namespace}/{}", PART.name()));
    let mut env = vec![
        variable("TOWLINE_CLASS", Some(options.class())),
        variable("TOWLINE_DEFAULT_CLASS", options.default_class.then_some(true)),
        variable("TOWLINE_HTTP", Some("[::]:8080")),
        variable("TOWLINE_HTTPS", Some("[::]:8443")),
        variable("TOWLINE_HEALTH_LISTEN", Some(":9090")),
        // kube-proxy and load balancers need a moment to stop sending to a pod.
        variable("TOWLINE_DRAIN_DELAY", Some("5s")),
        variable("TOWLINE_PUBLISH_SERVICE", own_service),
        variable("TOWLINE_PUBLISH_ADDRESS", published),
        variable("TOWLINE_SETTINGS_NAMESPACE", options.settings_namespace.as_ref()),
        variable("TOWLINE_NGINX_CONFIGMAP", options.nginx_configmap.as_ref()),
        variable("TOWLINE_DEFAULT_CERTIFICATE", options.default_certificate.as_ref()),
        variable("TOWLINE_ACME_DIRECTORY", options.acme_directory.as_ref()),
        variable("TOWLINE_ACME_EMAIL", options.acme_email.as_ref()),
        variable(
            "TOWLINE_TRUSTED_PROXIES",
            joined(options.trusted_proxies.as_deref().unwrap_or_default(), ","),
        ),
        variable("TOWLINE_PROXY_PROTOCOL", options.proxy_protocol.then_some(true)),
        variable("TOWLINE_ACCESS_LOG", options.access_log.then_some("-")),
        variable("TOWLINE_RULES", options.rules.as_ref().map(|_| RULES_FOLDER)),
    ];
    let redis = options.redis_secret.as_ref();
    env.extend(redis.map(|secret| from_secret("TOWLINE_REDIS", secret.as_str(), REDIS_KEY, false)));
    Workload {
        strategy: one_more_first(),
        container: json!({
            "ports": [
                {"name": "http", "containerPort": 8080},
                {"name": "https", "containerPort": 8443},
                {"name": "metrics", "containerPort": 9090},
            ],
            "readinessProbe": probe("/readyz", "metrics", 2, 3),
            "livenessProbe": probe("/livez", "metrics", 20, 6),
            "resources": {"requests": {"cpu": "100m", "memory": if options.rules.is_some() { "128Mi" } else { "64Mi" }}},
        }),
        env,
        volumes: Vec::from_iter(options.rules.as_ref().map(|_| {
            (json!({"name": "rules", "configMap": {"name": PART.own("rules")}}), RULES_FOLDER)
        })),
        annotations: json!({"prometheus.io/scrape": "true", "prometheus.io/port": "9090"}),
    }
}

pub(crate) fn all(namespace: &Namespace, options: &EdgeOptions) -> Vec<Value> {
    let replicas = options.pod.replicas.or(Some(DEFAULT_REPLICAS));
    let pod = PodOptions { replicas, ..options.pod.clone() };
    let maker = Maker { part: PART, namespace, pod: &pod };
    let mut own = vec![maker.record(options)];
    own.extend(roles(&maker, options).chain([class(&maker, options), service(&maker, options)]));
    own.extend(options.rules.as_ref().map(|rules| {
        maker.object("v1", "ConfigMap", &PART.own("rules"), json!({"data": rules.0}))
    }));
    maker.finish(own, workload(namespace, options))
}
