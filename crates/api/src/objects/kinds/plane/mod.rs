//! The kind Plane: a control plane that the hub runs.

mod addons;
mod audit_policy;
mod network;
mod resource;
mod resources;
mod schedule;
mod settings;
pub mod status;
mod version;

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::addons::{DefaultAddons, HIBERNATION_LEASE};
pub use self::audit_policy::AuditPolicy;
pub use self::network::{Network, Networks};
pub use self::resources::{ContainerResources, PlaneResources, ResourceAmounts};
pub use self::schedule::{Cron, TimeZoneName};
pub use self::settings::{
    AdmissionPlugin, AdmissionPlugins, ApiName, FeatureGate, KubernetesSettings,
};
pub use self::version::{KubernetesVersion, VersionError};
use crate::objects::{Object, is_default, or_empty};
use crate::{
    ClusterName, Domain, HubUrl, Image, LabelKey, Namespace, ObjectName, ParseError, Period,
    Quantity,
};

const ETCD_DEFAULT_QUOTA: u64 = 2 << 30;
const QUOTA_BYTES: std::ops::RangeInclusive<u64> = 16 << 20..=8 << 30;
/// The part of etcd's volume that the write-ahead log takes.
const ETCD_LOG_BYTES: u64 = 256 << 20;

/// A control plane that the hub runs: etcd, an API server, a controller manager and a scheduler. It joins the
/// fleet as a cluster of the same name.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Plane {
    /// The Kubernetes version, in quotes, such as `"1.34"` or `"1.34.3"`. A hosted plane needs all three
    /// numbers. By default a new local plane gets the newest version that the hub has, and a new hosted plane
    /// gets 1.34.3. If a later apply omits the field, the version stays the same.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<KubernetesVersion>,
    /// Runs the plane as pods in another cluster. By default, the plane runs as processes on the hub's
    /// machine.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hosted: Option<Hosted>,
    /// The networks of the plane's pods and Services. They must not overlap, and cannot be changed.
    #[serde(deserialize_with = "or_empty", skip_serializing_if = "is_default")]
    pub networks: Networks,
    /// The cluster's DNS domain, which cannot be changed. The default is `cluster.local`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub domain: Option<Domain>,
    /// The DNS name at which workers reach the API server. By default they use the server's address.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dns_name: Option<Domain>,
    /// The feature gates, APIs, admission plugins and audit policy of the plane's programs.
    #[serde(deserialize_with = "or_empty", skip_serializing_if = "is_default")]
    pub kubernetes: KubernetesSettings,
    /// The container images that the plane uses.
    #[serde(deserialize_with = "or_empty", skip_serializing_if = "is_default")]
    pub images: Images,
    /// Switches the default addons, for the pod network and for storage, on or off.
    #[serde(deserialize_with = "or_empty", skip_serializing_if = "is_default")]
    pub addons: DefaultAddons,
    /// The Extensions that the plane requires, up to 8. By default there are none.
    #[serde(deserialize_with = "or_empty", skip_serializing_if = "is_default")]
    pub extensions: Vec<RequiredExtension>,
    /// When the plane hibernates and wakes. By default it hibernates only on request.
    #[serde(deserialize_with = "or_empty", skip_serializing_if = "is_default")]
    pub hibernation: Hibernation,
    /// The hub deletes the plane this long after its creation. The minimum is `5s`. By default there is no
    /// limit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lifetime: Option<Period>,
    /// The plane's scheduled backups, and how many backups are kept.
    #[serde(deserialize_with = "or_empty", skip_serializing_if = "is_default")]
    pub backup: BackupPolicy,
    /// How much data etcd may hold, from `16Mi` to `8Gi`. The default is `2Gi`, or for a hosted plane,
    /// slightly less than a third of its volume.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub quota: Option<Quantity>,
}

