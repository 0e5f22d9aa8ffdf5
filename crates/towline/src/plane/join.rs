//! `towline plane join`, which gives a machine what it needs to become a node.

use std::path::PathBuf;

use towline_api::v1::WorkerBootstrap;
use towline_api::{ClusterName, NodeName};
use towline_client::Client;
use towline_runtime::Failure;
use towline_workers::machine::write_ticket;
use towline_workers::{kubelet_flags, write_node_dir};

use crate::output;

fn warn_of_loopback(bootstrap: &WorkerBootstrap) {
    let host = bootstrap.token.hub.host();
    if host == "localhost" || host.parse().is_ok_and(|ip: std::net::IpAddr| ip.is_loopback()) {
        output::warning(
            "only this machine reaches the hub at that URL; give the hub another --url, or the worker --hub",
        );
    }
}

/// Prints the line that installs the node. `echo` is built into shells, so the ticket is in no process's
/// arguments.
pub(super) async fn print_command(
    hub: &Client,
    plane: &ClusterName,
    node: &NodeName,
) -> Result<(), Failure> {
    let bootstrap = hub.add_worker(plane, node).await?;
    output::note(format_args!(
        "Before {:.0}, run this on the machine, which must have towline and reach {} and {}. It holds the node's keys.",
        bootstrap.expires, bootstrap.server, bootstrap.token.hub
    ));
    warn_of_loopback(&bootstrap);
    let ticket = write_ticket(&bootstrap)?;
    output::secret(&format!(
        "echo {ticket} | $([ $(id -u) = 0 ] || echo sudo) towline node install\n"
    ))
}

/// Writes the node's files into `folder`, or prints them as JSON if there is no folder.
pub(super) async fn join(
    hub: &Client,
    plane: &ClusterName,
    node: &NodeName,
    folder: Option<PathBuf>,
) -> Result<(), Failure> {
    let bootstrap = hub.add_worker(plane, node).await?;
    let Some(folder) = folder else { return output::json(&bootstrap) };
    write_node_dir(&folder, &bootstrap, &serde_json::Value::Null)?;
    output::note(format_args!(
        "Wrote {}. Copy it to the machine, which must reach {} and {}. Before {:.0}, run these in it, with a kubelet no newer than {}:",
        folder.display(),
        bootstrap.server,
        bootstrap.token.hub,
        bootstrap.expires,
        bootstrap.version
    ));
    warn_of_loopback(&bootstrap);
    output::lines(
        [format!("kubelet {}", kubelet_flags(node)), "towline worker --data-dir .".to_owned()]
            .into_iter(),
    )
}
