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

/// Give addresses to Services of type LoadBalancer, and answer ARP and NDP for them
#[derive(clap::Args)]
#[command(after_help = HELP)]
pub(crate) struct Args {
    /// Addresses to give, each RANGE a CIDR, FIRST-LAST or one address; repeat it, or put ';' between pools
    #[arg(
        long,
        env = "TOWLINE_POOL",
        value_name = "[NAME=]RANGE,...",
        value_delimiter = ';',
        required = true
    )]
    pool: Vec<Pool>,
    /// Serve the Services with this loadBalancerClass [default: those with none]
    #[arg(long, env = "TOWLINE_CLASS", value_name = "NAME")]
    class: Option<ClassName>,
    /// With --class, also serve those with none
    #[arg(long, env = "TOWLINE_DEFAULT_CLASS", value_parser = BoolishValueParser::new())]
    default_class: bool,
    /// Announce every address on these [default: each on those whose subnet holds it]
    #[arg(long, env = "TOWLINE_INTERFACE", value_name = "NAME,...", value_delimiter = ',')]
    interface: Vec<InterfaceName>,
    /// The node that this runs on [default: the host's name]
    #[arg(long, env = "TOWLINE_NODE_NAME", value_name = "NAME")]
    node_name: Option<ObjectName>,
    /// Only give addresses, where routes lead them to the nodes
    #[arg(long, env = "TOWLINE_NO_ANNOUNCE", value_parser = BoolishValueParser::new())]
    no_announce: bool,
    /// Where the replicas keep their Lease and ledger [default: the pod's, or the context's]
    #[arg(short, long, env = "TOWLINE_NAMESPACE")]
    namespace: Option<Namespace>,
    /// [default: as for kubectl, or else the pod's service account]
    #[arg(long, env = "TOWLINE_KUBECONFIG", value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context [default: its current one]
    #[arg(long, env = "TOWLINE_CONTEXT", value_name = "NAME")]
    context: Option<String>,
    /// Serve /readyz, /livez and /metrics here, in plain HTTP
    #[arg(long, env = "TOWLINE_HEALTH_LISTEN", value_name = "ADDR", value_parser = server::listen_address)]
    health_listen: Option<SocketAddr>,
    #[command(flatten)]
    logging: Logging,
}

/// As a kubelet names its node.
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
