//! `towline balancer`

mod check;
mod status;

use std::net::SocketAddr;
use std::path::PathBuf;

use clap::builder::BoolishValueParser;
use towline_api::{Namespace, ObjectName};
use towline_balancer::{
    Announcement, Asn, ClassFilter, ClassName, Flags, InterfaceName, Options, Pool, SpeakerOptions,
};
use towline_kube::{Client, ConfigSource};
use towline_runtime::{Failure, files};

use crate::connection::namespace_of;
use crate::executor::on_one_thread;
use crate::server::{self, Logging};

const HELP: &str = "\
Examples:
  # On each node, with addresses that are free in the nodes' subnet
  towline balancer --pool 192.168.1.240-192.168.1.250

  # Both families, and a second pool for Services annotated towline.dev/address-pool: public
  towline balancer --pool 192.168.1.224/28,fd00:1::100/120 --pool public=203.0.113.8/29 --interface eth0

  # By BGP, to two routers
  towline balancer --pool 203.0.113.0/28 --asn 64500 --peer 10.0.0.1,asn=64501,bfd --peer 10.0.0.2,asn=64501,bfd

  # From MetalLB's objects
  towline balancer --metallb-namespace metallb-system

  # Beside another balancer
  towline balancer --pool 192.168.1.224/28 --class example.com/internal";

/// The help of `--peer`, here and in `towline install balancer`.
pub(crate) const PEER_HELP: &str = "\
A router to announce the addresses to by BGP; for several, repeat the flag or separate them with ';'. \
The options are source=ADDRESS, port=N, hold-time=DURATION, multihop, bfd[=INTERVAL], graceful-restart, \
password-file=FILE, password-env=NAME, router-id=ID, community=A:B and local-pref=N";

/// Run the balancer, which gives addresses to LoadBalancer Services and announces them by BGP, ARP and NDP
#[derive(clap::Args)]
#[command(after_help = HELP, args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
pub(crate) struct Command {
    #[command(subcommand)]
    subcommand: Option<BalancerSubcommand>,
    #[command(flatten)]
    args: Args,
}

#[derive(clap::Subcommand)]
enum BalancerSubcommand {
    Check(check::Args),
    Status(status::Args),
}

