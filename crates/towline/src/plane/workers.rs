//! `towline plane join`, `towline worker` and `towline extension`

use std::net::SocketAddr;
use std::path::PathBuf;

use tokio::runtime::Builder;
use towline_api::objects::Network;
use towline_api::{ClusterName, HubUrl, Image, NodeName, ObjectName};
use towline_client::{Client, Settings};
use towline_runtime::Failure;
use towline_workers::{extension, kubelet_flags, write_folder};

use crate::output;
use crate::server::{self, Logging};

/// With no folder, it is printed.
pub(super) async fn join(
    hub: &Client,
    plane: &ClusterName,
    node: &NodeName,
    folder: Option<PathBuf>,
) -> Result<(), Failure> {
    let joining = hub.add_worker(plane, node).await?;
    let Some(folder) = folder else { return output::json(&joining) };
    write_folder(&folder, &joining, &serde_json::Value::Null)?;
    output::note(format_args!(
        "Wrote {}. Copy it to the machine, which must reach {} and {}. Before {:.0}, run these in it, with a kubelet no newer than {}:",
        folder.display(),
        joining.server,
        joining.token.hub,
        joining.expires,
        joining.version
    ));
    let host = joining.token.hub.host();
    if host == "localhost" || host.parse().is_ok_and(|ip: std::net::IpAddr| ip.is_loopback()) {
        output::warning(
            "only this machine reaches the hub at that URL; give the hub another --url, or the worker --hub",
        );
    }
    output::lines(
        [format!("kubelet {}", kubelet_flags(node)), "towline worker --data-dir .".to_owned()]
            .into_iter(),
    )
}

/// Run the agent of a plane's node, through which logs, exec and webhooks reach it
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  towline plane join dev --node edge-1\n  towline worker --data-dir edge-1"
)]
pub(crate) struct WorkerArgs {
    /// The folder that towline plane join wrote
    #[arg(long, env = "TOWLINE_DATA_DIR", value_name = "DIR")]
    data_dir: PathBuf,
    /// Where this node's kubelet listens
    #[arg(long, env = "TOWLINE_KUBELET", value_name = "ADDR", default_value = "127.0.0.1:10250")]
    kubelet: SocketAddr,
    /// Dial this URL, in place of the hub's own
    #[arg(long, env = "TOWLINE_HUB", value_name = "URL")]
    hub: Option<HubUrl>,
    #[command(flatten)]
    logging: Logging,
}

pub(crate) fn worker(
    WorkerArgs { data_dir, kubelet, hub, logging }: WorkerArgs,
) -> Result<(), Failure> {
    let options = towline_agent::worker::Options { data_dir, kubelet, hub };
    server::run(&logging, Builder::new_current_thread(), async |stop| {
        towline_agent::worker::run(options, stop).await
    })
}

const LOCAL_HELP: &str = "\
Example:
  echo '{apiVersion: towline.dev/v1, kind: Extension, metadata: {name: local-workers}, spec: {provides: workers}}' | towline apply -f -
  sudo -E towline extension local-workers --data-dir workers &
  towline plane create dev --extension local-workers

It finds the hub as any command does. A token from `towline token create --group extension:NAME` is enough.";

/// Run one of towline's own extensions
#[derive(clap::Subcommand)]
#[command(after_help = "Example:\n  towline extension local-workers --data-dir workers")]
pub(crate) enum ExtensionCommand {
    /// Give planes nodes on this machine, each in namespaces of its own; it needs root
    #[command(after_help = LOCAL_HELP)]
    LocalWorkers {
        /// That of its Extension
        #[arg(long, env = "TOWLINE_NAME", default_value = "local-workers")]
        name: ObjectName,
        /// Where its nodes keep their files
        #[arg(long, env = "TOWLINE_DATA_DIR", value_name = "DIR")]
        data_dir: PathBuf,
        /// Each plane's nodes get a /24 of this, on a bridge
        #[arg(long, env = "TOWLINE_NETWORK", value_name = "CIDR", default_value = "10.213.0.0/16")]
        network: Network,
        /// A folder of image archives, which every node loads
        #[arg(long, env = "TOWLINE_IMAGES", value_name = "DIR")]
        images: Option<PathBuf>,
        /// [default: containerd's]
        #[arg(long, env = "TOWLINE_PAUSE_IMAGE", value_name = "REF")]
        pause_image: Option<Image>,
        #[command(flatten)]
        logging: Logging,
    },
}

pub(crate) fn extension(
    ExtensionCommand::LocalWorkers { name, data_dir, network, images, pause_image, logging }: ExtensionCommand,
) -> Result<(), Failure> {
    let images = images
        .map(|folder| {
            folder.canonicalize().map_err(|error| {
                Failure::input(format!("cannot use --images {}: {error}", folder.display()))
            })
        })
        .transpose()?;
    let (hub, binary) =
        (Client::new(Settings::from_env()?), std::env::current_exe().map_err(Failure::failed)?);
    let options = extension::Options { name, data_dir, network, images, pause_image, binary };
    server::run(&logging, Builder::new_current_thread(), async |stop| {
        extension::run(&hub, options, stop).await
    })
}
