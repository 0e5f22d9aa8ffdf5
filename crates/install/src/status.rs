//! How each part stands: those in a cluster, and the hub that the user has a config for.

use std::time::Duration;

use http::StatusCode;
use serde::Serialize;
use serde_json::Value;
use towline_api::{ClusterName, HubUrl, Namespace, Version, v1};
use towline_client::Client;
use towline_kube::{ClusterDomain, Service};
use towline_ready::{Finding, State};
use towline_runtime::Failure;

use crate::preflight::{found_domain, service_host};
use crate::rollout::image_of;
use crate::{Installation, Part, Target, agent, edge, hub, items};

const HUB_TIME: Duration = Duration::from_secs(10);

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub cluster_domain: Option<ClusterDomain>,
    pub parts: Vec<Standing>,
    /// What could not be looked at, and why.
    pub warnings: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Standing {
    pub part: Part,
    /// None for a hub that runs elsewhere.
    pub namespace: Option<Namespace>,
    pub state: State,
    pub reason: String,
    pub image: Option<String>,
    /// As the hub tells it, which takes a config.
    pub version: Option<Version>,
    pub addresses: Addresses,
    /// An agent's cluster and hub.
    pub cluster: Option<ClusterName>,
    pub hub: Option<HubUrl>,
    /// A hub's clusters, for whoever may list them.
    pub clusters: Option<Counts>,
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
pub struct Counts {
    pub all: usize,
    pub connected: usize,
    pub hibernated: usize,
}

/// What the hub says of itself.
struct Heard {
    about: v1::Hub,
    clusters: Option<Vec<v1::Cluster>>,
}

impl Standing {
    fn new(part: Part, state: State, reason: String) -> Self {
        let (namespace, image, version, addresses, cluster, hub, clusters) = Default::default();
        let (class, pools) = Default::default();
        Self {
            part,
            namespace,
            state,
            reason,
            image,
            version,
            addresses,
            cluster,
            hub,
            clusters,
            class,
            pools,
        }
    }

    fn hear(&mut self, Heard { about, clusters }: &Heard) {
        self.version = Some(about.version.clone());
        self.clusters = clusters.as_ref().map(|all| Counts {
            all: all.len(),
            connected: all.iter().filter(|one| one.connected).count(),
            hibernated: all.iter().filter(|one| one.plane.as_deref() == Some("hibernated")).count(),
        });
    }
}

/// The reason at the bottom of the first chain of causes.
fn root_cause(finding: &Finding) -> String {
    finding.causes.first().map_or_else(
        || finding.reason.clone(),
        |cause| format!("{}: {}", cause.title(false), root_cause(cause)),
    )
}

pub(crate) fn variable_of<'a>(deployment: &'a Value, name: &str) -> Option<&'a str> {
    let all = items(&deployment["spec"]["template"]["spec"]["containers"][0]["env"]);
    all.iter().find(|variable| variable["name"] == name)?["value"].as_str()
}

impl Installation {
    /// With no more than the cluster knows. None if it does not run.
    pub(crate) async fn standing(&self) -> Result<Option<(Standing, Value)>, Failure> {
        let (Some(deployment), Some(finding)) = (self.workload().await?, self.finding().await?)
        else {
            return Ok(None);
        };
        let state = finding.state.unwrap_or(State::Unknown);
        let reason = match (state, self.last_words().await) {
            (State::Ready, _) => finding.reason.clone(),
            (_, Some(words)) => format!("{}; it says: {words}", finding.reason),
            (_, None) => root_cause(&finding),
        };
        let (namespace, image) =
            (Some(self.namespace.clone()), image_of(&deployment).map(str::to_owned));
        let class = variable_of(&deployment, "TOWLINE_CLASS").map(str::to_owned);
        let pools = variable_of(&deployment, "TOWLINE_POOL")
            .map(|all| all.split(';').map(str::to_owned).collect());
        Ok(Some((
            Standing { namespace, image, class, pools, ..Standing::new(self.part, state, reason) },
            deployment,
        )))
    }

    async fn hub_addresses(
        &self,
        url: Option<HubUrl>,
        domain: Option<&ClusterDomain>,
    ) -> Result<Addresses, Failure> {
        let found = self.look("services", self.part.name()).await?.unwrap_or_default();
        let service = Service(&found);
        let inside = service
            .inside(domain.map(|domain| &domain.value))
            .into_iter()
            .chain(service.cluster_ips());
        let mut outside: Vec<_> = url
            .into_iter()
            .filter(|url| service_host(url.host()).is_none())
            .chain(service.outside())
            .map(|url| url.to_string())
            .collect();
        outside.dedup();
        let node_port = found["spec"]["ports"][0]["nodePort"].as_u64();
        Ok(Addresses { inside: inside.map(|url| url.to_string()).collect(), outside, node_port })
    }
}

