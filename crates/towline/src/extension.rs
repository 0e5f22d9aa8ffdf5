//! `towline extension`, which runs the extensions that towline ships.

use std::path::PathBuf;

use tokio::runtime::Builder;
use towline_api::objects::Network;
use towline_api::{Image, ObjectName};
use towline_client::{Client, Settings};
use towline_runtime::Failure;
use towline_workers::{extension, pool};

use crate::server::{self, Logging};

const LOCAL_HELP: &str = "\
Example:
  echo '{apiVersion: towline.dev/v1, kind: Extension, metadata: {name: local-workers}, spec: {provides: workers}}' | towline apply -f -
  sudo -E towline extension local-workers --data-dir workers &
  towline plane create dev --extension local-workers

It finds the hub through your config, like other commands. A token from
`towline token create --group extension:NAME` is enough.";

const POOL_HELP: &str = "\
Example:
  echo '{apiVersion: towline.dev/v1, kind: Extension, metadata: {name: ssh-pool}, spec: {provides: workers}}' | towline apply -f -
  export TOWLINE_TOKEN=$(towline token create ssh-pool --group extension:ssh-pool --ttl never)
  towline extension ssh-pool --machines machines.yaml --data-dir pool

It finds the hub through your config, like other commands. Its token must be in the group extension:NAME.";

/// Run one of the extensions for planes that are built into towline
#[derive(clap::Subcommand)]
#[command(after_help = "Example:\n  towline extension local-workers --data-dir workers")]
pub(crate) enum Command {
    /// Provide workers for planes on this machine, each in its own Linux namespaces; it needs root
    #[command(after_help = LOCAL_HELP)]
    LocalWorkers {
        /// The name of the Extension object that this process serves
        #[arg(long, env = "TOWLINE_NAME", default_value = "local-workers")]
        name: ObjectName,
        /// The directory in which the workers keep their files
        #[arg(long, env = "TOWLINE_DATA_DIR", value_name = "DIR")]
        data_dir: PathBuf,
        /// The network of the workers; each plane gets a /24 of it, on a bridge
        #[arg(long, env = "TOWLINE_NETWORK", value_name = "CIDR", default_value = "10.213.0.0/16")]
        network: Network,
        /// A directory of image archives, which every worker loads
        #[arg(long, env = "TOWLINE_IMAGES", value_name = "DIR")]
        images: Option<PathBuf>,
        /// The pause image of the workers' pods [default: containerd's default]
        #[arg(long, env = "TOWLINE_PAUSE_IMAGE", value_name = "REF")]
        pause_image: Option<Image>,
        #[command(flatten)]
        logging: Logging,
    },
    /// Lend machines to planes as workers, and install, upgrade and wipe them over SSH
    #[command(after_help = POOL_HELP)]
    SshPool {
        /// The name of the Extension object that this process serves
        #[arg(long, env = "TOWLINE_NAME", default_value = "ssh-pool")]
        name: ObjectName,
        /// The file that lists the machines, with their host keys
        #[arg(long, env = "TOWLINE_MACHINES", value_name = "FILE")]
        machines: PathBuf,
        /// The directory that records which machine is lent to which plane
        #[arg(long, env = "TOWLINE_DATA_DIR", value_name = "DIR")]
        data_dir: PathBuf,
        #[command(flatten)]
        logging: Logging,
    },
}

pub(crate) fn run(command: Command) -> Result<(), Failure> {
    match command {
        Command::LocalWorkers { name, data_dir, network, images, pause_image, logging } => {
            let images = images
                .map(|folder| {
                    folder.canonicalize().map_err(|error| {
                        Failure::input(format!("cannot use --images {}: {error}", folder.display()))
                    })
                })
                .transpose()?;
            let hub = Client::new(Settings::from_env()?);
            let binary = std::env::current_exe().map_err(Failure::failed)?;
            let options =
                extension::Options { name, data_dir, network, images, pause_image, binary };
            server::run(&logging, Builder::new_current_thread(), async |stop| {
                extension::run(&hub, options, stop).await
            })
        }
        Command::SshPool { name, machines, data_dir, logging } => {
            let hub = Client::new(Settings::from_env()?);
            server::run(&logging, Builder::new_current_thread(), async |stop| {
                pool::run(&hub, pool::Options { name, machines, data_dir }, stop).await
            })
        }
    }
}
