//! `towline hub rotate-ca`

use towline_hub::rotation::{self, CaStatus, RotationStep};
use towline_runtime::Failure;

use crate::executor;
use crate::output::{self, Format};
use crate::storage::StorageArgs;

const HELP: &str = "\
Agents switch to the new CA automatically. An agent that is offline does so when it reconnects.

Examples:
  towline hub rotate-ca --data-dir hub             # a new CA; the old one stays trusted
  towline hub rotate-ca --data-dir hub --status    # which clusters are still behind
  towline hub rotate-ca --data-dir hub --finish    # stop trusting the old one

  # For a hub that towline install made
  kubectl exec -n towline deployment/towline-hub -- towline hub rotate-ca";

/// Replace the hub's CA; the hub may be running or stopped
#[derive(clap::Args)]
#[command(after_help = HELP)]
pub(crate) struct Args {
    #[command(flatten)]
    storage: StorageArgs,
    /// Show the state of the rotation, and change nothing
    #[arg(long, conflicts_with = "finish")]
    status: bool,
    /// Stop trusting earlier CAs; kubeconfigs and configs that hold an earlier CA stop working
    #[arg(long)]
    finish: bool,
    /// Finish even if that locks out offline agents, which must then enrol again
    #[arg(long, requires = "finish")]
    force: bool,
    #[command(flatten)]
    format: Format,
}

pub(crate) fn run(Args { storage, status, finish, force, format }: Args) -> Result<(), Failure> {
    storage.warning().iter().for_each(output::note);
    let storage = storage.read()?;
    let step = match (status, finish) {
        (true, _) => RotationStep::Status,
        (_, true) => RotationStep::Finish { force },
        _ => RotationStep::Rotate,
    };
    executor::on_one_thread(async {
        let ca_status = rotation::run_step(&storage, step).await?;
        if format.is_json() {
            return output::json(&ca_status);
        }
        let CaStatus { digest, earlier, pending_clusters, .. } = ca_status;
        let names = output::commas(&pending_clusters);
        let next = match (earlier, pending_clusters.is_empty()) {
            (0, true) => "No earlier CA is trusted.".to_owned(),
            (0, false) => format!("No earlier CA is trusted. These must enrol again: {names}"),
            (_, true) => "Every cluster has followed. Renew kubeconfigs and configs, and then run this with --finish.".to_owned(),
            (_, false) => format!("The earlier CA stays trusted until you run this with --finish. Yet to follow: {names}"),
        };
        output::lines([format!("The hub's CA is {digest}."), next].into_iter())
    })
}
