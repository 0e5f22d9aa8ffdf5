//! The flags that make a Plane's spec.

use std::num::NonZeroU16;

use towline_api::objects::{
    BackupPolicy, Cron, Hibernation, Hosted, KubernetesVersion, Network, Networks, Plane,
    RequiredExtension, SleepSchedule, TimeZoneName,
};
use towline_api::{
    ClusterName, Domain, LabelKey, LabelValue, Labels, Namespace, ObjectName, Period,
};
use towline_runtime::Failure;

use crate::flag_value;

#[derive(clap::Args)]
pub(crate) struct HostArgs {
    /// Run it as pods in this enrolled cluster, and not on the hub's machine
    #[arg(long, value_name = "CLUSTER")]
    host: Option<ClusterName>,
    /// The namespace there [default: towline-planes]
    #[arg(short, long, requires = "host")]
    namespace: Option<Namespace>,
    /// Of etcd's volume there [default: the cluster's]
    #[arg(long, value_name = "NAME", requires = "host")]
    storage_class: Option<ObjectName>,
    /// Give its API server a Service of type LoadBalancer there, for workers
    #[arg(long, requires = "host")]
    load_balancer: bool,
}

impl HostArgs {
    pub(super) fn read(self) -> Option<Hosted> {
        let Self { host, namespace, storage_class, load_balancer } = self;
        Some(Hosted { namespace, storage_class, load_balancer, ..Hosted::on(host?) })
    }
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("timed").multiple(true))]
pub(crate) struct SpecArgs {
    /// Of Kubernetes, such as 1.34 [default: the newest that the hub has; with --host, 1.34.3]
    #[arg(long)]
    version: Option<KubernetesVersion>,
    #[command(flatten)]
    host: HostArgs,
    /// A label for its cluster; may be repeated
    #[arg(short, long = "label", value_name = "KEY=VALUE", value_parser = flag_value::label)]
    labels: Vec<(LabelKey, LabelValue)>,
    /// Its DNS domain [default: cluster.local]
    #[arg(long, alias = "cluster-domain")]
    domain: Option<Domain>,
    /// Each node gets a /24 of it
    #[arg(long, value_name = "CIDR", default_value_t = Networks::default().pods)]
    pod_network: Network,
    #[arg(long, value_name = "CIDR", default_value_t = Networks::default().services)]
    service_network: Network,
    /// An Extension that it requires; may be repeated
    #[arg(long = "extension", value_name = "NAME")]
    extensions: Vec<ObjectName>,
    /// Hibernate when no request has been open for this long
    #[arg(long, value_name = "DURATION")]
    idle: Option<Period>,
    /// Hibernate at these times
    #[arg(long, value_name = "CRON", group = "timed")]
    sleep: Option<Cron>,
    /// Wake at these times
    #[arg(long, value_name = "CRON", group = "timed")]
    wake: Option<Cron>,
    /// Back up at these times
    #[arg(long, value_name = "CRON", group = "timed")]
    backup_schedule: Option<Cron>,
    /// That of those times [default: UTC]
    #[arg(long, value_name = "ZONE", requires = "timed")]
    time_zone: Option<TimeZoneName>,
    /// How many backups are kept [default: 14]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    keep: Option<u16>,
    /// Delete it this long after its creation
    #[arg(long, value_name = "DURATION")]
    lifetime: Option<Period>,
}

impl SpecArgs {
    pub(super) fn read(self) -> Result<(Labels, Plane), Failure> {
        let schedule =
            SleepSchedule { sleep: self.sleep, wake: self.wake, time_zone: self.time_zone.clone() };
        let schedules = Vec::from_iter(
            Some(schedule).filter(|schedule| schedule.sleep.is_some() || schedule.wake.is_some()),
        );
        let time_zone = self.time_zone.filter(|_| self.backup_schedule.is_some());
        let spec = Plane {
            version: self.version,
            hosted: self.host.read(),
            networks: Networks { pods: self.pod_network, services: self.service_network },
            domain: self.domain,
            extensions: self
                .extensions
                .into_iter()
                .map(|name| RequiredExtension { name, config: Default::default() })
                .collect(),
            hibernation: Hibernation { schedules, idle: self.idle, ..Hibernation::default() },
            lifetime: self.lifetime,
            backup: BackupPolicy {
                schedule: self.backup_schedule,
                time_zone,
                keep: self.keep.and_then(NonZeroU16::new),
            },
            ..Plane::default()
        };
        Ok((flag_value::unique_labels(self.labels)?, spec))
    }
}
