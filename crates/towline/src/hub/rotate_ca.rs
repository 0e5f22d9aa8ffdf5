//! `towline hub rotate-ca`

use towline_hub::rotation::{self, CaStatus, RotationStep};
use towline_runtime::Failure;

use crate::executor;
use crate::output::{self, Format};
use crate::storage::StorageArgs;

const HELP: &str = "\
Examples:
  towline hub rotate-ca --data-dir hub             # a new CA; the old one stays trusted
  towline hub rotate-ca --data-dir hub --status    # which clusters are still behind
  towline hub rotate-ca --data-dir hub --finish    # stop trusting the old one

  # For a hub that towline install made
  kubectl exec -n towline deployment/towline-hub -- towline hub rotate-ca";

/// Replace the hub's CA, while the hub runs or not
///
/// Agents follow by themselves, and those that are offline do when they come back.
#[derive(clap::Args)]
#[command(after_help = HELP)]
pub(crate) struct Args {
    #[command(flatten)]
    storage: StorageArgs,
    /// Change nothing, and show how the rotation stands
    #[arg(long, conflicts_with = "finish")]
    status: bool,
    /// Stop trusting earlier CAs; kubeconfigs and configs that hold one stop working
    #[arg(long)]
    finish: bool,
    /// Finish even if that locks out agents that are offline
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
        let standing = rotation::run_step(&storage, step).await?;
        if format.is_json() {
            return output::json(&standing);
        }
        let CaStatus { digest, earlier, pending_clusters: behind, .. } = standing;
        let names = output::commas(&behind);
        let next = match (earlier, behind.is_empty()) {
            (0, true) => "No earlier CA is trusted.".to_owned(),
            (0, false) => format!("No earlier CA is trusted. These must enrol again: {names}"),
            (_, true) => "Every cluster has followed. Renew kubeconfigs and configs, and then run this with --finish.".to_owned(),
            (_, false) => format!("The earlier CA stays trusted until you run this with --finish. Yet to follow: {names}"),
        };
        output::lines([format!("The hub's CA is {digest}."), next].into_iter())
    })
}
