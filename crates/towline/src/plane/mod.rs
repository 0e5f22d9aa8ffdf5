//! `towline plane`

mod flags;
mod parts;
pub(crate) mod progress;
pub(crate) mod workers;

use std::io::IsTerminal;
use std::path::PathBuf;
use std::time::Duration;

use towline_api::objects::{self, Hosted, KubernetesVersion};
use towline_api::v1::{FlowKind, NewPlane, Order, Plane, Progress, Restore};
use towline_api::{BackupId, ClusterName, NodeName, Period};
use towline_client::{Client, Error};
use towline_runtime::Failure;

pub(crate) use self::flags::HubArgs;
use self::flags::{HostArgs, SpecArgs};
use crate::output::{self, Format};

/// How long a pipe, in place of a person, gets to give the name.
const PIPE_TIME: Duration = Duration::from_secs(2);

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
        common: Common,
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
        common: Common,
        /// Even if a webhook would block waking, or a pod of a Job or of no controller would be lost
        #[arg(long)]
        force: bool,
    },
    /// Start one that is hibernated; by default any request does that too
    #[command(after_help = "Example:\n  towline plane wake dev")]
    Wake(Common),
    /// Check every part, and mend what differs; this also tries again after a failure
    #[command(after_help = "Example:\n  towline plane reconcile dev")]
    Reconcile(Common),
    /// Go to another patch release, or to the next minor version
    #[command(after_help = "Example:\n  towline plane upgrade dev --version 1.34")]
    Upgrade {
        #[command(flatten)]
        common: Common,
        /// For a hosted plane, with all three numbers
        #[arg(long)]
        version: KubernetesVersion,
    },
    /// Delete a plane with all its objects; its backups stay
    #[command(after_help = "Example:\n  towline plane delete dev --yes")]
    Delete {
        #[command(flatten)]
        common: Common,
        /// Even if its host or an extension does not answer, which leaves what they hold
        #[arg(long)]
        force: bool,
        /// Do not ask for its name
        #[arg(short, long)]
        yes: bool,
    },
    /// Write an encrypted backup to the hub's --plane-backups, and print its id
    #[command(after_help = "Example:\n  towline plane backup dev")]
    Backup(Common),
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
        common: Common,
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
    Part(parts::Command),
}

#[derive(clap::Args)]
pub(crate) struct Common {
    #[arg(value_parser = objects::Plane::check_name)]
    name: ClusterName,
    /// How long to wait; the hub goes on after that
    #[arg(long, value_name = "DURATION", default_value = "15m")]
    timeout: Period,
    /// Return once the hub has accepted it
    #[arg(long, conflicts_with = "timeout")]
    no_wait: bool,
}

/// `deed` is what would happen.
pub(crate) fn confirm(name: &str, deed: &str) -> Result<(), Failure> {
    let (is_person, (sender, typed)) =
        (std::io::stdin().is_terminal(), std::sync::mpsc::sync_channel(1));
    if is_person {
        output::note(format_args!("This {deed}. Type its name to go on:"));
    }
    std::thread::spawn(move || sender.send(std::io::stdin().lines().next().and_then(Result::ok)));
    let typed = if is_person { typed.recv().ok() } else { typed.recv_timeout(PIPE_TIME).ok() };
    match typed.flatten() {
        Some(line) if line.trim() == name => Ok(()),
        _ => Err(Failure::input(format!(
            "this {deed}, so nothing was done; type \"{name}\" when asked, or give --yes"
        ))),
    }
}

impl Common {
    /// Waits for what was asked, and says how the plane then stands.
    async fn follow(&self, hub: &Client, accepted: Plane, kind: FlowKind) -> Result<(), Failure> {
        let (name, asked) = (&self.name, accepted.asked);
        if self.no_wait {
            return output::lines([format!("plane \"{name}\" is {}", accepted.state)].into_iter());
        }
        let line = match progress::follow(hub, accepted, (self.timeout, kind == FlowKind::Backup))
            .await?
        {
            None if kind == FlowKind::Delete => format!("plane \"{name}\" is deleted"),
            None => return Err(Failure::failed(format!("plane \"{name}\" was deleted meanwhile"))),
            Some(plane) => {
                let is_done = plane.flows.iter().any(|flow| {
                    (flow.kind, flow.state) == (kind, Progress::Done) && flow.asked >= asked
                });
                match (kind, plane.state.as_str()) {
                    (FlowKind::Backup, _) if is_done => output::commas(plane.last_backup),
                    (FlowKind::Upgrade, "hibernated") if !is_done => {
                        format!("plane \"{name}\" is hibernated, and is upgraded when it wakes")
                    }
                    (FlowKind::Hibernate, state @ "hibernated") => {
                        format!("plane \"{name}\" is {state}")
                    }
                    (FlowKind::Hibernate, _) if !is_done => {
                        return Err(Failure::failed(format!(
                            "plane \"{name}\" was woken meanwhile"
                        )));
                    }
                    (_, "failed") => {
                        return Err(Failure::failed(format!(
                            "plane \"{name}\": {}",
                            plane.problem.unwrap_or_default()
                        )));
                    }
                    (_, state) => format!("plane \"{name}\" is {state}"),
                }
            }
        };
        output::lines([line].into_iter())
    }

