//! The subcommands of `towline plane`, and their help.

use std::path::PathBuf;

use towline_api::objects::{self, KubernetesVersion};
use towline_api::{BackupId, ClusterName, NodeName, Period};

use super::components;
use super::flags::{HostArgs, SpecArgs};
use super::moment::Moment;
use crate::output::Format;

const CREATE_HELP: &str = "\
Examples:
  # On the hub's machine
  towline plane create dev

  # As pods in the cluster \"big\", hibernated when idle, and deleted after two days
  towline plane create pr-142 --host big --idle 30m --lifetime 2d

  # Hibernated at night
  towline plane create team --sleep '0 20 * * *' --wake '0 7 * * 1-5' --time-zone Europe/Berlin

For every other setting, write a Plane and give it to towline apply; see: towline schema plane";

/// Create, hibernate, wake and back up planes, which are clusters whose control plane the hub runs
#[derive(clap::Subcommand)]
#[command(
    after_help = "Examples:\n  towline plane create dev\n  towline kubeconfig dev --write\n  towline plane hibernate dev"
)]
pub(crate) enum Command {
    /// Create a plane, which the hub then serves as a cluster of the same name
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
    /// Show a plane's state, and the steps and durations of its recent changes
    #[command(after_help = "Example:\n  towline plane show dev")]
    Show {
        /// The plane's name
        name: ClusterName,
        #[command(flatten)]
        format: Format,
    },
    /// Stop a plane and remove its workers, but keep its objects
    #[command(after_help = "Example:\n  towline plane hibernate dev")]
    Hibernate {
        #[command(flatten)]
        operation: OperationArgs,
        /// Hibernate even if a webhook would block waking, or if a Job's pod or a pod without a controller
        /// would be lost
        #[arg(long)]
        force: bool,
    },
    /// Start a hibernated plane; by default, any request to the plane also wakes it
    #[command(after_help = "Example:\n  towline plane wake dev")]
    Wake(OperationArgs),
    /// Check a plane's components and repair any differences; this also retries after a failure
    #[command(after_help = "Example:\n  towline plane reconcile dev")]
    Reconcile(OperationArgs),
    /// Upgrade a plane to another patch release, or to the next minor version
    #[command(after_help = "Example:\n  towline plane upgrade dev --version 1.34")]
    Upgrade {
        #[command(flatten)]
        operation: OperationArgs,
        /// The Kubernetes version to upgrade to, such as 1.34; a hosted plane needs all three numbers
        #[arg(long)]
        version: KubernetesVersion,
    },
    /// Replace a plane's CAs, service account key and encryption key, in two steps
    #[command(
        after_help = "Example:\n  towline plane rotate dev\n  towline plane rotate dev --finish"
    )]
    Rotate {
        #[command(flatten)]
        operation: OperationArgs,
        /// Run the second step, after which the old keys are no longer accepted
        #[arg(long)]
        finish: bool,
    },
    /// Delete a plane with all its objects; its backups are kept
    #[command(after_help = "Example:\n  towline plane delete dev --yes")]
    Delete {
        #[command(flatten)]
        operation: OperationArgs,
        /// Continue even if the host cluster or an extension does not respond, which leaves their
        /// resources behind
        #[arg(long)]
        force: bool,
        /// Do not ask you to type the plane's name
        #[arg(short, long)]
        yes: bool,
    },
    /// Write an encrypted backup of a plane to the hub's --plane-backups, and print the backup's id
    #[command(after_help = "Example:\n  towline plane backup dev")]
    Backup(OperationArgs),
    /// List a plane's backups, even after the plane is deleted
    #[command(after_help = "Example:\n  towline plane backups dev")]
    Backups {
        /// The plane's name
        name: ClusterName,
        #[command(flatten)]
        format: Format,
    },
    /// List the periods in which a plane can be restored to any second
    #[command(after_help = "Example:\n  towline plane history dev")]
    History {
        /// The plane's name
        name: ClusterName,
        #[command(flatten)]
        format: Format,
    },
    /// Restore a plane to a backup or to a second, or clone a plane under a new name
    #[command(
        after_help = "Examples:\n  towline plane restore dev --yes\n  towline plane restore dev --at 2030-01-07T09:41:00Z\n  towline plane restore copy --from dev"
    )]
    Restore {
        #[command(flatten)]
        operation: OperationArgs,
        /// The plane whose backup to restore; another name than NAME makes a clone [default: NAME]
        #[arg(long, value_name = "PLANE")]
        from: Option<ClusterName>,
        /// The backup's id, from `towline plane backups` [default: the latest backup]
        #[arg(long, value_name = "ID")]
        backup: Option<BackupId>,
        /// The second to restore: a time such as 2030-01-07T09:41:00Z, or "10m ago", or "latest"
        #[arg(long, value_name = "TIME", conflicts_with = "backup")]
        at: Option<Moment>,
        #[command(flatten)]
        host: HostArgs,
        /// Run a new plane on the hub's machine [default: where the plane in the backup ran]
        #[arg(long, conflicts_with = "host")]
        local: bool,
        /// Replace an existing plane's objects without asking you to type its name
        #[arg(short, long)]
        yes: bool,
    },
    /// Print the command that makes a machine a plane's node, or write the files for joining by hand
    #[command(
        after_help = "Examples:\n  towline plane join dev --node edge-1 --command | ssh edge-1 sh\n  towline plane join dev --node edge-1 --dir edge-1\n  towline plane join dev --node edge-1 --json"
    )]
    Join {
        /// The plane's name
        name: ClusterName,
        /// The name of the new node
        #[arg(long)]
        node: NodeName,
        /// The directory to write the files to [default: the node's name]
        #[arg(long)]
        dir: Option<PathBuf>,
        /// Print everything as JSON, including the keys, instead of writing files
        #[arg(long, conflicts_with = "dir")]
        json: bool,
        /// Print one line that installs and starts the node on a machine with systemd, instead of writing
        /// files
        #[arg(long, conflicts_with_all = ["dir", "json"])]
        command: bool,
    },
    /// Remove a worker from a plane: revoke its access to the hub, and delete its Node
    #[command(after_help = "Example:\n  towline plane leave dev --node edge-1")]
    Leave {
        /// The plane's name
        name: ClusterName,
        /// The name of the node to remove
        #[arg(long)]
        node: NodeName,
    },
    #[command(flatten)]
    Component(components::Command),
}

#[derive(clap::Args)]
pub(crate) struct OperationArgs {
    /// The plane's name
    #[arg(value_parser = objects::Plane::check_name)]
    pub(super) name: ClusterName,
    /// How long to wait for the change; the hub continues it after a timeout
    #[arg(long, value_name = "DURATION", default_value = "15m")]
    pub(super) timeout: Period,
    /// Return as soon as the hub has accepted the change
    #[arg(long, conflicts_with = "timeout")]
    pub(super) no_wait: bool,
}
