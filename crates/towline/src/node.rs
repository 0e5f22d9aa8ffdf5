//! `towline node`, which makes the machine that it runs on a plane's node.

use std::io::IsTerminal;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};

use towline_api::objects::KubernetesVersion;
use towline_api::{ClusterId, Image, LabelKey, RemoteUrl};
use towline_runtime::{Failure, files};
use towline_workers::machine::{self, InstallOptions, UninstallOptions};

use crate::output;

const INSTALL_HELP: &str = "\
It reads a join ticket from the standard input.

Examples:
  # Prints the command to paste on the machine
  towline plane join dev --node edge-1 --command

  # Runs that command over SSH
  towline plane join dev --node edge-1 --command | ssh edge-1 sh";

/// Make this machine a plane's node under systemd, upgrade that node, or clean the machine; it needs root
#[derive(clap::Subcommand)]
#[command(
    after_help = "Example:\n  towline plane join dev --node edge-1 --command | ssh edge-1 sh"
)]
pub(crate) enum Command {
    /// Check this machine, and then install and start containerd, a kubelet and a worker
    #[command(after_help = INSTALL_HELP)]
    Install {
        /// Download programs from URL/HOST/PATH instead of https://HOST/PATH
        #[arg(long, value_name = "URL")]
        mirror: Option<RemoteUrl>,
        /// A directory of image archives, which the node loads
        #[arg(long, value_name = "DIR")]
        images: Option<PathBuf>,
        /// The pause image of the node's pods [default: containerd's default]
        #[arg(long, value_name = "REF")]
        pause_image: Option<Image>,
        /// The address at which other nodes reach this one [default: that of the default route]
        #[arg(long, value_name = "IP")]
        node_ip: Option<Ipv4Addr>,
        /// Register the Node with this NoSchedule taint, which you or a controller then remove
        #[arg(long, value_name = "KEY")]
        startup_taint: Option<LabelKey>,
    },
    /// Restart this machine's node with another kubelet, and with this binary as its worker; drain it first
    #[command(after_help = "Example:\n  sudo towline node upgrade --version 1.34.3")]
    Upgrade {
        /// The kubelet's version, which `towline plane list` shows for the plane
        #[arg(long)]
        version: KubernetesVersion,
        /// Only download the kubelet, and restart nothing
        #[arg(long)]
        download_only: bool,
    },
    /// Stop this machine's node with its pods, and delete the node's files, devices and firewall rules
    #[command(after_help = "Example:\n  sudo towline node uninstall")]
    Uninstall {
        /// Also delete the data of claims, without which a node that has any is not uninstalled
        #[arg(long)]
        delete_volumes: bool,
        /// Do nothing unless the node belongs to the plane with this id
        #[arg(long, value_name = "ID")]
        plane_id: Option<ClusterId>,
    },
}

pub(crate) fn run(command: Command) -> Result<(), Failure> {
    let progress = |line: &str| output::note(line);
    let line = match command {
        Command::Install { mirror, images, pause_image, node_ip, startup_taint } => {
            let is_piped = !std::io::stdin().is_terminal();
            let text = is_piped.then(|| files::read_input(Path::new("-"), 1)).transpose()?;
            let bootstrap = machine::read_ticket(&text.unwrap_or_default())?;
            let options = InstallOptions { mirror, images, pause_image, node_ip, startup_taint };
            machine::install(&bootstrap, &options, &progress)?;
            format!("node {} has joined plane \"{}\"", bootstrap.node, bootstrap.plane)
        }
        Command::Upgrade { version, download_only } => {
            machine::upgrade(version, download_only, &progress)?;
            format!("kubelet {version} is {}", if download_only { "downloaded" } else { "started" })
        }
        Command::Uninstall { delete_volumes, plane_id } => {
            match machine::uninstall(&UninstallOptions { delete_volumes, plane_id }, &progress)? {
                Some(node) => format!("node {node} is uninstalled"),
                None => "there is no node to uninstall".to_owned(),
            }
        }
    };
    output::lines([line].into_iter())
}
