//! `towline balancer`

use std::net::SocketAddr;
use std::path::PathBuf;

use clap::builder::BoolishValueParser;
use towline_api::{Namespace, ObjectName};
use towline_balancer::{
    ClassFilter, ClassName, InterfaceName, Layer2Options, Options, Pool, Pools,
};
use towline_kube::{Client, ConfigSource};
use towline_runtime::{Failure, files};

use crate::connection::namespace_of;
use crate::server::{self, Logging};

const HELP: &str = "\
Examples:
  # On each node, with addresses that are free in the nodes' subnet
  towline balancer --pool 192.168.1.240-192.168.1.250

  # Both families, and a second pool for Services annotated towline.dev/address-pool: public
  towline balancer --pool 192.168.1.224/28,fd00:1::100/120 --pool public=203.0.113.8/29 --interface eth0

  # Beside another balancer
  towline balancer --pool 192.168.1.224/28 --class example.com/internal";

/// Run the balancer, which gives addresses to LoadBalancer Services and answers ARP and NDP for them
#[derive(clap::Args)]
#[command(after_help = HELP)]
pub(crate) struct Args {
    /// A pool of addresses to assign, where each RANGE is a CIDR, FIRST-LAST or one address; for several
    /// pools, repeat the flag or separate them with ';'
    #[arg(
        long,
        env = "TOWLINE_POOL",
        value_name = "[NAME=]RANGE,...",
        value_delimiter = ';',
        required = true
    )]
    pool: Vec<Pool>,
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
    /// The namespace of the replicas' Lease and of the ledger of assigned addresses [default: the pod's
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

pub(crate) fn run(args: Args) -> Result<(), Failure> {
    let pools =
        Pools::new(&args.pool).map_err(|problem| Failure::input(format!("--pool: {problem}")))?;
    let announcing = match (args.no_announce, args.interface) {
        (true, interfaces) if interfaces.is_empty() => None,
        (true, _) => return Err(Failure::input("with --no-announce, --interface does nothing")),
        (false, interfaces) => {
            Some(Layer2Options { node: args.node_name.map_or_else(host_name, Ok)?, interfaces })
        }
    };
    let source = ConfigSource::find(args.kubeconfig, args.context).map_err(Failure::input)?;
    server::run(&args.logging, tokio::runtime::Builder::new_current_thread(), async |stop| {
        let client = Client::as_kubeconfig_user(source).await?;
        let options = Options {
            namespace: args.namespace.map_or_else(|| namespace_of(&client), Ok)?,
            client,
            pools,
            classes: ClassFilter { own: args.class, is_default: args.default_class },
            announcing,
            health_listen: args.health_listen,
        };
        towline_balancer::run(options, stop).await
    })
}
