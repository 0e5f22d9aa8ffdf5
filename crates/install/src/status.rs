//! Reports the status of the parts in a cluster, and of the hub that the user has a config for.

use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use http::StatusCode;
use serde::Serialize;
use towline_api::{ClusterName, HubUrl, Namespace, Version, v1};
use towline_client::Client;
use towline_kube::{ClusterDomain, ServiceAddresses};
use towline_ready::{ObjectReport, ReadinessState};
use towline_runtime::Failure;

use crate::cluster_dns::{discover_domain, service_host};
use crate::installation::{Installation, Target};
use crate::part::Part;
use crate::views::{self, Workload};
use crate::{agent, edge, hub};

const HUB_TIMEOUT: Duration = Duration::from_secs(10);

/// The result of `towline status`.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct StatusReport {
    /// The cluster domain, if it could be detected.
    pub cluster_domain: Option<ClusterDomain>,
    /// The parts that were found. A configured hub that runs elsewhere comes first.
    pub parts: Vec<PartStatus>,
    /// Messages that say what could not be inspected, and why.
    pub warnings: Vec<String>,
}

/// The status of one installed part, or of a hub that runs elsewhere.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PartStatus {
    /// Which part this is.
    pub part: Part,
    /// The part's namespace, or `None` for a hub that runs elsewhere.
    pub namespace: Option<Namespace>,
    /// Whether the part is ready.
    pub state: ReadinessState,
    /// The explanation of `state`. It may quote the log of an unready pod.
    pub reason: String,
    /// The image in the part's workload.
    pub image: Option<String>,
    /// A hub's or an agent's version. The hub reports it, so it is known only with a config for that hub.
    pub version: Option<Version>,
    /// Where a hub, an edge or an S3 service can be reached.
    pub addresses: Addresses,
    /// The name under which an agent is enrolled.
    pub cluster: Option<ClusterName>,
    /// The URL of an agent's hub.
    pub hub: Option<HubUrl>,
    /// The counts of a hub's clusters, if the user may list them.
    pub clusters: Option<ClusterCounts>,
    /// The class that an edge or a balancer serves.
    pub class: Option<String>,
    /// A balancer's address pools.
    pub pools: Option<Vec<String>>,
}

/// The addresses of a part: URLs for a hub and for S3, and IP addresses or host names for an edge.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Addresses {
    /// The addresses that work inside the cluster.
    pub inside: Vec<String>,
    /// The addresses that work from outside the cluster.
    pub outside: Vec<String>,
    /// The node port of a hub's Service, if it has one.
    pub node_port: Option<u64>,
}

/// The numbers of a hub's clusters.
#[derive(Serialize)]
pub struct ClusterCounts {
    /// All clusters, including planes.
    pub all: usize,
    /// The clusters whose agent has a link.
    pub connected: usize,
    /// The planes that are hibernated.
    pub hibernated: usize,
}

/// What the hub reports about itself and its clusters.
struct HubSnapshot {
    info: v1::HubInfo,
    clusters: Option<Vec<v1::Cluster>>,
}

impl PartStatus {
    fn new(part: Part, state: ReadinessState, reason: String) -> Self {
        Self {
            part,
            namespace: None,
            state,
            reason,
            image: None,
            version: None,
            addresses: Addresses::default(),
            cluster: None,
            hub: None,
            clusters: None,
            class: None,
            pools: None,
        }
    }

    fn add_hub_info(&mut self, HubSnapshot { info, clusters }: &HubSnapshot) {
        self.version = Some(info.version.clone());
        self.clusters = clusters.as_ref().map(|all| ClusterCounts {
            all: all.len(),
            connected: all.iter().filter(|one| one.connected).count(),
            hibernated: all.iter().filter(|one| one.plane.as_deref() == Some("hibernated")).count(),
        });
    }
}

/// Follows the first chain of causes, and returns the reason at its end.
fn root_cause(readiness: &ObjectReport) -> String {
    readiness.causes.first().map_or_else(
        || readiness.reason.clone(),
        |cause| format!("{}: {}", cause.title(false), root_cause(cause)),
    )
}

