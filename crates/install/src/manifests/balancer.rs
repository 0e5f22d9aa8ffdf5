//! The balancer's objects.

use serde_json::{Value, json};
use towline_api::Namespace;

use super::{COORDINATION, Maker, Workload, from_field, joined, only, probe, rule, variable};
use crate::Part;
use crate::balancer::BalancerOptions;

const PART: Part = Part::Balancer;
const DEFAULT_HEALTH_PORT: u16 = 9472;

fn roles(maker: &Maker<'_>, options: &BalancerOptions) -> impl Iterator<Item = Value> {
    let everywhere = json!([
        rule("", &["services"], &["get", "list", "watch"]),
        rule("", &["services/status"], &["patch"]),
        rule("discovery.k8s.io", &["endpointslices"], &["list", "watch"]),
        rule("", &["events"], &["create", "patch"]),
    ]);
    let own = options.classes().record_name();
    let at_home = [("", "configmaps"), (COORDINATION, "leases")].map(|(group, resource)| {
        [
            only(&own, rule(group, &[resource], &["get", "update"])),
            rule(group, &[resource], &["create"]),
        ]
    });
    let wide = maker.role("ClusterRole", &maker.wide_name(), everywhere);
    maker.role("Role", PART.name(), at_home.concat().into()).into_iter().chain(wide)
}

fn workload(options: &BalancerOptions) -> Workload {
    let port = options.health_port.unwrap_or(DEFAULT_HEALTH_PORT);
    // The node's own address may be IPv6, on which it does not listen.
    let on_loopback = |mut probe: Value| {
        probe["httpGet"]["host"] = "127.0.0.1".into();
        probe
    };
    Workload {
        strategy: json!({"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": 1}}),
        container: json!({
            "ports": [{"name": "metrics", "containerPort": port}],
            "readinessProbe": on_loopback(probe("/readyz", "metrics", 2, 3)),
            "livenessProbe": on_loopback(probe("/livez", "metrics", 20, 6)),
            "resources": {"requests": {"cpu": "20m", "memory": "32Mi"}},
        }),
        env: vec![
            variable("TOWLINE_POOL", joined(options.pool.as_deref().unwrap_or_default(), ";")),
            variable("TOWLINE_CLASS", options.class.as_ref()),
            variable("TOWLINE_DEFAULT_CLASS", options.default_class.then_some(true)),
            variable(
                "TOWLINE_INTERFACE",
                joined(options.interface.as_deref().unwrap_or_default(), ","),
            ),
            variable("TOWLINE_HEALTH_LISTEN", Some(format!(":{port}"))),
            from_field("TOWLINE_NODE_NAME", "spec.nodeName"),
        ],
        volumes: Vec::new(),
        annotations: json!({"prometheus.io/scrape": "true", "prometheus.io/port": port.to_string()}),
    }
}

fn daemon_set(maker: &Maker<'_>, mut workload: Workload) -> Value {
    let strategy = workload.strategy.take();
    let mut template = maker.template(workload);
    let pod = &mut template["spec"];
    pod["hostNetwork"] = true.into();
    pod["priorityClassName"] = "system-node-critical".into();
    // Wherever a Service's pod may run, its address must be announced.
    pod["tolerations"] = json!([{"operator": "Exists", "effect": "NoSchedule"}]);
    // Kubernetes hands an added capability to no other user than root.
    pod["securityContext"] = json!({"runAsUser": 0, "runAsGroup": super::USER, "seccompProfile": {"type": "RuntimeDefault"}});
    pod["containers"][0]["securityContext"]["capabilities"]["add"] = json!(["NET_RAW"]);
    // A new speaker listens for 2 s before it takes an address, so the next must not stop sooner.
    let spec = json!({"minReadySeconds": 3, "updateStrategy": strategy, "selector": {"matchLabels": maker.selector()}, "template": template});
    maker.object("apps/v1", "DaemonSet", PART.name(), json!({"spec": spec}))
}

pub(crate) fn all(namespace: &Namespace, options: &BalancerOptions) -> Vec<Value> {
    let maker = Maker { part: PART, namespace, pod: &options.pod };
    let own = [maker.record(options)].into_iter().chain(roles(&maker, options));
    maker.with_account(own.chain([daemon_set(&maker, workload(options))]))
}
