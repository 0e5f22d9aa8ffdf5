//! Implements `towline install balancer`.

use std::net::IpAddr;

use futures_util::future::LocalBoxFuture;
use k8s_openapi::api::core::v1 as core;
use serde_json::{Map, Value};
use towline_addon::ApplyEvent;
use towline_api::Namespace;
use towline_balancer::Pools;
use towline_kube::{Api, PartialObject};
use towline_runtime::Failure;

use crate::installation::{Installation, Reporter, Target, restart_if_not_serving};
use crate::installer::Installer;
use crate::manifests::POD_SECURITY_LABEL;
use crate::manifests::balancer::build;
use crate::options::{BalancerOptions, OptionChanges};
use crate::part::Part;
use crate::views::{Node, unless_forbidden};

/// Only this many nodes are read. Node objects are large, and a pool that contains one node's address usually
/// contains its neighbours' too.
const NODES_CHECKED: u32 = 100;

/// One run of `towline install balancer`.
pub struct BalancerInstaller {
    /// This run's changes to the stored options.
    pub changes: OptionChanges,
    /// Allows Services to lose addresses that are no longer in the pools.
    pub renumber: bool,
    /// Takes over existing objects that `towline install` did not create.
    pub adopt: bool,
}

/// The result of installing a balancer.
pub struct InstalledBalancer {
    /// The namespace in which the balancer runs.
    pub namespace: Namespace,
    /// The pools from which it allocates addresses.
    pub pools: Pools,
    /// The number of nodes on which its pod is ready.
    pub nodes: u64,
}

impl Installer for BalancerInstaller {
    const PART: Part = Part::Balancer;

    fn objects(
        &self,
        namespace: &Namespace,
        earlier: Option<&Map<String, Value>>,
    ) -> Result<Vec<Value>, Failure> {
        let options: BalancerOptions = self.changes.merged_over(earlier.unwrap_or(&Map::new()))?;
        options.pools().map(|_| build(namespace, &options))
    }
}

impl BalancerInstaller {
    /// Installs or updates the balancer, and waits until it is ready. Fails first if a pool contains a node's
    /// address or, without `renumber`, if a Service would lose its address.
    pub fn install<'a>(
        &'a self,
        target: &'a Target,
        reporter: Reporter<'a>,
    ) -> LocalBoxFuture<'a, Result<InstalledBalancer, Failure>> {
        Box::pin(async move {
            let installation = target.find(Self::PART).await?;
            let earlier = installation.earlier_options(self).await?.unwrap_or_default();
            let mut options: BalancerOptions = self.changes.merged_over(&earlier)?;
            let pools = options.pools()?;
            let before = installation.workload().await?;
            installation.check_pod(&options.pod, reporter).await?;
            check_pod_security(&installation).await?;
            check_nodes(&installation, &pools).await?;
            if !self.renumber {
                check_allocations_are_kept(
                    &installation,
                    &pools,
                    &OptionChanges::default().merged_over(&earlier)?,
                )
                .await?;
            }
            restart_if_not_serving(&mut options.pod, before.as_ref());
            installation
                .roll_out(
                    build(&installation.namespace, &options),
                    before.as_ref(),
                    self.adopt,
                    reporter,
                )
                .await?;
            let workload = installation.workload().await?.unwrap_or_default();
            let nodes = workload.status.ready_pods;
            if nodes == 0 {
                reporter(ApplyEvent::Warning(
                    "no node runs it, so nothing gets an address; check --node-selector".to_owned(),
                ));
            }
            Ok(InstalledBalancer { namespace: installation.namespace, pools, nodes })
        })
    }
}

async fn check_pod_security(installation: &Installation) -> Result<(), Failure> {
    let namespace = &installation.namespace;
    let api = Api::<core::Namespace>::all(&installation.client).view::<PartialObject>();
    let found = api.get(namespace.as_str()).await.unwrap_or_default();
    match found.metadata.label(POD_SECURITY_LABEL) {
        None | Some("privileged") => Ok(()),
        Some(level) => Err(Failure::input(format!(
            "the namespace {namespace} has the Pod Security level {level}, and the balancer needs the host's network; choose another with -n, such as {}",
            installation.part.default_namespace()
        ))),
    }
}

async fn check_nodes(installation: &Installation, pools: &Pools) -> Result<(), Failure> {
    let nodes =
        Api::<core::Node>::all(&installation.client).view::<Node>().first_page(NODES_CHECKED).await;
    for node in unless_forbidden(nodes)?.unwrap_or_default() {
        let mut addresses =
            node.status.addresses.iter().filter_map(|one| one.address.parse::<IpAddr>().ok());
        if let Some(address) = addresses.find(|address| pools.contains(*address)) {
            return Err(Failure::input(format!(
                "--pool holds {address}, which is the node {}'s own; leave it out",
                node.metadata.name
            )));
        }
    }
    Ok(())
}

/// Fails if a Service would lose its address. `--pool` replaces all earlier pools, and users easily mistake
/// it for adding one.
async fn check_allocations_are_kept(
    installation: &Installation,
    pools: &Pools,
    earlier: &BalancerOptions,
) -> Result<(), Failure> {
    let Ok(old) = earlier.pools() else { return Ok(()) };
    let mut given = towline_balancer::allocated_addresses(
        &installation.client,
        &installation.namespace,
        &earlier.classes(),
    )
    .await?;
    given.retain(|(address, _)| !pools.contains(*address));
    let Some((address, service)) = given.first() else { return Ok(()) };
    let others = (given.len() > 1).then(|| format!(", and {} more would go", given.len() - 1));
    Err(Failure::input(format!(
        "with these pools the Service {service} would lose {address}{}; name the present ones too ({old}), or give --renumber",
        others.unwrap_or_default()
    )))
}
