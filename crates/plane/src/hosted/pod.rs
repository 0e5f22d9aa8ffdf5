//! Builds the pod of each component of a hosted plane, with no I/O.

use k8s_openapi::api::core::v1::{
    Affinity, Capabilities, ConfigMapEnvSource, ConfigMapProjection, Container,
    DownwardAPIProjection, DownwardAPIVolumeFile, EmptyDirVolumeSource, EnvFromSource, EnvVar,
    HTTPGetAction, LocalObjectReference, ObjectFieldSelector, PersistentVolumeClaimVolumeSource,
    PodAffinityTerm, PodAntiAffinity, PodSecurityContext, PodSpec, Probe, ProjectedVolumeSource,
    ResourceRequirements, SeccompProfile, SecretVolumeSource, SecurityContext,
    ServiceAccountTokenProjection, Volume, VolumeMount, VolumeProjection, WeightedPodAffinityTerm,
};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

use towline_api::objects::{ContainerResources, ResourceAmounts};

use super::manifests::{ManifestBuilder, PORTS, strings};
use super::part::Part;
use crate::addons::official_image;
use crate::config::{Component, ControlPlaneConfig, Program};

pub(super) const VOLUME: &str = "/var/lib/plane";
pub(super) const SCRATCH: &str = "/run/plane";
const FILES: &str = "/etc/plane";
const ETCD_HEALTH_PORT: u16 = 2381;
const ETCD_IMAGE: &str = "etcd:3.6.5-0";
const NON_ROOT_ID: i64 = 65532;

fn volume(name: &str) -> Volume {
    Volume { name: name.to_owned(), ..Default::default() }
}

fn mount(name: &str, path: &str) -> VolumeMount {
    VolumeMount { name: name.to_owned(), mount_path: path.to_owned(), ..Default::default() }
}

fn http_get(path: &str, port: u16) -> HTTPGetAction {
    HTTPGetAction {
        path: Some(path.to_owned()),
        port: IntOrString::Int(port.into()),
        ..Default::default()
    }
}

fn probe(request: HTTPGetAction, period_seconds: i32, failure_threshold: i32) -> Probe {
    Probe {
        http_get: Some(request),
        period_seconds: Some(period_seconds),
        timeout_seconds: Some(5),
        failure_threshold: Some(failure_threshold),
        ..Default::default()
    }
}

/// Returns the resources that the spec gives, with `cpu` and `memory` as the default requests.
fn resources(given: &ContainerResources, cpu: &str, memory: &str) -> ResourceRequirements {
    let listed = |amounts: &ResourceAmounts| {
        let cpu = amounts.cpu.map(|cpu| ("cpu", cpu.to_string()));
        let memory = amounts.memory.as_ref().map(|memory| ("memory", memory.to_string()));
        cpu.into_iter().chain(memory)
    };
    let defaults = [("cpu", cpu.to_owned()), ("memory", memory.to_owned())];
    let entry = |(resource, amount): (&str, String)| (resource.to_owned(), Quantity(amount));
    ResourceRequirements {
        requests: Some(defaults.into_iter().chain(listed(&given.requests)).map(entry).collect()),
        limits: Some(listed(&given.limits).map(entry).collect()),
        claims: None,
    }
}

/// Projects the ServiceAccount's token by hand, so that only the agent's container mounts it.
fn service_account_volume() -> Volume {
    let token = ServiceAccountTokenProjection { path: "token".to_owned(), ..Default::default() };
    let ca = ConfigMapProjection { name: "kube-root-ca.crt".to_owned(), ..Default::default() };
    let namespace = DownwardAPIVolumeFile {
        path: "namespace".to_owned(),
        field_ref: Some(ObjectFieldSelector {
            field_path: "metadata.namespace".to_owned(),
            api_version: None,
        }),
        ..Default::default()
    };
    let downward_api = Some(DownwardAPIProjection { items: Some(vec![namespace]) });
    let sources = Some(vec![
        VolumeProjection { service_account_token: Some(token), ..Default::default() },
        VolumeProjection { config_map: Some(ca), ..Default::default() },
        VolumeProjection { downward_api, ..Default::default() },
    ]);
    Volume {
        projected: Some(ProjectedVolumeSource { sources, ..Default::default() }),
        ..volume("account")
    }
}

