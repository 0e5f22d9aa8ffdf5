//! Builds the hub's objects.

use k8s_openapi::api::core::v1::{Container, Service, ServiceSpec};
use k8s_openapi::api::networking::v1::{
    HTTPIngressPath, HTTPIngressRuleValue, Ingress, IngressBackend, IngressRule,
    IngressServiceBackend, IngressSpec, IngressTLS, ServiceBackendPort,
};
use serde_json::Value;
use towline_api::Namespace;

use super::builder::{
    Builder, annotated, keep_policy, named, rule, secret, string_map, strings, to_json,
};
use super::pod::{
    Env, MountedVolume, PodSettings, claim_volume, container_port, empty_volume, https_port,
    one_at_a_time, probe, requests, scrape_annotations, secret_volume, surge_first,
};
use crate::options::HubOptions;
use crate::part::Part;

const PART: Part = Part::Hub;
pub(super) const DEFAULT_VOLUME_SIZE: &str = "5Gi";
pub(crate) const CONFIG_KEY: &str = "config.yaml";

pub(crate) fn admin_secret() -> String {
    PART.object_name("admin")
}

pub(crate) fn database_secret() -> String {
    PART.object_name("database")
}

fn seal_secret() -> String {
    PART.object_name("seal")
}

/// The contents of the database Secret that towline makes.
#[derive(Clone)]
pub struct Database {
    /// The URL of the PostgreSQL database, which may contain a password.
    pub url: String,
    /// The passphrase that seals the CA in the database. By default the hub makes one.
    pub secret: Option<String>,
}

fn ingress(builder: &Builder<'_>, options: &HubOptions) -> Option<Value> {
    let host = options.ingress_host.as_ref()?;
    let nginx_settings = [
        ("backend-protocol", "HTTPS"),
        ("proxy-body-size", "0"),
        ("proxy-read-timeout", "3600"),
        ("proxy-request-buffering", "off"),
        ("proxy-send-timeout", "3600"),
    ];
    let mut annotations = string_map(
        nginx_settings.map(|(key, value)| (format!("nginx.ingress.kubernetes.io/{key}"), value)),
    );
    annotations.extend(string_map(&options.ingress_annotations));
    let service = IngressServiceBackend {
        name: PART.name().to_owned(),
        port: Some(ServiceBackendPort { name: Some("https".to_owned()), number: None }),
    };
    let path = HTTPIngressPath {
        path: Some("/".to_owned()),
        path_type: "Prefix".to_owned(),
        backend: IngressBackend { service: Some(service), resource: None },
    };
    let spec = IngressSpec {
        ingress_class_name: options.ingress_class.as_ref().map(ToString::to_string),
        tls: Some(vec![IngressTLS {
            hosts: Some(strings([host])),
            secret_name: options.tls_secret.as_ref().map(ToString::to_string),
        }]),
        rules: Some(vec![IngressRule {
            host: Some(host.to_string()),
            http: Some(HTTPIngressRuleValue { paths: vec![path] }),
        }]),
        default_backend: None,
    };
    let metadata = annotated(builder.metadata(PART.name()), annotations);
    Some(to_json(&Ingress { metadata, spec: Some(spec), status: None }))
}

fn service(builder: &Builder<'_>, options: &HubOptions) -> Value {
    let spec = ServiceSpec {
        type_: Some(options.service_type().as_str().to_owned()),
        selector: Some(builder.selector_labels()),
        ports: Some(vec![https_port(options.node_port)]),
        ..Default::default()
    };
    let metadata =
        annotated(builder.metadata(PART.name()), string_map(&options.service_annotations));
    to_json(&Service { metadata, spec: Some(spec), status: None })
}