async fn hear(hub: &Client) -> Result<Heard, String> {
    let asking = async {
        Ok::<_, towline_client::Error>(Heard {
            about: hub.hub().await?,
            clusters: hub.clusters().await.ok(),
        })
    };
    let late =
        |_| format!("the hub at {} gave no answer within {HUB_TIME:?}", hub.settings().url());
    tokio::time::timeout(HUB_TIME, asking).await.map_err(late)?.map_err(|error| error.to_string())
}

/// Returns whether the config's hub is among the parts.
async fn look_inside(
    report: &mut Report,
    target: &Target,
    config: Option<&Client>,
    heard: Option<&Heard>,
) -> Result<bool, Failure> {
    match target.client.get("/version").await {
        Err(error) if !error.is_status(StatusCode::FORBIDDEN) => return Err(error.into()),
        _ => report.cluster_domain = found_domain(&target.client).await,
    }
    let mut has_the_hub = false;
    for part in Part::ALL {
        for site in target.all(part).await? {
            let Some((mut standing, deployment)) = site.standing().await? else { continue };
            if part == Part::Hub {
                let admin = hub::admin_config(&site).await.ok().flatten();
                let url = admin
                    .as_ref()
                    .map(|admin| admin.url.clone())
                    .or_else(|| variable_of(&deployment, "TOWLINE_URL")?.parse().ok());
                let is_the_configs = match (heard, &admin) {
                    (Some(heard), Some(admin)) => admin.ca.as_ref() == Some(&heard.about.ca),
                    _ => {
                        heard.is_some()
                            && config
                                .is_some_and(|config| Some(config.settings().url()) == url.as_ref())
                    }
                };
                standing.addresses =
                    site.hub_addresses(url, report.cluster_domain.as_ref()).await?;
                heard.into_iter().filter(|_| is_the_configs).for_each(|heard| standing.hear(heard));
                has_the_hub |= is_the_configs;
            } else if part == Part::Edge {
                standing.addresses = edge::addresses(&site, &deployment).await?;
            } else if part == Part::Agent
                && let Ok(Some(member)) = site.membership().await
            {
                let known = heard
                    .filter(|heard| agent::is_of(&member, &heard.about))
                    .and_then(|heard| heard.clusters.as_ref());
                let known = known.into_iter().flatten().find(|one| one.name == member.cluster);
                standing.version = known.and_then(|one| one.agent_version.clone());
                if standing.state == State::Ready && known.is_some_and(|one| !one.connected) {
                    (standing.state, standing.reason) = (
                        State::Progressing,
                        "its pod runs, but the hub has no link from it".to_owned(),
                    );
                }
                (standing.cluster, standing.hub) = (Some(member.cluster), Some(member.hub));
            }
            report.parts.push(standing);
        }
    }
    Ok(has_the_hub)
}

/// With both a cluster and a hub, it fails only if neither can be looked at.
pub async fn report(
    target: Result<Target, Failure>,
    config: Option<&Client>,
) -> Result<Report, Failure> {
    let mut report = Report { cluster_domain: None, parts: Vec::new(), warnings: Vec::new() };
    let heard = match config {
        Some(hub) => Some(hear(hub).await),
        None => None,
    };
    let looked = async {
        look_inside(
            &mut report,
            &target?,
            config,
            heard.as_ref().and_then(|heard| heard.as_ref().ok()),
        )
        .await
    }
    .await;
    let (Some(config), Some(heard)) = (config, heard) else { return looked.map(|_| report) };
    match looked {
        Ok(true) => return Ok(report),
        Ok(false) => {}
        Err(failure) => report.warnings.push(format!("no cluster was looked at: {failure}")),
    }
    let url = config.settings().url().to_string();
    let is_at_url = |one: &&mut Standing| {
        one.addresses.inside.iter().chain(&one.addresses.outside).any(|own| *own == url)
    };
    if let (Err(cause), Some(installed)) = (&heard, report.parts.iter_mut().find(is_at_url)) {
        if installed.state == State::Ready {
            (installed.state, installed.reason) =
                (State::Unknown, format!("its pods are ready, but: {cause}"));
        }
        return Ok(report);
    }
    let mut standing = Standing::new(Part::Hub, State::Ready, "it answers".to_owned());
    match heard {
        Ok(heard) => standing.hear(&heard),
        Err(cause) => (standing.state, standing.reason) = (State::Unknown, cause),
    }
    standing.addresses.outside.push(url);
    report.parts.insert(0, standing);
    Ok(report)
}
