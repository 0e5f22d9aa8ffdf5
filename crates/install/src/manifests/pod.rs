//! Builds the pod template that all parts share, and the Deployment around it.

use std::collections::BTreeMap;

use k8s_openapi::api::apps::v1::{
    Deployment, DeploymentSpec, DeploymentStrategy, RollingUpdateDeployment,
};
use k8s_openapi::api::core::v1::{
    Capabilities, ConfigMapVolumeSource, Container, ContainerPort, EmptyDirVolumeSource,
    EnvFromSource, EnvVar, EnvVarSource, HTTPGetAction, LocalObjectReference, ObjectFieldSelector,
    PersistentVolumeClaimVolumeSource, PodSecurityContext, PodSpec, PodTemplateSpec, Probe,
    ResourceRequirements, SeccompProfile, SecretEnvSource, SecretKeySelector, SecretVolumeSource,
    SecurityContext, ServicePort, Sysctl, TopologySpreadConstraint, Volume, VolumeMount,
};
use k8s_openapi::api::policy::v1::{PodDisruptionBudget, PodDisruptionBudgetSpec};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde_json::Value;

use super::builder::{Builder, annotated, config_map, string_map, strings, to_json};

pub(super) const NON_ROOT_ID: i64 = 65532;

/// A container's environment variables, in order.
#[derive(Default)]
pub(super) struct Env(Vec<EnvVar>);

impl Env {
    pub(super) fn set(&mut self, name: &str, value: impl ToString) {
        let value = Some(value.to_string());
        self.0.push(EnvVar { name: name.to_owned(), value, value_from: None });
    }

    pub(super) fn set_if_some(&mut self, name: &str, value: Option<impl ToString>) {
        if let Some(value) = value {
            self.set(name, value);
        }
    }

    /// Sets the variable to the joined items, unless there are none.
    pub(super) fn set_list(
        &mut self,
        name: &str,
        items: Option<&[impl ToString]>,
        separator: &str,
    ) {
        let items = items.filter(|items| !items.is_empty());
        let texts = items.map(|items| Vec::from_iter(items.iter().map(ToString::to_string)));
        self.set_if_some(name, texts.map(|texts| texts.join(separator)));
    }

    pub(super) fn set_from_secret(
        &mut self,
        name: &str,
        secret: &str,
        key: &str,
        is_optional: bool,
    ) {
        let selector = SecretKeySelector {
            name: secret.to_owned(),
            key: key.to_owned(),
            optional: Some(is_optional),
        };
        self.set_from(name, EnvVarSource { secret_key_ref: Some(selector), ..Default::default() });
    }

    pub(super) fn set_from_field(&mut self, name: &str, path: &str) {
        let selector = ObjectFieldSelector { field_path: path.to_owned(), api_version: None };
        self.set_from(name, EnvVarSource { field_ref: Some(selector), ..Default::default() });
    }

    fn set_from(&mut self, name: &str, source: EnvVarSource) {
        self.0.push(EnvVar { name: name.to_owned(), value: None, value_from: Some(source) });
    }
}

pub(super) fn container_port(name: &str, port: u16) -> ContainerPort {
    ContainerPort { name: Some(name.to_owned()), container_port: port.into(), ..Default::default() }
}

pub(super) fn probe(path: &str, port: &str, period_seconds: i32, failure_threshold: i32) -> Probe {
    let request = HTTPGetAction {
        path: Some(path.to_owned()),
        port: IntOrString::String(port.to_owned()),
        ..Default::default()
    };
    Probe {
        http_get: Some(request),
        period_seconds: Some(period_seconds),
        timeout_seconds: Some(5),
        failure_threshold: Some(failure_threshold),
        ..Default::default()
    }
}

pub(super) fn requests(cpu: &str, memory: &str) -> ResourceRequirements {
    let requests = [("cpu", cpu), ("memory", memory)]
        .map(|(resource, amount)| (resource.to_owned(), Quantity(amount.to_owned())));
    ResourceRequirements { requests: Some(requests.into()), ..Default::default() }
}

pub(super) fn scrape_annotations(port: u16) -> BTreeMap<String, String> {
    string_map([("prometheus.io/scrape", "true"), ("prometheus.io/port", &port.to_string())])
}