    async fn order(&self, hub: &Client, order: Order, kind: FlowKind) -> Result<(), Failure> {
        self.follow(hub, hub.order(&self.name, order).await?, kind).await
    }
}

async fn restore(hub: &Client, common: Common, wanted: Restore) -> Result<(), Failure> {
    let replace = match hub.plane(&common.name).await {
        Err(Error::Refused(status)) if status.code == 404 => false,
        Err(error) => return Err(error.into()),
        Ok(_) if wanted.replace => true,
        Ok(_) => confirm(
            common.name.as_str(),
            &format!("replaces every object of plane \"{}\"", common.name),
        )
        .map(|()| true)?,
    };
    let name = &common.name;
    let accepted = hub.restore_plane(name, &Restore { replace, ..wanted }).await?;
    common.follow(hub, accepted, FlowKind::Restore).await?;
    if replace
        && !common.no_wait
        && let Ok(backups) = hub.plane_backups(name).await
        && let Some(before) = backups.last().filter(|backup| backup.is_before_restore)
    {
        output::note(format!("To undo this: towline plane restore {name} --backup {}", before.id));
    }
    Ok(())
}

async fn ask(hub: &Client, command: Command) -> Result<(), Failure> {
    match command {
        Command::Create { common, spec } => {
            let (labels, spec) = spec.read()?;
            common
                .follow(
                    hub,
                    hub.create_plane(&NewPlane { name: common.name.clone(), labels, spec }).await?,
                    FlowKind::Create,
                )
                .await
        }
        Command::List(format) => progress::list(&hub.planes().await?, &format),
        Command::Show { name, format } => progress::show(&hub.plane(&name).await?, &format),
        Command::Hibernate { common, force } => {
            common.order(hub, Order::Hibernate { force }, FlowKind::Hibernate).await
        }
        Command::Wake(common) => common.order(hub, Order::Wake, FlowKind::Wake).await,
        Command::Reconcile(common) => {
            common.order(hub, Order::Reconcile, FlowKind::Reconcile).await
        }
        Command::Upgrade { common, version } => {
            common.order(hub, Order::Upgrade { version }, FlowKind::Upgrade).await
        }
        Command::Backup(common) => common.order(hub, Order::Backup, FlowKind::Backup).await,
        Command::Delete { common, force, yes } => {
            if !yes {
                hub.plane(&common.name).await?;
                confirm(
                    common.name.as_str(),
                    &format!("deletes plane \"{}\" with all its objects", common.name),
                )?;
            }
            common.order(hub, Order::Delete { force }, FlowKind::Delete).await
        }
        Command::Backups { name, format } => {
            format.list(&hub.plane_backups(&name).await?, ["ID", "KIB", "NOTE"], |backup| {
                let note = if backup.is_before_restore { "from before a restore" } else { "" };
                [backup.id.to_string(), backup.bytes.div_ceil(1024).to_string(), note.to_owned()]
            })
        }
        Command::Restore { common, from, backup, host, local, yes } => {
            let hosted: Option<Hosted> = host.read();
            restore(hub, common, Restore { from, backup, hosted, local, replace: yes }).await
        }
        Command::Join { name, node, dir, json } => {
            workers::join(hub, &name, &node, (!json).then(|| dir.unwrap_or(node.as_str().into())))
                .await
        }
        Command::Leave { name, node } => {
            hub.remove_worker(&name, &node).await?;
            output::lines([format!("node {node} has left plane \"{name}\"; stop its kubelet, whose own certificate still holds")].into_iter())
        }
        Command::Part(_) => unreachable!("it needs no hub"),
    }
}

pub(crate) fn run(command: Command) -> Result<(), Failure> {
    match command {
        Command::Part(part) => parts::run(part),
        other => crate::with_hub(async |hub| ask(hub, other).await),
    }
}
