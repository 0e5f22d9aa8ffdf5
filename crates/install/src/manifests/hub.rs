//! The hub's objects.

use serde_json::{Value, json};
use towline_api::{Namespace, ObjectName};

use super::{Maker, Workload, from_field, from_secret, kept, one_more_first, probe, variable};
use crate::Part;
use crate::options::HubOptions;

const PART: Part = Part::Hub;
const DEFAULT_VOLUME: &str = "5Gi";
pub(crate) const CONFIG_KEY: &str = "config.yaml";

pub(crate) fn admin_secret() -> String {
    PART.own("admin")
}

pub(crate) fn database_secret() -> String {
    PART.own("database")
}

/// For a Secret that towline makes.
#[derive(Clone)]
pub struct Database {
    pub url: String,
    /// What the CA in it is sealed with. By default the hub makes one.
    pub secret: Option<String>,
}

fn ingress(maker: &Maker<'_>, options: &HubOptions) -> Option<Value> {
    let (host, name) = (options.ingress_host.as_ref()?, PART.name());
    let path = json!({"path": "/", "pathType": "Prefix", "backend": {"service": {"name": name, "port": {"name": "https"}}}});
    let spec = json!({
        "ingressClassName": options.ingress_class,
        "tls": [{"hosts": [host], "secretName": options.tls_secret}],
        "rules": [{"host": host, "http": {"paths": [path]}}],
    });
    let mut ingress = maker.object("networking.k8s.io/v1", "Ingress", name, json!({"spec": spec}));
    let annotations = &mut ingress["metadata"]["annotations"];
    for (key, value) in [
        ("backend-protocol", "HTTPS"),
        ("proxy-body-size", "0"),
        ("proxy-read-timeout", "3600"),
        ("proxy-request-buffering", "off"),
        ("proxy-send-timeout", "3600"),
    ] {
        annotations[format!("nginx.ingress.kubernetes.io/{key}")] = value.into();
    }
    options
        .ingress_annotations
        .iter()
        .for_each(|(key, value)| annotations[key.as_str()] = json!(value));
    Some(ingress)
}

fn service(maker: &Maker<'_>, options: &HubOptions) -> Value {
    let port = json!({"name": "https", "port": 443, "targetPort": "https", "appProtocol": "https", "nodePort": options.node_port});
    let spec =
        json!({"type": options.service_type(), "selector": maker.selector(), "ports": [port]});
    let mut service = maker.object("v1", "Service", PART.name(), json!({"spec": spec}));
    service["metadata"]["annotations"] = json!(options.service_annotations);
    service
}

fn workload(options: &HubOptions) -> Workload {
    let database = options.database_secret.as_ref().map(ObjectName::as_str);
    let mut env = vec![
        // Not the volume's root, which is not the hub's own.
        variable("TOWLINE_DATA_DIR", Some("/var/lib/towline/data")),
        variable("TOWLINE_LISTEN", Some(":8443")),
        variable("TOWLINE_METRICS_LISTEN", Some(":9090")),
        variable("TOWLINE_SERVICE", Some(PART.name())),
        variable("TOWLINE_ADMIN_SECRET", Some(admin_secret())),
        variable("TOWLINE_PLANE_IMAGE", Some(options.pod.image())),
        variable("TOWLINE_URL", options.url()),
    ];
    let data = match database {
        Some(secret) => {
            env.extend([
                from_secret("TOWLINE_DATABASE", secret, "url", false),
                from_secret("TOWLINE_HUB_SECRET", secret, "secret", true),
                variable("TOWLINE_SEAL_SECRET", Some(PART.own("seal"))),
                variable("TOWLINE_REPLICA_LISTEN", Some(":8444")),
                from_field("TOWLINE_REPLICA_IP", "status.podIP"),
                variable("TOWLINE_STOP_DELAY", Some("3s")),
            ]);
            json!({"name": "data", "emptyDir": {}})
        }
        None => json!({"name": "data", "persistentVolumeClaim": {"claimName": PART.name()}}),
    };
    let mut volumes =
        vec![(data, "/var/lib/towline"), (json!({"name": "tmp", "emptyDir": {}}), "/tmp")];
    if let Some(secret) = options.tls_secret.as_ref().filter(|_| options.ingress_host.is_none()) {
        env.push(variable("TOWLINE_TLS_CERT", Some("/etc/towline/tls/tls.crt")));
        env.push(variable("TOWLINE_TLS_KEY", Some("/etc/towline/tls/tls.key")));
        volumes
            .push((json!({"name": "tls", "secret": {"secretName": secret}}), "/etc/towline/tls"));
    }
    Workload {
        // Only one hub can use a volume.
        strategy: if database.is_some() { one_more_first() } else { json!({"type": "Recreate"}) },
        container: json!({
            "ports": [
                {"name": "https", "containerPort": 8443},
                {"name": "metrics", "containerPort": 9090},
                database.map(|_| json!({"name": "replicas", "containerPort": 8444})),
            ],
            // Up to an hour, for a load balancer's address or a migration.
            "startupProbe": probe("/livez", "metrics", 1, 3600),
            "readinessProbe": probe("/readyz", "metrics", 2, 3),
            "livenessProbe": probe("/livez", "metrics", 20, 6),
            "resources": {"requests": {"cpu": "100m", "memory": "128Mi"}},
        }),
        env,
        volumes,
        annotations: json!({"prometheus.io/scrape": "true", "prometheus.io/port": "9090"}),
    }
}

pub(crate) fn all(
    namespace: &Namespace,
    options: &HubOptions,
    database: Option<&Database>,
) -> Vec<Value> {
    let (maker, name) = (Maker { part: PART, namespace, pod: &options.pod }, PART.name());
    let seal = options.database_secret.as_ref().map(|_| PART.own("seal"));
    // The hub fills the first, and the seal.
    let mut own = vec![maker.secret(&admin_secret(), &[]), kept(maker.record(options))];
    own.push(kept(match &seal {
        Some(seal) => maker.secret(seal, &[]),
        None => {
            let size = options.db_volume_size.as_ref().map_or(DEFAULT_VOLUME, |size| size.as_str());
            let spec = json!({"accessModes": ["ReadWriteOnce"], "storageClassName": options.storage_class, "resources": {"requests": {"storage": size}}});
            maker.object("v1", "PersistentVolumeClaim", name, json!({"spec": spec}))
        }
    }));
    own.extend(database.map(|Database { url, secret }| {
        kept(maker.secret(
            &database_secret(),
            &[("url", Some(url.trim())), ("secret", secret.as_deref())],
        ))
    }));
    let rules = json!([
        {"apiGroups": [""], "resources": ["secrets"], "resourceNames": [admin_secret(), seal], "verbs": ["get", "patch"]},
        {"apiGroups": [""], "resources": ["services"], "resourceNames": [name], "verbs": ["get"]},
    ]);
    own.extend(maker.role("Role", name, rules));
    own.push(service(&maker, options));
    own.extend(ingress(&maker, options));
    maker.finish(own, workload(options))
}