/// Where and how a hosted plane's pods run.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Hosted {
    /// The hub's cluster that runs the plane's pods. It cannot be changed.
    pub cluster: ClusterName,
    /// The namespace of the plane's pods, which is created if it is missing. It cannot be changed. The default
    /// is `towline-planes`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<Namespace>,
    /// The storage class of etcd's volume, which cannot be changed. The default is the host cluster's default
    /// class.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub storage_class: Option<ObjectName>,
    /// The size of etcd's volume. The default is `4Gi`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub volume_size: Option<Quantity>,
    /// Exposes the API server to workers through a Service of type LoadBalancer, and waits for that Service's
    /// address. The default is `false`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub load_balancer: bool,
    /// Runs three members of etcd, and two pods each of the API server and the controllers, on different nodes
    /// where the host has enough. It can be turned on later, and not off. The default is `false`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub high_availability: bool,
    /// The CPU and memory of the plane's containers.
    #[serde(default, deserialize_with = "or_empty", skip_serializing_if = "is_default")]
    pub resources: PlaneResources,
    /// Annotations for the API server's Service. By default there are none.
    #[serde(default, deserialize_with = "or_empty", skip_serializing_if = "is_default")]
    pub service_annotations: BTreeMap<LabelKey, String>,
    /// The name of a Secret, in the plane's namespace, for pulling images. By default there is none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image_pull_secret: Option<ObjectName>,
    /// The URL that the plane's agent dials. The default is the hub's own URL.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hub: Option<HubUrl>,
}

/// The container images of a plane.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Images {
    /// The registry for all Kubernetes images, as `HOST` or `HOST/PATH`. The default is `registry.k8s.io`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mirror: Option<String>,
    /// The image of etcd. The default is `etcd:3.6.5-0` in the registry of `mirror`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub etcd: Option<Image>,
    /// The image of the cluster DNS. The default is `coredns/coredns:v1.12.1` in the registry of `mirror`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dns: Option<Image>,
    /// The image of the network addon. The default is `ghcr.io/flannel-io/flannel:v0.28.11`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub flannel: Option<Image>,
    /// The image of the storage addon. The default is `docker.io/rancher/local-path-provisioner:v0.0.37`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub local_path: Option<Image>,
    /// The image with which the storage addon makes and deletes directories. The default is
    /// `docker.io/library/busybox:1.37.0`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub busybox: Option<Image>,
    /// The image of a hosted plane's agent. The default is the hub's `--plane-image`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub towline: Option<Image>,
}

/// An Extension that a plane requires.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Required")]
pub struct RequiredExtension {
    /// The name of the Extension.
    pub name: ObjectName,
    /// Settings that the hub passes to the extension unchanged. Viewers can read them, so do not put secrets
    /// here. By default there are none.
    #[serde(default, deserialize_with = "or_empty", skip_serializing_if = "is_default")]
    pub config: BTreeMap<String, Value>,
}

/// When a plane hibernates and wakes.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Hibernation {
    /// Up to 16 schedules, each with `sleep`, `wake` or both. By default there are none.
    #[serde(deserialize_with = "or_empty", skip_serializing_if = "is_default")]
    pub schedules: Vec<SleepSchedule>,
    /// The plane hibernates when no request has been open for this long. The minimum is `5s`. By default, an
    /// idle plane keeps running.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub idle: Option<Period>,
    /// Whether an authorised request wakes the plane, and waits for it. The default is `true`.
    pub wake_on_request: bool,
}

/// The times at which a plane hibernates and wakes.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct SleepSchedule {
    /// When the plane hibernates, as a cron expression such as `0 20 * * 1-5`. By default, this schedule never
    /// hibernates the plane.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sleep: Option<Cron>,
    /// When the plane wakes, as a cron expression such as `0 7 * * 1-5`. By default, this schedule never wakes
    /// the plane.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wake: Option<Cron>,
    /// The time zone of `sleep` and `wake`, such as `Europe/Berlin`. The default is UTC.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_zone: Option<TimeZoneName>,
}

