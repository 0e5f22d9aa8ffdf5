//! The subcommands of `towline plane`, and their help.

use std::path::PathBuf;

use towline_api::objects::{self, KubernetesVersion};
use towline_api::{BackupId, ClusterName, NodeName, Period};

use super::components;
use super::flags::{HostArgs, SpecArgs};
use crate::output::Format;

const CREATE_HELP: &str = "\
Examples:
  # On the hub's machine
  towline plane create dev

  # As pods in the cluster \"big\", asleep when unused, and gone in two days
  towline plane create pr-142 --host big --idle 30m --lifetime 2d

  # Asleep at night
  towline plane create team --sleep '0 20 * * *' --wake '0 7 * * 1-5' --time-zone Europe/Berlin

For every other setting, write a Plane and give it to towline apply; see: towline schema plane";

/// Create, hibernate, wake and back up control planes that the hub runs
#[derive(clap::Subcommand)]
#[command(
    after_help = "Examples:\n  towline plane create dev\n  towline kubeconfig dev --write\n  towline plane hibernate dev"
)]
pub(crate) enum Command {
    /// Create a plane, which is then a cluster of that name
    #[command(after_help = CREATE_HELP)]
    Create {
        #[command(flatten)]
        operation: OperationArgs,
        #[command(flatten)]
        spec: Box<SpecArgs>,
    },
    /// List the planes
    #[command(after_help = "Example:\n  towline plane list -o json")]
    List(Format),
    /// Show a plane, with the steps of its last flows and their times
    #[command(after_help = "Example:\n  towline plane show dev")]
    Show {
        name: ClusterName,
        #[command(flatten)]
        format: Format,
    },
    /// Remove its workers and stop it; its objects stay
    #[command(after_help = "Example:\n  towline plane hibernate dev")]
    Hibernate {
        #[command(flatten)]
        operation: OperationArgs,
        /// Even if a webhook would block waking, or a pod of a Job or of no controller would be lost
        #[arg(long)]
        force: bool,
    },
    /// Start one that is hibernated; by default any request does that too
    #[command(after_help = "Example:\n  towline plane wake dev")]
    Wake(OperationArgs),
    /// Check every part, and mend what differs; this also tries again after a failure
    #[command(after_help = "Example:\n  towline plane reconcile dev")]
    Reconcile(OperationArgs),
    /// Go to another patch release, or to the next minor version
    #[command(after_help = "Example:\n  towline plane upgrade dev --version 1.34")]
    Upgrade {
        #[command(flatten)]
        operation: OperationArgs,
        /// For a hosted plane, with all three numbers
        #[arg(long)]
        version: KubernetesVersion,
    },
    /// Delete a plane with all its objects; its backups stay
    #[command(after_help = "Example:\n  towline plane delete dev --yes")]
    Delete {
        #[command(flatten)]
        operation: OperationArgs,
        /// Even if its host or an extension does not answer, which leaves what they hold
        #[arg(long)]
        force: bool,
        /// Do not ask for its name
        #[arg(short, long)]
        yes: bool,
    },
    /// Write an encrypted backup to the hub's --plane-backups, and print its id
    #[command(after_help = "Example:\n  towline plane backup dev")]
    Backup(OperationArgs),
    /// List a plane's backups, also once it is deleted
    #[command(after_help = "Example:\n  towline plane backups dev")]
    Backups {
        name: ClusterName,
        #[command(flatten)]
        format: Format,
    },
    /// Bring a plane back from a backup, or clone one under a new name
    #[command(
        after_help = "Examples:\n  towline plane restore dev --yes\n  towline plane restore copy --from dev"
    )]
    Restore {
        #[command(flatten)]
        operation: OperationArgs,
        /// The plane whose backup it is [default: NAME]
        #[arg(long, value_name = "PLANE")]
        from: Option<ClusterName>,
        /// [default: the latest]
        #[arg(long, value_name = "ID")]
        backup: Option<BackupId>,
        #[command(flatten)]
        host: HostArgs,
        /// Run a new plane on the hub's machine, wherever the backup's ran
        #[arg(long, conflicts_with = "host")]
        local: bool,
        /// Do not ask for its name before its objects are replaced
        #[arg(short, long)]
        yes: bool,
    },
    /// Write what a machine needs to become a node
    #[command(
        after_help = "Examples:\n  towline plane join dev --node edge-1 --dir edge-1\n  towline plane join dev --node edge-1 --json"
    )]
    Join {
        name: ClusterName,
        /// The node's name
        #[arg(long)]
        node: NodeName,
        /// The folder to write [default: the node's name]
        #[arg(long)]
        dir: Option<PathBuf>,
        /// Print it all as JSON, keys too, and write nothing
        #[arg(long, conflicts_with = "dir")]
        json: bool,
    },
    /// Revoke a node's worker, and delete its Node
    #[command(after_help = "Example:\n  towline plane leave dev --node edge-1")]
    Leave {
        name: ClusterName,
        #[arg(long)]
        node: NodeName,
    },
    #[command(flatten)]
    Component(components::Command),
}

#[derive(clap::Args)]
pub(crate) struct OperationArgs {
    #[arg(value_parser = objects::Plane::check_name)]
    pub(super) name: ClusterName,
    /// How long to wait; the hub goes on after that
    #[arg(long, value_name = "DURATION", default_value = "15m")]
    pub(super) timeout: Period,
    /// Return once the hub has accepted it
    #[arg(long, conflicts_with = "timeout")]
    pub(super) no_wait: bool,
}
