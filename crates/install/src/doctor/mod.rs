//! Implements `towline doctor`, which checks each step of the path from a kubeconfig to a hub.

mod cluster;
mod endpoint;
mod hub;
mod network;
mod report;
mod streaming;

use futures_util::future::LocalBoxFuture;
use towline_api::{Domain, HubUrl, JoinToken, Period};
use towline_client::{Client, Settings};
use towline_runtime::Failure;

use self::endpoint::HubEndpoint;
use self::report::Checklist;
pub use self::report::{Check, CheckName, CheckStatus, DoctorReport, Verdict};
use crate::installation::Target;

/// The inputs of [`run_checks`].
pub struct DoctorOptions {
    /// The cluster to check, or why its kubeconfig is unusable. `None` means that there is no kubeconfig.
    pub target: Option<Result<Target, Failure>>,
    /// Whether the doctor runs in a pod, and `target` is that pod's own cluster.
    pub is_in_pod: bool,
    /// The value of `--cluster-domain`, which is compared with the detected domain.
    pub cluster_domain: Option<Domain>,
    /// The hub to check, in place of the one that the config, the join token or the installed agent names.
    pub hub: Option<HubUrl>,
    /// The user's config if there is one, or why it cannot be read.
    pub config: Result<Option<Settings>, Failure>,
    /// A join token, which names a hub and pins its CA.
    pub join: Option<JoinToken>,
    /// Further CAs to trust at the hub's URL.
    pub outer_ca: Vec<towline_pki::Certificate>,
    /// How long the idle timeout check leaves a response idle. `None` means a little over the hub's
    /// `--keepalive`, and zero skips the check.
    pub idle_time: Option<Period>,
}

/// The hub's clusters, for a caller who may list them.
#[derive(Default)]
struct Fleet {
    clusters: Vec<towline_api::v1::Cluster>,
    /// Whether the agent in the kubeconfig's cluster belongs to this hub.
    has_installed_agent: bool,
}

impl Fleet {
    fn absent_agents(&self) -> Option<Verdict> {
        let absent: Vec<_> = self
            .clusters
            .iter()
            .filter(|one| !one.connected && one.planned_absence().is_none())
            .collect();
        let first = absent.first()?;
        let why = match (&first.last_error, first.since) {
            (Some(error), _) => format!("has no agent: {error}"),
            (None, Some(since)) => format!("has had no agent since {since:.0}"),
            (None, None) => "has never had an agent".to_owned(),
        };
        let others = Some(absent.len() - 1).filter(|count| *count > 0);
        let others = others.map(|count| format!(" (and {count} more; see: towline cluster list)"));
        Some(Verdict::warning(
            format!("cluster \"{}\" {why}{}", first.name, others.unwrap_or_default()),
            "start its agent; if that runs, read its log, and run towline doctor beside it",
        ))
    }
}

/// Runs every check in order. `show` is called with each check as it finishes.
pub fn run_checks<'a>(
    mut options: DoctorOptions,
    show: &'a dyn Fn(&Check),
) -> LocalBoxFuture<'a, DoctorReport> {
    Box::pin(async move {
        let mut checklist = Checklist { checks: Vec::new(), show };
        let has_hub =
            options.hub.is_some() || options.join.is_some() || !matches!(options.config, Ok(None));
        let cluster_facts = match options.target.take() {
            None if has_hub => {
                checklist.skip_through(CheckName::ClusterDomain, "there is no kubeconfig");
                None
            }
            target => {
                let none =
                    || Err(Failure::input("found no kubeconfig in KUBECONFIG or ~/.kube/config"));
                cluster::check_cluster(&mut checklist, target.unwrap_or_else(none), &options).await
            }
        };
        checklist.skip_through(CheckName::ClusterDomain, "it needs a kubeconfig that works");
        let client = options.config.clone().map(|settings| settings.map(Client::new));
        let mut fleet = Fleet::default();
        match HubEndpoint::choose(&options, cluster_facts.as_ref()) {
            Ok(Some(endpoint)) => {
                endpoint
                    .check_hub(&mut checklist, &options, cluster_facts.as_ref(), client, &mut fleet)
                    .await
            }
            Ok(None) => checklist
                .skip_through(CheckName::IdleTimeout, "no hub is known; name one with --hub"),
            Err(failure) => {
                let verdict = Verdict::failed(failure, "mend that, or name the hub with --hub");
                checklist.record(CheckName::Dns, verdict);
            }
        }
        checklist.skip_through(CheckName::IdleTimeout, "an earlier step failed");
        let own = if fleet.has_installed_agent { &fleet.clusters[..] } else { &[] };
        let pods = cluster_facts
            .as_ref()
            .map_or(Verdict::skipped("no cluster was looked at"), |cluster_facts| {
                cluster_facts.check_pods(own)
            });
        let absent = fleet.absent_agents().filter(|_| pods.status != CheckStatus::Failed);
        checklist.record(CheckName::Pods, absent.unwrap_or(pods));
        DoctorReport {
            cluster_domain: cluster_facts.and_then(|cluster_facts| cluster_facts.domain),
            checks: checklist.checks,
        }
    })
}
