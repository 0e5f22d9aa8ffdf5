//! `towline hub admin-config`

use towline_hub::recovery::{Recovered, remake_admin_config};
use towline_runtime::Failure;

use crate::executor;
use crate::output;
use crate::storage::StorageArgs;

const HELP: &str = "\
Examples:
  towline hub admin-config --data-dir hub

  # If someone else may have the old file
  towline hub admin-config --data-dir hub --revoke";

/// Write DIR/admin.yaml again with a new token; the hub may be running or stopped
#[derive(clap::Args)]
#[command(after_help = HELP)]
pub(crate) struct Args {
    #[command(flatten)]
    storage: StorageArgs,
    /// Also revoke the tokens of every earlier admin.yaml
    #[arg(long)]
    revoke: bool,
}

pub(crate) fn run(Args { storage, revoke }: Args) -> Result<(), Failure> {
    storage.warning().iter().for_each(output::note);
    let storage = storage.read()?;
    executor::on_one_thread(async {
        let Recovered { path, earlier } = remake_admin_config(&storage, revoke).await?;
        let ids = output::commas(earlier.iter().map(|token| token.id));
        match revoke {
            _ if ids.is_empty() => {}
            true => output::note(format_args!(
                "Revoked the earlier tokens: {ids}. For what they made or did, see towline token list and towline audit."
            )),
            false => output::note(format_args!(
                "The earlier tokens still work: {ids}. To end them, run this with --revoke."
            )),
        }
        output::result(&format!("{}\n", path.display()))
    })
}
