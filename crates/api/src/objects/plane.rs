//! A control plane that the hub runs.

use std::collections::BTreeMap;
use std::fmt;
use std::net::Ipv4Addr;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::schedule::{Cron, Zone};
use super::{Flaw, is_default, or_empty};
use crate::text::serde_as_text;
use crate::{
    ClusterName, Domain, HubUrl, Image, Invalid, LabelKey, Namespace, ObjectName, Period, Quantity,
};

const ETCD_DEFAULT_QUOTA: u64 = 2 << 30;
const QUOTA_BYTES: std::ops::RangeInclusive<u64> = 16 << 20..=8 << 30;
/// What etcd's write-ahead log takes of its volume.
const ETCD_LOG_BYTES: u64 = 256 << 20;
const MAX_EXTENSIONS: usize = 8;
const MAX_SCHEDULES: usize = 16;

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
    pub extensions: Vec<Required>,
    #[serde(deserialize_with = "or_empty", skip_serializing_if = "is_default")]
    pub hibernation: Hibernation,
    /// It is deleted this long after it was created.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lifetime: Option<Period>,
    #[serde(deserialize_with = "or_empty", skip_serializing_if = "is_default")]
    pub backup: Backups,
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

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Networks {
    /// Each node gets a /24 of it.
    pub pods: Network,
    pub services: Network,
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
pub struct Required {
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
    pub time_zone: Option<Zone>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Backups {
    /// A cron line.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schedule: Option<Cron>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_zone: Option<Zone>,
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
        let (
            namespace,
            storage_class,
            volume_size,
            load_balancer,
            service_annotations,
            image_pull_secret,
            hub,
        ) = Default::default();
        Self {
            cluster,
            namespace,
            storage_class,
            volume_size,
            load_balancer,
            service_annotations,
            image_pull_secret,
            hub,
        }
    }

    pub fn namespace(&self) -> Namespace {
        self.namespace
            .clone()
            .unwrap_or_else(|| "towline-planes".parse().expect("it is a namespace"))
    }
}

/// An IPv4 network.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Network(pub ipnet::Ipv4Net);

impl Network {
    /// The address at this offset.
    pub fn nth(self, offset: u32) -> Ipv4Addr {
        Ipv4Addr::from_bits(self.0.network().to_bits().saturating_add(offset))
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.0.contains(&other.0) || other.0.contains(&self.0)
    }
}

impl FromStr for Network {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let refusal = |rule: &str| Invalid::value("network", text, rule);
        let network: ipnet::Ipv4Net =
            text.parse().map_err(|_| refusal("write it as IPv4, such as 10.4.0.0/16"))?;
        let first = network.network();
        if first != network.addr() {
            return Err(refusal(&format!("did you mean {}?", network.trunc())));
        }
        if first.is_loopback() || first.is_link_local() || !(1..224).contains(&first.octets()[0]) {
            return Err(refusal("it has a special meaning, so use a private one"));
        }
        Ok(Self(network))
    }
}

impl fmt::Display for Network {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

serde_as_text!(Network);

/// From the range for carriers, which hosts and their clusters seldom use.
impl Default for Networks {
    fn default() -> Self {
        let network =
            |second| Network(ipnet::Ipv4Net::new_assert(Ipv4Addr::new(100, second, 0, 0), 16));
        Self { pods: network(96), services: network(64) }
    }
}

impl Networks {
    pub fn hold(self, address: Ipv4Addr) -> bool {
        self.pods.0.contains(&address) || self.services.0.contains(&address)
    }

    pub fn dns_address(self) -> Ipv4Addr {
        self.services.nth(10)
    }
}

/// 1.MINOR, or 1.MINOR.PATCH.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct KubernetesVersion {
    pub minor: u16,
    pub patch: Option<u16>,
}

impl KubernetesVersion {
    const MINORS: std::ops::RangeInclusive<u16> = 31..=36;

    pub fn admits(self, exact: Self) -> bool {
        self.minor == exact.minor && self.patch.is_none_or(|patch| Some(patch) == exact.patch)
    }

    pub fn check_supported(self) -> Result<(), String> {
        let (first, last) = Self::MINORS.into_inner();
        Self::MINORS
            .contains(&self.minor)
            .then_some(())
            .ok_or_else(|| format!("Kubernetes {self} is not supported; use 1.{first} to 1.{last}"))
    }

    /// Whether data that `self` has written may be served by `next`.
    pub fn check_step(self, next: Self) -> Result<(), String> {
        match next.minor.checked_sub(self.minor) {
            None => Err(format!(
                "it runs {self}, and cannot go back to {next}; restore a backup from before the upgrade"
            )),
            Some(2..) => Err(format!(
                "it runs {self}, and goes up one minor version at a time; upgrade it to 1.{} first",
                self.minor + 1
            )),
            Some(_) => Ok(()),
        }
    }
}

