//! The kind Plane: a control plane that the hub runs.

mod network;
mod resource;
mod schedule;
pub mod status;
mod version;

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::network::{Network, Networks};
pub use self::schedule::{Cron, TimeZoneName};
pub use self::version::{KubernetesVersion, VersionError};
use crate::objects::{Object, is_default, or_empty};
use crate::{
    ClusterName, Domain, HubUrl, Image, LabelKey, Namespace, ObjectName, ParseError, Period,
    Quantity,
};

const ETCD_DEFAULT_QUOTA: u64 = 2 << 30;
const QUOTA_BYTES: std::ops::RangeInclusive<u64> = 16 << 20..=8 << 30;
/// What etcd's write-ahead log takes of its volume.
const ETCD_LOG_BYTES: u64 = 256 << 20;

/// etcd, an API server, a controller manager and a scheduler. It joins the fleet as a cluster of its name.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Plane {
    /// Such as "1.34" or "1.34.3". Without it, a new plane gets the newest that the hub has, or 1.34.3 if it is hosted, and then stays on that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<KubernetesVersion>,
    /// Run it as pods in a cluster. Without it, it runs as processes on the hub's machine.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hosted: Option<Hosted>,
    #[serde(deserialize_with = "or_empty", skip_serializing_if = "is_default")]
    pub networks: Networks,
    /// Its DNS domain. By default, cluster.local.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub domain: Option<Domain>,
    /// The name by which workers reach its API server. By default they use its address.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dns_name: Option<Domain>,
    #[serde(deserialize_with = "or_empty", skip_serializing_if = "is_default")]
    pub images: Images,
    /// The Extensions that it requires.
    #[serde(deserialize_with = "or_empty", skip_serializing_if = "is_default")]
    pub extensions: Vec<RequiredExtension>,
    #[serde(deserialize_with = "or_empty", skip_serializing_if = "is_default")]
    pub hibernation: Hibernation,
    /// It is deleted this long after it was created.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lifetime: Option<Period>,
    #[serde(deserialize_with = "or_empty", skip_serializing_if = "is_default")]
    pub backup: BackupPolicy,
    /// How much its etcd may hold. By default 2Gi or, for a hosted plane, a little under a third of its volume.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub quota: Option<Quantity>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Hosted {
    /// The enrolled cluster that runs its pods.
    pub cluster: ClusterName,
    /// Made if it is missing. By default, towline-planes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<Namespace>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub storage_class: Option<ObjectName>,
    /// Of etcd's volume. By default, 4Gi.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub volume_size: Option<Quantity>,
    /// Give its API server a Service of type LoadBalancer, for workers, and wait for the address.
    #[serde(default, skip_serializing_if = "is_default")]
    pub load_balancer: bool,
    #[serde(default, deserialize_with = "or_empty", skip_serializing_if = "is_default")]
    pub service_annotations: BTreeMap<LabelKey, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image_pull_secret: Option<ObjectName>,
    /// Where its agent dials the hub, in place of the hub's own URL.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hub: Option<HubUrl>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Images {
    /// A mirror of Kubernetes' official images, as HOST or HOST/PATH.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mirror: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub etcd: Option<Image>,
    /// CoreDNS.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dns: Option<Image>,
    /// For a hosted plane's agent. By default, the hub's --plane-image.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub towline: Option<Image>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Required")]
pub struct RequiredExtension {
    pub name: ObjectName,
    /// Handed to it as it is. Viewers can read this, so keep secrets out.
    #[serde(default, deserialize_with = "or_empty", skip_serializing_if = "is_default")]
    pub config: BTreeMap<String, Value>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Hibernation {
    #[serde(deserialize_with = "or_empty", skip_serializing_if = "is_default")]
    pub schedules: Vec<SleepSchedule>,
    /// It hibernates when no caller has had a request open for this long.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub idle: Option<Period>,
    /// Whether an authorised request wakes it, and waits. By default it does.
    pub wake_on_request: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct SleepSchedule {
    /// A cron line, such as "0 20 * * 1-5".
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sleep: Option<Cron>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wake: Option<Cron>,
    /// Such as Europe/Berlin. By default, UTC.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_zone: Option<TimeZoneName>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
#[schemars(rename = "Backups")]
pub struct BackupPolicy {
    /// A cron line.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schedule: Option<Cron>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_zone: Option<TimeZoneName>,
    /// How many are kept. By default, 14.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub keep: Option<std::num::NonZeroU16>,
}

impl Default for Hibernation {
    fn default() -> Self {
        Self { schedules: Vec::new(), idle: None, wake_on_request: true }
    }
}

impl Hosted {
    pub fn volume_size(&self) -> Quantity {
        self.volume_size.clone().unwrap_or_else(|| "4Gi".parse().expect("it is a size"))
    }

    /// A restore holds the old objects and the new ones, and a defragmentation then copies the new ones.
    fn largest_quota(&self) -> u64 {
        let third = self.volume_size().bytes().saturating_sub(ETCD_LOG_BYTES) / 3;
        third.clamp(*QUOTA_BYTES.start(), *QUOTA_BYTES.end())
    }

    pub fn on(cluster: ClusterName) -> Self {
        Self {
            cluster,
            namespace: None,
            storage_class: None,
            volume_size: None,
            load_balancer: false,
            service_annotations: BTreeMap::new(),
            image_pull_secret: None,
            hub: None,
        }
    }

    pub fn namespace(&self) -> Namespace {
        self.namespace
            .clone()
            .unwrap_or_else(|| "towline-planes".parse().expect("it is a namespace"))
    }
}

impl Plane {
    /// Its name starts those of Services and addons.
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

    /// How much its etcd may hold.
    pub fn quota_bytes(&self) -> u64 {
        let of_volume = || self.hosted.as_ref().map(Hosted::largest_quota);
        self.quota.as_ref().map(Quantity::bytes).or_else(of_volume).unwrap_or(ETCD_DEFAULT_QUOTA)
    }

    pub fn domain(&self) -> Domain {
        self.domain.clone().unwrap_or_else(|| "cluster.local".parse().expect("it is a domain"))
    }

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