impl Installation {
    /// Returns the status as far as the cluster knows it, without asking the hub. Returns `None` if the part
    /// has no workload.
    pub(crate) async fn part_status(&self) -> Result<Option<(PartStatus, Workload)>, Failure> {
        let (Some(workload), Some(readiness)) = (self.workload().await?, self.readiness().await?)
        else {
            return Ok(None);
        };
        let state = readiness.state.unwrap_or(ReadinessState::Unknown);
        let reason = match (state, self.last_log_line().await) {
            (ReadinessState::Ready, _) => readiness.reason.clone(),
            (_, Some(log_line)) => format!("{}; it says: {log_line}", readiness.reason),
            (_, None) => root_cause(&readiness),
        };
        let namespace = Some(self.namespace.clone());
        let image = workload.image().map(str::to_owned);
        let class = workload.env_value("TOWLINE_CLASS").map(str::to_owned);
        let pools = workload
            .env_value("TOWLINE_POOL")
            .map(|all| all.split(';').map(str::to_owned).collect());
        Ok(Some((
            PartStatus {
                namespace,
                image,
                class,
                pools,
                ..PartStatus::new(self.part, state, reason)
            },
            workload,
        )))
    }

    async fn hub_addresses(
        &self,
        url: Option<HubUrl>,
        domain: Option<&ClusterDomain>,
    ) -> Result<Addresses, Failure> {
        let service: ServiceAddresses = self.service().await?;
        let inside = service
            .dns_url(domain.map(|domain| &domain.value))
            .into_iter()
            .chain(service.cluster_ips());
        let mut outside: Vec<_> = url
            .into_iter()
            .filter(|url| service_host(url.host()).is_none())
            .chain(service.load_balancer_urls())
            .map(|url| url.to_string())
            .collect();
        outside.dedup();
        // `ServiceAddresses` has no node port, so that takes another view.
        let ports = self.service::<views::Service>().await?.spec.ports;
        let node_port = ports.first().and_then(|port| port.node_port);
        Ok(Addresses { inside: inside.map(|url| url.to_string()).collect(), outside, node_port })
    }
}