impl FromStr for KubernetesVersion {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let numbers: Result<Vec<u16>, _> =
            text.trim_start_matches('v').split('.').map(str::parse).collect();
        match numbers.as_deref() {
            Ok(&[1, minor]) => Ok(Self { minor, patch: None }),
            Ok(&[1, minor, patch]) => Ok(Self { minor, patch: Some(patch) }),
            _ => Err(Invalid::value("Kubernetes version", text, "write it as 1.34 or 1.34.3")),
        }
    }
}

impl fmt::Display for KubernetesVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "1.{}{}",
            self.minor,
            self.patch.map(|patch| format!(".{patch}")).unwrap_or_default()
        )
    }
}

serde_as_text!(KubernetesVersion);

impl Plane {
    /// Its name starts those of Services and addons.
    pub fn check_name(name: &str) -> Result<ClusterName, Invalid> {
        let fits = name.len() <= 40
            && name.starts_with(|c: char| c.is_ascii_lowercase())
            && !name.contains('.');
        let rule = "use up to 40 lower-case letters, digits and '-', starting with a letter and not ending in '-'";
        name.parse()
            .ok()
            .filter(|_| fits)
            .ok_or_else(|| Invalid::value("name for a plane", name, rule))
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

    /// `place` is where it is in its object.
    pub(super) fn check(&self, place: &[&str]) -> Result<(), Flaw> {
        let flaw = |path: &[&str], message: &str| Err(Flaw::at(&[place, path].concat(), message));
        let Networks { pods, services } = self.networks;
        if let Some(Err(problem)) = self.version.map(KubernetesVersion::check_supported) {
            return flaw(&["version"], &problem);
        }
        if self.hosted.is_some() && self.version.is_some_and(|version| version.patch.is_none()) {
            return flaw(
                &["version"],
                "a hosted plane's names its images, so give all three numbers, as in 1.34.3",
            );
        }
        if pods.overlaps(services) {
            return flaw(
                &["networks"],
                &format!("that of pods, {pods}, overlaps that of services, {services}"),
            );
        }
        if !(8..=23).contains(&pods.0.prefix_len()) {
            return flaw(
                &["networks", "pods"],
                "it must be from /8 to /23, since each node gets a /24",
            );
        }
        if !(12..=27).contains(&services.0.prefix_len()) {
            return flaw(&["networks", "services"], "it must be from /12 to /27");
        }
        if self.images.mirror.as_ref().is_some_and(|mirror| {
            format!("{mirror}/etcd").parse::<Image>().is_err() || mirror.is_empty()
        }) {
            return flaw(&["images", "mirror"], "write it as HOST or HOST/PATH");
        }
        if self.quota.as_ref().is_some_and(|quota| !QUOTA_BYTES.contains(&quota.bytes())) {
            return flaw(&["quota"], "it must be from 16Mi to 8Gi");
        }
        if self.hosted.as_ref().is_some_and(|hosted| self.quota_bytes() > hosted.largest_quota()) {
            return flaw(
                &["quota"],
                "a restore and a defragmentation need three times that, and 256Mi; raise hosted.volumeSize",
            );
        }
        if self.extensions.len() > MAX_EXTENSIONS {
            return flaw(&["extensions"], &format!("a plane has at most {MAX_EXTENSIONS}"));
        }
        let is_repeated = |index: &usize| {
            self.extensions[..*index].iter().any(|one| one.name == self.extensions[*index].name)
        };
        if let Some(index) = (0..self.extensions.len()).find(is_repeated) {
            return flaw(&["extensions", &index.to_string(), "name"], "it is given twice");
        }
        let schedules = &self.hibernation.schedules;
        if schedules.len() > MAX_SCHEDULES {
            return flaw(
                &["hibernation", "schedules"],
                &format!("a plane has at most {MAX_SCHEDULES}"),
            );
        }
        if let Some(index) = schedules.iter().position(|one| one.sleep == one.wake) {
            return flaw(
                &["hibernation", "schedules", &index.to_string()],
                "give sleep, wake, or a different line for each",
            );
        }
        for (path, period) in
            [(&["hibernation", "idle"][..], self.hibernation.idle), (&["lifetime"], self.lifetime)]
        {
            if period.is_some_and(|period| period < Period::from_secs(5)) {
                return flaw(path, "it must be 5s or more; for never, leave it out");
            }
        }
        Ok(())
    }

    /// What its data depends on stays as it is.
    pub(super) fn check_change(&self, old: &Self) -> Result<(), Flaw> {
        let place = |plane: &Self| {
            plane
                .hosted
                .clone()
                .map(|hosted| (hosted.namespace(), hosted.cluster, hosted.storage_class))
        };
        let (field, remedy) = match () {
            () if place(self) != place(old) => (
                "hosted",
                "the cluster, namespace and storage class cannot change; back it up, and restore it under another name or once it is deleted",
            ),
            () if self.networks != old.networks => {
                ("networks", "they cannot change; make a new plane")
            }
            () if self.domain() != old.domain() => ("domain", "it cannot change; make a new plane"),
            () => return Ok(()),
        };
        Err(Flaw::at(&["spec", field], remedy))
    }
}