#[derive(clap::Args)]
struct Args {
    /// A pool of addresses to assign, where each RANGE is a CIDR, FIRST-LAST or one address; for several
    /// pools, repeat the flag or separate them with ';'
    #[arg(
        long,
        env = "TOWLINE_POOL",
        value_name = "[NAME=]RANGE,...",
        value_delimiter = ';',
        required_unless_present = "metallb_namespace"
    )]
    pool: Vec<Pool>,
    /// Take pools, peers and advertisements from MetalLB's objects in this namespace, beside those of the
    /// flags
    #[arg(long, env = "TOWLINE_METALLB_NAMESPACE", value_name = "NAMESPACE")]
    metallb_namespace: Option<Namespace>,
    /// The nodes' own AS number, for --peer
    #[arg(long, env = "TOWLINE_ASN", value_name = "N")]
    asn: Option<Asn>,
    #[arg(long, env = "TOWLINE_PEER", value_name = "ADDRESS,asn=N[,OPTION...]", value_delimiter = ';', help = PEER_HELP, hide_env_values = true)]
    peer: Vec<String>,
    /// Announce a pool only by layer2 or only by bgp [default: to every --peer, and on every interface that
    /// fits]
    #[arg(
        long,
        env = "TOWLINE_ANNOUNCE",
        value_name = "POOL=layer2|bgp,...",
        value_delimiter = ','
    )]
    announce: Vec<Announcement>,
    /// Announce also from a node that has the label node.kubernetes.io/exclude-from-external-load-balancers
    #[arg(long, env = "TOWLINE_IGNORE_EXCLUDE_LABEL", value_parser = BoolishValueParser::new())]
    ignore_exclude_label: bool,
    /// Serve the Services that have this loadBalancerClass [default: the Services that have no class]
    #[arg(long, env = "TOWLINE_CLASS", value_name = "NAME")]
    class: Option<ClassName>,
    /// With --class, also serve the Services that have no loadBalancerClass
    #[arg(long, env = "TOWLINE_DEFAULT_CLASS", value_parser = BoolishValueParser::new())]
    default_class: bool,
    /// Announce every address on these network interfaces [default: for each address, the interfaces whose
    /// subnet contains it]
    #[arg(long, env = "TOWLINE_INTERFACE", value_name = "NAME,...", value_delimiter = ',')]
    interface: Vec<InterfaceName>,
    /// The name of the node that this replica runs on [default: the host name]
    #[arg(long, env = "TOWLINE_NODE_NAME", value_name = "NAME")]
    node_name: Option<ObjectName>,
    /// Assign addresses without announcing them, for a network that already routes them to the nodes
    #[arg(long, env = "TOWLINE_NO_ANNOUNCE", value_parser = BoolishValueParser::new())]
    no_announce: bool,
    /// The namespace of the replicas' Leases and Secret, and of the ledger of assigned addresses [default: the pod's
    /// namespace, or the context's]
    #[arg(short, long, env = "TOWLINE_NAMESPACE")]
    namespace: Option<Namespace>,
    /// The kubeconfig of the cluster [default: $KUBECONFIG or ~/.kube/config, or else the pod's service
    /// account]
    #[arg(long, env = "TOWLINE_KUBECONFIG", value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig context to use [default: the current context]
    #[arg(long, env = "TOWLINE_CONTEXT", value_name = "NAME")]
    context: Option<String>,
    /// Serve /readyz, /livez and /metrics at this address, over plain HTTP [default: not served]
    #[arg(long, env = "TOWLINE_HEALTH_LISTEN", value_name = "ADDR", value_parser = server::listen_address)]
    health_listen: Option<SocketAddr>,
    #[command(flatten)]
    logging: Logging,
}

/// Returns the host name in lower case, which is the name that a kubelet gives its node.
fn host_name() -> Result<ObjectName, Failure> {
    let name = files::read_text("/proc/sys/kernel/hostname".as_ref())?.trim().to_lowercase();
    name.parse().map_err(|problem| Failure::input(format!("{problem}; give --node-name")))
}

pub(crate) fn run(Command { subcommand, args }: Command) -> Result<(), Failure> {
    match subcommand {
        Some(BalancerSubcommand::Check(args)) => on_one_thread(check::run(args)),
        Some(BalancerSubcommand::Status(args)) => on_one_thread(status::run(args)),
        None => serve(args),
    }
}

fn serve(args: Args) -> Result<(), Failure> {
    let announcing_flags = [
        ("--interface", !args.interface.is_empty()),
        ("--peer", !args.peer.is_empty()),
        ("--announce", !args.announce.is_empty()),
    ];
    let announcing =
        match (args.no_announce, announcing_flags.iter().find(|(_, is_given)| *is_given)) {
            (true, Some((flag, _))) => {
                return Err(Failure::input(format!("with --no-announce, {flag} does nothing")));
            }
            (true, None) => None,
            (false, _) => Some(SpeakerOptions {
                node: args.node_name.map_or_else(host_name, Ok)?,
                ignores_exclude_label: args.ignore_exclude_label,
            }),
        };
    let flags = Flags {
        pools: args.pool,
        interfaces: args.interface,
        asn: args.asn,
        peers: args.peer,
        announcements: args.announce,
    };
    let flags = flags.config()?;
    let source = ConfigSource::find(args.kubeconfig, args.context).map_err(Failure::input)?;
    server::run(&args.logging, tokio::runtime::Builder::new_current_thread(), async |stop| {
        let client = Client::as_kubeconfig_user(source).await?;
        let options = Options {
            namespace: args.namespace.map_or_else(|| namespace_of(&client), Ok)?,
            client,
            flags,
            metallb_namespace: args.metallb_namespace,
            classes: ClassFilter { own: args.class, is_default: args.default_class },
            announcing,
            health_listen: args.health_listen,
        };
        towline_balancer::run(options, stop).await
    })
}
