//! `towline worker`, which runs the agent of a plane's node.

use std::net::SocketAddr;
use std::path::PathBuf;

use tokio::runtime::Builder;
use towline_api::HubUrl;
use towline_runtime::Failure;

use crate::server::{self, Logging};

/// Run the agent on a plane's worker node, through which logs, exec and webhooks reach that node
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  towline plane join dev --node edge-1\n  towline worker --data-dir edge-1"
)]
pub(crate) struct Args {
    /// The directory that `towline plane join` wrote
    #[arg(long, env = "TOWLINE_DATA_DIR", value_name = "DIR")]
    data_dir: PathBuf,
    /// The address at which this node's kubelet listens
    #[arg(long, env = "TOWLINE_KUBELET", value_name = "ADDR", default_value = "127.0.0.1:10250")]
    kubelet: SocketAddr,
    /// The URL at which to dial the hub [default: the hub's own URL]
    #[arg(long, env = "TOWLINE_HUB", value_name = "URL")]
    hub: Option<HubUrl>,
    /// A shell command that restarts this node's kubelet, with which the worker brings the node back after
    /// its plane has hibernated [default: you restart it]
    #[arg(long, env = "TOWLINE_RESTART_KUBELET", value_name = "COMMAND")]
    restart_kubelet: Option<String>,
    #[command(flatten)]
    logging: Logging,
}

pub(crate) fn run(args: Args) -> Result<(), Failure> {
    let Args { data_dir, kubelet, hub, restart_kubelet, logging } = args;
    let options = towline_agent::worker::Options { data_dir, kubelet, hub, restart_kubelet };
    server::run(&logging, Builder::new_current_thread(), async |stop| {
        towline_agent::worker::run(options, stop).await
    })
}