pub(super) fn config_map_volume(name: &str, config_map: String) -> Volume {
    let source = ConfigMapVolumeSource { name: config_map, ..Default::default() };
    Volume { name: name.to_owned(), config_map: Some(source), ..Default::default() }
}

pub(super) fn secret_volume(name: &str, secret: &str) -> Volume {
    let source = SecretVolumeSource { secret_name: Some(secret.to_owned()), ..Default::default() };
    Volume { name: name.to_owned(), secret: Some(source), ..Default::default() }
}

pub(super) fn claim_volume(name: &str, claim: &str) -> Volume {
    let source =
        PersistentVolumeClaimVolumeSource { claim_name: claim.to_owned(), read_only: None };
    Volume { name: name.to_owned(), persistent_volume_claim: Some(source), ..Default::default() }
}

pub(super) fn empty_volume(name: &str) -> Volume {
    Volume {
        name: name.to_owned(),
        empty_dir: Some(EmptyDirVolumeSource::default()),
        ..Default::default()
    }
}

/// Returns a Service's port 443, which leads to the container's port `https`.
pub(super) fn https_port(node_port: Option<u16>) -> ServicePort {
    ServicePort {
        name: Some("https".to_owned()),
        port: 443,
        target_port: Some(IntOrString::String("https".to_owned())),
        app_protocol: Some("https".to_owned()),
        node_port: node_port.map(Into::into),
        protocol: None,
    }
}

pub(super) fn default_seccomp_profile() -> SeccompProfile {
    SeccompProfile { type_: "RuntimeDefault".to_owned(), localhost_profile: None }
}

/// With this strategy no old pod stops until a new one is ready.
pub(super) fn surge_first() -> DeploymentStrategy {
    DeploymentStrategy {
        type_: Some("RollingUpdate".to_owned()),
        rolling_update: Some(RollingUpdateDeployment {
            max_surge: Some(IntOrString::Int(1)),
            max_unavailable: Some(IntOrString::Int(0)),
        }),
    }
}

/// With this strategy the old pod stops before the new one starts.
pub(super) fn one_at_a_time() -> DeploymentStrategy {
    DeploymentStrategy { type_: Some("Recreate".to_owned()), rolling_update: None }
}

pub(super) struct MountedVolume {
    volume: Volume,
    path: String,
}

impl MountedVolume {
    pub(super) fn new(volume: Volume, path: &str) -> Self {
        Self { volume, path: path.to_owned() }
    }
}

/// Holds what differs between the parts' pods.
#[derive(Default)]
pub(super) struct PodSettings {
    /// The container's ports, probes and resources, and its arguments unless those are the part's name. The builder fills in its other fields.
    pub(super) container: Container,
    pub(super) env: Env,
    pub(super) volumes: Vec<MountedVolume>,
    pub(super) annotations: BTreeMap<String, String>,
    pub(super) added_capabilities: &'static [&'static str],
    /// Whether the container may listen on ports below 1024.
    pub(super) binds_low_ports: bool,
}

