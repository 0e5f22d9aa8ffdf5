//! How each part stands: those in a cluster, and the hub that the user has a config for.

use std::time::Duration;

use http::StatusCode;
use serde::{Deserialize, Serialize};
use serde_json::Value;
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

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct StatusReport {
    pub cluster_domain: Option<ClusterDomain>,
    pub parts: Vec<PartStatus>,
    /// What could not be looked at, and why.
    pub warnings: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PartStatus {
    pub part: Part,
    /// None for a hub that runs elsewhere.
    pub namespace: Option<Namespace>,
    pub state: ReadinessState,
    pub reason: String,
    pub image: Option<String>,
    /// As the hub tells it, which takes a config.
    pub version: Option<Version>,
    pub addresses: Addresses,
    /// An agent's cluster and hub.
    pub cluster: Option<ClusterName>,
    pub hub: Option<HubUrl>,
    /// A hub's clusters, for whoever may list them.
    pub clusters: Option<ClusterCounts>,
    /// The class that an edge or a balancer serves.
    pub class: Option<String>,
    /// A balancer's.
    pub pools: Option<Vec<String>>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Addresses {
    pub inside: Vec<String>,
    pub outside: Vec<String>,
    pub node_port: Option<u64>,
}

#[derive(Serialize)]
pub struct ClusterCounts {
    pub all: usize,
    pub connected: usize,
    pub hibernated: usize,
}

/// What the hub says of itself.
struct HubInfo {
    about: v1::HubInfo,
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

    fn add_hub_info(&mut self, HubInfo { about, clusters }: &HubInfo) {
        self.version = Some(about.version.clone());
        self.clusters = clusters.as_ref().map(|all| ClusterCounts {
            all: all.len(),
            connected: all.iter().filter(|one| one.connected).count(),
            hibernated: all.iter().filter(|one| one.plane.as_deref() == Some("hibernated")).count(),
        });
    }
}

/// The reason at the bottom of the first chain of causes.
fn root_cause(finding: &ObjectReport) -> String {
    finding.causes.first().map_or_else(
        || finding.reason.clone(),
        |cause| format!("{}: {}", cause.title(false), root_cause(cause)),
    )
}

impl Installation {
    /// With no more than the cluster knows. None if it does not run.
    pub(crate) async fn part_status(&self) -> Result<Option<(PartStatus, Workload)>, Failure> {
        let (Some(deployment), Some(finding)) = (self.workload().await?, self.finding().await?)
        else {
            return Ok(None);
        };
        let state = finding.state.unwrap_or(ReadinessState::Unknown);
        let reason = match (state, self.last_log_line().await) {
            (ReadinessState::Ready, _) => finding.reason.clone(),
            (_, Some(words)) => format!("{}; it says: {words}", finding.reason),
            (_, None) => root_cause(&finding),
        };
        let namespace = Some(self.namespace.clone());
        let image = deployment.image().map(str::to_owned);
        let class = deployment.env_value("TOWLINE_CLASS").map(str::to_owned);
        let pools = deployment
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
            deployment,
        )))
    }

    async fn hub_addresses(
        &self,
        url: Option<HubUrl>,
        domain: Option<&ClusterDomain>,
    ) -> Result<Addresses, Failure> {
        let found: Value = self.service().await?;
        let service = ServiceAddresses::from(&found);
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
        let node_port = views::Service::deserialize(&found)
            .ok()
            .and_then(|view| view.spec.ports.first()?.node_port);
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

async fn query_hub(hub: &Client) -> Result<HubInfo, HubQueryError> {
    let query =
        async { Ok(HubInfo { about: hub.hub().await?, clusters: hub.clusters().await.ok() }) };
    let answer = tokio::time::timeout(HUB_TIMEOUT, query).await;
    answer.map_err(|_| HubQueryError::TimedOut(hub.settings().url().clone()))?
}

/// Returns whether the config's hub is among the parts.
async fn add_cluster_parts(
    report: &mut StatusReport,
    target: &Target,
    config: Option<&Client>,
    hub_info: Option<&HubInfo>,
) -> Result<bool, Failure> {
    match target.client.get("/version").await {
        Err(error) if !error.is_status(StatusCode::FORBIDDEN) => return Err(error.into()),
        _ => report.cluster_domain = discover_domain(&target.client).await,
    }
    let mut has_the_hub = false;
    for part in Part::ALL {
        for installation in target.all(part).await? {
            let Some((mut part_status, deployment)) = installation.part_status().await? else {
                continue;
            };
            if part == Part::Hub {
                let admin = hub::admin_config(&installation).await.ok().flatten();
                let url = admin
                    .as_ref()
                    .map(|admin| admin.url.clone())
                    .or_else(|| deployment.env_value("TOWLINE_URL")?.parse().ok());
                let is_the_configs = match (hub_info, &admin) {
                    (Some(hub_info), Some(admin)) => admin.ca.as_ref() == Some(&hub_info.about.ca),
                    _ => {
                        hub_info.is_some()
                            && config
                                .is_some_and(|config| Some(config.settings().url()) == url.as_ref())
                    }
                };
                part_status.addresses =
                    installation.hub_addresses(url, report.cluster_domain.as_ref()).await?;
                hub_info
                    .into_iter()
                    .filter(|_| is_the_configs)
                    .for_each(|hub_info| part_status.add_hub_info(hub_info));
                has_the_hub |= is_the_configs;
            } else if part == Part::Edge {
                let service: views::Service = installation.service().await?;
                part_status.addresses.inside = service.spec.cluster_ips;
                part_status.addresses.outside =
                    edge::published_addresses(&deployment, service.status);
            } else if part == Part::Agent
                && let Ok(Some(member)) = installation.membership().await
            {
                let known = hub_info
                    .filter(|hub_info| agent::belongs_to_hub(&member, &hub_info.about))
                    .and_then(|hub_info| hub_info.clusters.as_ref());
                let known = known.into_iter().flatten().find(|one| one.name == member.cluster);
                part_status.version = known.and_then(|one| one.agent_version.clone());
                if part_status.state == ReadinessState::Ready
                    && known.is_some_and(|one| !one.connected)
                {
                    part_status.state = ReadinessState::Progressing;
                    part_status.reason = "its pod runs, but the hub has no link from it".to_owned();
                }
                part_status.cluster = Some(member.cluster);
                part_status.hub = Some(member.hub);
            }
            report.parts.push(part_status);
        }
    }
    Ok(has_the_hub)
}

/// With both a cluster and a hub, it fails only if neither can be looked at.
pub async fn report(
    target: Result<Target, Failure>,
    config: Option<&Client>,
) -> Result<StatusReport, Failure> {
    let mut report = StatusReport { cluster_domain: None, parts: Vec::new(), warnings: Vec::new() };
    let hub_info = match config {
        Some(hub) => Some(query_hub(hub).await),
        None => None,
    };
    let looked = async {
        add_cluster_parts(
            &mut report,
            &target?,
            config,
            hub_info.as_ref().and_then(|hub_info| hub_info.as_ref().ok()),
        )
        .await
    }
    .await;
    let (Some(config), Some(hub_info)) = (config, hub_info) else { return looked.map(|_| report) };
    match looked {
        Ok(true) => return Ok(report),
        Ok(false) => {}
        Err(failure) => report.warnings.push(format!("no cluster was looked at: {failure}")),
    }
    let url = config.settings().url().to_string();
    let is_at_url = |one: &&mut PartStatus| {
        one.addresses.inside.iter().chain(&one.addresses.outside).any(|own| *own == url)
    };
    if let (Err(cause), Some(installed)) = (&hub_info, report.parts.iter_mut().find(is_at_url)) {
        if installed.state == ReadinessState::Ready {
            installed.state = ReadinessState::Unknown;
            installed.reason = format!("its pods are ready, but: {cause}");
        }
        return Ok(report);
    }
    let mut part_status =
        PartStatus::new(Part::Hub, ReadinessState::Ready, "it answers".to_owned());
    match hub_info {
        Ok(hub_info) => part_status.add_hub_info(&hub_info),
        Err(cause) => {
            part_status.state = ReadinessState::Unknown;
            part_status.reason = cause.to_string();
        }
    }
    part_status.addresses.outside.push(url);
    report.parts.insert(0, part_status);
    Ok(report)
}
