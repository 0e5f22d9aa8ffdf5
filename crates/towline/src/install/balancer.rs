//! `towline install balancer`

use clap::value_parser;
use serde::Serialize;
use towline_api::Namespace;
use towline_balancer::{Announcement, Asn, ClassName, InterfaceName, Pool};
use towline_install::Part;
use towline_install::balancer::{BalancerInstaller, InstalledBalancer};
use towline_runtime::Failure;

use super::flags::SharedArgs;
use super::report::{dry_run, print_change};
use crate::balancer::PEER_HELP;
use crate::output;

const HELP: &str = "\
Examples:
  # With addresses that are free in the nodes' subnet
  towline install balancer --image IMAGE --pool 192.168.1.240-192.168.1.250

  # A second pool: name the first again
  towline install balancer --pool 192.168.1.240-192.168.1.250 --pool lab=192.168.1.224/29

  # By BGP
  towline install balancer --image IMAGE --pool 203.0.113.0/28 --asn 64500 --peer 10.0.0.1,asn=64501,bfd

  # From MetalLB's objects
  towline install balancer --image IMAGE --metallb-namespace metallb-system";

/// Install the balancer on every node, to give LoadBalancer Services their addresses
#[derive(clap::Args, Serialize)]
#[command(after_help = HELP)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Args {
    /// A pool of addresses to assign, where each RANGE is a CIDR, FIRST-LAST or one address; may be
    /// repeated, and replaces all earlier pools
    #[arg(long, value_name = "[NAME=]RANGE,...", value_delimiter = ';')]
    pool: Option<Vec<Pool>>,
    /// Take pools, peers and advertisements from MetalLB's objects in this namespace, and create their CRDs
    /// if the cluster has none
    #[arg(long, value_name = "NAMESPACE")]
    metallb_namespace: Option<Namespace>,
    /// The nodes' own AS number, for --peer
    #[arg(long, value_name = "N")]
    asn: Option<Asn>,
    #[arg(long, value_name = "ADDRESS,asn=N[,OPTION...]", value_delimiter = ';', help = PEER_HELP)]
    peer: Option<Vec<String>>,
    /// Announce a pool only by layer2 or only by bgp [default: to every --peer, and on every interface that
    /// fits]
    #[arg(long, value_name = "POOL=layer2|bgp,...", value_delimiter = ',')]
    announce: Option<Vec<Announcement>>,
    /// Announce also from the nodes that have the label node.kubernetes.io/exclude-from-external-load-balancers
    #[arg(long)]
    ignore_exclude_label: bool,
    /// Serve the Services that have this loadBalancerClass [default: the Services that have no class]
    #[arg(long, value_name = "NAME")]
    class: Option<ClassName>,
    /// With --class, also serve the Services that have no loadBalancerClass
    #[arg(long)]
    default_class: bool,
    /// Announce every address on these network interfaces [default: for each address, the interfaces whose
    /// subnet contains it]
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    interface: Option<Vec<InterfaceName>>,
    /// The port on each node at which the balancer serves its probes and metrics [default: 9472]
    #[arg(long, value_name = "PORT", value_parser = value_parser!(u16).range(1024..))]
    health_port: Option<u16>,
    /// Allow Services to lose addresses that are no longer in a pool
    #[arg(long)]
    #[serde(skip)]
    renumber: bool,
    #[command(flatten)]
    #[serde(flatten)]
    shared: SharedArgs,
}

pub(super) async fn install(args: Args) -> Result<(), Failure> {
    let shared = &args.shared;
    let changes = shared.changes(Part::Balancer, &args)?;
    let installer = BalancerInstaller { changes, renumber: args.renumber, adopt: shared.adopt };
    if shared.dry_run {
        if args.metallb_namespace.is_some() {
            output::note(
                "These objects leave out MetalLB's CRDs. If the cluster has none, apply deploy/crds/metallb.json too.",
            );
        }
        return dry_run(&installer, shared).await;
    }
    let InstalledBalancer { namespace, pools, nodes } =
        installer.install(&shared.location.target(shared.timeout).await?, &print_change).await?;
    let nodes = format!("{nodes} node{}", if nodes == 1 { "" } else { "s" });
    let pools = if pools.all().is_empty() {
        "no pool yet".to_owned()
    } else {
        format!("the pools {pools}")
    };
    output::lines(
        [format!("The balancer is ready in {namespace}, on {nodes}, with {pools}.")].into_iter(),
    )
}
