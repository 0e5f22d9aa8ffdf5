//! `towline forward`

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

use tokio::net::TcpListener;
use tokio::task::JoinSet;
use towline_api::{Namespace, Period};
use towline_runtime::{Failure, Signals, raise_open_file_limit};
use towline_streaming::{ForwardEvent, ForwardTarget, PortForward, RemotePort};

use crate::connection::{Connection, namespace_of};
use crate::flag_value::{FlagError, a_second_or_more};
use crate::output;

const HELP: &str = "\
It needs no hub. Each new connection goes to a pod that is ready, so the local port keeps working when pods are
replaced and when the agent or its link is away for a while.

Examples:
  towline forward service/grafana 3000:80 -n monitoring
  towline forward deployment/web 8080 9090:metrics
  towline forward statefulset/db :5432                  # a free local port, which is printed";

/// Forward local ports to a Service, a workload or a pod, for as long as the command runs
#[derive(clap::Args)]
#[command(after_help = HELP)]
pub(crate) struct Args {
    /// The Service, workload or pod; a name alone means a pod
    #[arg(value_name = "KIND/NAME")]
    target: String,
    /// A port's number or name, after the local port if that differs
    #[arg(value_name = "[LOCAL:]PORT", required = true, value_parser = mapping)]
    ports: Vec<Mapping>,
    /// The local addresses to listen on; anyone who can reach one of them uses your access
    #[arg(long, value_name = "IP", default_value = "localhost", value_delimiter = ',', value_parser = address)]
    address: Vec<LocalAddress>,
    /// How long a connection is held while no pod is ready or the cluster is unreachable
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = a_second_or_more)]
    pod_running_timeout: Period,
    /// The namespace of the object [default: the context's namespace]
    #[arg(short, long)]
    namespace: Option<Namespace>,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Clone)]
struct Mapping {
    /// The local port. `None` means the remote port's number, and 0 means any free port.
    local: Option<u16>,
    remote: RemotePort,
}

#[derive(Clone, Copy)]
enum LocalAddress {
    /// The IPv4 loopback address, and the IPv6 one if the machine has it.
    Localhost,
    Ip(IpAddr),
}

fn mapping(text: &str) -> Result<Mapping, FlagError> {
    let (local, remote) = match text.split_once(':') {
        None => (None, text),
        Some(("", remote)) => (Some(0), remote),
        Some((local, remote)) => (Some(local.parse().map_err(|_| FlagError::PortMapping)?), remote),
    };
    Ok(Mapping { local, remote: remote.parse()? })
}

fn address(text: &str) -> Result<LocalAddress, FlagError> {
    match text {
        "localhost" => Ok(LocalAddress::Localhost),
        _ => text.parse().map(LocalAddress::Ip).map_err(|_| FlagError::LocalAddress),
    }
}

/// Listens at one port of every address. Port 0 becomes the port that the first address gets.
async fn listen(
    addresses: &[LocalAddress],
    mut port: u16,
) -> Result<Vec<(SocketAddr, TcpListener)>, Failure> {
    let ips = addresses.iter().flat_map(|address| match *address {
        LocalAddress::Localhost => {
            vec![(Ipv4Addr::LOCALHOST.into(), true), (Ipv6Addr::LOCALHOST.into(), false)]
        }
        LocalAddress::Ip(ip) => vec![(ip, true)],
    });
    let mut listeners: Vec<(SocketAddr, TcpListener)> = Vec::new();
    for (ip, is_needed) in ips {
        if listeners.iter().any(|(bound, _)| bound.ip() == ip) {
            continue;
        }
        let wanted = SocketAddr::new(ip, port);
        match TcpListener::bind(wanted)
            .await
            .and_then(|listener| Ok((listener.local_addr()?, listener)))
        {
            Ok((bound, listener)) => {
                port = bound.port();
                listeners.push((bound, listener));
            }
            // Another program at [::1] would get the connections to `localhost`.
            Err(error) if is_needed || error.kind() == std::io::ErrorKind::AddrInUse => {
                return Err(Failure::failed(format!("cannot listen at {wanted}: {error}")));
            }
            Err(_) => {}
        }
    }
    Ok(listeners)
}

fn report(port: &RemotePort, event: ForwardEvent<'_>) {
    match event {
        ForwardEvent::Chose { pod, port: number } => {
            output::note(format_args!("Port {port} goes to port {number} of pod {pod}."))
        }
        ForwardEvent::Waiting(cause) => {
            output::note(format_args!("A connection to port {port} waits: {cause}"))
        }
        ForwardEvent::Failed(cause) => {
            output::warning(format_args!("a connection to port {port} failed: {cause}"))
        }
    }
}

pub(crate) async fn run(args: Args) -> Result<(), Failure> {
    raise_open_file_limit();
    let mut signals = Signals::catch().map_err(Failure::failed)?;
    let forwarding = async {
        let client = Arc::new(args.connection.client().await?);
        let namespace = args.namespace.map_or_else(|| namespace_of(&client), Ok)?;
        let target = tokio::time::timeout(
            args.pod_running_timeout.duration(),
            ForwardTarget::resolve(&client, &args.target, &namespace),
        );
        let target = target
            .await
            .map_err(|_| Failure::access("the cluster does not say which kinds it has"))??;
        let mut servers = JoinSet::new();
        let mut lines = String::new();
        for Mapping { local, remote } in args.ports {
            let port = remote.clone();
            let wait = args.pod_running_timeout.duration();
            let forward = Arc::new(PortForward::new(
                client.clone(),
                target.clone(),
                remote,
                wait,
                move |event| report(&port, event),
            ));
            let number = forward.check().await?;
            for (bound, listener) in listen(&args.address, local.unwrap_or(number.get())).await? {
                // Scripts wait for this line, as kubectl prints it.
                lines += &format!("Forwarding from {bound} -> {number}\n");
                servers.spawn(forward.clone().serve(listener));
            }
        }
        output::result(&lines)?;
        servers.join_all().await;
        Ok(())
    };
    tokio::select! {
        outcome = forwarding => outcome,
        _ = signals.next() => Ok(()),
    }
}
