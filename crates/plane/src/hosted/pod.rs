//! Builds the pod of each component of a hosted plane, with no I/O.

use k8s_openapi::api::core::v1::{
    Capabilities, ConfigMapProjection, Container, DownwardAPIProjection, DownwardAPIVolumeFile,
    EmptyDirVolumeSource, EnvVar, HTTPGetAction, LocalObjectReference, ObjectFieldSelector,
    PersistentVolumeClaimVolumeSource, PodSecurityContext, PodSpec, Probe, ProjectedVolumeSource,
    ResourceRequirements, SeccompProfile, SecretVolumeSource, SecurityContext,
    ServiceAccountTokenProjection, Volume, VolumeMount, VolumeProjection,
};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

use super::manifests::{ManifestBuilder, PORTS, strings};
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

fn requests(cpu: &str, memory: &str) -> ResourceRequirements {
    let requests = [("cpu", cpu), ("memory", memory)]
        .map(|(resource, amount)| (resource.to_owned(), Quantity(amount.to_owned())));
    ResourceRequirements { requests: Some(requests.into()), ..Default::default() }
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
    fn container(&self, program: Program, config: &ControlPlaneConfig) -> Container {
        let Program { name, mut flags, variables } = program;
        let images = &self.plane.spec.images;
        let mut image = official_image(images, &format!("{name}:v{}", config.version));
        let mut mounts = vec![mount("files", FILES), mount("scratch", SCRATCH)];
        let mut resources = requests("20m", "96Mi");
        let mut capabilities = Capabilities { drop: Some(strings(&["ALL"])), add: None };
        let mut health = None;
        match name {
            "etcd" => {
                image = images
                    .etcd
                    .as_ref()
                    .map_or_else(|| official_image(images, ETCD_IMAGE), ToString::to_string);
                flags.push(format!("--listen-metrics-urls=http://0.0.0.0:{ETCD_HEALTH_PORT}"));
                mounts.push(mount("data", VOLUME));
                // A full etcd must stay ready, or nothing could reach it to reclaim space.
                health =
                    Some(http_get("/health?exclude=NOSPACE&serializable=true", ETCD_HEALTH_PORT));
            }
            "kube-apiserver" => {
                let scheme = Some("HTTPS".to_owned());
                health = Some(HTTPGetAction { scheme, ..http_get("/readyz", PORTS.api) });
                resources = requests("100m", "384Mi");
                // The official API server has this capability on its file, and cannot be run without it.
                capabilities.add = Some(strings(&["NET_BIND_SERVICE"]));
            }
            "towline" => {
                image = self.towline.to_string();
                resources = requests("10m", "32Mi");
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
            readiness_probe: health.map(|request| probe(request, 5, 3)),
            resources: Some(resources),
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

    fn volumes(&self, component: Component) -> Vec<Volume> {
        let files = SecretVolumeSource {
            secret_name: Some(self.name(component)),
            default_mode: Some(0o440),
            ..Default::default()
        };
        let mut volumes = vec![
            Volume { secret: Some(files), ..volume("files") },
            Volume { empty_dir: Some(EmptyDirVolumeSource::default()), ..volume("scratch") },
        ];
        match component {
            Component::Etcd => {
                let claim = PersistentVolumeClaimVolumeSource {
                    claim_name: self.name(component),
                    read_only: None,
                };
                volumes.push(Volume { persistent_volume_claim: Some(claim), ..volume("data") });
            }
            Component::Api => volumes.push(service_account_volume()),
            Component::Controllers => {}
        }
        volumes
    }

    pub(super) fn pod_spec(&self, component: Component, config: &ControlPlaneConfig) -> PodSpec {
        let pull_secrets = self
            .host
            .image_pull_secret
            .iter()
            .map(|name| LocalObjectReference { name: name.to_string() });
        let containers =
            config.programs(component).into_iter().map(|program| self.container(program, config));
        PodSpec {
            service_account_name: (component == Component::Api).then(|| self.agent_name()),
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
            containers: containers.collect(),
            volumes: Some(self.volumes(component)),
            ..Default::default()
        }
    }
}
