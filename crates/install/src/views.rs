//! Views of the Kubernetes objects that this crate reads. Each has only the fields that are needed.

use std::collections::BTreeMap;

use http::StatusCode;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;
use towline_kube::{Error, Metadata, null_as_default};

/// Turns a 403 into `None`.
pub(crate) fn unless_forbidden<T>(result: Result<T, Error>) -> Result<Option<T>, Error> {
    match result {
        Err(error) if error.is_status(StatusCode::FORBIDDEN) => Ok(None),
        other => other.map(Some),
    }
}

/// An object with a spec and a status, either of which may be absent.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Object<Spec: Default, Status: Default = IgnoredAny> {
    pub(crate) metadata: Metadata,
    pub(crate) spec: Spec,
    pub(crate) status: Status,
}

/// A Deployment or a DaemonSet.
pub(crate) type Workload = Object<WorkloadSpec, WorkloadStatus>;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct WorkloadSpec {
    template: PodTemplate,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PodTemplate {
    spec: PodSpec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodSpec {
    service_account_name: Option<String>,
    containers: Vec<Container>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Container {
    image: Option<String>,
    env: Vec<EnvVar>,
}

#[derive(Deserialize)]
pub(crate) struct EnvVar {
    pub(crate) name: String,
    value: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct WorkloadStatus {
    #[serde(rename = "readyReplicas", alias = "numberReady")]
    pub(crate) ready_pods: u64,
}

impl Workload {
    /// Finds the workload among a part's manifests.
    pub(crate) fn among(objects: &[Value]) -> Option<Self> {
        let mut all = objects.iter().filter_map(|object| Self::deserialize(object).ok());
        all.find(|workload| workload.image().is_some())
    }

    fn container(&self) -> Option<&Container> {
        self.spec.template.spec.containers.first()
    }

    pub(crate) fn image(&self) -> Option<&str> {
        self.container()?.image.as_deref()
    }

    pub(crate) fn env(&self) -> &[EnvVar] {
        self.container().map_or(&[], |container| &container.env)
    }

    pub(crate) fn env_value(&self, name: &str) -> Option<&str> {
        self.env().iter().find(|variable| variable.name == name)?.value.as_deref()
    }

    pub(crate) fn service_account(&self) -> &str {
        self.spec.template.spec.service_account_name.as_deref().unwrap_or("default")
    }

    pub(crate) fn is_serving(&self) -> bool {
        self.status.ready_pods > 0
    }
}

pub(crate) type Pod = Object<IgnoredAny, PodStatus>;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct PodStatus {
    container_statuses: Vec<ContainerStatus>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ContainerStatus {
    ready: bool,
    state: ContainerState,
    last_state: ContainerState,
}

#[derive(Default, Deserialize)]
struct ContainerState {
    running: Option<IgnoredAny>,
    waiting: Option<StateDetail>,
    terminated: Option<StateDetail>,
}

#[derive(Deserialize)]
struct StateDetail {
    reason: Option<String>,
}

/// The kubelet gives these reasons when it cannot pull an image, or cannot run the program in it.
const UNUSABLE_IMAGE_REASONS: [&str; 6] = [
    "ErrImagePull",
    "ErrImageNeverPull",
    "ImagePullBackOff",
    "InvalidImageName",
    "StartError",
    "RunContainerError",
];

impl Pod {
    fn container(&self) -> Option<&ContainerStatus> {
        self.status.container_statuses.first()
    }

    /// Whether the pod has a container that is not ready, and is not being deleted.
    pub(crate) fn is_unready(&self) -> bool {
        self.container().is_some_and(|container| !container.ready)
            && self.metadata.deletion_timestamp.is_none()
    }

    pub(crate) fn is_running(&self) -> bool {
        self.container().is_some_and(|container| container.state.running.is_some())
    }

    pub(crate) fn has_unusable_image(&self) -> bool {
        let states = self.container().into_iter().flat_map(|one| [&one.state, &one.last_state]);
        states
            .flat_map(|state| [&state.waiting, &state.terminated])
            .filter_map(|detail| detail.as_ref()?.reason.as_deref())
            .any(|reason| UNUSABLE_IMAGE_REASONS.contains(&reason))
    }
}

pub(crate) type Service = Object<ServiceSpec, ServiceStatus>;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct ServiceSpec {
    #[serde(rename = "clusterIPs")]
    pub(crate) cluster_ips: Vec<String>,
    pub(crate) ports: Vec<ServicePort>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ServicePort {
    pub(crate) node_port: Option<u64>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ServiceStatus {
    load_balancer: LoadBalancerStatus,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct LoadBalancerStatus {
    ingress: Vec<LoadBalancerIngress>,
}

#[derive(Deserialize)]
struct LoadBalancerIngress {
    hostname: Option<String>,
    ip: Option<String>,
}

impl ServiceStatus {
    pub(crate) fn load_balancer_addresses(self) -> Vec<String> {
        self.load_balancer.ingress.into_iter().filter_map(|one| one.hostname.or(one.ip)).collect()
    }
}

/// A PersistentVolume or a PersistentVolumeClaim.
pub(crate) type Volume = Object<VolumeSpec, VolumeStatus>;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct VolumeSpec {
    pub(crate) storage_class_name: Option<String>,
    pub(crate) claim_ref: ClaimRef,
}

#[derive(Default, Deserialize)]
pub(crate) struct ClaimRef {
    pub(crate) uid: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct VolumeStatus {
    pub(crate) phase: String,
}

pub(crate) type Node = Object<IgnoredAny, NodeStatus>;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct NodeStatus {
    pub(crate) addresses: Vec<NodeAddress>,
}

#[derive(Deserialize)]
pub(crate) struct NodeAddress {
    pub(crate) address: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct ConfigMap {
    pub(crate) data: BTreeMap<String, String>,
}

/// Any object, with the fields that roles and their bindings have.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct RbacObject {
    pub(crate) api_version: String,
    pub(crate) kind: String,
    pub(crate) metadata: Metadata,
    pub(crate) rules: Vec<PolicyRule>,
    role_ref: Named,
    #[serde(deserialize_with = "null_as_default")]
    pub(crate) subjects: Vec<Named>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct PolicyRule {
    pub(crate) api_groups: Vec<String>,
    pub(crate) resources: Vec<String>,
    pub(crate) verbs: Vec<String>,
}

#[derive(Default, Deserialize)]
pub(crate) struct Named {
    pub(crate) name: String,
}

impl RbacObject {
    /// Reads each of a part's manifests.
    pub(crate) fn all(objects: &[Value]) -> impl Iterator<Item = Self> {
        objects.iter().map(|object| Self::deserialize(object).expect("towline built the object"))
    }

    pub(crate) fn binds_cluster_admin(&self) -> bool {
        self.role_ref.name == "cluster-admin"
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_image_is_unusable_only_if_its_program_never_started() {
        let waiting = |reason| json!({"waiting": {"reason": reason}});
        let ended = |reason| json!({"terminated": {"reason": reason}});
        for (state, last_state, expected) in [
            (waiting("ImagePullBackOff"), json!({}), true),
            (ended("StartError"), json!({}), true),
            (waiting("CrashLoopBackOff"), ended("StartError"), true),
            (waiting("CrashLoopBackOff"), ended("Error"), false),
            (json!({"running": {}}), json!({}), false),
        ] {
            let container = json!({"ready": false, "state": state, "lastState": last_state});
            let pod =
                Pod::deserialize(json!({"status": {"containerStatuses": [container]}})).unwrap();
            assert_eq!(pod.has_unusable_image(), expected, "{container}");
        }
    }
}