impl ManifestBuilder<'_> {
    fn container(&self, part: Part, program: Program, config: &ControlPlaneConfig) -> Container {
        let Program { name, mut flags, variables } = program;
        let images = &self.plane.spec.images;
        let mut image = official_image(images, &format!("{name}:v{}", config.version));
        let mut mounts = vec![mount("files", FILES), mount("scratch", SCRATCH)];
        let given = &self.host.resources;
        let mut requirements = resources(&given.controller_manager, "20m", "96Mi");
        let mut env_from = None;
        let mut readiness = None;
        let mut capabilities = Capabilities { drop: Some(strings(&["ALL"])), add: None };
        let mut health = None;
        match name {
            "etcd" => {
                image = images
                    .etcd
                    .as_ref()
                    .map_or_else(|| official_image(images, ETCD_IMAGE), ToString::to_string);
                flags.push(format!("--listen-metrics-urls=http://0.0.0.0:{ETCD_HEALTH_PORT}"));
                requirements = resources(&given.etcd, "20m", "96Mi");
                mounts.extend((part != Part::Trial).then(|| mount("data", VOLUME)));
                // A full etcd must stay ready, or nothing could reach it to reclaim space.
                let path = "/health?exclude=NOSPACE";
                health = Some(http_get(&format!("{path}&serializable=true"), ETCD_HEALTH_PORT));
                if config.is_highly_available() {
                    // A member is ready only while it is in step with a quorum, which a rollout waits for.
                    readiness = Some(probe(http_get(path, ETCD_HEALTH_PORT), 2, 3));
                    let membership = ConfigMapEnvSource { name: self.name(part), optional: None };
                    env_from = Some(vec![EnvFromSource {
                        config_map_ref: Some(membership),
                        ..Default::default()
                    }]);
                }
            }
            "kube-apiserver" => {
                let scheme = Some("HTTPS".to_owned());
                health = Some(HTTPGetAction { scheme, ..http_get("/readyz", PORTS.api) });
                requirements = resources(&given.api_server, "100m", "384Mi");
                // The official API server has this capability on its file, and cannot be run without it.
                capabilities.add = Some(strings(&["NET_BIND_SERVICE"]));
            }
            "kube-scheduler" => requirements = resources(&given.scheduler, "20m", "96Mi"),
            "towline" => {
                image = self.towline.to_string();
                requirements = resources(&ContainerResources::default(), "10m", "32Mi");
                mounts.push(mount("account", "/var/run/secrets/kubernetes.io/serviceaccount"));
            }
            _ => {}
        }
        let env = variables.iter().map(|(name, value)| EnvVar {
            name: (*name).to_owned(),
            value: Some((*value).to_owned()),
            value_from: None,
        });
        Container {
            name: name.to_owned(),
            image: Some(image),
            command: Some(strings(&[name])),
            args: Some(flags),
            working_dir: Some(FILES.to_owned()),
            volume_mounts: Some(mounts),
            env: Some(env.collect()),
            startup_probe: health.clone().map(|request| probe(request, 1, 600)),
            readiness_probe: readiness.or(health.map(|request| probe(request, 5, 3))),
            env_from,
            resources: Some(requirements),
            termination_message_policy: Some("FallbackToLogsOnError".to_owned()),
            security_context: Some(SecurityContext {
                allow_privilege_escalation: Some(false),
                read_only_root_filesystem: Some(true),
                capabilities: Some(capabilities),
                ..Default::default()
            }),
            ..Default::default()
        }
    }

    fn volumes(&self, part: Part) -> Vec<Volume> {
        let files = SecretVolumeSource {
            secret_name: Some(self.name(part)),
            default_mode: Some(0o440),
            ..Default::default()
        };
        let mut volumes = vec![
            Volume { secret: Some(files), ..volume("files") },
            Volume { empty_dir: Some(EmptyDirVolumeSource::default()), ..volume("scratch") },
        ];
        match part {
            Part::Member(_) => {
                let claim = PersistentVolumeClaimVolumeSource {
                    claim_name: self.name(part),
                    read_only: None,
                };
                volumes.push(Volume { persistent_volume_claim: Some(claim), ..volume("data") });
            }
            Part::Api => volumes.push(service_account_volume()),
            Part::Controllers | Part::Trial => {}
        }
        volumes
    }

    /// Keeps a component's pods on different nodes and in different zones, where the host has enough of them.
    fn spread(&self, component: Component) -> Affinity {
        let apart = |(key, weight): (&str, i32)| WeightedPodAffinityTerm {
            weight,
            pod_affinity_term: PodAffinityTerm {
                label_selector: Some(self.component_selector(component)),
                topology_key: key.to_owned(),
                ..Default::default()
            },
        };
        let terms =
            [("kubernetes.io/hostname", 100), ("topology.kubernetes.io/zone", 50)].map(apart);
        let pod_anti_affinity = Some(PodAntiAffinity {
            preferred_during_scheduling_ignored_during_execution: Some(terms.into()),
            required_during_scheduling_ignored_during_execution: None,
        });
        Affinity { pod_anti_affinity, ..Default::default() }
    }

    pub(super) fn pod_spec(&self, part: Part, config: &ControlPlaneConfig) -> PodSpec {
        let pull_secrets = self
            .host
            .image_pull_secret
            .iter()
            .map(|name| LocalObjectReference { name: name.to_string() });
        let (component, programs) = match part {
            Part::Member(member) => (Component::Etcd, vec![config.etcd(member)]),
            Part::Api => (Component::Api, config.programs(Component::Api)),
            Part::Controllers => (Component::Controllers, config.programs(Component::Controllers)),
            Part::Trial => (Component::Api, config.trial_servers().into()),
        };
        let container = |program| self.container(part, program, config);
        let checks = (part == Part::Trial).then(|| config.controller_checks().map(container));
        PodSpec {
            affinity: config.is_highly_available().then(|| self.spread(component)),
            init_containers: checks.map(Vec::from),
            service_account_name: (part == Part::Api).then(|| self.agent_name()),
            automount_service_account_token: Some(false),
            enable_service_links: Some(false),
            termination_grace_period_seconds: Some(15),
            image_pull_secrets: Some(pull_secrets.collect()),
            security_context: Some(PodSecurityContext {
                run_as_non_root: Some(true),
                run_as_user: Some(NON_ROOT_ID),
                run_as_group: Some(NON_ROOT_ID),
                fs_group: Some(NON_ROOT_ID),
                fs_group_change_policy: Some("OnRootMismatch".to_owned()),
                seccomp_profile: Some(SeccompProfile {
                    type_: "RuntimeDefault".to_owned(),
                    localhost_profile: None,
                }),
                ..Default::default()
            }),
            containers: programs.into_iter().map(container).collect(),
            volumes: Some(self.volumes(part)),
            ..Default::default()
        }
    }
}
