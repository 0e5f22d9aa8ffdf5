//! Implements `towline install balancer`.

use std::net::IpAddr;

use futures_util::future::LocalBoxFuture;
use k8s_openapi::api::core::v1 as core;
use serde_json::{Map, Value};
use towline_addon::ApplyEvent;
use towline_api::Namespace;
use towline_balancer::metallb::{self, Reading};
use towline_balancer::{EXCLUDE_LABEL, Pools, objects_in};
use towline_kube::{Api, PartialObject, Resource};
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
/// Definitions of MetalLB's kinds, for a cluster that has never had MetalLB.
const DEFINITIONS: &str = include_str!("../../../deploy/crds/metallb.json");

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
        options.flags().map(|_| build(namespace, &options))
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
            let pools = pools(&installation, &options, reporter).await?;
            let before = installation.workload().await?;
            installation.check_pod(&options.pod, reporter).await?;
            check_pod_security(&installation).await?;
            check_nodes(&installation, &pools, &options).await?;
            let earlier = OptionChanges::default().merged_over(&earlier)?;
            check_allocations_are_kept(&installation, &pools, &earlier, &options, self.renumber)
                .await?;
            if options.metallb_namespace.is_some() {
                create_missing_definitions(&installation).await?;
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

/// Returns the pools that the balancer will have. It fails if the balancer would refuse MetalLB's objects.
async fn pools(
    installation: &Installation,
    options: &BalancerOptions,
    reporter: Reporter<'_>,
) -> Result<Pools, Failure> {
    let flags = options.flags()?;
    let Some(namespace) = &options.metallb_namespace else { return Ok(flags.pools) };
    let client = &installation.client;
    if *namespace != installation.namespace
        && !Api::<core::Namespace>::all(client).exists(namespace.as_str()).await?
    {
        return Err(Failure::input(format!(
            "--metallb-namespace: there is no namespace {namespace}; create it first"
        )));
    }
    let Reading { config, warnings } = metallb::read(&flags, &objects_in(client, namespace).await?);
    warnings.iter().for_each(|warning| reporter(ApplyEvent::Warning(warning.to_string())));
    config.map(|config| config.pools).map_err(|problems| {
        let problems: Vec<_> = problems.iter().map(ToString::to_string).collect();
        Failure::input(format!(
            "the balancer would refuse the objects in {namespace}: {}",
            problems.join("; ")
        ))
    })
}

/// Creates the CRDs that the cluster lacks. They are not among the installation's objects, since deleting
/// them would delete the user's pools.
async fn create_missing_definitions(installation: &Installation) -> Result<(), Failure> {
    let resource = Resource::new(
        "apiextensions.k8s.io/v1",
        "CustomResourceDefinition",
        "customresourcedefinitions",
        false,
    );
    let api = Api::<Value>::new(&installation.client, resource, None);
    let list: Value = serde_json::from_str(DEFINITIONS).expect("the file is JSON");
    for definition in list["items"].as_array().into_iter().flatten() {
        if !api.exists(definition["metadata"]["name"].as_str().unwrap_or_default()).await? {
            api.create(definition).await?;
        }
    }
    Ok(())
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

async fn check_nodes(
    installation: &Installation,
    pools: &Pools,
    options: &BalancerOptions,
) -> Result<(), Failure> {
    let nodes =
        Api::<core::Node>::all(&installation.client).view::<Node>().first_page(NODES_CHECKED).await;
    let nodes = unless_forbidden(nodes)?.unwrap_or_default();
    let included = Api::<core::Node>::all(&installation.client)
        .view::<PartialObject>()
        .with_labels(&format!("!{EXCLUDE_LABEL}"));
    if !nodes.is_empty()
        && !options.ignore_exclude_label
        && included.first_page(1).await?.is_empty()
    {
        return Err(Failure::input(format!(
            "every node has the label {EXCLUDE_LABEL}, so none would announce an address; remove it, or give --ignore-exclude-label"
        )));
    }
    for node in nodes {
        let mut addresses =
            node.status.addresses.iter().filter_map(|one| one.address.parse::<IpAddr>().ok());
        if let Some(address) = addresses.find(|address| pools.contains(*address)) {
            return Err(Failure::input(format!(
                "a pool holds {address}, which is the node {}'s own; leave it out",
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
    options: &BalancerOptions,
    may_renumber: bool,
) -> Result<(), Failure> {
    let Ok(old) = earlier.flags() else { return Ok(()) };
    let mut given = towline_balancer::allocated_addresses(
        &installation.client,
        &installation.namespace,
        &earlier.classes(),
    )
    .await?;
    // A balancer refuses a new set of objects that leaves out an address, so no flag can allow that.
    let is_by_flag = |address: IpAddr| {
        options.metallb_namespace.is_none()
            || options.metallb_namespace == earlier.metallb_namespace && old.pools.contains(address)
    };
    given
        .retain(|(address, _)| !(pools.contains(*address) || may_renumber && is_by_flag(*address)));
    let Some((address, service)) = given.first() else { return Ok(()) };
    let others = (given.len() > 1).then(|| format!(", and {} more would go", given.len() - 1));
    let remedy = match (is_by_flag(*address), old.pools.contains(*address)) {
        (true, true) => format!("name the present ones too ({}), or give --renumber", old.pools),
        (true, false) => "keep --metallb-namespace, or give --renumber".to_owned(),
        (false, _) => {
            "keep that address in a pool until the Service has moved to another".to_owned()
        }
    };
    Err(Failure::input(format!(
        "with these pools the Service {service} would lose {address}{}; {remedy}",
        others.unwrap_or_default()
    )))
}