fn pod(options: &HubOptions) -> PodSettings {
    let mut env = Env::default();
    // The hub does not own the volume's root, so its data goes one level down.
    env.set("TOWLINE_DATA_DIR", "/var/lib/towline/data");
    env.set("TOWLINE_LISTEN", ":8443");
    env.set("TOWLINE_METRICS_LISTEN", ":9090");
    env.set("TOWLINE_SERVICE", PART.name());
    env.set("TOWLINE_ADMIN_SECRET", admin_secret());
    env.set("TOWLINE_PLANE_IMAGE", options.pod.image());
    env.set_if_some("TOWLINE_URL", options.url());
    let mut ports = vec![container_port("https", 8443), container_port("metrics", 9090)];
    let data = match &options.database_secret {
        Some(secret) => {
            env.set_from_secret("TOWLINE_DATABASE", secret.as_str(), "url", false);
            env.set_from_secret("TOWLINE_HUB_SECRET", secret.as_str(), "secret", true);
            env.set("TOWLINE_SEAL_SECRET", seal_secret());
            env.set("TOWLINE_REPLICA_LISTEN", ":8444");
            env.set_from_field("TOWLINE_REPLICA_IP", "status.podIP");
            env.set("TOWLINE_STOP_DELAY", "3s");
            ports.push(container_port("replicas", 8444));
            empty_volume("data")
        }
        None => claim_volume("data", PART.name()),
    };
    let mut volumes = vec![
        MountedVolume::new(data, "/var/lib/towline"),
        MountedVolume::new(empty_volume("tmp"), "/tmp"),
    ];
    if let Some(secret) = options.tls_secret.as_ref().filter(|_| options.ingress_host.is_none()) {
        env.set("TOWLINE_TLS_CERT", "/etc/towline/tls/tls.crt");
        env.set("TOWLINE_TLS_KEY", "/etc/towline/tls/tls.key");
        volumes.push(MountedVolume::new(secret_volume("tls", secret.as_str()), "/etc/towline/tls"));
    }
    let container = Container {
        ports: Some(ports),
        // A start may take up to an hour, waiting for a load balancer's address or a migration.
        startup_probe: Some(probe("/livez", "metrics", 1, 3600)),
        readiness_probe: Some(probe("/readyz", "metrics", 2, 3)),
        liveness_probe: Some(probe("/livez", "metrics", 20, 6)),
        resources: Some(requests("100m", "128Mi")),
        ..Default::default()
    };
    let annotations = scrape_annotations(9090);
    PodSettings { container, env, volumes, annotations, ..Default::default() }
}

pub(crate) fn build(
    namespace: &Namespace,
    options: &HubOptions,
    database: Option<&Database>,
) -> Vec<Value> {
    let builder = Builder { part: PART, namespace, pod: &options.pod };
    let kept = |name: &str| annotated(builder.metadata(name), keep_policy());
    let seal = options.database_secret.as_ref().map(|_| seal_secret());
    let size = options.db_volume_size.as_ref().map_or(DEFAULT_VOLUME_SIZE, |size| size.as_str());
    // The hub itself fills the admin Secret and the seal Secret.
    let mut objects = vec![
        builder.service_account(),
        secret(builder.metadata(&admin_secret()), &[]),
        builder.options_config_map(options, keep_policy()),
        seal.as_ref().map_or_else(
            || builder.volume_claim(size, options.storage_class.as_ref()),
            |seal| secret(kept(seal), &[]),
        ),
    ];
    if let Some(database) = database {
        let entries = [("url", Some(database.url.trim())), ("secret", database.secret.as_deref())];
        objects.push(secret(kept(&database_secret()), &entries));
    }
    objects.extend(builder.role(vec![
        named([admin_secret()].into_iter().chain(seal), rule("", &["secrets"], &["get", "patch"])),
        named([PART.name()], rule("", &["services"], &["get"])),
    ]));
    objects.push(service(&builder, options));
    objects.extend(ingress(&builder, options));
    let strategy = match options.database_secret {
        Some(_) => surge_first(),
        // Only one hub can use a volume.
        None => one_at_a_time(),
    };
    objects.extend(builder.deployment(strategy, pod(options)));
    objects
}
