//! The flags that make a Plane's spec, and those of the hub that concern planes.

use std::net::Ipv4Addr;
use std::num::NonZeroU16;
use std::path::PathBuf;

use towline_api::objects::{
    Backups, Cron, Hibernation, Hosted, KubernetesVersion, Network, Networks, Plane, Required,
    SleepSchedule, Zone,
};
use towline_api::{
    ClusterName, Domain, Image, LabelKey, LabelValue, Labels, Namespace, ObjectName, Period,
};
use towline_hub::PlaneOptions;
use towline_runtime::Failure;

use crate::{cluster, hub, storage};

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
    #[arg(short, long = "label", value_name = "KEY=VALUE", value_parser = cluster::label)]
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
    time_zone: Option<Zone>,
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
        let schedules =
            Vec::from_iter(Some(schedule).filter(|one| one.sleep.is_some() || one.wake.is_some()));
        let time_zone = self.time_zone.filter(|_| self.backup_schedule.is_some());
        let spec = Plane {
            version: self.version,
            hosted: self.host.read(),
            networks: Networks { pods: self.pod_network, services: self.service_network },
            domain: self.domain,
            extensions: self
                .extensions
                .into_iter()
                .map(|name| Required { name, config: Default::default() })
                .collect(),
            hibernation: Hibernation { schedules, idle: self.idle, ..Hibernation::default() },
            lifetime: self.lifetime,
            backup: Backups {
                schedule: self.backup_schedule,
                time_zone,
                keep: self.keep.and_then(NonZeroU16::new),
            },
            ..Plane::default()
        };
        Ok((cluster::each_once(self.labels)?, spec))
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Planes")]
#[group(id = "planes")]
pub(crate) struct HubArgs {
    /// A folder with one version's Kubernetes programs, for local planes; may be repeated [default: PATH]
    #[arg(long, env = "TOWLINE_PLANE_PROGRAMS", value_name = "DIR", value_delimiter = ':')]
    plane_programs: Vec<PathBuf>,
    /// The address of this machine at which workers reach local planes [default: that of --listen, or else loopback]
    #[arg(long, env = "TOWLINE_PLANE_ADDRESS", value_name = "IP", value_parser = workers_address)]
    plane_address: Option<Ipv4Addr>,
    /// How many local planes may be awake [default: one for each 700 MiB of memory]
    #[arg(long, env = "TOWLINE_MAX_LOCAL_PLANES", value_name = "N")]
    max_local_planes: Option<u16>,
    /// The image of towline, for hosted planes' agents [default: towline:VERSION]
    #[arg(long, env = "TOWLINE_PLANE_IMAGE", value_name = "REF")]
    plane_image: Option<Image>,
    /// Where planes' backups go: a folder, or s3://BUCKET/PREFIX with AWS_* variables [default: DIR/plane-backups]
    #[arg(long, env = "TOWLINE_PLANE_BACKUPS", value_name = "PLACE", hide_env_values = true)]
    plane_backups: Option<String>,
    /// What they are encrypted with; or set TOWLINE_PLANE_BACKUP_KEY [default: DIR/plane-backup.key, made for the first]
    #[arg(
        long,
        env = "TOWLINE_PLANE_BACKUP_KEY_FILE",
        value_name = "FILE",
        hide_env_values = true
    )]
    plane_backup_key_file: Option<PathBuf>,
    /// How long the certificates of a plane's parts last; they are renewed at two thirds, with a restart
    #[arg(long, env = "TOWLINE_PLANE_CERT_TTL", value_name = "DURATION", default_value = "365d", value_parser = certificate_ttl)]
    plane_cert_ttl: Period,
    /// How long each step of a flow may take
    #[arg(long, env = "TOWLINE_PLANE_STEP_TIMEOUT", value_name = "DURATION", default_value = "10m", value_parser = hub::a_second_or_more)]
    plane_step_timeout: Period,
}

fn workers_address(text: &str) -> Result<Ipv4Addr, &'static str> {
    let address =
        text.parse().ok().filter(|ip: &Ipv4Addr| !ip.is_unspecified() && !ip.is_loopback());
    address.ok_or("give one IPv4 address of this machine that is not loopback, with no port")
}

fn certificate_ttl(text: &str) -> Result<Period, String> {
    hub::between(text, Period::from_secs(30), Period::from_secs(3650 * 86_400))
}

impl HubArgs {
    pub(crate) fn read(self) -> Result<PlaneOptions, Failure> {
        Ok(PlaneOptions {
            programs: self.plane_programs,
            address: self.plane_address,
            most_local: self.max_local_planes,
            image: self.plane_image.unwrap_or_else(Image::of_this_release),
            backups: self.plane_backups,
            backup_key: storage::passphrase(
                ("--plane-backup-key-file", self.plane_backup_key_file.as_deref()),
                "TOWLINE_PLANE_BACKUP_KEY",
            )?,
            certificate_ttl: self.plane_cert_ttl,
            step_timeout: self.plane_step_timeout,
        })
    }
}
