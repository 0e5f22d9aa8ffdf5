//! `towline install balancer`

use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use towline_addon::Note;
use towline_api::Namespace;
use towline_balancer::{ClassName, Classes, InterfaceName, Pool, Pools};
use towline_runtime::Failure;

use crate::manifests::POD_SECURITY;
use crate::manifests::balancer::all;
use crate::options::PodOptions;
use crate::rollout::start_afresh;
use crate::{Changes, Installation, Part, Recipe, Target, Tell, items};

/// Node objects are large, and a pool that holds one node's address mostly holds its neighbours' too.
const NODES_CHECKED: usize = 100;

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct BalancerOptions {
    #[serde(flatten)]
    pub(crate) pod: PodOptions,
    pub(crate) pool: Option<Vec<Pool>>,
    pub(crate) class: Option<ClassName>,
    pub(crate) default_class: bool,
    pub(crate) interface: Option<Vec<InterfaceName>>,
    pub(crate) health_port: Option<u16>,
}

impl BalancerOptions {
    fn pools(&self) -> Result<Pools, Failure> {
        Pools::new(self.pool.as_deref().unwrap_or_default()).map_err(Failure::input)
    }

    pub(crate) fn classes(&self) -> Classes {
        Classes { own: self.class.clone(), is_default: self.default_class }
    }
}

pub struct Wanted {
    pub changes: Changes,
    /// Services may lose addresses that have left the pools.
    pub renumber: bool,
    pub adopt: bool,
}

pub struct Installed {
    pub namespace: Namespace,
    pub pools: Pools,
    pub nodes: u64,
}

impl Recipe for Wanted {
    const PART: Part = Part::Balancer;

    fn objects(
        &self,
        namespace: &Namespace,
        earlier: Option<&Map<String, Value>>,
    ) -> Result<Vec<Value>, Failure> {
        let options: BalancerOptions = self.changes.over(earlier.unwrap_or(&Map::new()))?;
        options.pools().map(|_| all(namespace, &options))
    }
}

impl Wanted {
    pub async fn install(&self, target: &Target, tell: Tell<'_>) -> Result<Installed, Failure> {
        let site = target.find(Self::PART).await?;
        let earlier = site.earlier_options(self).await?.unwrap_or_default();
        let mut options: BalancerOptions = self.changes.over(&earlier)?;
        let (pools, before) = (options.pools()?, site.workload().await?);
        site.check_pod(&options.pod, tell).await?;
        check_pod_security(&site).await?;
        check_nodes(&site, &pools).await?;
        if !self.renumber {
            check_given(&site, &pools, &Changes::default().over(&earlier)?).await?;
        }
        start_afresh(&mut options.pod, before.as_ref());
        site.roll_out(all(&site.namespace, &options), before.as_ref(), self.adopt, tell).await?;
        let workload = site.workload().await?.unwrap_or_default();
        let nodes = workload["status"]["numberReady"].as_u64().unwrap_or(0);
        if nodes == 0 {
            tell(Note::Warning(
                "no node runs it, so nothing gets an address; check --node-selector".to_owned(),
            ));
        }
        Ok(Installed { namespace: site.namespace, pools, nodes })
    }
}

async fn check_pod_security(site: &Installation) -> Result<(), Failure> {
    let namespace = &site.namespace;
    let found =
        site.client.get(&format!("/api/v1/namespaces/{namespace}")).await.unwrap_or_default();
    match found["metadata"]["labels"][POD_SECURITY].as_str() {
        None | Some("privileged") => Ok(()),
        Some(level) => Err(Failure::input(format!(
            "the namespace {namespace} has the Pod Security level {level}, and the balancer needs the host's network; choose another with -n, such as {}",
            site.part.default_namespace()
        ))),
    }
}

async fn check_nodes(site: &Installation, pools: &Pools) -> Result<(), Failure> {
    for node in
        site.list(&format!("/api/v1/nodes?limit={NODES_CHECKED}")).await?.unwrap_or_default()
    {
        let all = items(&node["status"]["addresses"]).iter();
        let mut addresses = all.filter_map(|one| one["address"].as_str()?.parse::<IpAddr>().ok());
        if let Some(address) = addresses.find(|address| pools.contains(*address)) {
            return Err(Failure::input(format!(
                "--pool holds {address}, which is the node {}'s own; leave it out",
                node["metadata"]["name"].as_str().unwrap_or_default()
            )));
        }
    }
    Ok(())
}

/// `--pool` replaces all earlier pools, which is easily taken for adding one.
async fn check_given(
    site: &Installation,
    pools: &Pools,
    earlier: &BalancerOptions,
) -> Result<(), Failure> {
    let Ok(old) = earlier.pools() else { return Ok(()) };
    let mut given =
        towline_balancer::given(&site.client, &site.namespace, &earlier.classes()).await?;
    given.retain(|(address, _)| !pools.contains(*address));
    let Some((address, service)) = given.first() else { return Ok(()) };
    let others = (given.len() > 1).then(|| format!(", and {} more would go", given.len() - 1));
    Err(Failure::input(format!(
        "with these pools the Service {service} would lose {address}{}; name the present ones too ({old}), or give --renumber",
        others.unwrap_or_default()
    )))
}