impl Builder<'_> {
    /// Adds the user's variables, which replace the part's own of the same name.
    fn with_user_env(&self, mut env: Env) -> Vec<EnvVar> {
        env.0.retain(|own| !self.pod.env.keys().any(|given| own.name == given.as_str()));
        for (name, value) in &self.pod.env {
            // Kubernetes would put another variable's value in place of `$(NAME)`.
            env.set(name.as_str(), value.replace('$', "$$"));
        }
        env.0
    }

    /// Returns the metadata and the spec of the part's pods.
    pub(super) fn pod(&self, settings: PodSettings) -> (ObjectMeta, PodSpec) {
        let PodSettings {
            container,
            mut env,
            mut volumes,
            mut annotations,
            added_capabilities,
            binds_low_ports,
        } = settings;
        let options = self.pod;
        if options.outer_ca.is_some() {
            env.set("TOWLINE_OUTER_CA", "/etc/towline/outer-ca/ca.crt");
            let volume = config_map_volume("outer-ca", self.part.object_name("outer-ca"));
            volumes.push(MountedVolume::new(volume, "/etc/towline/outer-ca"));
        }
        env.set_if_some("TOWLINE_CLUSTER_DOMAIN", options.cluster_domain.as_ref());
        if let Some(time) = &options.restarted_at {
            annotations.insert("towline.dev/restarted-at".to_owned(), time.clone());
        }
        let mounts = volumes.iter().map(|mounted| VolumeMount {
            name: mounted.volume.name.clone(),
            mount_path: mounted.path.clone(),
            ..Default::default()
        });
        let env_from = options.env_secret.iter().map(|name| EnvFromSource {
            secret_ref: Some(SecretEnvSource { name: name.to_string(), optional: None }),
            ..Default::default()
        });
        let container = Container {
            name: self.part.to_string(),
            image: Some(options.image().to_string()),
            args: container.args.or_else(|| Some(strings([self.part]))),
            env: Some(self.with_user_env(env)),
            env_from: Some(env_from.collect()),
            volume_mounts: Some(mounts.collect()),
            termination_message_policy: Some("FallbackToLogsOnError".to_owned()),
            security_context: Some(SecurityContext {
                allow_privilege_escalation: Some(false),
                read_only_root_filesystem: Some(true),
                capabilities: Some(Capabilities {
                    add: Some(strings(added_capabilities)),
                    drop: Some(strings(["ALL"])),
                }),
                ..Default::default()
            }),
            ..container
        };
        let pull_secrets = options.image_pull_secret.iter();
        let spec = PodSpec {
            service_account_name: Some(self.part.name().to_owned()),
            // The part would read the Services' variables as its own settings.
            enable_service_links: Some(false),
            termination_grace_period_seconds: Some(35),
            image_pull_secrets: Some(
                pull_secrets.map(|name| LocalObjectReference { name: name.to_string() }).collect(),
            ),
            node_selector: Some(string_map(options.node_selector.iter())),
            security_context: Some(PodSecurityContext {
                run_as_non_root: Some(true),
                run_as_user: Some(NON_ROOT_ID),
                run_as_group: Some(NON_ROOT_ID),
                fs_group: Some(NON_ROOT_ID),
                fs_group_change_policy: Some("OnRootMismatch".to_owned()),
                sysctls: binds_low_ports.then(|| {
                    vec![Sysctl {
                        name: "net.ipv4.ip_unprivileged_port_start".to_owned(),
                        value: "0".to_owned(),
                    }]
                }),
                seccomp_profile: Some(default_seccomp_profile()),
                ..Default::default()
            }),
            containers: vec![container],
            volumes: Some(volumes.into_iter().map(|mounted| mounted.volume).collect()),
            ..Default::default()
        };
        let metadata = ObjectMeta { labels: Some(self.labels()), ..Default::default() };
        (annotated(metadata, annotations), spec)
    }

    /// Makes the Deployment, with the ConfigMap of any outer CA and any PodDisruptionBudget.
    pub(super) fn deployment(&self, strategy: DeploymentStrategy, pod: PodSettings) -> Vec<Value> {
        let (pod_metadata, mut pod_spec) = self.pod(pod);
        pod_spec.topology_spread_constraints = Some(vec![TopologySpreadConstraint {
            max_skew: 1,
            topology_key: "kubernetes.io/hostname".to_owned(),
            when_unsatisfiable: "ScheduleAnyway".to_owned(),
            label_selector: Some(self.selector()),
            ..Default::default()
        }]);
        let metadata = self.metadata(self.part.name());
        let restart_on = string_map([("towline.dev/restart-on", "configmaps,secrets")]);
        let deployment = Deployment {
            metadata: annotated(metadata.clone(), restart_on),
            spec: DeploymentSpec {
                replicas: Some(self.pod.replicas().into()),
                strategy: Some(strategy),
                selector: self.selector(),
                template: PodTemplateSpec { metadata: Some(pod_metadata), spec: Some(pod_spec) },
                ..Default::default()
            },
            status: None,
        };
        let outer_ca = self.pod.outer_ca.as_ref().map(|pem| {
            let metadata = self.metadata(&self.part.object_name("outer-ca"));
            config_map(metadata, string_map([("ca.crt", pem)]))
        });
        let budget = (self.pod.replicas() > 1).then(|| {
            let spec = PodDisruptionBudgetSpec {
                max_unavailable: Some(IntOrString::Int(1)),
                selector: Some(self.selector()),
                ..Default::default()
            };
            to_json(&PodDisruptionBudget { metadata, spec: Some(spec), status: None })
        });
        outer_ca.into_iter().chain([to_json(&deployment)]).chain(budget).collect()
    }
}
