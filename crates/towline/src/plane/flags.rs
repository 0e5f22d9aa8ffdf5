//! The flags that make a Plane's spec.

use std::num::NonZeroU16;
use std::path::PathBuf;
use std::str::FromStr;

use towline_api::objects::{
    AdmissionPlugin, AdmissionPlugins, ApiName, BackupPolicy, Cron, DefaultAddons, FeatureGate,
    Hibernation, Hosted, KubernetesSettings, KubernetesVersion, Network, Networks, Plane,
    RequiredExtension, SleepSchedule, TimeZoneName,
};
use towline_api::{
    ClusterName, Domain, LabelKey, LabelValue, Labels, Namespace, ObjectName, ParseError, Period,
};
use towline_runtime::{Failure, files, yaml};

use crate::flag_value;

#[derive(clap::Args)]
pub(crate) struct HostArgs {
    /// Run a new plane as pods in this enrolled cluster, and not as processes on the hub's machine
    #[arg(long, value_name = "CLUSTER")]
    host: Option<ClusterName>,
    /// The namespace for the plane's pods in the --host cluster [default: towline-planes]
    #[arg(short, long, requires = "host")]
    namespace: Option<Namespace>,
    /// The storage class of etcd's volume in the --host cluster [default: that cluster's default class]
    #[arg(long, value_name = "NAME", requires = "host")]
    storage_class: Option<ObjectName>,
    /// Expose the plane's API server to workers through a LoadBalancer Service in the --host cluster
    #[arg(long, requires = "host")]
    load_balancer: bool,
    /// Run three members of etcd, and two pods each of the API server and the controllers
    #[arg(long, alias = "ha", requires = "host")]
    high_availability: bool,
}

/// The values of a flag that are separated by commas. Spaces and empty values are ignored.
#[derive(Clone)]
struct List<T>(Vec<T>);

fn list<T>(text: &str, parse: fn(&str) -> Result<T, ParseError>) -> Result<List<T>, ParseError> {
    let values = text.split(',').map(str::trim).filter(|value| !value.is_empty());
    values.map(parse).collect::<Result<_, _>>().map(List)
}

fn names<T: FromStr<Err = ParseError>>(text: &str) -> Result<List<T>, ParseError> {
    list(text, str::parse)
}

fn switches<T: FromStr<Err = ParseError>>(text: &str) -> Result<List<(T, bool)>, ParseError> {
    list(text, switch)
}

fn joined<T, C: FromIterator<T>>(lists: Vec<List<T>>) -> C {
    lists.into_iter().flat_map(|list| list.0).collect()
}

/// Parses `NAME=true` or `NAME=false`, as Kubernetes' own flags have them. `NAME` alone is true.
fn switch<T: FromStr<Err = ParseError>>(text: &str) -> Result<(T, bool), ParseError> {
    let (name, value) = text.split_once('=').unwrap_or((text, "true"));
    let is_on = value.trim().to_lowercase().parse();
    Ok((
        name.trim().parse()?,
        is_on.map_err(|_| {
            ParseError::value("switch", text, "write it as NAME=true or NAME=false")
        })?,
    ))
}

#[derive(clap::Args)]
struct KubernetesArgs {
    /// Feature gates for the API server and the controllers, separated by commas
    #[arg(long, value_name = "NAME=BOOL", value_parser = switches::<FeatureGate>)]
    feature_gates: Vec<List<(FeatureGate, bool)>>,
    /// Alpha and beta APIs to serve, separated by commas
    #[arg(long, value_name = "GROUP/VERSION=true", value_parser = switches::<ApiName>)]
    runtime_config: Vec<List<(ApiName, bool)>>,
    /// Admission plugins to turn on, separated by commas
    #[arg(long, value_name = "NAME", value_parser = names::<AdmissionPlugin>)]
    enable_admission_plugins: Vec<List<AdmissionPlugin>>,
    /// Admission plugins to turn off, separated by commas
    #[arg(long, value_name = "NAME", value_parser = names::<AdmissionPlugin>)]
    disable_admission_plugins: Vec<List<AdmissionPlugin>>,
    /// A file with the API server's audit Policy [default: the API server keeps no audit log]
    #[arg(long, value_name = "FILE")]
    audit_policy_file: Option<PathBuf>,
}