/// When a plane is backed up, and how many backups are kept.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
#[schemars(rename = "Backups")]
pub struct BackupPolicy {
    /// When the hub takes a backup, as a cron expression such as `0 3 * * *`. By default there are no
    /// scheduled backups.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schedule: Option<Cron>,
    /// The time zone of `schedule`, such as `Europe/Berlin`. The default is UTC.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_zone: Option<TimeZoneName>,
    /// How many backups are kept. The default is `14`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub keep: Option<std::num::NonZeroU16>,
    /// How far back the plane can be restored to any second, up to `90d`. `0s` records no changes. The default
    /// is `7d` for a plane that has a schedule or a backup, and otherwise `0s`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub history: Option<Period>,
}

impl Default for Hibernation {
    fn default() -> Self {
        Self { schedules: Vec::new(), idle: None, wake_on_request: true }
    }
}

impl Hosted {
    /// Returns `volumeSize`, or its default.
    pub fn volume_size(&self) -> Quantity {
        self.volume_size.clone().unwrap_or_else(|| "4Gi".parse().expect("it is a size"))
    }

    /// Returns the largest quota that fits the volume. The data must fit three times, because a restore holds
    /// both the old and the new objects, and a defragmentation then copies the new objects.
    fn largest_quota(&self) -> u64 {
        let third = self.volume_size().bytes().saturating_sub(ETCD_LOG_BYTES) / 3;
        third.clamp(*QUOTA_BYTES.start(), *QUOTA_BYTES.end())
    }

    /// Returns the default settings for a plane that is hosted on `cluster`.
    pub fn on(cluster: ClusterName) -> Self {
        Self {
            cluster,
            namespace: None,
            storage_class: None,
            volume_size: None,
            load_balancer: false,
            high_availability: false,
            resources: PlaneResources::default(),
            service_annotations: BTreeMap::new(),
            image_pull_secret: None,
            hub: None,
        }
    }

    /// Returns `namespace`, or its default.
    pub fn namespace(&self) -> Namespace {
        self.namespace
            .clone()
            .unwrap_or_else(|| "towline-planes".parse().expect("it is a namespace"))
    }
}

impl Plane {
    /// Validates a plane's name. The rules are stricter than for a cluster, because the name is a prefix of
    /// the names of Services and addons.
    pub fn check_name(name: &str) -> Result<ClusterName, ParseError> {
        let fits = name.len() <= 40
            && name.starts_with(|c: char| c.is_ascii_lowercase())
            && !name.contains('.');
        let rule = "use up to 40 lower-case letters, digits and '-', starting with a letter and not ending in '-'";
        name.parse()
            .ok()
            .filter(|_| fits)
            .ok_or_else(|| ParseError::value("name for a plane", name, rule))
    }

    /// Returns `quota` in bytes, or its default.
    pub fn quota_bytes(&self) -> u64 {
        let of_volume = || self.hosted.as_ref().map(Hosted::largest_quota);
        self.quota.as_ref().map(Quantity::bytes).or_else(of_volume).unwrap_or(ETCD_DEFAULT_QUOTA)
    }

    /// Returns `domain`, or its default.
    pub fn domain(&self) -> Domain {
        self.domain.clone().unwrap_or_else(|| "cluster.local".parse().expect("it is a domain"))
    }

    /// Whether the plane is hosted, with `highAvailability`.
    pub fn is_highly_available(&self) -> bool {
        self.hosted.as_ref().is_some_and(|hosted| hosted.high_availability)
    }

    /// Returns the cluster that runs the plane's pods, or `None` for a local plane.
    pub fn host(&self) -> Option<&ClusterName> {
        self.hosted.as_ref().map(|hosted| &hosted.cluster)
    }
}

impl Object {
    /// Returns a Plane's spec.
    pub fn as_plane(&self) -> Option<&Plane> {
        self.spec_as()
    }
}