#[derive(Debug, thiserror::Error)]
enum HubQueryError {
    #[error("the hub at {0} gave no answer within {HUB_TIMEOUT:?}")]
    TimedOut(HubUrl),
    #[error(transparent)]
    Failed(#[from] towline_client::Error),
}

async fn query_hub(hub: &Client) -> Result<HubSnapshot, HubQueryError> {
    let query =
        async { Ok(HubSnapshot { info: hub.hub().await?, clusters: hub.clusters().await.ok() }) };
    let answer = tokio::time::timeout(HUB_TIMEOUT, query).await;
    answer.map_err(|_| HubQueryError::TimedOut(hub.settings().url().clone()))?
}

/// Adds the parts in the cluster to the report. Returns whether the config's hub is among them.
async fn add_cluster_parts(
    report: &mut StatusReport,
    target: &Target,
    config: Option<&Client>,
    snapshot: Option<&HubSnapshot>,
) -> Result<bool, Failure> {
    match target.client.get("/version").await {
        Err(error) if !error.is_status(StatusCode::FORBIDDEN) => return Err(error.into()),
        _ => report.cluster_domain = discover_domain(&target.client).await,
    }
    let mut has_configured_hub = false;
    for part in Part::ALL {
        for installation in target.all(part).await? {
            let Some((mut part_status, workload)) = installation.part_status().await? else {
                continue;
            };
            if part == Part::Hub {
                let admin = hub::admin_config(&installation).await.ok().flatten();
                let url = admin
                    .as_ref()
                    .map(|admin| admin.url.clone())
                    .or_else(|| workload.env_value("TOWLINE_URL")?.parse().ok());
                let is_configured_hub = match (snapshot, &admin) {
                    (Some(snapshot), Some(admin)) => admin.ca.as_ref() == Some(&snapshot.info.ca),
                    _ => {
                        snapshot.is_some()
                            && config
                                .is_some_and(|config| Some(config.settings().url()) == url.as_ref())
                    }
                };
                part_status.addresses =
                    installation.hub_addresses(url, report.cluster_domain.as_ref()).await?;
                snapshot
                    .into_iter()
                    .filter(|_| is_configured_hub)
                    .for_each(|snapshot| part_status.add_hub_info(snapshot));
                has_configured_hub |= is_configured_hub;
            } else if part == Part::S3 {
                part_status.addresses.inside =
                    vec![format!("https://{}.{}.svc", part.name(), installation.namespace)];
                part_status
                    .addresses
                    .outside
                    .extend(workload.env_value("TOWLINE_ENDPOINT_URL").map(str::to_owned));
            } else if part == Part::Edge {
                let service: views::Service = installation.service().await?;
                part_status.addresses.inside = service.spec.cluster_ips;
                part_status.addresses.outside =
                    edge::published_addresses(&workload, service.status);
            } else if part == Part::Agent
                && let Ok(Some(enrolment)) = installation.enrolment().await
            {
                let known = snapshot
                    .filter(|snapshot| agent::belongs_to_hub(&enrolment, &snapshot.info))
                    .and_then(|snapshot| snapshot.clusters.as_ref());
                let known = known.into_iter().flatten().find(|one| one.name == enrolment.cluster);
                part_status.version = known.and_then(|one| one.agent_version.clone());
                if part_status.state == ReadinessState::Ready
                    && known.is_some_and(|one| !one.connected)
                {
                    part_status.state = ReadinessState::Progressing;
                    part_status.reason = "its pod runs, but the hub has no link from it".to_owned();
                }
                part_status.cluster = Some(enrolment.cluster);
                part_status.hub = Some(enrolment.hub);
            }
            report.parts.push(part_status);
        }
    }
    Ok(has_configured_hub)
}

/// Reports on the cluster and on the config's hub. Without a config, a cluster that cannot be inspected is an
/// error. With one, it is a warning.
pub fn report(
    target: Result<Target, Failure>,
    config: Option<&Client>,
) -> LocalBoxFuture<'_, Result<StatusReport, Failure>> {
    Box::pin(async move {
        let mut report =
            StatusReport { cluster_domain: None, parts: Vec::new(), warnings: Vec::new() };
        let snapshot = match config {
            Some(hub) => Some(query_hub(hub).await),
            None => None,
        };
        let inspected = async {
            add_cluster_parts(
                &mut report,
                &target?,
                config,
                snapshot.as_ref().and_then(|snapshot| snapshot.as_ref().ok()),
            )
            .await
        }
        .await;
        let (Some(config), Some(snapshot)) = (config, snapshot) else {
            return inspected.map(|_| report);
        };
        match inspected {
            Ok(true) => return Ok(report),
            Ok(false) => {}
            Err(failure) => report.warnings.push(format!("no cluster was looked at: {failure}")),
        }
        let url = config.settings().url().to_string();
        let is_at_url = |one: &&mut PartStatus| {
            one.addresses.inside.iter().chain(&one.addresses.outside).any(|own| *own == url)
        };
        if let (Err(cause), Some(installed)) = (&snapshot, report.parts.iter_mut().find(is_at_url))
        {
            if installed.state == ReadinessState::Ready {
                installed.state = ReadinessState::Unknown;
                installed.reason = format!("its pods are ready, but: {cause}");
            }
            return Ok(report);
        }
        let mut part_status =
            PartStatus::new(Part::Hub, ReadinessState::Ready, "it answers".to_owned());
        match snapshot {
            Ok(snapshot) => part_status.add_hub_info(&snapshot),
            Err(cause) => {
                part_status.state = ReadinessState::Unknown;
                part_status.reason = cause.to_string();
            }
        }
        part_status.addresses.outside.push(url);
        report.parts.insert(0, part_status);
        Ok(report)
    })
}