impl KubernetesArgs {
    fn read(self) -> Result<KubernetesSettings, files::Error> {
        let read_policy = |path: PathBuf| {
            yaml::read(&files::read_text(&path)?)
                .map_err(|problem| files::Error::content(&path, problem))
        };
        Ok(KubernetesSettings {
            feature_gates: joined(self.feature_gates),
            runtime_config: joined(self.runtime_config),
            admission_plugins: AdmissionPlugins {
                enable: joined(self.enable_admission_plugins),
                disable: joined(self.disable_admission_plugins),
            },
            audit_policy: self.audit_policy_file.map(read_policy).transpose()?,
        })
    }
}

impl HostArgs {
    pub(super) fn read(self) -> Option<Hosted> {
        let Self { host, namespace, storage_class, load_balancer, high_availability } = self;
        Some(Hosted {
            namespace,
            storage_class,
            load_balancer,
            high_availability,
            ..Hosted::on(host?)
        })
    }
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("timed").multiple(true))]
pub(crate) struct SpecArgs {
    /// The Kubernetes version, such as 1.34 [default: the newest version that the hub has; with --host,
    /// 1.34.3]
    #[arg(long)]
    version: Option<KubernetesVersion>,
    #[command(flatten)]
    host: HostArgs,
    /// A label for the plane's cluster; may be repeated
    #[arg(short, long = "label", value_name = "KEY=VALUE", value_parser = flag_value::label)]
    labels: Vec<(LabelKey, LabelValue)>,
    /// The plane's DNS domain [default: cluster.local]
    #[arg(long, alias = "cluster-domain")]
    domain: Option<Domain>,
    /// The network for the addresses of pods; each node gets a /24 of it
    #[arg(long, value_name = "CIDR", default_value_t = Networks::default().pods)]
    pod_network: Network,
    /// The network for the cluster IPs of Services
    #[arg(long, value_name = "CIDR", default_value_t = Networks::default().services)]
    service_network: Network,
    /// Leave out Flannel, so that you can install another pod network
    #[arg(long)]
    no_network: bool,
    /// Leave out the local-path provisioner and its StorageClass
    #[arg(long)]
    no_storage: bool,
    /// An Extension that the plane requires, such as one that provides workers; may be repeated
    #[arg(long = "extension", value_name = "NAME")]
    extensions: Vec<ObjectName>,
    /// Hibernate the plane when no request has been open for this long [default: never]
    #[arg(long, value_name = "DURATION")]
    idle: Option<Period>,
    /// Hibernate the plane on this cron schedule
    #[arg(long, value_name = "CRON", group = "timed")]
    sleep: Option<Cron>,
    /// Wake the plane on this cron schedule
    #[arg(long, value_name = "CRON", group = "timed")]
    wake: Option<Cron>,
    /// Back up the plane on this cron schedule
    #[arg(long, value_name = "CRON", group = "timed")]
    backup_schedule: Option<Cron>,
    /// The time zone of --sleep, --wake and --backup-schedule [default: UTC]
    #[arg(long, value_name = "ZONE", requires = "timed")]
    time_zone: Option<TimeZoneName>,
    /// How many backups to keep [default: 14]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    keep: Option<u16>,
    /// How far back the plane can be restored to any second [default: 7d, once the plane has a backup or a
    /// backup schedule]
    #[arg(long, value_name = "DURATION")]
    history: Option<Period>,
    #[command(flatten)]
    kubernetes: KubernetesArgs,
    /// Delete the plane this long after its creation [default: never]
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
            kubernetes: self.kubernetes.read()?,
            addons: DefaultAddons {
                network: self.no_network.then_some(false),
                storage: self.no_storage.then_some(false),
            },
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
                history: self.history,
            },
            ..Plane::default()
        };
        Ok((flag_value::unique_labels(self.labels)?, spec))
    }
}
