//! Builds the objects of the S3 service.

use k8s_openapi::api::core::v1::{Container, Service, ServiceSpec};
use k8s_openapi::api::rbac::v1::PolicyRule;
use serde_json::Value;
use towline_api::Namespace;

use super::builder::{
    Builder, annotated, keep_policy, named, rule, secret, string_map, strings, to_json,
};
use super::pod::{
    Env, MountedVolume, PodSettings, claim_volume, container_port, empty_volume, https_port,
    one_at_a_time, probe, requests, scrape_annotations, secret_volume, surge_first,
};
use crate::options::{S3Options, ServiceType};
use crate::part::Part;

const PART: Part = Part::S3;
const DEFAULT_VOLUME_SIZE: &str = "50Gi";

pub(crate) fn master_key_secret() -> String {
    PART.object_name("master-key")
}

fn claim_rules() -> Vec<PolicyRule> {
    let watch_and = |more: &[&'static str]| [&["get", "list", "watch"], more].concat();
    let kinds = [
        "objectbucketclaims",
        "objectbucketclaims/status",
        "objectbuckets",
        "objectbuckets/status",
    ];
    vec![
        rule("apiextensions.k8s.io", &["customresourcedefinitions"], &["get", "create"]),
        rule("storage.k8s.io", &["storageclasses"], &watch_and(&["create"])),
        rule("objectbucket.io", &kinds, &watch_and(&["create", "patch", "delete"])),
        rule("", &["configmaps", "secrets"], &watch_and(&["create", "patch", "delete"])),
        rule("", &["events"], &["create", "patch"]),
    ]
}

fn service(builder: &Builder<'_>, options: &S3Options) -> Value {
    let kind =
        if options.load_balancer { ServiceType::LoadBalancer } else { ServiceType::ClusterIp };
    let spec = ServiceSpec {
        type_: Some(kind.as_str().to_owned()),
        selector: Some(builder.selector_labels()),
        ports: Some(vec![https_port(None)]),
        ..Default::default()
    };
    let metadata =
        annotated(builder.metadata(PART.name()), string_map(&options.service_annotations));
    to_json(&Service { metadata, spec: Some(spec), status: None })
}

fn pod(options: &S3Options) -> PodSettings {
    let mut env = Env::default();
    // The service does not own the volume's root, so its data goes one level down.
    env.set("TOWLINE_DATA_DIR", "/var/lib/towline/data");
    env.set("TOWLINE_LISTEN", "[::]:9000");
    env.set("TOWLINE_HEALTH_LISTEN", "[::]:9090");
    env.set("TOWLINE_SERVICE", PART.name());
    env.set("TOWLINE_MASTER_KEY_SECRET", master_key_secret());
    env.set("TOWLINE_CLAIMS", !options.no_claims);
    env.set("TOWLINE_ACCESS_LOG", options.access_log);
    env.set_if_some("TOWLINE_ENDPOINT_URL", options.endpoint_url.as_ref());
    let data = match &options.database_secret {
        Some(secret) => {
            env.set_from_secret("TOWLINE_DATABASE", secret.as_str(), "url", false);
            env.set("TOWLINE_STOP_DELAY", "3s");
            empty_volume("data")
        }
        None => claim_volume("data", PART.name()),
    };
    let mut volumes = vec![
        MountedVolume::new(data, "/var/lib/towline"),
        MountedVolume::new(empty_volume("tmp"), "/tmp"),
    ];
    let mut stores = options.store.clone().unwrap_or_default();
    for (number, name) in options.store_volume.iter().flatten().enumerate() {
        let path = format!("/var/lib/towline-stores/{name}");
        stores.push(format!("{name}=file://{path}"));
        volumes.push(MountedVolume::new(
            claim_volume(&format!("store-{number}"), name.as_str()),
            &path,
        ));
    }
    env.set_list("TOWLINE_STORE", Some(&stores), ";");
    if let Some(secret) = &options.tls_secret {
        env.set("TOWLINE_TLS_CERT", "/etc/towline/tls/tls.crt");
        env.set("TOWLINE_TLS_KEY", "/etc/towline/tls/tls.key");
        env.set_if_some("TOWLINE_TLS_CA", options.has_tls_ca.then_some("/etc/towline/tls/ca.crt"));
        volumes.push(MountedVolume::new(secret_volume("tls", secret.as_str()), "/etc/towline/tls"));
    }
    if let Some(secret) = &options.fleet_secret {
        env.set("TOWLINE_FLEET_KUBECONFIG", "/etc/towline/fleet/kubeconfig");
        volumes.push(MountedVolume::new(
            secret_volume("fleet", secret.as_str()),
            "/etc/towline/fleet",
        ));
    }
    let container = Container {
        args: Some(strings(["s3", "serve"])),
        ports: Some(vec![container_port("https", 9000), container_port("metrics", 9090)]),
        startup_probe: Some(probe("/livez", "metrics", 1, 300)),
        readiness_probe: Some(probe("/readyz", "metrics", 2, 3)),
        liveness_probe: Some(probe("/livez", "metrics", 20, 6)),
        resources: Some(requests("100m", "128Mi")),
        ..Default::default()
    };
    PodSettings {
        container,
        env,
        volumes,
        annotations: scrape_annotations(9090),
        ..Default::default()
    }
}

pub(crate) fn build(namespace: &Namespace, options: &S3Options) -> Vec<Value> {
    let builder = Builder { part: PART, namespace, pod: &options.pod };
    // The service itself fills the Secret, so the key is in no manifest.
    let mut objects = vec![
        builder.service_account(),
        builder.options_config_map(options, keep_policy()),
        secret(annotated(builder.metadata(&master_key_secret()), keep_policy()), &[]),
    ];
    if options.database_secret.is_none() {
        let size = options.volume_size.as_ref().map_or(DEFAULT_VOLUME_SIZE, |size| size.as_str());
        objects.push(builder.volume_claim(size, options.storage_class.as_ref()));
    }
    objects.extend(
        builder.role(vec![named([master_key_secret()], rule("", &["secrets"], &["get", "patch"]))]),
    );
    if !options.no_claims {
        objects.extend(builder.cluster_role(claim_rules()));
    }
    objects.push(service(&builder, options));
    // A volume may allow only one pod at a time.
    let is_stateless = options.database_secret.is_some()
        && (options.store_volume.is_none() || options.pod.replicas() > 1);
    objects.extend(
        builder
            .deployment(if is_stateless { surge_first() } else { one_at_a_time() }, pod(options)),
    );
    objects
}
